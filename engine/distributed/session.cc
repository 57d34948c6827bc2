#include "engine/distributed/session.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "engine/passes/partition/localize.h"
#include "engine/plan/chain.h"
#include "engine/plan/merge.h"
#include "engine/plan/verifier.h"
#include "engine/session/options.h"

namespace braid::engine {

Session::Session(RankTopology topology, std::unique_ptr<Rendezvous> rendezvous, Parallel parallel)
    : topology_(std::move(topology)),
      rendezvous_(std::move(rendezvous)),
      order_(rendezvous_.get()),
      parallel_(parallel),
      consensus_(topology_.world(), rendezvous_.get(), order_,
                 /*same_inputs=*/parallel != Parallel::kNone) {}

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
    return session;
  }
  BRAID_RETURN_IF_ERROR(session->topology_.Agree(CatchOutOfMemory(
      [&] { return session->AddMembers(source, options, backends, communication_role); })));
  std::vector<Device*> devices;
  devices.reserve(session->members_.size());
  for (const std::unique_ptr<RankSession>& member : session->members_)
    devices.push_back(&member->device());
  BRAID_ASSIGN_OR_RETURN(const std::vector<Communicator*> ends,
                         session->topology_.Connect(devices, options, transports));
  for (size_t i = 0; i < ends.size(); ++i) session->links_[i]->Connect(*ends[i]);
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
  return session;
}

