#include "engine/runtime/session.h"

#include <algorithm>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/ops/pointwise_chain.h"
#include "engine/passes/localize.h"
#include "engine/passes/parallel/parallel.h"
#include "engine/passes/pipeline.h"
#include "engine/passes/widen_products.h"
#include "engine/runtime/choices/keys.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/options.h"
#include "engine/runtime/prelude.h"

namespace braid::engine {
namespace {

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

absl::Status CheckNoControlFlow(const Graph& model) {
  for (const Node& node : model.nodes) {
    if (!node.bodies.empty())
      return Unsupported(node.Label(), ": control flow runs on one rank only");
  }
  return absl::OkStatus();
}

bool FallsBack(const SessionOptions& options, const Device& device) {
  return options.fallback && !device.shares_host_memory();
}

absl::Status NeedsData() {
  return absl::FailedPreconditionError(
      "data settles a size or a branch in the graph, so shapes alone give no plan");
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
  std::shared_ptr<Site> site;
  Graph model;
  ShapeCheck check;
  std::vector<Plan::Split> splits;
  std::vector<Memory> states;
  std::shared_ptr<TunedChooser> chooser;
};

absl::StatusOr<std::unique_ptr<Session>> Session::Create(const Graph& source,
                                                         const SessionOptions& options,
                                                         std::span<const Backend> backends,
                                                         std::unique_ptr<Device> device,
                                                         const Membership& membership,
                                                         std::shared_ptr<TunedChooser> chooser) {
  BRAID_RETURN_IF_ERROR(CheckRanges(options));
  if (device == nullptr) {
    BRAID_ASSIGN_OR_RETURN(device, ChooseDevice(options, backends));
  }
  // Draws the device's one warning now: the device may outlive this session and its log.
  if (options.fuse == true) device->Implements(kFusedPointwiseOp);
  const int host_threads = FallsBack(options, *device) ? options.threads : 1;
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Device> host,
                         OpenDevice(backends, {}, {.threads = host_threads}));
  return CreateOn(
      std::make_shared<Site>(std::move(device), std::move(host), options, membership.link), source,
      options, backends, membership, std::move(chooser));
}

absl::StatusOr<std::unique_ptr<Session>> Session::CreateOn(std::shared_ptr<Site> site,
                                                           const Graph& source,
                                                           const SessionOptions& options,
                                                           std::span<const Backend> backends,
                                                           const Membership& membership,
                                                           std::shared_ptr<TunedChooser> chooser) {
  Device* const device = site->device.get();
  if (chooser == nullptr && !options.tuning_file.empty()) {
    chooser = TunedChooser::Load(options.tuning_file, SubjectOf(source, options, *device, backends),
                                 WarningsOf(options));
  }
  const Share share = membership.share();
  Graph model = source;
  BRAID_RETURN_IF_ERROR(ApplyOverridesAndKeep(options, model));
  SetRankCount(model, share.ranks);
  BRAID_RETURN_IF_ERROR(InferGraphStrictly(model));
  ShapeCheck check(model);
  BRAID_RETURN_IF_ERROR(TakeOwnPart(model, options.parallel, device->place(), membership));

  auto evaluator = std::make_unique<HostEvaluator>(site->host);
  const Implements implements = [&](std::string_view op) { return device->Implements(op); };
  BRAID_RETURN_IF_ERROR(Simplify(model, evaluator->AsFunction()));
  if (device->place().kind == DeviceKind::kCpu) {
    BRAID_RETURN_IF_ERROR(WidenProducts(model, evaluator->AsFunction()));
  }
  if (membership.link != nullptr) BRAID_RETURN_IF_ERROR(CheckNoControlFlow(model));
  const Parallel parallel = share.ranks > 1 ? options.parallel : Parallel::kNone;
  std::vector<Plan::Split> splits;
  const Rewrite arrange_weights = [&](Graph& graph) -> absl::Status {
    if (parallel == Parallel::kTensor) {
      BRAID_ASSIGN_OR_RETURN(splits, SplitWeights(graph, share));
    }
    // Merging copies the weights, which pays while a call's own cost is a share of the product's.
    return MergeSiblings(graph, int64_t{device->shares_host_memory() ? 2 : 32} << 20);
  };
  BRAID_RETURN_IF_ERROR(Fuse(model, implements, arrange_weights));
  if (parallel == Parallel::kData) BRAID_RETURN_IF_ERROR(CheckBatch(model));
  if (!FallsBack(options, *device)) {
    BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("device ", device->place().ToString()),
                                   CheckImplemented(model, implements)));
  }

  for (const Value& value : source.values)
    BRAID_RETURN_IF_ERROR(CheckElements(value.facts.constant));
  BRAID_ASSIGN_OR_RETURN(std::vector<Memory> states, CreateStates(model, *device));
  return std::unique_ptr<Session>(
      new Session({std::move(evaluator), std::move(site), std::move(model), std::move(check),
                   std::move(splits), std::move(states), std::move(chooser)},
                  options, membership));
}

