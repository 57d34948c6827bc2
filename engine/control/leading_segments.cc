#include "engine/control/leading_segments.h"

#include <utility>

namespace braid::engine {

LeadingSegments::LeadingSegments(const Graph& model, Graph source, std::vector<Piece> pieces,
                                 const Piece& last, const std::vector<Memory>& states,
                                 CompileContext& context, Executor& executor)
    : signature_(model, context.device, context.rank_info.neighbors),
      source_(std::move(source)),
      evaluate_(context.evaluate),
      runner_(context, executor),
      program_(model, std::move(pieces), last.inputs, KeyInputs(last.segment), states, runner_) {}

absl::StatusOr<std::vector<Tensor>> LeadingSegments::Run(const TensorMap& inputs,
                                                         uint64_t draw_counter,
                                                         const RunContext& run_context) {
  Binding binding;
  BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs, draw_counter));
  BRAID_RETURN_IF_ERROR(CheckShapes(binding.inputs()));
  BRAID_RETURN_IF_ERROR(CheckWhereInputsLie(signature_, binding.inputs()));
  BRAID_RETURN_IF_ERROR(runner_.AwaitCaller(run_context));
  return program_.Run(binding.inputs(), run_context);
}

absl::Status LeadingSegments::CheckShapes(std::span<const Tensor> inputs) {
  std::vector<InputShape> shapes;
  shapes.reserve(inputs.size());
  for (const Tensor& input : inputs) shapes.push_back({ToShape(input.shape())});
  const std::scoped_lock lock(mutex_);
  // It is kept only if all goes well.
  std::unique_ptr<ShapeProgram> check = std::move(check_);
  if (check == nullptr || !check->Run(shapes)) {
    BRAID_ASSIGN_OR_RETURN(check,
                           ShapeProgram::Create(signature_.graph, source_, shapes, evaluate_));
  }
  check_ = std::move(check);
  return absl::OkStatus();
}

}  // namespace braid::engine
