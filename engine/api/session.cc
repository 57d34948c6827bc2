#include "braid/session.h"

#include <algorithm>
#include <latch>
#include <mutex>
#include <optional>
#include <utility>

#include "engine/api/access.h"
#include "engine/api/boundary.h"
#include "engine/core/fork.h"
#include "engine/distributed/collective_timer.h"
#include "engine/distributed/prediction.h"
#include "engine/distributed/session.h"
#include "engine/ops/random.h"
#include "engine/session/devices.h"
#include "engine/session/run_queue.h"

namespace braid {

using engine::AtBoundary;
using engine::ToPlan;

namespace {

std::vector<ValueInfo> UsersInputs(const engine::Graph& model) {
  std::vector<ValueInfo> inputs = engine::ValueInfos(model, model.inputs);
  std::erase_if(inputs, [](const ValueInfo& input) { return input.name == engine::kDrawCounter; });
  return inputs;
}

}  // namespace

std::vector<DeviceInfo> ListDevices() { return engine::DescribeDevices(engine::LinkedBackends()); }

StatusOr<Plan> PredictPlan(const Graph& graph, const ShapeMap& shapes,
                           const SessionOptions& options, const Cluster& cluster) {
  return AtBoundary([&] {
    return ToPlan(engine::PlanCluster(engine::Access::Source(graph), shapes, options, cluster,
                                      engine::LinkedBackends()));
  });
}

StatusOr<std::vector<CollectiveTiming>> TimeCollectives(const SessionOptions& options,
                                                        const std::vector<int64_t>& sizes,
                                                        int runs) {
  return AtBoundary([&] {
    return engine::TimeCollectives(options, sizes, runs, engine::LinkedBackends(),
                                   engine::LinkedTransports());
  });
}

struct PendingRun::Rep {
  // Makes the run, or with a stream waits for it.
  void Execute(engine::Session& session) {
    outcome = AtBoundary([&]() -> absl::StatusOr<TensorMap> {
      BRAID_RETURN_IF_ERROR(start_status);
      if (ticket) BRAID_RETURN_IF_ERROR(ticket->AwaitTurn(request));
      TensorMap& outputs = options.outputs;
      if (!options.stream && outputs.size() == 0) return session.Run(inputs, request);
      BRAID_RETURN_IF_ERROR(options.stream ? session.first().Finish(std::move(started))
                                           : session.RunInto(inputs, outputs, request));
      return std::move(outputs);
    });
    // A retired ticket keeps the callbacks in the order of the calls, until this one is queued.
    ticket && !HasEndedEarly() ? ticket->Retire() : ticket.reset();
  }

  bool HasEndedEarly() const {
    const StatusCode code = outcome.status().code();
    return code == StatusCode::kCancelled || code == StatusCode::kDeadlineExceeded;
  }

  void Finish() {
    if (options.on_done) {
      const engine::RunOrder::Callback callback(order, label);
      options.on_done(outcome);
    }
    // The callback may hold the session or this very run, and must not keep either alive.
    options = {};
    request = {};
    inputs = {};
    finished.count_down();
  }

  const engine::ProcessMark process;
  TensorMap inputs;
  AsyncOptions options;
  engine::RunRequest request;
  std::optional<engine::RunOrder::Ticket> ticket;  // While it waits for its turn, or has it.
  const engine::RunOrder* order = nullptr;
  uint64_t label = engine::RunOrder::kNoLabel;
  engine::ActiveRun started;  // Only with a stream.
  absl::Status start_status;
  StatusOr<TensorMap> outcome = TensorMap();
  std::latch finished{1};  // It has no lock that fork() could copy while it is held.
};

bool PendingRun::done() const { return rep_->finished.try_wait() || rep_->process.inherited(); }

StatusOr<TensorMap> PendingRun::Wait() const {
  if (!rep_->finished.try_wait()) {
    BRAID_RETURN_IF_ERROR(engine::ToPublic(rep_->process.Check("run")));
    rep_->finished.wait();
  }
  return rep_->outcome;
}

struct Session::Rep {
  // All that has threads or locks.
  struct Live {
    explicit Live(std::unique_ptr<engine::Session> made)
        : session(std::move(made)),
          takes_turns(session->takes_turns()),
          runs(QueueThreads(*session)),
          urgent_runs(session->first().options().max_concurrent_runs) {}

