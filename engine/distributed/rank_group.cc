#include "engine/distributed/rank_group.h"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <new>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/distributed/rank_threads.h"

namespace braid::engine {

// The threads and the state of one run at a time.
class RankGroup::Crew {
 public:
  Crew(RankGroup& group, std::unique_ptr<RankThreads> threads)
      : group_(group),
        members_(group.ranks_.members),
        threads_(std::move(threads)),
        barrier_(std::ssize(members_), Chair{this}),
        runs_(members_.size()),
        statuses_(members_.size()),
        traces_(members_.size()),
        spare_outputs_(members_.size()) {}

  absl::Status Run(RunOrder::Ticket& ticket, const RunRequest& request, const TensorMap* inputs,
                   Job job) {
    Timeline timeline(request);
    ticket_ = &ticket;
    request_ = &request;
    timeline_ = timeline.wanted() ? &timeline : nullptr;
    progress_ = {.inputs = inputs};
    is_concluded_ = false;
    const absl::Status ready =
        request.stream ? members_[0]->executor().AwaitStream(*request.stream) : absl::OkStatus();
    for (const auto& member : members_) member->SetDrawCounter(group_.runs_started_);
    BRAID_RETURN_IF_ERROR(FirstFailure(threads_->Run([&](size_t member) {
      MemberSeat seat(*this, member, request);
      absl::Status status = CatchOutOfMemory([&] {
        BRAID_RETURN_IF_ERROR(ready);
        return job({member, seat.request, member == 0 ? timeline_ : nullptr, seat,
                    spare_outputs_[member]});
      });
      if (is_concluded_) return status;
      // The others are on their way to a meeting.
      statuses_[member] = status.ok() ? absl::AbortedError("it only made a plan") : status;
      return Meet(&Crew::Open);
    })));
    timeline.Deliver();
    return absl::OkStatus();
  }

 private:
  using Business = absl::Status (Crew::*)();

  struct MemberSeat final : Seat {
    MemberSeat(Crew& of, size_t index, RunRequest given)
        : crew(of), member(index), request(std::move(given)) {
      request.stream.reset();
      request.priority = Priority::kNormal;
    }

    absl::Status RunTogether(ActiveRun run) override {
      const absl::Cleanup release = [&] { crew.runs_[member] = {}; };
      crew.runs_[member] = std::move(run);
      return crew.RunSegment(member, request);
    }

    Crew& crew;
    const size_t member;
    RunRequest request;
  };

  // The last rank to arrive does a meeting's business for all.
  struct Chair {
    void operator()() const noexcept { crew->DoBusiness(); }
    Crew* crew;
  };

  absl::Status Meet(Business business) {
    business_.store(&business, std::memory_order_relaxed);
    barrier_.arrive_and_wait();
    return verdict_;
  }

  void DoBusiness() {
    try {
      verdict_ = (this->**business_.load(std::memory_order_relaxed))();
    } catch (const std::bad_alloc&) {
      verdict_ = absl::ResourceExhaustedError("out of host memory");
      // This process may have missed an exchange, and would answer it with the next run's.
      if (group_.ranks_.topology.world() != nullptr) group_.NoteLosses(verdict_).IgnoreError();
    }
    is_concluded_ |= !verdict_.ok();
  }

  absl::Status RunSegment(size_t member, RunRequest& request) {
    Executor& executor = members_[member]->executor();
    const Executable& executable = *runs_[member].executable;
    Frame& frame = *runs_[member].frame;
    Trace* const trace = timeline_ != nullptr ? &traces_[member] : nullptr;
    // All that allocates comes first: on a GPU it can wait for a collective that is partly
    // launched.
    statuses_[member] = CatchOutOfMemory([&]() -> absl::Status {
      if (trace != nullptr) {
        BRAID_ASSIGN_OR_RETURN(*trace, Trace::Create(members_[member]->device(), executable));
      }
      return executor.Allocate(executable, frame);
    });
    const RunClock::time_point arrival = RunClock::now();
    BRAID_RETURN_IF_ERROR(Meet(&Crew::Open));
    // The transport holds a wait for other ranks to the timeout, and ends the session after it.
    request.ExcuseTimeSince(arrival);
    const bool passes = group_.overlaps_ && runs_[member].role.is_last_meeting;
    statuses_[member] = CatchOutOfMemory([&] {
      return executor.EnqueueAndWait(executable, frame, trace, request, [&] {
        if (passes && --enqueueing_ == 0) ticket_->Pass();
      });
    });
    BRAID_RETURN_IF_ERROR(Meet(&Crew::Close));
    absl::Status committed =
        CatchOutOfMemory([&] { return executor.Commit(executable, frame, trace); });
    if (trace == nullptr) return committed;
    statuses_[member] = std::move(committed);
    return Meet(&Crew::AddTraces);
  }

  absl::Status Open() {
    const absl::Status agreed = group_.opening_.ToStart(runs_, statuses_, members_[0]->device(),
                                                        request_->WithoutTimeout(), progress_);
    BRAID_RETURN_IF_ERROR(group_.NoteLosses(group_.opening_.lost()));
    BRAID_RETURN_IF_ERROR(agreed);
    if (!std::exchange(progress_.has_met, true)) ++group_.runs_started_;
    enqueueing_ = members_.size();
    if (timeline_ != nullptr) offset_ = timeline_->Now();
    RunRequest limits = request_->WithoutTimeout();
    limits.StartTimeout(members_[0]->options().timeout);
    return group_.ranks_.links[0]->BeginRun([&] { return CheckNotEnded(limits); });
  }

