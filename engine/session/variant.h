#ifndef BRAID_ENGINE_SESSION_VARIANT_H_
#define BRAID_ENGINE_SESSION_VARIANT_H_

#include <memory>
#include <span>
#include <vector>

#include "engine/compile/segment.h"
#include "engine/control/segment_runner.h"

namespace braid::engine {

class LeadingSegments;

// A model after the rewrites that do not depend on shapes, cut into segments. Those rewrites rely
// on the equalities among its input dimensions, so inputs that break one need another variant. Any
// number of threads may call it at once.
class Variant {
 public:
  // `model` is sorted, and `states` holds the memory of its states. The compile context and the
  // executor must outlive the result, and nothing else may use the compile context meanwhile.
  static absl::StatusOr<std::unique_ptr<Variant>> Create(Graph model,
                                                         const std::vector<Memory>& states,
                                                         CompileContext& context,
                                                         Executor& executor);

  ~Variant();

  const Graph& model() const { return model_; }
  const std::vector<Plan::Split>& splits() const { return splits_; }
  bool is_one_segment() const { return leading_ == nullptr; }
  // The bytes of the values between segments.
  int64_t pooled_bytes() const;

  // These run the segments before the last. See Segment for the rest.
  Compiler::Result Compile(const TensorMap& inputs, const RunContext& run_context);
  absl::StatusOr<ActiveRun> Bind(const TensorMap& inputs, uint64_t draw_counter,
                                 const TensorMap& outputs, TensorMap* allocated,
                                 RunRequest& request, const RunContext& run_context);

  // The whole model, for calls that have only shapes. It fails if there are several segments.
  absl::StatusOr<Segment*> OnlySegment() const;

 private:
  Variant(Graph model, std::vector<Plan::Split> splits);

  absl::Status Cut(Graph source, const std::vector<Memory>& states, CompileContext& context,
                   Executor& executor);
  absl::StatusOr<TensorMap> RunLeadingSegments(const TensorMap& inputs, uint64_t draw_counter,
                                               const RunContext& run_context);

  const Graph model_;
  const std::vector<Plan::Split> splits_;
  std::unique_ptr<LeadingSegments> leading_;  // Null if the model is one segment.
  std::unique_ptr<Segment> last_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_VARIANT_H_
