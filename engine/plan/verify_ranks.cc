#include "engine/plan/verify_ranks.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/strings/str_join.h"

namespace braid::engine {
namespace {

// A step that communicates.
struct Call {
  std::string Name() const {
    std::string detail = absl::StrCat(what->count, " ", DTypeName(what->dtype));
    if (!what->shape.empty()) absl::StrAppend(&detail, " [", absl::StrJoin(what->shape, ", "), "]");
    if (what->reduces()) {
      absl::StrAppend(&detail, ", ", kReductionNames[static_cast<int>(what->reduction)]);
    } else if (what->kind == Collective::kAllGather) {
      absl::StrAppend(&detail, ", as ", absl::StrJoin(what->counts, " + "));
    } else if (what->kind != Collective::kAllToAll) {
      absl::StrAppend(&detail, what->kind == Collective::kSend ? ", to" : ", from", " rank ",
                      what->peer);
    }
    return absl::StrCat("step ", step->id, " (", step->op, " \"", step->name, "\" of ", detail,
                        ") on rank ", rank);
  }

  int rank = 0;
  const Plan::Step* step = nullptr;
  const Collective* what = nullptr;
};

using Calls = std::vector<Call>;
using CallsByRank = std::map<int, Calls>;

absl::Status CheckOperands(const Call& call, int ranks) {
  const Collective& what = *call.what;
  if (what.peer < 0 || what.peer >= ranks || (what.is_pairwise() && what.peer == call.rank)) {
    return Unsafe(call.Name(), " has no such peer: there are ", ranks, " ranks");
  }
  if (what.kind != Collective::kAllGather) return absl::OkStatus();
  int64_t left = what.count;
  for (int64_t count : what.counts) left = count <= left ? left - count : -1;
  if (std::ssize(what.counts) == ranks && left == 0) return absl::OkStatus();
  return Unsafe(call.Name(), " must divide its elements among ", ranks, " ranks");
}

absl::Status CheckBytes(const Call& call, int ranks) {
  const auto first_run = [](const std::vector<Plan::Range>& ranges) {
    return !ranges.empty() && ranges[0].repeat.empty() ? ranges[0].bytes : 0;
  };
  if (DeclaresItsBytes(*call.what, {call.rank, ranks}, first_run(call.step->reads),
                       first_run(call.step->writes))) {
    return absl::OkStatus();
  }
  return Unsafe(call.Name(), " touches other bytes than it declares");
}

Calls Select(const Calls& calls, const auto& wanted) {
  Calls selected;
  for (const Call& call : calls) {
    if (wanted(*call.what)) selected.push_back(call);
  }
  return selected;
}

// Transports match calls by their order alone.
absl::Status Match(const Calls& ours, int our_rank, const Calls& theirs, int their_rank) {
  for (size_t i = 0; i < std::max(ours.size(), theirs.size()); ++i) {
    if (i == ours.size()) return Unsafe(theirs[i].Name(), " has no partner on rank ", our_rank);
    if (i == theirs.size()) return Unsafe(ours[i].Name(), " has no partner on rank ", their_rank);
    const Collective& a = *ours[i].what;
    const Collective& b = *theirs[i].what;
    const bool alike =
        a.is_pairwise() ? a.dtype == b.dtype && a.count == b.count && a.shape == b.shape : a == b;
    if (!alike || ours[i].step->name != theirs[i].step->name) {
      return Unsafe("mismatch: ", ours[i].Name(), " meets ", theirs[i].Name());
    }
  }
  return absl::OkStatus();
}

absl::Status MatchAll(const CallsByRank& calls) {
  const auto of_all = [](const Collective& what) { return !what.is_pairwise(); };
  const auto& [first_rank, first_calls] = *calls.begin();
  const Calls first = Select(first_calls, of_all);
  std::map<std::pair<int, int>, std::pair<Calls, Calls>> routes;
  for (const auto& [rank, own] : calls) {
    BRAID_RETURN_IF_ERROR(Match(first, first_rank, Select(own, of_all), rank));
    for (const Call& call : own) {
      const int peer = call.what->peer;
      if (!calls.contains(peer)) continue;
      if (call.what->kind == Collective::kSend) routes[{rank, peer}].first.push_back(call);
      if (call.what->kind == Collective::kRecv) routes[{peer, rank}].second.push_back(call);
    }
  }
  for (const auto& [route, ends] : routes) {
    BRAID_RETURN_IF_ERROR(Match(ends.first, route.first, ends.second, route.second));
  }
  return absl::OkStatus();
}

// Plays calls that are known to match, each as if it lasted until all its ranks had reached it.
class Rehearsal {
 public:
  explicit Rehearsal(const CallsByRank& calls) : calls_(calls) {}

