#include "engine/runtime/session.h"

#include <algorithm>
#include <utility>

#include "engine/passes/pipeline.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/options.h"

namespace braid::engine {
namespace {

// Leaves the graph as it was unless the device can run it.
absl::Status AdaptTo(const Device& device, Graph& graph) {
  const Implements implements = [&](std::string_view op) { return device.Implements(op); };
  Graph fused = graph;
  BRAID_RETURN_IF_ERROR(Fuse(fused, implements));
  BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("device ", device.place().ToString()),
                                 CheckImplemented(fused, implements)));
  graph = std::move(fused);
  return absl::OkStatus();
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
  BRAID_ASSIGN_OR_RETURN(const std::optional<Place> named, NamedPlace(options));
  if (device == nullptr && named) {
    BRAID_ASSIGN_OR_RETURN(device, OpenDevice(backends, *named, {options.threads}));
  }
  Graph model = source;
  BRAID_RETURN_IF_ERROR(ApplyOverridesAndKeep(options, model));
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Device> host, OpenDevice(backends, {}, {.threads = 1}));
  auto evaluator = std::make_unique<HostEvaluator>(std::move(host));
  BRAID_RETURN_IF_ERROR(Simplify(model, evaluator->AsFunction()));

  if (device != nullptr) {
    BRAID_RETURN_IF_ERROR(AdaptTo(*device, model));
  } else if (auto gpu = OpenDevice(backends, {DeviceKind::kCuda, 0}, {});
             gpu.ok() && AdaptTo(**gpu, model).ok()) {
    device = *std::move(gpu);
  } else {
    BRAID_ASSIGN_OR_RETURN(device, OpenDevice(backends, {}, {options.threads}));
    BRAID_RETURN_IF_ERROR(AdaptTo(*device, model));
  }
  BRAID_ASSIGN_OR_RETURN(std::vector<Memory> states, CreateStates(model, *device));
  return std::unique_ptr<Session>(new Session(std::move(evaluator), std::move(device),
                                              std::move(model), std::move(states), options));
}

Session::Session(std::unique_ptr<HostEvaluator> evaluator, std::unique_ptr<Device> device,
                 Graph model, std::vector<Memory> states, const SessionOptions& options)
    : evaluator_(std::move(evaluator)),
      device_(std::move(device)),
      model_(std::move(model)),
      signature_(model_),
      assigns_state_(std::ranges::any_of(
          model_.states, [](const Graph::State& state) { return state.next != kNoValue; })),
      compiler_(model_, *device_, evaluator_->AsFunction(), std::move(states),
                {options.streams, options.memory_limit, device_->rates()}),
      executor_(*device_, options.max_concurrent_runs, options.memory_limit) {}

Compiler::Result Session::Compile(const TensorMap& inputs) {
  Binding binding;
  BRAID_RETURN_IF_ERROR(binding.SetInputs(signature_, inputs));
  return compiler_.For(binding.inputs());
}

absl::StatusOr<TensorMap> Session::Run(const TensorMap& inputs, std::string* trace) {
  TensorMap outputs;
  BRAID_RETURN_IF_ERROR(Execute(inputs, outputs, &outputs, trace));
  return outputs;
}

absl::Status Session::RunInto(const TensorMap& inputs, const TensorMap& outputs,
                              std::string* trace) {
  return Execute(inputs, outputs, nullptr, trace);
}

absl::Status Session::Execute(const TensorMap& inputs, const TensorMap& outputs,
                              TensorMap* allocated, std::string* trace) {
  std::unique_lock turn(state_mutex_, std::defer_lock);
  if (assigns_state_) turn.lock();
  const FramePool::Lease frame = executor_.Lease();
  BRAID_RETURN_IF_ERROR(frame->binding.SetInputs(signature_, inputs));
  BRAID_ASSIGN_OR_RETURN(const std::shared_ptr<const Executable> executable,
                         compiler_.For(frame->binding.inputs()));
  if (allocated != nullptr) {
    BRAID_ASSIGN_OR_RETURN(*allocated, AllocateOutputs(executable->program));
  }
  BRAID_RETURN_IF_ERROR(frame->binding.SetOutputs(signature_, executable->program, outputs));
  return executor_.Run(*executable, *frame, trace);
}

}  // namespace braid::engine
