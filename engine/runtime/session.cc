#include "engine/runtime/session.h"

#include <algorithm>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/passes/pipeline.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/options.h"

namespace braid::engine {
namespace {

// The device that the options name, or else the first GPU, or else the CPU.
absl::StatusOr<std::unique_ptr<Device>> ChooseDevice(const SessionOptions& options,
                                                     std::span<const Backend> backends) {
  const DeviceOptions wishes{options.threads, options.precision == Precision::kTf32, options.fuse};
  BRAID_ASSIGN_OR_RETURN(const std::optional<Place> named, NamedPlace(options));
  if (named) return OpenDevice(backends, *named, wishes);
  auto gpu = OpenDevice(backends, {DeviceKind::kCuda, 0}, wishes);
  return gpu.ok() ? std::move(gpu) : OpenDevice(backends, {}, wishes);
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

absl::StatusOr<std::unique_ptr<Session>> Session::Create(const Graph& source,
                                                         const SessionOptions& options,
                                                         std::span<const Backend> backends,
                                                         std::unique_ptr<Device> device) {
  BRAID_RETURN_IF_ERROR(CheckRanges(options));
  if (device == nullptr) {
    BRAID_ASSIGN_OR_RETURN(device, ChooseDevice(options, backends));
  }
  Graph model = source;
  BRAID_RETURN_IF_ERROR(ApplyOverridesAndKeep(options, model));
  BRAID_RETURN_IF_ERROR(InferGraph(model));
  ShapeCheck check(model);
  const bool falls_back = options.fallback && !device->shares_host_memory();
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Device> host,
                         OpenDevice(backends, {}, {.threads = falls_back ? options.threads : 1}));
  auto evaluator = std::make_unique<HostEvaluator>(std::move(host));
  const Implements implements = [&](std::string_view op) { return device->Implements(op); };
  BRAID_RETURN_IF_ERROR(Simplify(model, evaluator->AsFunction()));
  BRAID_RETURN_IF_ERROR(Fuse(model, implements));
  if (!falls_back) {
    BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("device ", device->place().ToString()),
                                   CheckImplemented(model, implements)));
  }
  BRAID_ASSIGN_OR_RETURN(std::vector<Memory> states, CreateStates(model, *device));
  return std::unique_ptr<Session>(new Session(std::move(evaluator), std::move(device),
                                              std::move(model), std::move(check), std::move(states),
                                              options));
}

Session::Session(std::unique_ptr<HostEvaluator> evaluator, std::unique_ptr<Device> device,
                 Graph model, ShapeCheck check, std::vector<Memory> states,
                 const SessionOptions& options)
    : evaluator_(std::move(evaluator)),
      device_(std::move(device)),
      model_(std::move(model)),
      signature_(model_, *device_),
      assigns_state_(std::ranges::any_of(
          model_.states, [](const Graph::State& state) { return state.next != kNoValue; })),
      compiler_(model_, std::move(check), *device_, *evaluator_, std::move(states), options),
      executor_(*device_, options.max_concurrent_runs, options.memory_limit) {}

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
  if (allocated != nullptr) {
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
