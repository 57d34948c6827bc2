#include "braid/session.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "engine/api/access.h"
#include "engine/api/boundary.h"
#include "engine/ops/random.h"
#include "engine/runtime/backlog.h"
#include "engine/runtime/collective_timer.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/prediction.h"
#include "engine/runtime/run_queue.h"
#include "engine/runtime/team.h"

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
  RunOptions ForRun() const {
    return {.stream = options.stream, .stop = options.stop, .deadline = options.deadline};
  }

  // Makes the run, or with a stream waits for it.
  void Execute(engine::Team& team) {
    outcome = AtBoundary([&]() -> absl::StatusOr<TensorMap> {
      BRAID_RETURN_IF_ERROR(start_status);
      TensorMap& outputs = options.outputs;
      if (!options.stream && outputs.size() == 0) return team.Run(inputs, ForRun());
      BRAID_RETURN_IF_ERROR(options.stream ? team.first().Finish(std::move(started))
                                           : team.RunInto(inputs, outputs, ForRun()));
      return std::move(outputs);
    });
  }

  void Finish() {
    if (options.on_done) options.on_done(outcome);
    // The callback may hold the session or this very run, and must not keep either alive.
    options = {};
    inputs = {};
    const std::scoped_lock lock(mutex);
    result = std::move(outcome);
    finished.notify_all();
  }

  TensorMap inputs;
  AsyncOptions options;
  engine::ActiveRun started;  // Only with a stream.
  absl::Status start_status;
  StatusOr<TensorMap> outcome = TensorMap();
  std::mutex mutex;
  std::condition_variable finished;
  std::optional<StatusOr<TensorMap>> result;
};

bool PendingRun::done() const {
  const std::scoped_lock lock(rep_->mutex);
  return rep_->result.has_value();
}

StatusOr<TensorMap> PendingRun::Wait() const {
  std::unique_lock lock(rep_->mutex);
  while (!rep_->result) rep_->finished.wait(lock);
  return *rep_->result;
}

struct Session::Rep {
  explicit Rep(std::unique_ptr<engine::Team> made)
      : team(std::move(made)),
        inputs(UsersInputs(team->first().model())),
        outputs(engine::OutputInfos(team->first().model())),
        devices(team->devices()),
        takes_turns(!team->alone() || team->first().assigns_state()),
        queue(takes_turns ? 1 : team->first().options().max_concurrent_runs) {}

  // The team, once the runs that must come before a new one are done.
  engine::Team& InTurn() {
    if (takes_turns) backlog.CatchUp();
    return *team;
  }

  const std::unique_ptr<engine::Team> team;
  const std::vector<ValueInfo> inputs;
  const std::vector<ValueInfo> outputs;
  const std::string devices;
  const bool takes_turns;
  engine::Backlog backlog;
  engine::RunQueue queue;  // Last, so that its runs end before anything else goes.
};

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
    BRAID_ASSIGN_OR_RETURN(
        std::unique_ptr<engine::Team> team,
        host != nullptr
            ? engine::Team::CreateBeside(*host->rep_->team, source, options, backends)
            : engine::Team::Create(source, options, backends, engine::LinkedTransports()));
    return Session(std::make_unique<Rep>(std::move(team)));
  });
}

const std::vector<ValueInfo>& Session::inputs() const { return rep_->inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return rep_->outputs; }
const std::string& Session::devices() const { return rep_->devices; }
int Session::rank() const { return rep_->team->share().rank; }
int Session::ranks() const { return rep_->team->share().ranks; }

StatusOr<Tensor> Session::AllocatePinned(DType dtype, const std::vector<int64_t>& shape) const {
  return AtBoundary(
      [&] { return rep_->team->first().Allocate(dtype, shape, engine::MemoryUse::kShared); });
}

StatusOr<Tensor> Session::Allocate(DType dtype, const std::vector<int64_t>& shape) const {
  return AtBoundary(
      [&] { return rep_->team->first().Allocate(dtype, shape, engine::MemoryUse::kPersistent); });
}

Status Session::Warmup(const ShapeMap& smallest, const ShapeMap& largest) const {
  return AtBoundary([&] { return rep_->team->Warmup(smallest, largest); });
}

MemoryUsage Session::memory() const { return rep_->team->memory(); }

int64_t Session::plans_built() const { return rep_->team->first().plans_built(); }

StatusOr<Plan> Session::PlanFor(const TensorMap& inputs) const {
  return AtBoundary([&] { return ToPlan(rep_->team->PlanFor(inputs)); });
}

StatusOr<Plan> Session::PlanForShapes(const ShapeMap& shapes) const {
  return AtBoundary([&] { return ToPlan(rep_->team->PlanForShapes(shapes)); });
}

StatusOr<TensorMap> Session::Run(const TensorMap& inputs, const RunOptions& options) const {
  return AtBoundary([&] { return rep_->InTurn().Run(inputs, options); });
}

StatusOr<std::vector<TensorMap>> Session::RunEach(const std::vector<TensorMap>& inputs,
                                                  const RunOptions& options) const {
  return AtBoundary([&] { return rep_->InTurn().RunEach(inputs, options); });
}

Status Session::RunInto(const TensorMap& inputs, const TensorMap& outputs,
                        const RunOptions& options) const {
  return AtBoundary([&] { return rep_->InTurn().RunInto(inputs, outputs, options); });
}

PendingRun Session::RunAsync(TensorMap inputs, AsyncOptions options) const {
  auto run = std::make_shared<PendingRun::Rep>();
  run->inputs = std::move(inputs);
  run->options = std::move(options);
  Rep* const session = rep_.get();
  // Runs that overlap may begin in any order, but draw in that of the calls.
  if (engine::Session& first = session->team->first(); first.draws() && !session->takes_turns) {
    const StatusOr<Tensor> counter = Tensor::FromValues<uint64_t>({}, {first.TakeDrawCounter()});
    if (!counter.ok()) throw std::bad_alloc();
    run->inputs.Set(engine::kDrawCounter, *counter);
  }
  int64_t turn = 0;
  if (run->options.stream) {
    const engine::DefaultFloatMode mode;
    run->start_status = engine::CatchOutOfMemory([&]() -> absl::Status {
      BRAID_ASSIGN_OR_RETURN(
          run->started, session->InTurn().Start(run->inputs, run->options.outputs, run->ForRun()));
      return absl::OkStatus();
    });
  } else if (session->takes_turns) {
    turn = session->backlog.Add([run, session] { run->Execute(*session->team); });
  }
  const auto job = [run, session, turn] {
    turn > 0 ? session->backlog.CatchUp(turn) : run->Execute(*session->team);
    run->Finish();
  };
  // Queued runs may be waiting for the frame that a started one holds.
  const bool holds_a_frame = run->started.frame != nullptr;
  if (!AtBoundary([&] { return rep_->queue.Add(job, holds_a_frame); }).ok()) job();
  return PendingRun(run);
}

}  // namespace braid