    // One batch gathers while another runs.
    static int QueueThreads(const engine::Session& of) {
      const SessionOptions& options = of.first().options();
      if (!of.overlaps()) return 1;
      return options.max_batch > 1 ? std::max(options.max_concurrent_runs, 2 * options.max_batch)
                                   : options.max_concurrent_runs;
    }

    int64_t DrainRuns() { return runs.Drain() + urgent_runs.Drain(); }

    // Callbacks may add runs, and those more callbacks.
    ~Live() {
      for (int64_t before = -1, after = DrainRuns(); after != before;) {
        callbacks.Drain();
        before = std::exchange(after, DrainRuns());
      }
    }

    const std::unique_ptr<engine::Session> session;
    const bool takes_turns;
    std::mutex queueing;  // Keeps `runs` in the order of the tickets.
    engine::RunQueue runs;
    engine::RunQueue urgent_runs;
    // Those of runs that take turns or end early. They may call Run, which can wait.
    engine::RunQueue callbacks{1};
  };

  explicit Rep(std::unique_ptr<engine::Session> session)
      : inputs(UsersInputs(session->first().model())),
        outputs(engine::OutputInfos(session->first().model())),
        devices(session->devices()),
        live(new Live(std::move(session))) {}

  absl::Status CheckProcess() const { return live.get_deleter().process.Check("session"); }

  // Calls `work` with the session, and converts its result.
  template <class Work>
  auto WithSession(const Work& work) const {
    return AtBoundary(live, "session", [&] { return work(*live->session); });
  }

  void Queue(const std::shared_ptr<PendingRun::Rep>& run) const;