  absl::Status Run() {
    for (const auto& [rank, own] : calls_) arrived_.push_back(rank);
    while (!arrived_.empty()) {
      const int rank = arrived_.back();
      arrived_.pop_back();
      Arrive(rank);
    }
    if (waiting_.empty()) return absl::OkStatus();
    // Each rank that is stuck waits for another that is, so this comes round.
    std::map<int, size_t> seen;
    std::vector<std::string> chain;
    int rank = waiting_.begin()->first;
    for (; seen.try_emplace(rank, chain.size()).second; rank = Awaited(waiting_.at(rank))) {
      chain.push_back(waiting_.at(rank).Name());
    }
    chain.erase(chain.begin(), chain.begin() + static_cast<std::ptrdiff_t>(seen[rank]));
    return Unsafe("deadlock: ", absl::StrJoin(chain, " waits behind "),
                  ", which waits behind the first");
  }

 private:
  void Arrive(int rank) {
    const Calls& own = calls_.at(rank);
    if (done_[rank] == own.size()) return;
    const Call call = waiting_[rank] = own[done_[rank]];
    if (!call.what->is_pairwise()) {
      if (++gathered_ < calls_.size()) return;
      gathered_ = 0;
      for (const auto& entry : calls_) Leave(entry.first);
    } else if (!calls_.contains(call.what->peer)) {
      Leave(rank);
    } else if (const auto other = waiting_.find(call.what->peer); other != waiting_.end()) {
      const Collective& theirs = *other->second.what;
      if (!theirs.is_pairwise() || theirs.peer != rank || theirs.kind == call.what->kind) return;
      Leave(rank);
      Leave(call.what->peer);
    }
  }

  void Leave(int rank) {
    waiting_.erase(rank);
    ++done_[rank];
    arrived_.push_back(rank);
  }

  int Awaited(const Call& call) const {
    if (call.what->is_pairwise()) return call.what->peer;
    return std::ranges::find_if(waiting_,
                                [](const auto& entry) { return entry.second.what->is_pairwise(); })
        ->first;
  }

  const CallsByRank& calls_;
  std::map<int, size_t> done_;
  std::map<int, Call> waiting_;
  std::vector<int> arrived_;
  size_t gathered_ = 0;  // The ranks that wait in a collective of all.
};

}  // namespace

bool DeclaresItsBytes(const Collective& what, Share share, int64_t read, int64_t written) {
  absl::int128 in = what.count;
  absl::int128 out = what.count;
  if (what.kind == Collective::kAllGather) in = what.counts[share.rank];
  if (what.kind == Collective::kReduceScatter || what.kind == Collective::kAllToAll)
    in *= share.ranks;
  if (what.kind == Collective::kAllToAll) out *= share.ranks;
  if (what.kind == Collective::kSend) out = 0;
  if (what.kind == Collective::kRecv ||
      (what.kind == Collective::kBroadcast && what.peer != share.rank))
    in = 0;
  const int64_t size = DTypeSize(what.dtype);
  return (in == 0 || read == in * size) && (out == 0 || written == out * size);
}

absl::Status VerifyRanks(const Plan& plan) {
  CallsByRank calls;
  for (const Plan::Stream& stream : plan.streams) calls.try_emplace(stream.rank);
  for (const Plan::Step& step : plan.steps) {
    if (!step.collective) continue;
    const Call call{plan.streams[step.stream].rank, &step, &*step.collective};
    BRAID_RETURN_IF_ERROR(CheckOperands(call, plan.ranks));
    // A plan with no memory at all is only a list of calls.
    if (!plan.buffers.empty()) BRAID_RETURN_IF_ERROR(CheckBytes(call, plan.ranks));
    calls[call.rank].push_back(call);
  }
  if (calls.empty()) return absl::OkStatus();
  BRAID_RETURN_IF_ERROR(MatchAll(calls));
  return Rehearsal(calls).Run();
}

absl::Status CheckNoRankIsMissing(const Plan& plan) {
  std::set<int> present;
  for (const Plan::Stream& stream : plan.streams) present.insert(stream.rank);
  int first_missing = 0;
  while (present.contains(first_missing)) ++first_missing;
  for (const Plan::Step& step : plan.steps) {
    if (!step.collective) continue;
    const int partner = step.collective->is_pairwise() ? step.collective->peer : first_missing;
    if (partner == plan.ranks || present.contains(partner)) continue;
    const Call call{plan.streams[step.stream].rank, &step, &*step.collective};
    return Unsafe(call.Name(), " has no partner on rank ", partner,
                  ", of which the plan holds nothing");
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
