#ifndef BRAID_ENGINE_CONTROL_LEADING_SEGMENTS_H_
#define BRAID_ENGINE_CONTROL_LEADING_SEGMENTS_H_

#include <mutex>
#include <vector>

#include "engine/control/host_program.h"

namespace braid::engine {

// All the pieces of a model before its last segment, which then runs as a whole model would. It
// writes no output and no state. Any number of threads may call it at once.
class LeadingSegments {
 public:
  // `pieces` are those of `model` but `last`. The model, the compile context and the executor must
  // outlive this.
  LeadingSegments(const Graph& model, Graph source, std::vector<Piece> pieces, const Piece& last,
                  const std::vector<Memory>& states, CompileContext& context, Executor& executor);

  // From the model's inputs to those of its last segment.
  absl::StatusOr<std::vector<Tensor>> Run(const TensorMap& inputs, uint64_t draw_counter,
                                          const RunContext& run_context);

  int64_t pooled_bytes() { return runner_.pool().bytes(); }

 private:
  absl::Status CheckShapes(std::span<const Tensor> inputs);

  const Signature signature_;
  const Graph source_;
  const Evaluator& evaluate_;
  SegmentRunner runner_;
  const HostProgram program_;
  std::mutex mutex_;
  std::unique_ptr<ShapeProgram> check_;  // It folds nothing, so it needs no other lock.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_LEADING_SEGMENTS_H_
