#include "engine/distributed/rank_consensus.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "engine/distributed/fingerprint.h"
#include "engine/plan/merge.h"
#include "engine/plan/plan_json.h"
#include "engine/plan/verifier.h"

namespace braid::engine {
namespace {

constexpr size_t kMaxVerified = 256;
constexpr size_t kMaxCausesNamed = 4;

// The label of the first collective from `task` on, or else of the last before it.
std::string_view CollectiveNear(const ActiveRun& run, size_t task) {
  std::string_view label;
  if (run.executable == nullptr) return label;
  const Program& program = run.executable->program;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    if (!program.workload.tasks[i].collective) continue;
    label = program.steps[i].label;
    if (i >= task) break;
  }
  return label;
}

// All that other ranks need to know of a plan. Its own verification has shown that these steps
// follow one another.
Plan CollectivesOf(const Executable& executable) {
  const Workload& workload = executable.program.workload;
  Plan plan;
  plan.ranks = workload.share.ranks;
  plan.streams.push_back({"", Role::kCommunication, workload.share.rank});
  for (int index : executable.arrangement->schedule.order) {
    const Task& task = workload.tasks[index];
    if (!task.collective) continue;
    plan.steps.push_back({.id = std::ssize(plan.steps),
                          .op = task.op,
                          .name = task.name,
                          .collective = task.collective});
  }
  return plan;
}

}  // namespace

RankConsensus::RankConsensus(World* world, Rendezvous* rendezvous, RunOrder& order,
                             bool same_inputs)
    : world_(world),
      rendezvous_(rendezvous),
      order_(order),
      same_inputs_(same_inputs),
      verified_(kMaxVerified) {}

void RankConsensus::Write(const Ballot& ballot, std::string_view message, std::string& text) {
  static_assert(std::has_unique_object_representations_v<Ballot>);
  text.assign(reinterpret_cast<const char*>(&ballot), sizeof(ballot)).append(message);
}

std::string RankConsensus::Refusal(absl::StatusCode why) {
  const absl::Status ended = why == absl::StatusCode::kCancelled ? Cancelled() : OutOfTime();
  std::string text;
  Write({ended.code()}, absl::StrCat(": ", ended.message()), text);
  return text;
}

RankConsensus::Ballot RankConsensus::BallotOf(size_t rank) const {
  Ballot ballot{absl::StatusCode::kInternal};
  if (texts_[rank].size() >= sizeof(ballot))
    std::memcpy(&ballot, texts_[rank].data(), sizeof(ballot));
  return ballot;
}

absl::Status RankConsensus::NoteExchange(std::string_view when, std::string_view neighbor,
                                         const absl::Status& status) {
  if (!status.ok()) {
    lost_ = Annotate(absl::StrCat(when, " ", neighbor.empty() ? "the run" : neighbor), status);
  }
  return lost_;
}

absl::Status RankConsensus::Collect(std::string_view when, std::string_view neighbor) {
  if (world_ != nullptr) return NoteExchange(when, neighbor, world_->Exchange(own_[0], texts_));
  texts_ = own_;
  return absl::OkStatus();
}

absl::Status RankConsensus::CollectOpening(std::string_view neighbor, const RunOptions& options) {
  if (rendezvous_ == nullptr) return Collect("before", neighbor);
  absl::Status exchanged;
  BRAID_RETURN_IF_ERROR(rendezvous_->Meet(own_[0], texts_, options, exchanged));
  return NoteExchange("before", neighbor, exchanged);
}

