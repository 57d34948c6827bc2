#ifndef BRAID_ENGINE_RUNTIME_PRELUDE_H_
#define BRAID_ENGINE_RUNTIME_PRELUDE_H_

#include <mutex>
#include <vector>

#include "engine/runtime/flow.h"
#include "engine/runtime/recently_used.h"

namespace braid::engine {

// All the pieces of a model before its last segment, which then runs as a whole model would. It
// writes no output and no state. Any number of threads may call it at once.
class Prelude {
 public:
  // `pieces` are those of `model` but `last`. The model, the workshop and the executor must outlive
  // this.
  Prelude(const Graph& model, ShapeCheck check, std::vector<Piece> pieces, const Piece& last,
          const std::vector<Memory>& states, Workshop& workshop, Executor& executor);

  // From the model's inputs to those of its last segment.
  absl::StatusOr<std::vector<Tensor>> Run(const TensorMap& inputs, uint64_t draw_counter,
                                          const Leg& leg);

  int64_t pooled_bytes() { return relay_.pool().bytes(); }

 private:
  absl::Status CheckShapes(std::span<const Tensor> inputs);

  const Signature signature_;
  const ShapeCheck check_;
  Relay relay_;
  const Flow flow_;
  std::mutex mutex_;
  RecentlyUsed<ShapeMap> checked_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_PRELUDE_H_
