#include "engine/distributed/session.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/distributed/rank_threads.h"
#include "engine/passes/partition/localize.h"
#include "engine/plan/chain.h"
#include "engine/plan/merge.h"
#include "engine/plan/verifier.h"
#include "engine/session/options.h"

namespace braid::engine {

Session::Session(RankTopology topology, std::unique_ptr<Rendezvous> rendezvous, Parallel parallel)
    : topology_(std::move(topology)),
      rendezvous_(std::move(rendezvous)),
      order_(rendezvous_.get(), /*must_overlap=*/parallel == Parallel::kPipeline),
      parallel_(parallel) {}

Session::~Session() {
  rendezvous_ = nullptr;
  topology_.Disconnect();
}

absl::StatusOr<std::unique_ptr<Session>> Session::Create(const Graph& source,
                                                         const SessionOptions& options,
                                                         std::span<const Backend> backends,
                                                         const Transports& transports,
                                                         Role communication_role) {
  const bool communicates =
      options.parallel != Parallel::kNone || FindRankedNode(source) != nullptr;
  BRAID_ASSIGN_OR_RETURN(RankTopology topology,
                         RankTopology::Gather(source, communicates, options, backends, transports));
  std::unique_ptr<Rendezvous> rendezvous;
  if (World* const world = topology.world()) {
    auto made = Rendezvous::Create(*world, RankConsensus::Refusal);
    if (!made.ok()) return topology.Agree(made.status());
    rendezvous = *std::move(made);
  }
  std::unique_ptr<Session> session(
      new Session(std::move(topology), std::move(rendezvous), options.parallel));
  if (session->topology_.ranks() <= 1) {
    SessionOptions lone = options;
    if (session->topology_.ranks() == 1) lone.devices = session->topology_.places()[0].ToString();
    BRAID_ASSIGN_OR_RETURN(session->members_.emplace_back(),
                           RankSession::Create(source, lone, backends));
    BRAID_RETURN_IF_ERROR(session->AddMerger());
    return session;
  }
  // A GPU's transport serves one run at a time, and state goes from each run to the next.
  session->overlaps_ =
      communication_role == Role::kCommunication &&
      std::ranges::all_of(session->topology_.places(),
                          [](Place place) { return place.kind == DeviceKind::kCpu; }) &&
      std::ranges::all_of(source.states, [](const auto& state) { return state.next == kNoValue; });
  BRAID_RETURN_IF_ERROR(session->topology_.Agree(CatchOutOfMemory(
      [&] { return session->AddMembers(source, options, backends, communication_role); })));
  if (session->overlaps_) {
    BRAID_RETURN_IF_ERROR(session->topology_.JoinForOverlap(options, transports));
  }
  std::vector<Device*> devices;
  devices.reserve(session->members_.size());
  for (const std::unique_ptr<RankSession>& member : session->members_)
    devices.push_back(&member->device());
  BRAID_ASSIGN_OR_RETURN(const std::vector<Communicator*> ends,
                         session->topology_.Connect(devices, options, transports));
  for (size_t i = 0; i < ends.size(); ++i) session->links_[i]->Connect(*ends[i]);
  session->group_ = std::make_unique<RankGroup>(
      RankGroup::Ranks{session->topology_, session->rendezvous_.get(), session->order_,
                       session->links_, session->members_},
      /*same_inputs=*/options.parallel != Parallel::kNone, session->overlaps_);
  return session;
}

absl::StatusOr<std::unique_ptr<Session>> Session::CreateBeside(const Session& host,
                                                               const Graph& source,
                                                               const SessionOptions& options,
                                                               std::span<const Backend> backends) {
  if (!host.alone() || options.parallel != Parallel::kNone || options.mpi_communicator != nullptr ||
      FindRankedNode(source) != nullptr) {
    return Invalid(
        "only sessions of one rank, whose graphs do not communicate, can share a device");
  }
  SessionOptions settled = host.first().options();
  settled.devices = host.devices();
  BRAID_ASSIGN_OR_RETURN(const SessionOptions own, InheritRuntimeOptions(options, settled));
  std::unique_ptr<Session> session(new Session(RankTopology(), nullptr, Parallel::kNone));
  BRAID_ASSIGN_OR_RETURN(session->members_.emplace_back(),
                         RankSession::CreateOn(host.first().runtime(), source, own, backends));
  BRAID_RETURN_IF_ERROR(session->AddMerger());
  return session;
}

absl::Status Session::AddMerger() {
  if (first().options().max_batch == 1) return absl::OkStatus();
  BRAID_ASSIGN_OR_RETURN(merger_, RunMerger::Create(first()));
  return absl::OkStatus();
}

absl::Status Session::AddMembers(const Graph& source, const SessionOptions& options,
                                 std::span<const Backend> backends, Role communication_role) {
  if (options.max_batch > 1) return Invalid("only a session of one rank merges runs");
  const size_t count = topology_.local_ranks();
  for (int i = 0; i < topology_.local_ranks(); ++i) {
    links_.push_back(std::make_unique<Link>(Share{topology_.first_rank() + i, topology_.ranks()},
                                            communication_role));
  }
  members_.resize(count);
  BRAID_ASSIGN_OR_RETURN(const std::unique_ptr<RankThreads> threads, RankThreads::Create(count));
  return FirstFailure(threads->Run([&](size_t i) -> absl::Status {
    SessionOptions own = topology_.ForOneRank(options);
    own.devices = topology_.local_places()[i].ToString();
    const RankInfo rank_info{.link = links_[i].get(),
                             .places = topology_.places(),
                             .neighbors = topology_.local_places(),
                             .gives_outputs = i == 0 || parallel_ == Parallel::kNone,
                             .forwards_outputs = overlaps_,
                             .entropy = topology_.entropy()};
    BRAID_ASSIGN_OR_RETURN(members_[i],
                           RankSession::Create(source, own, backends, nullptr, rank_info));
    return absl::OkStatus();
  }));
}

std::string Session::devices() const {
  return absl::StrJoin(members_, ",",
                       [](std::string* out, const std::unique_ptr<RankSession>& member) {
                         *out += member->device().place().ToString();
                       });
}

// `work` gets the ticket.
template <class Work>
auto Session::InTurn(RunOrder::Ticket::Kind kind, const RunOptions& options, const Work& work) {
  using Result = decltype(work(std::declval<RunOrder::Ticket&>()));
  if (RunOrder::Ticket* const held = order_.HeldByThisThread()) return work(*held);
  RunOrder::Ticket ticket(order_, nullptr, kind);
  const absl::Status waited = ticket.AwaitTurn(options);
  return waited.ok() ? work(ticket) : Result(waited);
}

// Preparing a GPU's kernels can wait for its peers, which a run may have left waiting for it.
template <class Work>
auto Session::BetweenRuns(const Work& work) {
  if (!takes_turns()) return work();
  return InTurn(RunOrder::Ticket::kPause, {}, [&](RunOrder::Ticket& /*ticket*/) { return work(); });
}

absl::StatusOr<TensorMap> Session::ReadStates(size_t member) {
  return BetweenRuns([&] { return members_[member]->ReadStates(); });
}

absl::Status Session::Agree(const absl::Status& own) const {
  if (rendezvous_ != nullptr) BRAID_RETURN_IF_ERROR(rendezvous_->AwaitRefusals({}));
  return topology_.Agree(own);
}

absl::Status Session::Warmup(const ShapeMap& smallest, const ShapeMap& largest) {
  return BetweenRuns([&]() -> absl::Status {
    for (const std::unique_ptr<RankSession>& member : members_) {
      BRAID_RETURN_IF_ERROR(member->Warmup(smallest, largest));
    }
    return absl::OkStatus();
  });
}

MemoryUsage Session::memory() const {
  MemoryUsage usage;
  for (const std::unique_ptr<RankSession>& member : members_) member->AddMemory(usage);
  return usage;
}

template <class Inputs>
absl::StatusOr<Planned> Session::Describe(const Inputs& inputs, std::span<const Route> routes) {
  std::vector<Plan> plans;
  Planned planned{.plan = {}, .outputs = routes[0].back()->program.outputs};
  for (size_t i = 0; i < members_.size(); ++i) {
    std::vector<Plan> segments;
    for (const auto& each : routes[i])
      segments.push_back(members_[i]->Describe(*each, members_[i]->device().place()));
    plans.push_back(ChainPlans(std::move(segments)));
  }
  planned.plan = MergePlans(std::move(plans));
  BRAID_ASSIGN_OR_RETURN(const Variant* const variant, first().VariantFor(inputs));
  planned.plan.splits = variant->splits();
  if (members_.size() > 1) {
    BRAID_RETURN_IF_ERROR(Annotate("the ranks' plans do not match", Verify(planned.plan)));
  }
  return planned;
}

absl::StatusOr<Planned> Session::PlanFor(const TensorMap& inputs) {
  std::vector<Route> routes(members_.size());
  std::atomic<size_t> planned = 0;
  const auto plan = [&](size_t i, Seat* seat) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(auto last, members_[i]->Compile(inputs, &routes[i], seat));
    routes[i].push_back(std::move(last));
    ++planned;
    return absl::OkStatus();
  };
  if (alone() || first().is_one_segment()) {
    BRAID_RETURN_IF_ERROR(BetweenRuns([&]() -> absl::Status {
      for (size_t i = 0; i < members_.size(); ++i) BRAID_RETURN_IF_ERROR(plan(i, nullptr));
      return absl::OkStatus();
    }));
  } else {
    // To the group, this is a run that stops before its last segment.
    absl::Status stopped = RunGroup(
        &inputs, {}, [&](const RankGroup::Part& part) { return plan(part.member, &part.seat); });
    if (planned < members_.size()) return stopped;
  }
  return Describe(inputs, routes);
}

