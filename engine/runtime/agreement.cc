#include "engine/runtime/agreement.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/plan/merge.h"
#include "engine/plan/plan_json.h"
#include "engine/plan/verifier.h"
#include "engine/runtime/fingerprint.h"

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

Agreement::Agreement(World* world, bool same_inputs)
    : world_(world), same_inputs_(same_inputs), verified_(kMaxVerified) {}

void Agreement::Cast(size_t index, Ballot ballot, std::string_view message) {
  own_[index].assign(reinterpret_cast<const char*>(&ballot), sizeof(ballot)).append(message);
}

Agreement::Ballot Agreement::BallotOf(size_t rank) const {
  Ballot ballot{absl::StatusCode::kInternal};
  if (texts_[rank].size() >= sizeof(ballot))
    std::memcpy(&ballot, texts_[rank].data(), sizeof(ballot));
  return ballot;
}

absl::Status Agreement::Collect(std::string_view when, std::string_view neighbor) {
  if (world_ == nullptr) {
    texts_ = own_;
  } else if (const absl::Status status = world_->Exchange(own_[0], texts_); !status.ok()) {
    lost_ = Annotate(absl::StrCat(when, " ", neighbor.empty() ? "the run" : neighbor), status);
  }
  return lost_;
}

// What a rank computes after a failure is garbage, which can make others fail later on. Between two
// collectives of all ranks there is no telling which failed first, so each cause is named.
absl::Status Agreement::EarliestFailure() const {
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

absl::Status Agreement::ToStart(std::span<const ActiveRun> runs,
                                std::span<const absl::Status> statuses) {
  own_.resize(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    if (!statuses[i].ok()) {
      Cast(i, {statuses[i].code()}, absl::StrCat(": ", statuses[i].message()));
      continue;
    }
    const Binding& binding = runs[i].frame->binding;
    Cast(i, {.shapes = same_shapes_ ? FingerprintOfShapes(binding) : 0,
             .residence = FingerprintOfResidence(binding),
             .elements = same_inputs_ && world_ != nullptr ? FingerprintOfElements(binding) : 0,
             .collectives = FingerprintOfCollectives(runs[i].executable->program.workload)});
  }
  const std::string_view neighbor = CollectiveNear(runs[0], 0);
  BRAID_RETURN_IF_ERROR(Collect("before", neighbor));
  BRAID_RETURN_IF_ERROR(EarliestFailure());
  key_.clear();
  for (size_t rank = 0; rank < texts_.size(); ++rank) {
    const Ballot ballot = BallotOf(rank);
    const bool same_shapes = ballot.shapes == BallotOf(0).shapes;
    const bool comparable = ballot.residence == BallotOf(0).residence;
    if (!same_shapes || (comparable && ballot.elements != BallotOf(0).elements)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "ranks 0 and ", rank, " were given ",
          same_shapes ? "different inputs, but a split model needs the same on every rank"
                      : "inputs of different shapes",
          world_ != nullptr ? "; all processes must make their runs in one order" : ""));
    }
    key_.push_back(ballot.collectives);
  }
  if (verified_.Find([&](const std::vector<uint32_t>& key) { return key == key_; }) == nullptr) {
    BRAID_RETURN_IF_ERROR(VerifyTogether(runs, neighbor));
    verified_.Add(key_);
  }
  return absl::OkStatus();
}

absl::Status Agreement::VerifyTogether(std::span<const ActiveRun> runs, std::string_view neighbor) {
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

absl::Status Agreement::OnOutcome(std::span<const ActiveRun> runs,
                                  std::span<const absl::Status> statuses) {
  for (size_t i = 0; i < runs.size(); ++i) {
    if (statuses[i].ok()) {
      Cast(i, {});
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
    Cast(i, {.code = statuses[i].code(), .passed = passed},
         absl::StrCat(where, ": ", statuses[i].message()));
  }
  BRAID_RETURN_IF_ERROR(
      Collect("after", CollectiveNear(runs[0], runs[0].executable->program.steps.size())));
  return EarliestFailure();
}

}  // namespace braid::engine
