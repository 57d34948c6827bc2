#include "engine/runtime/session.h"

#include <algorithm>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/passes/localize.h"
#include "engine/passes/parallel/parallel.h"
#include "engine/passes/pipeline.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/options.h"

namespace braid::engine {
namespace {

bool HasOutputs(const TensorMap& tensors, const Program& program) {
  return tensors.size() == program.outputs.size() &&
         std::ranges::equal(tensors, program.outputs, [](const auto& entry, const auto& port) {
           return std::ranges::equal(entry.tensor.shape(), port.desc.shape);
         });
}

// Leaves this rank's part of an inferred graph that has collectives or pinned nodes.
absl::Status TakeOwnPart(Graph& model, Parallel parallel, Place place,
                         const Membership& membership) {
  const Node* ranked = FindRankedNode(model);
  if (ranked == nullptr) return absl::OkStatus();
  if (parallel != Parallel::kNone) {
    return Invalid(ranked->Label(),
                   ": a graph that communicates or pins nodes is already written for its ranks, "
                   "and cannot be split");
  }
  return Localize(
      model, membership.share().rank,
      membership.link != nullptr ? membership.places : std::span<const Place>(&place, 1));
}

absl::StatusOr<std::vector<Memory>> CreateStates(const Graph& graph, Device& device) {
  std::vector<Memory> states;
  for (const Graph::State& state : graph.states) {
    absl::StatusOr<Memory> memory = device.Allocate(state.initial.bytes(), MemoryUse::kPersistent);
    if (!memory.ok()) {
      return Annotate(absl::StrCat("state \"", graph.values[state.value].name, "\""),
                      memory.status());
    }
    BRAID_RETURN_IF_ERROR(device.Write(memory->get(), BytesOf(state.initial)));
    states.push_back(*std::move(memory));
  }
  return states;
}

}  // namespace

struct Session::Parts {
  std::unique_ptr<HostEvaluator> evaluator;
  std::unique_ptr<Device> device;
  std::unique_ptr<Watchdog> watchdog;
  Graph model;
  ShapeCheck check;
  std::vector<Plan::Split> splits;
  std::vector<Memory> states;
};

absl::StatusOr<std::unique_ptr<Session>> Session::Create(const Graph& source,
                                                         const SessionOptions& options,
                                                         std::span<const Backend> backends,
                                                         std::unique_ptr<Device> device,
                                                         const Membership& membership) {
  BRAID_RETURN_IF_ERROR(CheckRanges(options));
  if (device == nullptr) {
    BRAID_ASSIGN_OR_RETURN(device, ChooseDevice(options, backends));
  }
  const Share share = membership.share();
  Graph model = source;
  BRAID_RETURN_IF_ERROR(ApplyOverridesAndKeep(options, model));
  SetRankCount(model, share.ranks);
  BRAID_RETURN_IF_ERROR(InferGraph(model));
  ShapeCheck check(model);
  BRAID_RETURN_IF_ERROR(TakeOwnPart(model, options.parallel, device->place(), membership));

  const bool falls_back = options.fallback && !device->shares_host_memory();
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Device> host,
                         OpenDevice(backends, {}, {.threads = falls_back ? options.threads : 1}));
  auto evaluator = std::make_unique<HostEvaluator>(std::move(host));
  const Implements implements = [&](std::string_view op) { return device->Implements(op); };
  BRAID_RETURN_IF_ERROR(Simplify(model, evaluator->AsFunction()));
  const Parallel parallel = share.ranks > 1 ? options.parallel : Parallel::kNone;
  std::vector<Plan::Split> splits;
  const Rewrite split_weights = [&](Graph& graph) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(splits, SplitWeights(graph, share));
    return absl::OkStatus();
  };
  BRAID_RETURN_IF_ERROR(
      Fuse(model, implements, parallel == Parallel::kTensor ? split_weights : nullptr));
  if (parallel == Parallel::kData) BRAID_RETURN_IF_ERROR(CheckBatch(model));
  if (!falls_back) {
    BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("device ", device->place().ToString()),
                                   CheckImplemented(model, implements)));
  }

  BRAID_ASSIGN_OR_RETURN(std::vector<Memory> states, CreateStates(model, *device));
  std::unique_ptr<Watchdog> watchdog;
  if (options.timeout) {
    BRAID_ASSIGN_OR_RETURN(watchdog,
                           Watchdog::Create(*options.timeout, options.max_concurrent_runs));
  }
  return std::unique_ptr<Session>(
      new Session({std::move(evaluator), std::move(device), std::move(watchdog), std::move(model),
                   std::move(check), std::move(splits), std::move(states)},
                  options, membership));
}