absl::StatusOr<Planned> Session::PlanForShapes(const ShapeMap& shapes) {
  std::vector<Route> routes;
  BRAID_RETURN_IF_ERROR(BetweenRuns([&]() -> absl::Status {
    for (const std::unique_ptr<RankSession>& member : members_) {
      BRAID_ASSIGN_OR_RETURN(auto only, member->CompileForShapes(shapes));
      routes.push_back({std::move(only)});
    }
    return absl::OkStatus();
  }));
  return Describe(shapes, routes);
}

absl::StatusOr<TensorMap> Session::Run(const TensorMap& inputs, const RunRequest& request) {
  TensorMap outputs;
  BRAID_RETURN_IF_ERROR(Execute(inputs, outputs, &outputs, request));
  return outputs;
}

absl::Status Session::RunInto(const TensorMap& inputs, const TensorMap& outputs,
                              const RunRequest& request) {
  return Execute(inputs, outputs, nullptr, request);
}

absl::StatusOr<ActiveRun> Session::Start(const TensorMap& inputs, TensorMap& outputs,
                                         const RunRequest& request) {
  if (!takes_turns()) return first().Start(inputs, outputs, request);
  BRAID_RETURN_IF_ERROR(
      Execute(inputs, outputs, outputs.size() == 0 ? &outputs : nullptr, request));
  return ActiveRun();
}