  absl::Status Close() {
    group_.ranks_.links[0]->EndRun();
    BRAID_RETURN_IF_ERROR(group_.NoteLosses());
    ticket_->AwaitEarlier();
    const absl::Status agreed = group_.closing_.OnOutcome(runs_, statuses_, progress_);
    if (!group_.closing_.lost().ok()) return group_.NoteLosses(group_.closing_.lost());
    BRAID_RETURN_IF_ERROR(agreed);
    is_concluded_ = runs_[0].role.is_last_meeting;
    return runs_[0].role.ends_on_last_rank ? ForwardOutputs() : absl::OkStatus();
  }

  // In the plan, these would hold up the next run's activations on the communication stream.
  absl::Status ForwardOutputs() {
    World* const world = group_.ranks_.topology.world_of_outcomes();
    const Binding& own = runs_[0].frame->binding;
    for (size_t i = 0; i < own.outputs().size(); ++i) {
      const int64_t bytes = own.outputs()[i].bytes();
      std::byte* const data = own.output_data(i);
      if (world == nullptr) {
        std::copy_n(runs_.back().frame->binding.output_data(i), bytes, data);
        continue;
      }
      if (bytes == 0) continue;
      Collective broadcast{Collective::kBroadcast, kUInt8, bytes};
      broadcast.peer = world->share().ranks - 1;
      constexpr std::string_view kLabel = "handing on the outputs";
      const absl::Status status =
          world->communicator().Launch(*runs_[0].frame->contexts[0], broadcast, data, data, kLabel);
      if (!status.ok()) return group_.NoteLosses(Annotate(kLabel, status));
    }
    return absl::OkStatus();
  }

  absl::Status AddTraces() {
    BRAID_RETURN_IF_ERROR(FirstFailure(statuses_));
    for (size_t i = 0; i < traces_.size(); ++i) {
      BRAID_RETURN_IF_ERROR(timeline_->Add(std::exchange(traces_[i], {}), *runs_[i].executable,
                                           members_[i]->device().place(), offset_));
    }
    return absl::OkStatus();
  }

  RankGroup& group_;
  const std::span<const std::unique_ptr<RankSession>> members_;
  const std::unique_ptr<RankThreads> threads_;
  std::barrier<Chair> barrier_;
  std::atomic<const Business*> business_ = nullptr;
  std::atomic<size_t> enqueueing_ = 0;

  // By member. Each writes its own between meetings.
  std::vector<ActiveRun> runs_;
  std::vector<absl::Status> statuses_;
  std::vector<Trace> traces_;
  std::vector<TensorMap> spare_outputs_;

  // These change only before the threads start, and in meetings.
  RunOrder::Ticket* ticket_ = nullptr;
  const RunRequest* request_ = nullptr;
  Timeline* timeline_ = nullptr;
  double offset_ = 0;
  RankConsensus::Progress progress_;
  bool is_concluded_ = false;  // No rank will come to another meeting, but to add its trace.
  absl::Status verdict_;
};

RankGroup::RankGroup(const Ranks& ranks, bool same_inputs, bool overlaps)
    : ranks_(ranks),
      overlaps_(overlaps),
      opening_(ranks.topology.world(), ranks.rendezvous, ranks.order, same_inputs),
      closing_(ranks.topology.world_of_outcomes(), nullptr, ranks.order, same_inputs) {}

RankGroup::~RankGroup() = default;

absl::Status RankGroup::NoteLosses(const absl::Status& lost) {
  // The rank that gave up first knows why. The others only saw the abort.
  absl::Status why;
  for (const std::unique_ptr<Link>& link : ranks_.links) {
    const absl::Status status = link->status();
    if (why.ok() || (absl::IsAborted(why) && !status.ok())) why = status;
  }
  why.Update(lost);
  const std::scoped_lock lock(mutex_);
  if (ended_.ok() && !why.ok()) {
    ended_ = why;
    // Other processes may be waiting for an outcome, or for the next run.
    ranks_.topology.Abort(why);
  }
  return ended_;
}

absl::StatusOr<std::unique_ptr<RankGroup::Crew>> RankGroup::TakeCrew(const RunOptions& options) {
  BRAID_RETURN_IF_ERROR(CheckNotEnded(options));
  if (ranks_.rendezvous != nullptr)
    BRAID_RETURN_IF_ERROR(ranks_.rendezvous->AwaitRefusals(options));
  const std::scoped_lock lock(mutex_);
  if (!ended_.ok()) {
    return absl::UnavailableError(
        absl::StrCat("the session ended when its ranks lost one another: ", ended_.message()));
  }
  if (idle_.empty()) {
    // Returning a crew must not fail.
    idle_.reserve(++crews_);
    BRAID_ASSIGN_OR_RETURN(auto threads, RankThreads::Create(ranks_.members.size()));
    return std::make_unique<Crew>(*this, std::move(threads));
  }
  std::unique_ptr<Crew> crew = std::move(idle_.back());
  idle_.pop_back();
  return crew;
}

absl::Status RankGroup::Run(RunOrder::Ticket& ticket, const RunRequest& request,
                            const TensorMap* inputs, Job job) {
  absl::StatusOr<std::unique_ptr<Crew>> crew = CatchOutOfMemory([&] { return TakeCrew(request); });
  if (!crew.ok()) {
    if (ranks_.rendezvous != nullptr && !absl::IsUnavailable(crew.status())) {
      ranks_.rendezvous->Skip(crew.status().code());
    }
    return crew.status();
  }
  const absl::Cleanup give_back = [&] {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(*std::move(crew));
  };
  return (*crew)->Run(ticket, request, inputs, job);
}

}  // namespace braid::engine
