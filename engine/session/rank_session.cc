#include "engine/session/rank_session.h"

#include <algorithm>
#include <utility>

#include "engine/compile/choices/keys.h"
#include "engine/compile/shape_range.h"
#include "engine/compile/warnings.h"
#include "engine/core/deferred.h"
#include "engine/core/fork.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/random.h"
#include "engine/session/devices.h"
#include "engine/session/options.h"

namespace braid::engine {
namespace {

bool FallsBack(const SessionOptions& options, const Device& device) {
  return options.fallback && !device.shares_host_memory();
}

absl::StatusOr<std::vector<Memory>> CreateStates(const Graph& graph, Device& device) {
  std::vector<Memory> states;
  for (const Graph::State& state : graph.states) {
    absl::StatusOr<Memory> memory = device.Allocate(state.initial.bytes(), MemoryUse::kPersistent);
    if (!memory.ok()) {
      return Annotate(absl::StrCat("state \"", graph.values[state.value].name, "\""),
                      memory.status());
    }
    // A generator's KV cache has no elements to start with.
    if (state.initial.data() != nullptr)
      BRAID_RETURN_IF_ERROR(device.Write(memory->get(), BytesOf(state.initial)));
    states.push_back(*std::move(memory));
  }
  return states;
}

}  // namespace

absl::StatusOr<std::shared_ptr<DeviceRuntime>> RankSession::OpenRuntime(
    const SessionOptions& options, std::span<const Backend> backends,
    std::unique_ptr<Device> device, Link* link) {
  BRAID_RETURN_IF_ERROR(CheckRanges(options));
  if (device == nullptr) {
    BRAID_ASSIGN_OR_RETURN(device, ChooseDevice(options, backends));
  }
  const int host_threads = FallsBack(options, *device) ? options.threads : 1;
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Device> host,
                         OpenDevice(backends, {}, {.threads = host_threads}));
  return std::make_shared<DeviceRuntime>(std::move(device), std::move(host), options, link);
}

absl::StatusOr<std::unique_ptr<RankSession>> RankSession::Create(
    const Graph& source, const SessionOptions& options, std::span<const Backend> backends,
    std::unique_ptr<Device> device, const RankInfo& rank_info,
    std::shared_ptr<TunedChooser> chooser) {
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<DeviceRuntime> runtime,
                         OpenRuntime(options, backends, std::move(device), rank_info.link));
  return CreateOn(std::move(runtime), source, options, backends, rank_info, std::move(chooser));
}

absl::StatusOr<std::unique_ptr<RankSession>> RankSession::CreateOn(
    std::shared_ptr<DeviceRuntime> runtime, const Graph& source, const SessionOptions& options,
    std::span<const Backend> backends, const RankInfo& rank_info,
    std::shared_ptr<TunedChooser> chooser) {
  Device* const device = runtime->device.get();
  if (chooser == nullptr && !options.tuning_file.empty()) {
    chooser = TunedChooser::Load(options.tuning_file, SubjectOf(source, options, *device, backends),
                                 WarningsOf(options));
  }
  Graph model = source;
  BRAID_RETURN_IF_ERROR(SelectInputsAndOutputs(options, model));
  std::unique_ptr<RankSession> session(
      new RankSession(std::move(runtime), model, options, rank_info, std::move(chooser)));
  BRAID_ASSIGN_OR_RETURN(session->states_, CreateStates(model, *device));
  BRAID_ASSIGN_OR_RETURN(session->usual_, session->MakeVariant(std::move(model), source));
  session->draws_ = std::ranges::any_of(session->model().inputs, [&](ValueId id) {
    return session->model().values[id].name == kDrawCounter;
  });
  return session;
}

RankSession::RankSession(std::shared_ptr<DeviceRuntime> runtime, const Graph& source,
                         const SessionOptions& options, const RankInfo& rank_info,
                         std::shared_ptr<TunedChooser> chooser)
    : evaluator_(runtime->host),
      runtime_(std::move(runtime)),
      device_(*runtime_->device),
      executor_(runtime_->executor),
      hints_(source),
      source_(hints_.empty() ? Graph() : source),
      assigns_state_(std::ranges::any_of(
          source.states, [](const Graph::State& state) { return state.next != kNoValue; })),
      context_(device_, evaluator_, options, rank_info, std::move(chooser)) {}

absl::StatusOr<std::unique_ptr<Variant>> RankSession::MakeVariant(Graph model,
                                                                  const Graph& source) {
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Variant> variant,
                         Variant::Create(std::move(model), states_, context_, executor_));
  for (const Value& value : source.values)
    BRAID_RETURN_IF_ERROR(CheckElements(value.facts.constant));
  return variant;
}

