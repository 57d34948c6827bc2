#include "engine/session/variant.h"

#include <algorithm>
#include <utility>

#include "engine/control/leading_segments.h"
#include "engine/passes/pipeline.h"
#include "engine/session/roles.h"

namespace braid::engine {

absl::StatusOr<std::unique_ptr<Variant>> Variant::Create(Graph model,
                                                         const std::vector<Memory>& states,
                                                         CompileContext& context,
                                                         Executor& executor) {
  model.names_are_hints = false;
  BRAID_ASSIGN_OR_RETURN(RewrittenModel rewritten,
                         RewriteModel(std::move(model), context.ForPasses()));
  if (!context.fallback) {
    BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("device ", context.place.ToString()),
                                   CheckImplemented(rewritten.graph, context.target)));
  }
  std::unique_ptr<Variant> variant(
      new Variant(std::move(rewritten.graph), std::move(rewritten.splits)));
  BRAID_RETURN_IF_ERROR(variant->Cut(std::move(rewritten.source), states, context, executor));
  return variant;
}

Variant::Variant(Graph model, std::vector<Plan::Split> splits)
    : model_(std::move(model)), splits_(std::move(splits)) {}

Variant::~Variant() = default;

absl::Status Variant::Cut(Graph source, const std::vector<Memory>& states, CompileContext& context,
                          Executor& executor) {
  std::vector<Piece> pieces(1);
  if (IsOneSegment(model_)) {
    pieces[0].segment = model_;
  } else {
    pieces = CutIntoPieces(model_, /*closed=*/true);
  }
  BRAID_RETURN_IF_ERROR(AssignRoles(pieces, context));
  Piece last = std::move(pieces.back());
  pieces.pop_back();
  if (!last.role.is_whole_model) {
    leading_ = std::make_unique<LeadingSegments>(
        model_, std::exchange(source, {}), std::move(pieces), last, states, context, executor);
  }
  last_ = std::make_unique<Segment>(std::move(last.segment), std::move(source), states, context,
                                    executor, last.role);
  return absl::OkStatus();
}

int64_t Variant::pooled_bytes() const { return leading_ != nullptr ? leading_->pooled_bytes() : 0; }

absl::StatusOr<TensorMap> Variant::RunLeadingSegments(const TensorMap& inputs,
                                                      uint64_t draw_counter,
                                                      const RunContext& run_context) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                         leading_->Run(inputs, draw_counter, run_context));
  return NameInputs(last_->model(), values);
}

Compiler::Result Variant::Compile(const TensorMap& inputs, const RunContext& run_context) {
  if (leading_ == nullptr) return last_->Compile(inputs);
  BRAID_ASSIGN_OR_RETURN(const TensorMap values, RunLeadingSegments(inputs, 0, run_context));
  return last_->Compile(values);
}

absl::StatusOr<ActiveRun> Variant::Bind(const TensorMap& inputs, uint64_t draw_counter,
                                        const TensorMap& outputs, TensorMap* allocated,
                                        RunRequest& request, const RunContext& run_context) {
  if (leading_ == nullptr) return last_->Bind(inputs, draw_counter, outputs, allocated, request);
  BRAID_ASSIGN_OR_RETURN(const TensorMap values,
                         RunLeadingSegments(inputs, draw_counter, run_context));
  return last_->Bind(values, draw_counter, outputs, allocated, request);
}

absl::StatusOr<Segment*> Variant::OnlySegment() const {
  if (leading_ == nullptr) return last_.get();
  return absl::FailedPreconditionError(
      "data settles a size or a branch in the graph, so shapes alone give no plan");
}

}  // namespace braid::engine