absl::Status Session::Refuse(const absl::Status& why) {
  return alone() ? why
                 : RunGroup(nullptr, {}, [&](const RankGroup::Part& /*part*/) { return why; });
}

absl::StatusOr<std::vector<TensorMap>> Session::RunEach(std::span<const TensorMap> inputs,
                                                        const RunRequest& request) {
  if (inputs.size() != members_.size()) {
    return Refuse(Invalid("there are ", inputs.size(), " sets of inputs, but this process has ",
                          members_.size(), members_.size() == 1 ? " rank" : " ranks"));
  }
  std::vector<TensorMap> outputs(inputs.size());
  if (members_.size() == 1) {
    BRAID_ASSIGN_OR_RETURN(outputs[0], Run(inputs[0], request));
    return outputs;
  }
  if (parallel_ != Parallel::kNone) {
    return Invalid("the ranks of a split model share their inputs and outputs: call Run");
  }
  BRAID_RETURN_IF_ERROR(RunGroup(nullptr, request, [&](const RankGroup::Part& part) {
    const size_t i = part.member;
    return members_[i]->Follow(inputs[i], outputs[i], &outputs[i], part.request, part.timeline,
                               &part.seat);
  }));
  return outputs;
}

absl::Status Session::Execute(const TensorMap& inputs, const TensorMap& outputs,
                              TensorMap* allocated, const RunRequest& request) {
  if (merger_ != nullptr) return merger_->Execute(inputs, outputs, allocated, request);
  if (!takes_turns()) return first().Execute(inputs, outputs, allocated, request);
  if (alone()) {
    const RunRequest timed = first().WithTimeout(request);
    return InTurn(RunOrder::Ticket::kRun, timed, [&](RunOrder::Ticket& /*ticket*/) {
      return first().Execute(inputs, outputs, allocated, timed);
    });
  }
  return RunGroup(&inputs, request, [&](const RankGroup::Part& part) {
    const bool is_first = part.member == 0;
    return members_[part.member]->Follow(inputs, is_first ? outputs : part.spare_outputs,
                                         is_first ? allocated : &part.spare_outputs, part.request,
                                         part.timeline, &part.seat);
  });
}

absl::Status Session::RunGroup(const TensorMap* inputs, const RunRequest& request,
                               RankGroup::Job job) {
  const RunRequest timed = first().WithTimeout(request);
  return InTurn(RunOrder::Ticket::kRun, timed,
                [&](RunOrder::Ticket& ticket) { return group_->Run(ticket, timed, inputs, job); });
}

}  // namespace braid::engine