Session::Session(Parts parts, const SessionOptions& options, const Membership& membership)
    : evaluator_(std::move(parts.evaluator)),
      device_(std::move(parts.device)),
      watchdog_(std::move(parts.watchdog)),
      model_(std::move(parts.model)),
      splits_(std::move(parts.splits)),
      signature_(model_, *device_, membership.neighbors),
      assigns_state_(std::ranges::any_of(
          model_.states, [](const Graph::State& state) { return state.next != kNoValue; })),
      compiler_(model_, std::move(parts.check), *device_, *evaluator_, std::move(parts.states),
                options, membership),
      executor_(*device_, options.max_concurrent_runs, options.memory_limit, membership.link,
                watchdog_.get()) {}

Plan Session::Describe(const Executable& executable, Place place) const {
  Plan plan =
      DescribePlan(executable.program.workload, *executable.arrangement, place, compiler_.rates());
  plan.splits = splits_;
  return plan;
}

Compiler::Result Session::Compile(const TensorMap& inputs) {
  Binding binding;
  BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs));
  return compiler_.For(binding.inputs());
}

absl::StatusOr<TensorMap> Session::Run(const TensorMap& inputs, const RunOptions& options) {
  TensorMap outputs;
  BRAID_RETURN_IF_ERROR(Execute(inputs, outputs, &outputs, options));
  return outputs;
}

absl::Status Session::RunInto(const TensorMap& inputs, const TensorMap& outputs,
                              const RunOptions& options) {
  return Execute(inputs, outputs, nullptr, options);
}

absl::StatusOr<Session::ActiveRun> Session::Bind(const TensorMap& inputs, const TensorMap& outputs,
                                                 TensorMap* allocated) {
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
    BRAID_ASSIGN_OR_RETURN(*allocated, AllocateOutputs(run.executable->program));
  }
  BRAID_RETURN_IF_ERROR(binding.SetOutputs(signature_, run.executable->program, outputs));
  return run;
}

absl::Status Session::Execute(const TensorMap& inputs, const TensorMap& outputs,
                              TensorMap* allocated, const RunOptions& options) {
  std::unique_lock turn(state_mutex_, std::defer_lock);
  if (assigns_state_) turn.lock();
  BRAID_ASSIGN_OR_RETURN(const ActiveRun run, Bind(inputs, outputs, allocated));
  return executor_.Run(*run.executable, *run.frame, options);
}

absl::StatusOr<Session::ActiveRun> Session::Start(const TensorMap& inputs, TensorMap& outputs,
                                                  void* stream) {
  TensorMap* allocated = outputs.size() == 0 ? &outputs : nullptr;
  if (assigns_state_) {
    BRAID_RETURN_IF_ERROR(Execute(inputs, outputs, allocated, {.stream = stream}));
    return ActiveRun();
  }
  BRAID_ASSIGN_OR_RETURN(ActiveRun run, Bind(inputs, outputs, allocated));
  BRAID_RETURN_IF_ERROR(executor_.Start(*run.executable, *run.frame, stream));
  return run;
}

absl::Status Session::Finish(ActiveRun run) {
  const ActiveRun held = std::move(run);
  return held.frame != nullptr ? executor_.Finish(*held.executable, *held.frame) : absl::OkStatus();
}

absl::StatusOr<Tensor> Session::AllocatePinned(DType dtype, std::span<const int64_t> shape) {
  BRAID_ASSIGN_OR_RETURN(const int64_t bytes, CheckedBytes(dtype, shape));
  BRAID_ASSIGN_OR_RETURN(Memory memory, device_->Allocate(bytes, MemoryUse::kShared));
  return TensorAccess::Adopt(dtype, shape, std::move(memory));
}

}  // namespace braid::engine
