#include "engine/execute/profile.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

namespace braid::engine {
namespace {

// A step starts or ends.
struct Change {
  double time = 0;
  int computing = 0;
  int communicating = 0;
};

// For one rank. Returns the time from its first change to its last.
double AddOverlap(std::vector<Change>& changes, Profile& profile) {
  std::ranges::sort(changes, {}, &Change::time);
  Change now = {changes.front().time};
  for (const Change& change : changes) {
    if (now.communicating > 0) {
      profile.communication_microseconds += change.time - now.time;
      if (now.computing > 0) profile.hidden_microseconds += change.time - now.time;
    }
    now = {change.time, now.computing + change.computing, now.communicating + change.communicating};
  }
  return changes.back().time - changes.front().time;
}

Profile::Operator& OperatorOf(const TimedStep& step, Profile& profile) {
  const auto found = std::ranges::find(profile.operators, step.op, &Profile::Operator::op);
  return found != profile.operators.end() ? *found : profile.operators.emplace_back(step.op);
}

Profile::Stream& StreamOf(const TimedStep& step, Profile& profile) {
  const auto found = std::ranges::find_if(profile.streams, [&](const Profile::Stream& stream) {
    return stream.rank == step.rank && stream.index == step.stream &&
           stream.role == RoleName(step.role);
  });
  if (found != profile.streams.end()) return *found;
  return profile.streams.emplace_back(step.rank, step.stream, step.place.ToString(),
                                      std::string(RoleName(step.role)));
}

}  // namespace

void AddRun(std::span<const TimedStep> steps, Profile& profile) {
  std::map<int, std::vector<Change>> by_rank;
  for (const TimedStep& step : steps) {
    Profile::Operator& op = OperatorOf(step, profile);
    ++op.steps;
    op.microseconds += step.to - step.from;
    StreamOf(step, profile).busy_microseconds += step.to - step.from;
    const int computes = step.role == Role::kCompute || step.role == Role::kFallback ? 1 : 0;
    const int communicates = step.role == Role::kCommunication ? 1 : 0;
    by_rank[step.rank].push_back({step.from, computes, communicates});
    by_rank[step.rank].push_back({step.to, -computes, -communicates});
  }
  double longest = 0;
  for (auto& [rank, changes] : by_rank) longest = std::max(longest, AddOverlap(changes, profile));
  profile.microseconds += longest;
  ++profile.runs;
  std::ranges::sort(profile.operators, std::greater(), &Profile::Operator::microseconds);
  std::ranges::sort(profile.streams, {}, [](const Profile::Stream& stream) {
    return std::tie(stream.rank, stream.index, stream.role);
  });
}

void NodeTimes::Add(const Profile::Node& node) {
  const auto [found, is_new] = nodes_.try_emplace({node.name, node.op, node.holds}, node);
  if (is_new) return;
  found->second.steps += node.steps;
  found->second.microseconds += node.microseconds;
}

void NodeTimes::AddTo(Profile& profile) const {
  NodeTimes sums;
  for (const Profile::Node& node : profile.nodes) sums.Add(node);
  for (const auto& [key, node] : nodes_) sums.Add(node);
  profile.nodes.clear();
  for (auto& [key, node] : sums.nodes_) profile.nodes.push_back(std::move(node));
  std::ranges::stable_sort(profile.nodes, std::greater(), &Profile::Node::microseconds);
}

}  // namespace braid::engine
