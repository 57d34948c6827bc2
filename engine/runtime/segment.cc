#include "engine/runtime/segment.h"

#include <algorithm>
#include <utility>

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
      signature_(model_, workshop.device, neighbors),
      compiler_(model_, std::move(check), std::move(states), workshop),
      executor_(executor) {}

Compiler::Result Segment::Compile(const TensorMap& inputs) {
  Binding binding;
  BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs));
  return compiler_.For(binding.inputs());
}

absl::StatusOr<ActiveRun> Segment::Bind(const TensorMap& inputs, const TensorMap& outputs,
                                        TensorMap* allocated, Allocator allocate) {
  ActiveRun run{executor_.Lease()};
  BRAID_RETURN_IF_ERROR(run.frame->binding.SetInputs(signature_, inputs));
  run.executable = compiler_.Known(run.frame->binding.inputs());
  if (run.executable == nullptr) {
    // Other runs can use the frame and its arena meanwhile.
    run.frame = nullptr;
    BRAID_ASSIGN_OR_RETURN(run.executable, Compile(inputs));
    run.frame = executor_.Lease();
    BRAID_RETURN_IF_ERROR(run.frame->binding.SetInputs(signature_, inputs));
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
