#include "engine/control/segment_runner.h"

#include <algorithm>
#include <utility>

#include "engine/core/host_tensor.h"

namespace braid::engine {

absl::Status RunBound(ActiveRun run, Executor& executor, const RunContext& run_context) {
  if (!run.role.meets) {
    return executor.Run(*run.executable, *run.frame, run_context.options, run_context.timeline);
  }
  if (run_context.seat == nullptr) {
    return absl::FailedPreconditionError("a segment that communicates cannot run on one rank");
  }
  return run_context.seat->RunTogether(std::move(run));
}

std::unique_ptr<Segment> SegmentRunner::NewSegment(Graph graph, std::vector<Memory> states,
                                                   const SegmentRole& role) const {
  return std::make_unique<Segment>(std::move(graph), Graph(), std::move(states), context_,
                                   executor_, role);
}

absl::StatusOr<std::vector<Tensor>> SegmentRunner::Run(Segment& segment,
                                                       std::span<const Tensor> inputs,
                                                       const std::vector<bool>& to_host,
                                                       const RunContext& run_context) {
  std::vector<Tensor> results;
  const auto allocate = [&](const Program& program) -> absl::StatusOr<TensorMap> {
    TensorMap tensors;
    for (const auto& [name, desc] : program.outputs) {
      const bool on_host = to_host[results.size()] && !context_.device.shares_host_memory();
      absl::StatusOr<Tensor> tensor =
          on_host ? AllocateTensor(desc.dtype, desc.shape) : pool_.Allocate(desc.dtype, desc.shape);
      if (!tensor.ok()) return Annotate(absl::StrCat("value \"", name, "\""), tensor.status());
      tensors.Set(name, results.emplace_back(*std::move(tensor)));
    }
    return tensors;
  };
  TensorMap outputs;
  // The timeout counts this planning, or it could not end a loop whose shapes keep changing.
  RunRequest request = run_context.options;
  BRAID_ASSIGN_OR_RETURN(ActiveRun run, segment.Bind(NameInputs(segment.model(), inputs), 0,
                                                     outputs, &outputs, request, allocate));
  if (run_context.route != nullptr && std::ranges::count(*run_context.route, run.executable) == 0) {
    run_context.route->push_back(run.executable);
  }
  BRAID_RETURN_IF_ERROR(RunBound(std::move(run), executor_, run_context));
  return results;
}

absl::Status SegmentRunner::BringToHost(Tensor& tensor, const RunContext& run_context) {
  if (!tensor.is_on_host()) return Copy(tensor, /*to_host=*/true, run_context);
  const auto address = reinterpret_cast<uintptr_t>(tensor.data());
  if (tensor.is_row_major() && address % DTypeSize(tensor.dtype()) == 0) return absl::OkStatus();
  BRAID_ASSIGN_OR_RETURN(tensor, CloneTensor(tensor));
  return absl::OkStatus();
}

absl::Status SegmentRunner::BringToDevice(Tensor& tensor, const RunContext& run_context) {
  if (context_.device.shares_host_memory()) return BringToHost(tensor, run_context);
  return tensor.is_on_host() ? Copy(tensor, /*to_host=*/false, run_context) : absl::OkStatus();
}

absl::Status SegmentRunner::AwaitCaller(const RunContext& run_context) {
  if (!run_context.options.stream) return absl::OkStatus();
  // Every segment starts behind that stream.
  Tensor token = ScalarTensor(0);
  return Copy(token, /*to_host=*/true, run_context);
}

absl::Status SegmentRunner::Copy(Tensor& tensor, bool to_host, const RunContext& run_context) {
  std::unique_lock lock(mutex_);
  std::unique_ptr<Segment>& copier = copiers_[tensor.dtype()];
  if (copier == nullptr) {
    Graph graph;
    graph.inputs = {graph.AddValue("value", {tensor.dtype()})};
    graph.outputs = {{"copy", graph.inputs[0]}};
    copier = NewSegment(std::move(graph));
  }
  lock.unlock();
  BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> copy,
                         Run(*copier, {&tensor, 1}, {to_host}, run_context));
  tensor = copy[0];
  return absl::OkStatus();
}

TensorMap NameInputs(const Graph& graph, std::span<const Tensor> tensors) {
  TensorMap named;
  for (size_t i = 0; i < tensors.size(); ++i)
    named.Set(graph.values[graph.inputs[i]].name, tensors[i]);
  return named;
}

}  // namespace braid::engine
