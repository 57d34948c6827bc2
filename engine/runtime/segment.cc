#include "engine/runtime/segment.h"

#include <algorithm>
#include <utility>

#include "engine/runtime/shape_range.h"

namespace braid::engine {
namespace {

bool HasOutputs(const TensorMap& tensors, const Program& program) {
  return tensors.size() == program.outputs.size() &&
         std::ranges::equal(tensors, program.outputs, [](const auto& entry, const auto& port) {
           return std::ranges::equal(entry.tensor.shape(), port.desc.shape);
         });
}

}  // namespace

Segment::Segment(Graph model, ShapeCheck check, std::vector<Memory> states, Workshop& workshop,
                 Executor& executor, std::span<const Place> neighbors)
    : model_(std::move(model)),
      signature_(model_, workshop.device, neighbors, workshop.membership.link == nullptr),
      compiler_(model_, std::move(check), std::move(states), workshop),
      executor_(executor) {}

Compiler::Result Segment::Compile(const TensorMap& inputs) {
  Binding binding;
  BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs));
  binding.ChooseLayouts(signature_, {});
  return compiler_.For(binding.inputs(), binding.layouts());
}

absl::Status Segment::Warmup(const ShapeMap& smallest, const ShapeMap& largest) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<ShapeMap> samples,
                         SampleShapeRange(model_, smallest, largest));
  for (const ShapeMap& shapes : samples) {
    const Compiler::Result executable =
        samples.size() == 1 ? compiler_.ForShapes(shapes) : compiler_.ForBucketOf(shapes);
    // A model may ask more of its extents than their names say, such as that one be even.
    const bool is_an_end = &shapes == &samples.front() || &shapes == &samples.back();
    if (!is_an_end && absl::IsInvalidArgument(executable.status())) continue;
    BRAID_RETURN_IF_ERROR(executable.status());
    BRAID_RETURN_IF_ERROR(executor_.Reserve(**executable, *executor_.Lease()));
  }
  return absl::OkStatus();
}

absl::StatusOr<ActiveRun> Segment::Bind(const TensorMap& inputs, const TensorMap& outputs,
                                        TensorMap* allocated, Allocator allocate) {
  const auto choose = [&](Binding& binding) -> absl::Status {
    BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs));
    const TensorMap none;
    binding.ChooseLayouts(signature_, allocated == nullptr ? outputs : none);
    return absl::OkStatus();
  };
  ActiveRun run{executor_.Lease()};
  BRAID_RETURN_IF_ERROR(choose(run.frame->binding));
  run.executable = compiler_.Known(run.frame->binding.inputs(), run.frame->binding.layouts());
  if (run.executable == nullptr) {
    // Other runs can use the frame and its arena meanwhile.
    run.frame = nullptr;
    Binding waiting;
    BRAID_RETURN_IF_ERROR(choose(waiting));
    BRAID_ASSIGN_OR_RETURN(run.executable, compiler_.For(waiting.inputs(), waiting.layouts()));
    run.frame = executor_.Lease();
    BRAID_RETURN_IF_ERROR(choose(run.frame->binding));
  }
  Binding& binding = run.frame->binding;
  BRAID_RETURN_IF_ERROR(binding.StageInputs(signature_));
  if (allocated != nullptr && !HasOutputs(*allocated, run.executable->program)) {
    BRAID_ASSIGN_OR_RETURN(*allocated, allocate(run.executable->program));
  }
  BRAID_RETURN_IF_ERROR(binding.SetOutputs(signature_, run.executable->program, outputs));
  return run;
}

}  // namespace braid::engine