Session::Session(Parts parts, const SessionOptions& options, const Membership& membership)
    : evaluator_(std::move(parts.evaluator)),
      site_(std::move(parts.site)),
      device_(*site_->device),
      executor_(site_->executor),
      model_(std::move(parts.model)),
      splits_(std::move(parts.splits)),
      states_(std::move(parts.states)),
      assigns_state_(std::ranges::any_of(
          model_.states, [](const Graph::State& state) { return state.next != kNoValue; })),
      workshop_(device_, *evaluator_, options, membership, std::move(parts.chooser)) {
  // Ranks agree on one plan for a run.
  if (membership.link != nullptr || IsOneSegment(model_)) {
    last_ = std::make_unique<Segment>(model_, std::move(parts.check), states_, workshop_, executor_,
                                      membership.neighbors);
    return;
  }
  std::vector<Piece> pieces = CutIntoPieces(model_, /*closed=*/true);
  Piece last = std::move(pieces.back());
  pieces.pop_back();
  prelude_ = std::make_unique<Prelude>(model_, std::move(parts.check), std::move(pieces), last,
                                       states_, workshop_, executor_);
  last_ = std::make_unique<Segment>(std::move(last.segment), ShapeCheck(), states_, workshop_,
                                    executor_);
}

Session::~Session() = default;

Plan Session::Describe(const Executable& executable, Place place) const {
  Plan plan =
      DescribePlan(executable.program.workload, *executable.arrangement, place, workshop_.Rates());
  plan.splits = splits_;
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

RunOptions Session::WithTimeout(RunOptions options) const {
  if (const auto& timeout = workshop_.options.timeout) {
    const auto end =
        Watchdog::Clock::now() + std::chrono::duration_cast<Watchdog::Clock::duration>(*timeout);
    options.deadline = std::min(end, options.deadline.value_or(end));
  }
  return options;
}

absl::StatusOr<TensorMap> Session::RunPrelude(const TensorMap& inputs, const Leg& leg) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> values, prelude_->Run(inputs, leg));
  return NameInputs(last_->model(), values);
}

Compiler::Result Session::Compile(const TensorMap& inputs, Route* before) {
  if (prelude_ == nullptr) return last_->Compile(inputs);
  std::unique_lock turn(state_mutex_, std::defer_lock);
  if (assigns_state_) turn.lock();
  BRAID_ASSIGN_OR_RETURN(const TensorMap values,
                         RunPrelude(inputs, {WithTimeout({}), nullptr, before}));
  return last_->Compile(values);
}

Compiler::Result Session::CompileForShapes(const ShapeMap& shapes) {
  if (prelude_ == nullptr) return last_->CompileForShapes(shapes);
  return NeedsData();
}

absl::Status Session::Warmup(const ShapeMap& smallest, const ShapeMap& largest) {
  return prelude_ == nullptr ? last_->Warmup(smallest, largest) : NeedsData();
}

