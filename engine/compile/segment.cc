#include "engine/compile/segment.h"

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

Segment::Segment(Graph model, Graph source, std::vector<Memory> states, CompileContext& context,
                 Executor& executor, const SegmentRole& role)
    : model_(std::move(model)),
      signature_(model_, context.device, context.rank_info.neighbors,
                 context.rank_info.link == nullptr),
      compiler_(model_, std::move(source), std::move(states), context, role),
      executor_(executor) {}

Compiler::Result Segment::Compile(const TensorMap& inputs) {
  Binding binding;
  BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs));
  binding.ChooseLayouts(signature_, {});
  RunRequest patient;
  return compiler_.For(binding.inputs(), binding.layouts(), patient);
}

absl::Status Segment::Warmup(const ShapeMap& shapes, bool for_bucket) {
  BRAID_ASSIGN_OR_RETURN(const std::shared_ptr<const Executable> executable,
                         for_bucket ? compiler_.ForBucketOf(shapes) : compiler_.ForShapes(shapes));
  return executor_.Reserve(*executable, *executor_.Lease());
}

absl::StatusOr<ActiveRun> Segment::Bind(const TensorMap& inputs, uint64_t draw_counter,
                                        const TensorMap& outputs, TensorMap* allocated,
                                        RunRequest& request, Allocator allocate) {
  const auto choose = [&](Binding& binding) -> absl::Status {
    BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs, draw_counter));
    const TensorMap none;
    binding.ChooseLayouts(signature_, allocated == nullptr ? outputs : none);
    return absl::OkStatus();
  };
  ActiveRun run{.role = compiler_.role()};
  BRAID_ASSIGN_OR_RETURN(run.frame, executor_.Lease(request));
  BRAID_RETURN_IF_ERROR(choose(run.frame->binding));
  run.executable = compiler_.Known(run.frame->binding.inputs(), run.frame->binding.layouts());
  if (run.executable == nullptr) {
    // Other runs can use the frame and its arena meanwhile.
    run.frame = nullptr;
    Binding waiting;
    BRAID_RETURN_IF_ERROR(choose(waiting));
    BRAID_ASSIGN_OR_RETURN(run.executable,
                           compiler_.For(waiting.inputs(), waiting.layouts(), request));
    BRAID_ASSIGN_OR_RETURN(run.frame, executor_.Lease(request));
    BRAID_RETURN_IF_ERROR(choose(run.frame->binding));
  }
  run.frame->captures = request.recurs;
  Binding& binding = run.frame->binding;
  BRAID_RETURN_IF_ERROR(binding.StageInputs(signature_));
  if (allocated != nullptr && !HasOutputs(*allocated, run.executable->program)) {
    BRAID_ASSIGN_OR_RETURN(*allocated, allocate(run.executable->program));
  }
  BRAID_RETURN_IF_ERROR(binding.SetOutputs(signature_, run.executable->program, outputs));
  return run;
}

}  // namespace braid::engine