  const std::vector<ValueInfo> inputs;
  const std::vector<ValueInfo> outputs;
  const std::string devices;
  const engine::ProcessOwned<Live> live;  // Last, so that its runs end before anything else goes.
};

void Session::Rep::Queue(const std::shared_ptr<PendingRun::Rep>& run) const {
  Live& parts = *live;
  const engine::RunRequest request = run->request;
  const auto job = [run, &parts](bool may_defer) {
    run->Execute(*parts.session);
    const bool ended = run->HasEndedEarly();
    // The thread that ends queued runs must not wait for a callback. That of a run which has ended
    // early does not wait for its turn either.
    const bool defers = may_defer && run->options.on_done && (parts.takes_turns || ended);
    const auto defer = [&] {
      return parts.callbacks.Add([run] { run->Finish(); }, /*urgent=*/false,
                                 ended ? RunOptions(run->request) : RunOptions());
    };
    const bool is_deferred = defers && engine::CatchOutOfMemory(defer).ok();
    run->ticket.reset();
    if (!is_deferred) run->Finish();
  };
  std::unique_lock lock(parts.queueing);
  if (parts.takes_turns && !run->options.stream) {
    run->label = run->ticket.emplace(parts.session->order()).label();
  }
  // Queued runs may be waiting for the frame that a started one holds.
  const bool holds_a_frame = run->started.frame != nullptr;
  const absl::Status queued = engine::CatchOutOfMemory([&] {
    if (parts.takes_turns && run->options.on_done) {
      BRAID_RETURN_IF_ERROR(parts.callbacks.Reserve(request));
    }
    const bool goes_ahead = request.priority == Priority::kUrgent && !parts.takes_turns;
    return (goes_ahead ? parts.urgent_runs : parts.runs)
        .Add([job] { job(true); }, holds_a_frame, request);
  });
  lock.unlock();
  if (!queued.ok()) job(false);
}

Session::Session(std::unique_ptr<Rep> rep) : rep_(std::move(rep)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

StatusOr<Session> Session::Create(const Graph& graph, const SessionOptions& options) {
  return AtBoundary([&]() -> absl::StatusOr<Session> {
    const engine::Graph& source = engine::Access::Source(graph);
    const std::vector<engine::Backend> backends = engine::LinkedBackends();
    const Session* host = options.share_with;
    if (host != nullptr && host->rep_ == nullptr) {
      return engine::Invalid("the session to share with has been moved from");
    }
    if (host != nullptr) BRAID_RETURN_IF_ERROR(host->rep_->CheckProcess());
    BRAID_ASSIGN_OR_RETURN(
        std::unique_ptr<engine::Session> session,
        host != nullptr
            ? engine::Session::CreateBeside(*host->rep_->live->session, source, options, backends)
            : engine::Session::Create(source, options, backends, engine::LinkedTransports()));
    return Session(std::make_unique<Rep>(std::move(session)));
  });
}

const std::vector<ValueInfo>& Session::inputs() const { return rep_->inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return rep_->outputs; }
const std::string& Session::devices() const { return rep_->devices; }
int Session::rank() const { return rep_->live->session->share().rank; }
int Session::ranks() const { return rep_->live->session->share().ranks; }

StatusOr<Tensor> Session::AllocatePinned(DType dtype, const std::vector<int64_t>& shape) const {
  return rep_->WithSession([&](engine::Session& session) {
    return session.first().Allocate(dtype, shape, engine::MemoryUse::kShared);
  });
}

StatusOr<Tensor> Session::Allocate(DType dtype, const std::vector<int64_t>& shape) const {
  return rep_->WithSession([&](engine::Session& session) {
    return session.first().Allocate(dtype, shape, engine::MemoryUse::kPersistent);
  });
}

Status Session::Warmup(const ShapeMap& smallest, const ShapeMap& largest) const {
  return rep_->WithSession(
      [&](engine::Session& session) { return session.Warmup(smallest, largest); });
}

MemoryUsage Session::memory() const { return rep_->live->session->memory(); }

int64_t Session::plans_built() const { return rep_->live->session->first().plans_built(); }

StatusOr<Plan> Session::PlanFor(const TensorMap& inputs) const {
  return rep_->WithSession(
      [&](engine::Session& session) { return ToPlan(session.PlanFor(inputs)); });
}

StatusOr<Plan> Session::PlanForShapes(const ShapeMap& shapes) const {
  return rep_->WithSession(
      [&](engine::Session& session) { return ToPlan(session.PlanForShapes(shapes)); });
}

StatusOr<TensorMap> Session::Run(const TensorMap& inputs, const RunOptions& options) const {
  return rep_->WithSession([&](engine::Session& session) { return session.Run(inputs, options); });
}

StatusOr<std::vector<TensorMap>> Session::RunEach(const std::vector<TensorMap>& inputs,
                                                  const RunOptions& options) const {
  return rep_->WithSession(
      [&](engine::Session& session) { return session.RunEach(inputs, options); });
}

Status Session::RunInto(const TensorMap& inputs, const TensorMap& outputs,
                        const RunOptions& options) const {
  return rep_->WithSession(
      [&](engine::Session& session) { return session.RunInto(inputs, outputs, options); });
}

PendingRun Session::RunAsync(TensorMap inputs, AsyncOptions options) const {
  const engine::DefaultFloatMode mode;  // The threads that run callbacks start here.
  auto run = std::make_shared<PendingRun::Rep>();
  run->inputs = std::move(inputs);
  run->options = std::move(options);
  if (const absl::Status forked = rep_->CheckProcess(); !forked.ok()) {
    run->outcome = engine::ToPublic(forked);
    run->Finish();
    return PendingRun(run);
  }
  engine::Session& session = *rep_->live->session;
  // Runs that overlap may begin in any order, but draw in that of the calls.
  if (engine::RankSession& first = session.first(); first.draws() && !rep_->live->takes_turns) {
    const StatusOr<Tensor> counter = Tensor::FromValues<uint64_t>({}, {first.TakeDrawCounter()});
    if (!counter.ok()) throw std::bad_alloc();
    run->inputs.Set(engine::kDrawCounter, *counter);
  }
  const RunOptions given{.stream = run->options.stream,
                         .stop = run->options.stop,
                         .deadline = run->options.deadline,
                         .priority = run->options.priority};
  run->request = session.first().WithTimeout(given);
  run->order = &session.order();
  if (given.stream) {
    const auto start = [&]() -> absl::Status {
      run->label = session.order().current().label;
      BRAID_ASSIGN_OR_RETURN(run->started,
                             session.Start(run->inputs, run->options.outputs, run->request));
      return absl::OkStatus();
    };
    run->start_status = engine::CatchOutOfMemory([&] {
      return session.takes_turns() ? engine::WhenDue(session, run->request, nullptr, start)
                                   : start();
    });
  }
  rep_->Queue(run);
  return PendingRun(run);
}

}  // namespace braid