// What a rank computes after a failure is garbage, which can make others fail later on. Between two
// collectives of all ranks there is no telling which failed first, so each cause is named.
absl::Status RankConsensus::EarliestFailure() const {
  std::optional<Ballot> earliest;
  for (size_t rank = 0; rank < texts_.size(); ++rank) {
    const Ballot ballot = BallotOf(rank);
    if (ballot.code == absl::StatusCode::kOk) continue;
    if (!earliest || ballot.passed < earliest->passed) earliest = ballot;
  }
  if (!earliest) return absl::OkStatus();
  std::vector<std::string_view> causes;
  std::string message;
  for (size_t rank = 0; rank < texts_.size() && causes.size() < kMaxCausesNamed; ++rank) {
    const Ballot ballot = BallotOf(rank);
    if (ballot.code == absl::StatusCode::kOk || ballot.passed != earliest->passed) continue;
    std::string_view cause = texts_[rank];
    cause.remove_prefix(std::min(sizeof(Ballot), cause.size()));
    if (std::ranges::count(causes, cause) > 0) continue;
    absl::StrAppend(&message, causes.empty() ? "" : "; ", "rank ", rank, " failed", cause);
    causes.push_back(cause);
  }
  return {earliest->code, message};
}

absl::StatusOr<RankConsensus::Ballot> RankConsensus::OpeningBallot(const ActiveRun& run,
                                                                   Device& device,
                                                                   const Progress& progress) {
  const Binding& binding = run.frame->binding;
  const bool is_whole = run.role.is_whole_model;
  // Values between segments may be shards, or have sizes that each rank's own data settles.
  Ballot ballot{.shapes = same_shapes_ && is_whole ? FingerprintOfShapes(binding) : 0,
                .collectives = FingerprintOfCollectives(run.executable->program.workload),
                .is_last = run.role.is_last_meeting};
  if (world_ == nullptr || progress.has_met) return ballot;
  const RunOrder::Current current = order_.current();
  std::optional<uint32_t> elements;
  if (same_inputs_ && is_whole) {
    BRAID_ASSIGN_OR_RETURN(elements, FingerprintOfElements(binding, device, window_));
  } else if (same_inputs_) {
    BRAID_ASSIGN_OR_RETURN(elements, FingerprintOfTensors(*progress.inputs, device, window_));
  } else if (current.shared_inputs != nullptr && current.label == RunOrder::kNoLabel) {
    // A label identifies the run without reading all of its batch.
    BRAID_ASSIGN_OR_RETURN(elements, FingerprintOfTensors(*current.shared_inputs, device, window_));
  }
  ballot.elements = elements.value_or(0);
  ballot.has_elements = elements.has_value();
  ballot.raced = current.raced;
  ballot.label = current.label;
  return ballot;
}

absl::Status RankConsensus::CompareInputs(Progress& progress) const {
  const Ballot first = BallotOf(0);
  bool same_labels = first.label != RunOrder::kNoLabel;
  bool same_elements = true;
  for (size_t rank = 0; rank < texts_.size(); ++rank) {
    const Ballot ballot = BallotOf(rank);
    const bool comparable = first.has_elements != 0 && ballot.has_elements != 0;
    const bool same_shapes = ballot.shapes == first.shapes;
    if (!same_shapes || (comparable && ballot.elements != first.elements)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "ranks 0 and ", rank, " were given ",
          !same_shapes   ? "inputs of different shapes"
          : same_inputs_ ? "different inputs, but a split model needs the same on every rank"
                         : "different inputs, but Step needs the whole batch in every process",
          world_ != nullptr ? "; all processes must make their runs in one order" : ""));
    }
    if (ballot.is_last != first.is_last) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the ranks' plans do not match: ranks 0 and ", rank, " have different segments"));
    }
    same_labels = same_labels && ballot.label == first.label;
    same_elements = same_elements && comparable;
  }
  progress.is_one_request |= same_labels || same_elements;
  return absl::OkStatus();
}

absl::Status RankConsensus::CheckNoRace(const Progress& progress) const {
  for (size_t rank = 0; rank < texts_.size() && !progress.is_one_request; ++rank) {
    const Ballot ballot = BallotOf(rank);
    const uint64_t first = BallotOf(0).label;
    const bool is_another_call =
        ballot.label != first && ballot.label != RunOrder::kNoLabel && first != RunOrder::kNoLabel;
    if (ballot.raced == 0 && !is_another_call) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "threads of rank ", rank, " have raced for this session, so this run may have met another ",
        "request's: all processes must make their runs in one order. Call from one thread at a ",
        "time, or give each thread its own session"));
  }
  return absl::OkStatus();
}

