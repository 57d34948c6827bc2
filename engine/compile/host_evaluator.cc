#include "engine/compile/host_evaluator.h"

#include "engine/graph/bodies.h"
#include "engine/lower/lower.h"
#include "engine/plan/planner.h"

namespace braid::engine {

absl::StatusOr<std::vector<Tensor>> HostEvaluator::Evaluate(const Graph& graph, const Node& node) {
  const Graph alone = Isolate(graph, node);
  BRAID_ASSIGN_OR_RETURN(Program program, Lower(alone, *device_, constants_, {}));
  BRAID_ASSIGN_OR_RETURN(Arrangement arrangement, Arrange(program.workload, {.streams = 1}));
  BRAID_ASSIGN_OR_RETURN(
      const Executable executable,
      MakeVerified(std::move(program), std::make_shared<Arrangement>(std::move(arrangement)),
                   *device_));
  const absl::StatusOr<TensorMap> outputs = AllocateOutputs(executable.program);
  if (!outputs.ok()) return Annotate(node.Label(), outputs.status());
  const FramePool::Lease frame = executor_.Lease();
  BRAID_RETURN_IF_ERROR(
      frame->binding.SetOutputs(Signature(alone, *device_), executable.program, *outputs));
  BRAID_RETURN_IF_ERROR(executor_.Run(executable, *frame));
  std::vector<Tensor> tensors(node.outputs.size());
  for (size_t i = 0, next = 0; i < tensors.size(); ++i) {
    if (node.HasOutput(i)) tensors[i] = (*outputs)[next++];
  }
  return tensors;
}

}  // namespace braid::engine