void Session::AddMemory(MemoryUsage& usage) {
  usage.constants += workshop_.constants.bytes();
  if (workshop_.fallback) usage.constants += workshop_.fallback->constants().bytes();
  for (const Graph::State& state : model_.states) usage.state += state.initial.bytes();
  usage.temporaries += executor_.arena_bytes();
  if (prelude_ != nullptr) usage.temporaries += prelude_->pooled_bytes();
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

absl::StatusOr<ActiveRun> Session::Bind(const TensorMap& inputs, const TensorMap& outputs,
                                        TensorMap* allocated, const Leg& leg) {
  if (prelude_ == nullptr) return last_->Bind(inputs, outputs, allocated);
  BRAID_ASSIGN_OR_RETURN(const TensorMap values, RunPrelude(inputs, leg));
  return last_->Bind(values, outputs, allocated);
}

absl::Status Session::Execute(const TensorMap& inputs, const TensorMap& outputs,
                              TensorMap* allocated, const RunOptions& options) {
  BRAID_RETURN_IF_ERROR(CheckNotEnded(options));
  std::unique_lock turn(state_mutex_, std::defer_lock);
  if (assigns_state_) turn.lock();
  Timeline timeline(options);
  Timeline* const traced = timeline.wanted() ? &timeline : nullptr;
  // The timeout does not count the planning of a lone segment.
  RunOptions timed = prelude_ != nullptr ? WithTimeout(options) : options;
  BRAID_ASSIGN_OR_RETURN(const ActiveRun run, Bind(inputs, outputs, allocated, {timed, traced}));
  BRAID_RETURN_IF_ERROR(
      executor_.Run(*run.executable, *run.frame, WithTimeout(std::move(timed)), traced));
  timeline.Deliver();
  return absl::OkStatus();
}

absl::StatusOr<ActiveRun> Session::Start(const TensorMap& inputs, TensorMap& outputs,
                                         const RunOptions& options) {
  TensorMap* allocated = outputs.size() == 0 ? &outputs : nullptr;
  if (assigns_state_) {
    BRAID_RETURN_IF_ERROR(Execute(inputs, outputs, allocated, options));
    return ActiveRun();
  }
  BRAID_RETURN_IF_ERROR(CheckNotEnded(options));
  BRAID_ASSIGN_OR_RETURN(ActiveRun run, Bind(inputs, outputs, allocated, {WithTimeout(options)}));
  BRAID_RETURN_IF_ERROR(executor_.Start(*run.executable, *run.frame, options.stream.value()));
  return run;
}

absl::Status Session::Finish(ActiveRun run) {
  const ActiveRun held = std::move(run);
  return held.frame != nullptr ? executor_.Finish(*held.executable, *held.frame) : absl::OkStatus();
}

absl::StatusOr<TensorMap> Session::ReadStates() {
  const std::scoped_lock turn(state_mutex_);
  Relay relay(workshop_, executor_);
  const bool on_host = device_.shares_host_memory();
  TensorMap copies;
  for (size_t i = 0; i < states_.size(); ++i) {
    const Graph::State& state = model_.states[i];
    Tensor tensor = TensorAccess::Adopt(state.initial.dtype(), state.initial.shape(), states_[i],
                                        on_host ? Place() : device_.place());
    if (on_host) {
      BRAID_ASSIGN_OR_RETURN(tensor, CloneTensor(tensor));
    } else {
      BRAID_RETURN_IF_ERROR(relay.BringToHost(tensor, {RunOptions()}));
    }
    copies.Set(model_.values[state.value].name, std::move(tensor));
  }
  return copies;
}

absl::StatusOr<Tensor> Session::Allocate(DType dtype, std::span<const int64_t> shape,
                                         MemoryUse use) {
  BRAID_ASSIGN_OR_RETURN(const int64_t bytes, CheckedBytes(dtype, shape));
  BRAID_ASSIGN_OR_RETURN(Memory memory, device_.Allocate(bytes, use));
  return TensorAccess::Adopt(dtype, shape, std::move(memory),
                             use == MemoryUse::kShared ? Place() : device_.place());
}

}  // namespace braid::engine