absl::Status Session::AddMembers(const Graph& source, const SessionOptions& options,
                                 std::span<const Backend> backends, Role communication_role) {
  const size_t count = topology_.local_ranks();
  for (int i = 0; i < topology_.local_ranks(); ++i) {
    links_.push_back(std::make_unique<Link>(Share{topology_.first_rank() + i, topology_.ranks()},
                                            communication_role));
  }
  members_.resize(count);
  runs_.resize(count);
  unwanted_outputs_.resize(count);
  BRAID_ASSIGN_OR_RETURN(threads_, RankThreads::Create(count));
  return FirstFailure(threads_->Run([&](size_t i) -> absl::Status {
    SessionOptions own = topology_.ForOneRank(options);
    own.devices = topology_.local_places()[i].ToString();
    const RankInfo rank_info{.link = links_[i].get(),
                             .places = topology_.places(),
                             .neighbors = topology_.local_places(),
                             .gives_outputs = i == 0 || parallel_ == Parallel::kNone,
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

// Preparing a GPU's kernels can wait for its peers, which a run may have left waiting for it.
RunMutex::Lock Session::TurnToPrepare() {
  return alone() ? RunMutex::Lock() : RunMutex::Lock(turn_);
}

absl::StatusOr<RunMutex::Lock> Session::TurnToRun(const RunOptions& options) {
  BRAID_RETURN_IF_ERROR(CheckNotEnded(options));
  if (rendezvous_ != nullptr) BRAID_RETURN_IF_ERROR(rendezvous_->AwaitRefusals(options));
  return turn_.LockFor(options);
}

absl::Status Session::Agree(const absl::Status& own) const {
  if (rendezvous_ != nullptr) BRAID_RETURN_IF_ERROR(rendezvous_->AwaitRefusals({}));
  return topology_.Agree(own);
}

absl::Status Session::Warmup(const ShapeMap& smallest, const ShapeMap& largest) {
  const std::unique_lock turn = TurnToPrepare();
  for (const std::unique_ptr<RankSession>& member : members_) {
    BRAID_RETURN_IF_ERROR(member->Warmup(smallest, largest));
  }
  return absl::OkStatus();
}

MemoryUsage Session::memory() const {
  MemoryUsage usage;
  for (const std::unique_ptr<RankSession>& member : members_) member->AddMemory(usage);
  return usage;
}

template <class Inputs>
absl::StatusOr<Planned> Session::Describe(
    const Inputs& inputs, absl::FunctionRef<Compiler::Result(RankSession&, Route&)> compile) {
  const std::unique_lock turn = TurnToPrepare();
  std::vector<Plan> plans;
  Planned planned;
  for (const std::unique_ptr<RankSession>& member : members_) {
    Route route;
    BRAID_ASSIGN_OR_RETURN(const auto executable, compile(*member, route));
    route.push_back(executable);
    if (plans.empty()) planned.outputs = executable->program.outputs;
    std::vector<Plan> segments;
    for (const auto& each : route)
      segments.push_back(member->Describe(*each, member->device().place()));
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
  return Describe(
      inputs, [&](RankSession& member, Route& before) { return member.Compile(inputs, &before); });
}

absl::StatusOr<Planned> Session::PlanForShapes(const ShapeMap& shapes) {
  return Describe(shapes, [&](RankSession& member, Route& /*before*/) {
    return member.CompileForShapes(shapes);
  });
}

absl::StatusOr<TensorMap> Session::Run(const TensorMap& inputs, const RunRequest& request) {
  if (alone()) return first().Run(inputs, request);
  TensorMap outputs;
  BRAID_RETURN_IF_ERROR(RunForFirst(inputs, outputs, &outputs, request));
  return outputs;
}

absl::Status Session::RunInto(const TensorMap& inputs, const TensorMap& outputs,
                              const RunRequest& request) {
  return alone() ? first().RunInto(inputs, outputs, request)
                 : RunForFirst(inputs, outputs, nullptr, request);
}

absl::StatusOr<ActiveRun> Session::Start(const TensorMap& inputs, TensorMap& outputs,
                                         const RunRequest& request) {
  if (alone()) return first().Start(inputs, outputs, request);
  BRAID_RETURN_IF_ERROR(
      RunForFirst(inputs, outputs, outputs.size() == 0 ? &outputs : nullptr, request));
  return ActiveRun();
}

absl::Status Session::Refuse(const absl::Status& why) {
  return alone() ? why : Execute([&](size_t /*member*/) { return why; }, {});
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
  BRAID_RETURN_IF_ERROR(Execute(
      [&](size_t i) { return members_[i]->Bind(inputs[i], outputs[i], &outputs[i], request); },
      request));
  return outputs;
}

absl::Status Session::RunForFirst(const TensorMap& inputs, const TensorMap& outputs,
                                  TensorMap* allocated, const RunRequest& request) {
  return Execute(
      [&](size_t i) {
        return i == 0 ? first().Bind(inputs, outputs, allocated, request)
                      : members_[i]->Bind(inputs, unwanted_outputs_[i], &unwanted_outputs_[i],
                                          request);
      },
      request);
}

absl::Status Session::LostLink() const {
  // The rank that gave up first knows why. The others only saw the abort.
  absl::Status lost;
  for (const std::unique_ptr<Link>& link : links_) {
    const absl::Status status = link->status();
    if (lost.ok() || (absl::IsAborted(lost) && !status.ok())) lost = status;
  }
  return lost.ok() ? consensus_.lost() : lost;
}

absl::Status Session::Execute(Binder bind, const RunRequest& request) {
  RunRequest timed = first().WithTimeout(request);
  const absl::StatusOr<RunMutex::Lock> turn = TurnToRun(timed);
  if (!turn.ok()) {
    if (rendezvous_ != nullptr) rendezvous_->Skip(turn.status().code());
    return turn.status();
  }
  if (!ended_.ok()) {
    return absl::UnavailableError(
        absl::StrCat("the session ended when its ranks lost one another: ", ended_.message()));
  }
  const absl::Cleanup release = [&] {
    for (ActiveRun& run : runs_) run = {};
  };
  absl::Status status;
  try {
    status = ExecuteInTurn(bind, timed);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of host memory");
    // This process may have missed an exchange, and would answer it with the next run's.
    if (topology_.world() != nullptr) {
      ended_ = status;
      topology_.world()->communicator().Abort(status);
    }
  }
  ended_.Update(LostLink());
  return ended_.ok() ? status : ended_;
}

absl::Status Session::ExecuteInTurn(Binder bind, RunRequest& request) {
  const RunClock::time_point start = RunClock::now();
  Timeline timeline(request);
  std::vector<Trace> traces(timeline.wanted() ? members_.size() : 0);
  const auto trace_of = [&](size_t i) { return traces.empty() ? nullptr : &traces[i]; };
  const absl::Status ready =
      request.stream ? first().executor().AwaitStream(*request.stream) : absl::OkStatus();

  // All that allocates comes first: on a GPU it can wait for a collective that is partly launched.
  const std::span<const absl::Status> bound = threads_->Run([&](size_t i) -> absl::Status {
    BRAID_RETURN_IF_ERROR(ready);
    members_[i]->SetDrawCounter(runs_started_);
    BRAID_ASSIGN_OR_RETURN(runs_[i], bind(i));
    if (!traces.empty()) {
      BRAID_ASSIGN_OR_RETURN(traces[i], Trace::Create(members_[i]->device(), *runs_[i].executable));
    }
    return members_[i]->executor().Allocate(*runs_[i].executable, *runs_[i].frame);
  });
  // The transport holds a wait for other ranks to the timeout, and ends the session after it.
  BRAID_RETURN_IF_ERROR(
      consensus_.ToStart(runs_, bound, first().device(), request.WithoutTimeout()));
  request.ExcuseTimeSince(start);
  ++runs_started_;

  const RunOptions limits{.stop = request.stop, .deadline = request.deadline};
  BRAID_RETURN_IF_ERROR(links_[0]->BeginRun([&] { return CheckNotEnded(limits); }));
  absl::Cleanup end_run = [&] { links_[0]->EndRun(); };
  const std::span<const absl::Status> outcomes = threads_->Run([&](size_t i) {
    return members_[i]->executor().EnqueueAndWait(*runs_[i].executable, *runs_[i].frame,
                                                  trace_of(i), limits);
  });
  std::move(end_run).Invoke();
  if (const absl::Status lost = LostLink(); !lost.ok()) {
    // With a GPU transport, other processes may be waiting for the outcome.
    if (topology_.world() != nullptr) topology_.world()->communicator().Abort(lost);
    return lost;
  }
  BRAID_RETURN_IF_ERROR(consensus_.OnOutcome(runs_, outcomes));

  const auto commit = [&](size_t i) {
    return members_[i]->executor().Commit(*runs_[i].executable, *runs_[i].frame, trace_of(i));
  };
  if (first().assigns_state()) {
    BRAID_RETURN_IF_ERROR(FirstFailure(threads_->Run(commit)));
  } else {
    for (size_t i = 0; i < members_.size(); ++i) BRAID_RETURN_IF_ERROR(commit(i));
  }
  for (size_t i = 0; i < traces.size(); ++i) {
    BRAID_RETURN_IF_ERROR(
        timeline.Add(traces[i], *runs_[i].executable, members_[i]->device().place()));
  }
  timeline.Deliver();
  return absl::OkStatus();
}

}  // namespace braid::engine
