#include "engine/plan/sweep.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory_resource>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "engine/plan/sorted_by.h"

namespace braid::engine {
namespace {

// The free ranges below a top, none of which touches another or the top.
class FreeList {
 public:
  int64_t top() const { return top_; }

  int64_t Take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) return std::exchange(top_, top_ + bytes);
    const auto [size, offset] = *fit;
    Remove(by_offset_.find(offset));
    if (size > bytes) Add(offset + bytes, size - bytes);
    return offset;
  }

  void Give(int64_t offset, int64_t bytes) {
    if (const auto above = by_offset_.find(offset + bytes); above != by_offset_.end()) {
      bytes += Remove(above);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      if (const auto below = std::prev(next); below->first + below->second == offset) {
        offset = below->first;
        bytes += Remove(below);
      }
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      Add(offset, bytes);
    }
  }

 private:
  void Add(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  int64_t Remove(std::pmr::map<int64_t, int64_t>::iterator range) {
    const auto [offset, bytes] = *range;
    by_size_.erase({bytes, offset});
    by_offset_.erase(range);
    return bytes;
  }

  std::pmr::monotonic_buffer_resource memory_;  // Keeps the trees' nodes close together.
  std::pmr::map<int64_t, int64_t> by_offset_{&memory_};
  std::pmr::set<std::pair<int64_t, int64_t>> by_size_{&memory_};
  int64_t top_ = 0;
};

}  // namespace

Placement PlaceBySweep(std::span<const Tenancy> tenancies) {
  const std::vector<int> by_end = SortedBy(std::views::iota(0, static_cast<int>(tenancies.size())),
                                           [&](int index) { return tenancies[index].last; });
  Placement placement{std::vector<int64_t>(tenancies.size())};
  FreeList free;
  auto ending = by_end.begin();
  for (size_t i = 0; i < tenancies.size(); ++i) {
    for (; tenancies[*ending].last < tenancies[i].first; ++ending) {
      const int64_t bytes = tenancies[*ending].bytes;
      if (bytes > 0) free.Give(placement.offsets[*ending], bytes);
    }
    if (tenancies[i].bytes > 0) placement.offsets[i] = free.Take(tenancies[i].bytes);
    placement.arena_bytes = std::max(placement.arena_bytes, free.top());
  }
  return placement;
}

}  // namespace braid::engine