absl::StatusOr<Variant*> RankSession::VariantWhere(bool hints_hold, RunRequest& request) {
  if (hints_hold) return usual_.get();
  if (Variant* made = made_general_.load()) return made;
  return PlanInTurn(context_.mutex, request, [&]() -> absl::StatusOr<Variant*> {
    if (general_ == nullptr) {
      Graph model = source_;
      DropNameHints(model);
      BRAID_ASSIGN_OR_RETURN(general_, MakeVariant(std::move(model), source_));
      made_general_ = general_.get();
    }
    return general_.get();
  });
}

RankSession::~RankSession() = default;

Plan RankSession::Describe(const Executable& executable, Place place) const {
  Plan plan =
      DescribePlan(executable.program.workload, *executable.arrangement, place, context_.Rates());
  for (Plan::Step& step : plan.steps) {
    const Program::Step& own =
        executable.program.steps[executable.arrangement->schedule.order[step.id]];
    step.description = own.label;
    std::string_view separator = " gives ";
    for (const Shape& shape : own.output_shapes) {
      absl::StrAppend(&step.description, std::exchange(separator, ", "), ShapeToString(shape));
    }
  }
  return plan;
}

RunRequest RankSession::WithTimeout(RunRequest request) const {
  request.StartTimeout(context_.options.timeout);
  return request;
}

absl::StatusOr<std::vector<int>> RankSession::ProveRowsIndependent() {
  if (!is_one_segment()) return Invalid("data settles a size or a branch in the graph");
  if (draws_) return Invalid("the graph draws random numbers");
  if (assigns_state_) return Invalid("the graph assigns state");
  Graph graph = model();
  BRAID_RETURN_IF_ERROR(SimplifyModel(graph, context_.evaluate,
                                      context_.target.Declining(NeedsDecompositionToShard)));
  return engine::ProveRowsIndependent(std::move(graph));
}

Compiler::Result RankSession::Compile(const TensorMap& inputs, Route* before, Seat* seat) {
  BRAID_ASSIGN_OR_RETURN(Variant* const variant, VariantFor(inputs));
  return variant->Compile(inputs, {WithTimeout({}), nullptr, before, seat});
}

Compiler::Result RankSession::CompileForShapes(const ShapeMap& shapes) {
  BRAID_ASSIGN_OR_RETURN(const Variant* const variant, VariantFor(shapes));
  BRAID_ASSIGN_OR_RETURN(Segment* const segment, variant->OnlySegment());
  return segment->CompileForShapes(shapes);
}

