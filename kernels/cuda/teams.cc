#include "kernels/cuda/teams.h"

#include <algorithm>
#include <bit>

namespace braid::cuda {
namespace {

// Round figures, not measured ones. The threads that keep a large GPU busy, and the terms that one
// thread takes: at least, so that combining pays, and at most, while other threads are idle.
constexpr int64_t kBusyThreads = int64_t{1} << 17;
constexpr int64_t kFewTerms = 4;
constexpr int64_t kManyTerms = 32;

int PowerOfTwoFor(int64_t count, int64_t limit) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, limit))));
}

// The most lanes that a row can have while a warp still reads neighbouring elements.
int CoalescedLanes(const Rows& rows) { return kLanes / PowerOfTwoFor(rows.abreast, kLanes); }

}  // namespace

TeamShape ChooseTeam(const Rows& rows) {
  const int useful = PowerOfTwoFor(portable::CeilDiv(rows.columns, kFewTerms), kBlockThreads);
  TeamShape team{.lanes = std::min(useful, CoalescedLanes(rows))};
  const auto is_busy = [&] { return rows.count >= kBusyThreads / team.size(); };
  const auto is_long = [&] { return rows.columns > kManyTerms * team.size(); };
  // Shuffles are cheap, but barriers have to earn their place.
  while (team.warps < kBlockWarps && team.size() < useful && (!is_busy() || is_long())) {
    team.warps *= 2;
  }
  while (team.lanes < kLanes && !is_busy() && is_long()) team.lanes *= 2;
  return team;
}

int64_t ChoosePartLength(const Rows& rows) {
  const int64_t team = CoalescedLanes(rows) * kBlockWarps;
  const int64_t parts = std::min(portable::CeilDiv(kBusyThreads / team, rows.count),
                                 portable::CeilDiv(rows.columns, team * kManyTerms));
  // Whole warps, so that every part is aligned as the first is.
  return parts > 1 ? portable::RoundUp(portable::CeilDiv(rows.columns, parts), kLanes)
                   : rows.columns;
}

}  // namespace braid::cuda