absl::Status RankConsensus::ToStart(std::span<const ActiveRun> runs,
                                    std::span<const absl::Status> statuses, Device& device,
                                    const RunOptions& options, Progress& progress) {
  own_.resize(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    const absl::StatusOr<Ballot> ballot =
        statuses[i].ok() ? OpeningBallot(runs[i], device, progress) : statuses[i];
    if (ballot.ok()) {
      Write(*ballot, {}, own_[i]);
    } else {
      Write({ballot.status().code()}, absl::StrCat(": ", ballot.status().message()), own_[i]);
    }
  }
  const std::string_view neighbor = CollectiveNear(runs[0], 0);
  BRAID_RETURN_IF_ERROR(CollectOpening(neighbor, options));
  BRAID_RETURN_IF_ERROR(EarliestFailure());
  BRAID_RETURN_IF_ERROR(CompareInputs(progress));
  BRAID_RETURN_IF_ERROR(CheckNoRace(progress));
  key_.clear();
  for (size_t rank = 0; rank < texts_.size(); ++rank) key_.push_back(BallotOf(rank).collectives);
  if (verified_.Find([&](const std::vector<uint32_t>& key) { return key == key_; }) == nullptr) {
    BRAID_RETURN_IF_ERROR(VerifyTogether(runs, neighbor));
    verified_.Add(key_);
  }
  return absl::OkStatus();
}

absl::Status RankConsensus::VerifyTogether(std::span<const ActiveRun> runs,
                                           std::string_view neighbor) {
  std::vector<Plan> plans;
  if (world_ == nullptr) {
    for (const ActiveRun& run : runs) plans.push_back(CollectivesOf(*run.executable));
  } else {
    own_[0] = PlanToJson(CollectivesOf(*runs[0].executable));
    BRAID_RETURN_IF_ERROR(Collect("before", neighbor));
    for (const std::string& text : texts_) {
      BRAID_ASSIGN_OR_RETURN(plans.emplace_back(), PlanFromJson(text));
    }
  }
  return Annotate("the ranks' plans do not match", Verify(MergePlans(std::move(plans))));
}

absl::Status RankConsensus::OnOutcome(std::span<const ActiveRun> runs,
                                      std::span<const absl::Status> statuses,
                                      const Progress& progress) {
  own_.resize(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    if (statuses[i].ok()) {
      // A thread that has come meanwhile may have been first in another process.
      Write({.raced = world_ != nullptr && order_.current().raced}, {}, own_[i]);
      continue;
    }
    // A run that is out of time stops at no particular step.
    const std::optional<size_t> failed = FaultyTask(*runs[i].frame);
    uint32_t passed = 0;
    std::string where;
    if (failed) {
      const std::span<const Task> tasks = runs[i].executable->program.workload.tasks;
      passed = std::ranges::count_if(tasks.first(*failed), [](const Task& task) {
        return task.collective && !task.collective->is_pairwise();
      });
      const bool more = std::ranges::any_of(
          tasks.subspan(*failed), [](const Task& task) { return task.collective.has_value(); });
      const std::string_view neighbor = CollectiveNear(runs[i], *failed);
      if (!neighbor.empty()) where = absl::StrCat(more ? " before " : " after ", neighbor);
    }
    Write({.code = statuses[i].code(), .passed = passed},
          absl::StrCat(where, ": ", statuses[i].message()), own_[i]);
  }
  BRAID_RETURN_IF_ERROR(
      Collect("after", CollectiveNear(runs[0], runs[0].executable->program.steps.size())));
  BRAID_RETURN_IF_ERROR(EarliestFailure());
  return CheckNoRace(progress);
}

}  // namespace braid::engine
