#include "engine/plan/followed_bytes.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <optional>

namespace braid::engine {
namespace {

// More have no short period, and would take long to go through.
constexpr size_t kMostStrides = 16;

// Where a range begins or ends.
struct Edge {
  int64_t offset = 0;
  int64_t stride = 0;  // 0 if the range is one run of bytes.
  int change = 0;
};

// Fails unless each range is valid, and is one run or one rising repeat of it.
std::optional<std::vector<Edge>> SortedEdges(std::span<const Plan::Range* const> ranges) {
  std::vector<Edge> edges;
  for (const Plan::Range* range : ranges) {
    const auto [count, stride] = range->repeat.empty() ? Plan::Repeat() : range->repeat[0];
    int64_t end = 0;
    if (range->repeat.size() > 1 || count <= 0 || stride < 0 || range->offset < 0 ||
        range->bytes < 0 || __builtin_mul_overflow(count - 1, stride, &end) ||
        __builtin_add_overflow(end, range->offset, &end) ||
        __builtin_add_overflow(end, range->bytes, &end)) {
      return std::nullopt;
    }
    const int64_t period = count > 1 && stride > range->bytes ? stride : 0;
    edges.push_back({range->offset, period, 1});
    edges.push_back({end, period, -1});
  }
  std::ranges::sort(edges, {}, &Edge::offset);
  return edges;
}

// Their least common multiple, or `most` if that is less.
int64_t CommonPeriod(const std::map<int64_t, int>& strides, int64_t most) {
  if (strides.empty() || strides.size() > kMostStrides) return most;
  int64_t period = 1;
  for (const auto& [stride, ranges] : strides) {
    const int64_t factor = stride / std::gcd(stride, period);
    if (factor > most / period) return most;
    period *= factor;
  }
  return period;
}

void ForEachRange(const Plan& plan, const auto& visit) {
  for (const Plan::Step& step : plan.steps) {
    for (const Plan::Range& range : step.reads) visit(range);
    for (const Plan::Range& range : step.writes) visit(range);
  }
}

}  // namespace

std::vector<FollowedBytes> FollowedBytes::Of(const Plan& plan) {
  std::vector<FollowedBytes> all(plan.buffers.size());
  std::map<int, std::vector<const Plan::Range*>> repeated;  // By buffer.
  ForEachRange(plan, [&](const Plan::Range& range) {
    if (!range.repeat.empty()) repeated.try_emplace(range.buffer);
  });
  if (repeated.empty()) return all;
  ForEachRange(plan, [&](const Plan::Range& range) {
    const auto own = repeated.find(range.buffer);
    if (own != repeated.end()) own->second.push_back(&range);
  });
  for (const auto& [buffer, ranges] : repeated) all[buffer].FindGaps(ranges);
  return all;
}

void FollowedBytes::FindGaps(std::span<const Plan::Range* const> ranges) {
  const std::vector<Edge> edges = SortedEdges(ranges).value_or(std::vector<Edge>());
  std::map<int64_t, int> strides;  // Each with its number of ranges.
  for (size_t i = 0; i + 1 < edges.size(); ++i) {
    const auto [begin, stride, change] = edges[i];
    strides[stride] += change;
    if (stride == 0 || strides[stride] == 0) strides.erase(stride);
    const int64_t end = edges[i + 1].offset;
    const int64_t gap = begin + CommonPeriod(strides, end - begin);
    if (gap < end) gaps_.push_back({gap, end, Before(gap)});
  }
}

FollowedBytes::Gap FollowedBytes::GapUpTo(int64_t offset) const {
  const auto next = std::ranges::upper_bound(gaps_, offset, {}, &Gap::begin);
  return next == gaps_.begin() ? Gap() : *std::prev(next);
}

int64_t FollowedBytes::Next(int64_t offset) const { return std::max(offset, GapUpTo(offset).end); }

int64_t FollowedBytes::Before(int64_t offset) const {
  const Gap gap = GapUpTo(offset);
  return gap.before + std::max<int64_t>(offset - gap.end, 0);
}

FollowedBytes::Piece FollowedBytes::Open(Piece piece) const {
  const auto next = std::ranges::upper_bound(gaps_, piece.begin, {}, &Gap::before);
  const Gap last = next == gaps_.begin() ? Gap() : *std::prev(next);
  if (next != gaps_.end()) piece.end = std::min(piece.end, next->before);
  return {piece.begin - last.before + last.end, piece.end - last.before + last.end};
}

}  // namespace braid::engine
