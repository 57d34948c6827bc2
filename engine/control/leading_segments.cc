#include "engine/control/leading_segments.h"

#include <utility>

namespace braid::engine {
namespace {

constexpr size_t kMaxCheckedShapes = 128;

}  // namespace

LeadingSegments::LeadingSegments(const Graph& model, ShapeCheck check, std::vector<Piece> pieces,
                                 const Piece& last, const std::vector<Memory>& states,
                                 CompileContext& context, Executor& executor)
    : signature_(model, context.device),
      check_(std::move(check)),
      runner_(context, executor),
      program_(model, std::move(pieces), last.inputs, KeyInputs(last.segment), states, runner_),
      checked_(kMaxCheckedShapes) {}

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
  ShapeMap shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::span<const int64_t> shape = inputs[i].shape();
    shapes[signature_.graph.values[signature_.graph.inputs[i]].name].assign(shape.begin(),
                                                                            shape.end());
  }
  std::unique_lock lock(mutex_);
  if (checked_.Find([&](const ShapeMap& other) { return other == shapes; }) != nullptr) {
    return absl::OkStatus();
  }
  lock.unlock();
  BRAID_RETURN_IF_ERROR(check_.Run(shapes, {}));
  lock.lock();
  checked_.Add(std::move(shapes));
  return absl::OkStatus();
}

}  // namespace braid::engine