absl::Status RankSession::Warmup(const ShapeMap& smallest, const ShapeMap& largest) {
  BRAID_RETURN_IF_ERROR(usual_->OnlySegment().status());
  const bool hints_hold = hints_.HoldFor(smallest) && hints_.HoldFor(largest);
  BRAID_ASSIGN_OR_RETURN(const std::vector<ShapeMap> samples,
                         SampleShapeRange(hints_hold ? model() : source_, smallest, largest));
  for (const ShapeMap& shapes : samples) {
    BRAID_ASSIGN_OR_RETURN(const Variant* const variant, VariantFor(shapes));
    BRAID_ASSIGN_OR_RETURN(Segment* const segment, variant->OnlySegment());
    const absl::Status status = segment->Warmup(shapes, /*for_bucket=*/samples.size() > 1);
    // A model may ask more of its extents than their names say, such as that one be even.
    const bool is_an_end = &shapes == &samples.front() || &shapes == &samples.back();
    if (is_an_end || !absl::IsInvalidArgument(status)) BRAID_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

void RankSession::AddMemory(MemoryUsage& usage) {
  usage.constants += context_.constants.bytes();
  if (context_.fallback) usage.constants += context_.fallback->constants().bytes();
  for (const Graph::State& state : model().states) usage.state += state.initial.bytes();
  usage.caches += context_.cache.bytes();
  usage.temporaries += executor_.arena_bytes();
  usage.temporaries += usual_->pooled_bytes();
  if (const Variant* general = made_general_.load()) usage.temporaries += general->pooled_bytes();
}

absl::StatusOr<TensorMap> RankSession::Run(const TensorMap& inputs, const RunRequest& request) {
  TensorMap outputs;
  BRAID_RETURN_IF_ERROR(Execute(inputs, outputs, &outputs, request));
  return outputs;
}

absl::Status RankSession::RunInto(const TensorMap& inputs, const TensorMap& outputs,
                                  const RunRequest& request) {
  return Execute(inputs, outputs, nullptr, request);
}

absl::StatusOr<ActiveRun> RankSession::Bind(const TensorMap& inputs, const TensorMap& outputs,
                                            TensorMap* allocated, RunRequest request) {
  return BindLast(inputs, outputs, allocated, request, {request});
}

absl::StatusOr<ActiveRun> RankSession::BindLast(const TensorMap& inputs, const TensorMap& outputs,
                                                TensorMap* allocated, RunRequest& request,
                                                const RunContext& run_context) {
  BRAID_ASSIGN_OR_RETURN(Variant* const variant, VariantWhere(hints_.HoldFor(inputs), request));
  const bool counts = draws_ && !inputs[kDrawCounter].has_value();
  return variant->Bind(inputs, counts ? TakeDrawCounter() : 0, outputs, allocated, request,
                       run_context);
}

absl::Status RankSession::Follow(const TensorMap& inputs, const TensorMap& outputs,
                                 TensorMap* allocated, RunRequest& request, Timeline* timeline,
                                 Seat* seat) {
  const RunContext run_context{.options = request, .timeline = timeline, .seat = seat};
  BRAID_ASSIGN_OR_RETURN(ActiveRun run, BindLast(inputs, outputs, allocated, request, run_context));
  return RunBound(std::move(run), executor_, run_context);
}

absl::Status RankSession::Execute(const TensorMap& inputs, const TensorMap& outputs,
                                  TensorMap* allocated, const RunRequest& request) {
  RunRequest timed = WithTimeout(request);
  BRAID_RETURN_IF_ERROR(CheckNotEnded(timed));
  Timeline timeline(timed);
  BRAID_RETURN_IF_ERROR(
      Follow(inputs, outputs, allocated, timed, timeline.wanted() ? &timeline : nullptr, nullptr));
  timeline.Deliver();
  return absl::OkStatus();
}

absl::StatusOr<ActiveRun> RankSession::Start(const TensorMap& inputs, TensorMap& outputs,
                                             const RunRequest& request) {
  TensorMap* allocated = outputs.size() == 0 ? &outputs : nullptr;
  if (assigns_state_) {
    BRAID_RETURN_IF_ERROR(Execute(inputs, outputs, allocated, request));
    return ActiveRun();
  }
  RunRequest timed = WithTimeout(request);
  BRAID_RETURN_IF_ERROR(CheckNotEnded(timed));
  BRAID_ASSIGN_OR_RETURN(ActiveRun run, BindLast(inputs, outputs, allocated, timed, {timed}));
  BRAID_RETURN_IF_ERROR(executor_.Start(*run.executable, *run.frame, timed));
  return run;
}

absl::Status RankSession::Finish(ActiveRun run) {
  const ActiveRun held = std::move(run);
  return held.frame != nullptr ? executor_.Finish(*held.executable, *held.frame) : absl::OkStatus();
}

absl::StatusOr<TensorMap> RankSession::ReadStates() {
  SegmentRunner runner(context_, executor_);
  const bool on_host = device_.shares_host_memory();
  TensorMap copies;
  for (size_t i = 0; i < states_.size(); ++i) {
    const Graph::State& state = model().states[i];
    Tensor tensor = TensorAccess::Adopt(state.initial.dtype(), state.initial.shape(), states_[i],
                                        on_host ? Place() : device_.place());
    if (on_host) {
      BRAID_ASSIGN_OR_RETURN(tensor, CloneTensor(tensor));
    } else {
      BRAID_RETURN_IF_ERROR(runner.BringToHost(tensor, {RunOptions()}));
    }
    copies.Set(model().values[state.value].name, std::move(tensor));
  }
  return copies;
}

absl::StatusOr<Tensor> RankSession::Allocate(DType dtype, std::span<const int64_t> shape,
                                             MemoryUse use) {
  BRAID_ASSIGN_OR_RETURN(const int64_t bytes, CheckedBytes(dtype, shape));
  BRAID_ASSIGN_OR_RETURN(Memory memory, device_.Allocate(bytes, use));
  if (!device_.shares_host_memory()) {
    // The driver's memory is not a child's to free, and the tensor may go to one.
    const std::shared_ptr<Memory> owner = ProcessOwned<Memory>(new Memory(std::move(memory)));
    memory = Memory(owner, owner->get());
  }
  return TensorAccess::Adopt(dtype, shape, std::move(memory),
                             use == MemoryUse::kShared ? Place() : device_.place());
}

}  // namespace braid::engine
