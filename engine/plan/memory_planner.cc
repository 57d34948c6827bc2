#include "engine/plan/memory_planner.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <memory_resource>
#include <numeric>
#include <ranges>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/device/kernel.h"
#include "engine/plan/ordering.h"
#include "engine/plan/sorted_by.h"
#include "engine/plan/sweep.h"

namespace braid::engine {
namespace {

int64_t Aligned(int64_t bytes) {
  return (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
}

// The last task on each stream that touches a storage. The latest of all comes last.
using LastUsers = absl::InlinedVector<int, 4>;

// Bytes that one storage holds, or several that each overwrite the one before in place.
struct Block {
  int64_t bytes = 0;
  absl::InlinedVector<int, 1> writers;  // Of the first storage.
  int tenant = 0;                       // The last storage.
  int first = 0;                        // Positions in the schedule's order.
  int last = 0;
};

class MemoryPlanner {
 public:
  MemoryPlanner(const TaskGraph& graph, const Schedule& schedule, const Ordering& ordering,
                int window, TaskGraph::Arena arena)
      : graph_(graph),
        schedule_(schedule),
        ordering_(ordering),
        window_(window),
        arena_(arena),
        users_(graph.arenas.size()),
        block_of_(graph.arenas.size(), -1) {}

  // Sets the offsets of the arena's storages, adds the edges that they need, and returns its size.
  int64_t Run(std::vector<int64_t>& offsets, std::vector<FlatLists::Entry>& edges) && {
    FindLastUsers();
    FormBlocks();
    const Placement best = IsTooCrowdedToSearch() ? Sweep() : Search();
    for (size_t storage = 0; storage < block_of_.size(); ++storage) {
      if (block_of_[storage] >= 0) offsets[storage] = best.offsets[block_of_[storage]];
    }
    // One stream's order implies them all.
    if (schedule_.streams.size() > 1) AddReuseEdges(offsets, edges);
    return best.arena_bytes;
  }

 private:
  // Blocks are indexed by stretches of this many positions, so that placing one looks at few.
  static constexpr int kStretch = 64;
  // The search compares the blocks of a stretch in pairs. It is made only if there are no more
  // pairs than this, so planning stays linear however many values are alive at once.
  static constexpr double kFreePairs = 1 << 24;
  static constexpr double kPairsPerTask = 4096;

  bool IsTemporary(int storage) const { return graph_.arenas[storage] == arena_; }

  void FindLastUsers() {
    for (int task : schedule_.order) {
      for (std::span<const int> storages : {graph_.reads[task], graph_.writes[task]}) {
        for (int storage : storages) {
          if (!IsTemporary(storage)) continue;
          LastUsers& users = users_[storage];
          const auto earlier = std::ranges::find_if(users, [&](int user) {
            return schedule_.stream_of[user] == schedule_.stream_of[task];
          });
          if (earlier != users.end()) users.erase(earlier);
          users.push_back(task);
        }
      }
    }
  }

  // Whether every task but `task` itself is done with the storage, or may be waited for.
  bool IsReleased(int storage, int task) const {
    return std::ranges::all_of(users_[storage], [&](int user) {
      return ordering_.Precedes(user, task) ||
             ordering_.position(task) - ordering_.position(user) > window_;
    });
  }

  void FormBlocks() {
    for (int task : schedule_.order) {
      const std::span<const int> writes = graph_.writes[task];
      const std::span<const int> in_place = graph_.in_place[task];
      for (const int& written : writes) {
        if (!IsTemporary(written)) continue;
        if (block_of_[written] >= 0) {
          blocks_[block_of_[written]].writers.push_back(task);
          continue;
        }
        const auto donor = std::ranges::find_if(in_place, [&](int storage) {
          return IsTemporary(storage) && users_[storage].back() == task &&
                 IsReleased(storage, task);
        });
        if (&written == &writes.front() && donor != in_place.end()) {
          block_of_[written] = block_of_[*donor];
        } else {
          block_of_[written] = static_cast<int>(blocks_.size());
          blocks_.push_back({.writers = {task}, .first = ordering_.position(task)});
        }
        Block& block = blocks_[block_of_[written]];
        block.bytes = std::max(block.bytes, Aligned(graph_.bytes[written]));
        block.tenant = written;
        block.last = ordering_.position(users_[written].back());
      }
    }
  }

  // For blocks of which one's last user comes before the other's first writer in the order.
  bool MayShare(const Block& a, const Block& b) const {
    const Block& early = a.first < b.first ? a : b;
    const Block& late = a.first < b.first ? b : a;
    return std::ranges::all_of(late.writers,
                               [&](int writer) { return IsReleased(early.tenant, writer); });
  }

  int Stretches() const { return static_cast<int>(schedule_.order.size()) / kStretch + 1; }
  int LastStretch(const Block& block) const {
    return std::min((block.last + window_) / kStretch, Stretches() - 1);
  }

  bool IsTooCrowdedToSearch() const {
    std::vector<int> arrivals(Stretches() + 1);
    for (const Block& block : blocks_) {
      ++arrivals[block.first / kStretch];
      --arrivals[LastStretch(block) + 1];
    }
    double crowd = 0;
    double pairs = 0;
    for (int change : arrivals) {
      crowd += change;
      pairs += crowd * crowd;
    }
    return pairs > kFreePairs + kPairsPerTask * static_cast<double>(schedule_.order.size());
  }

  // Every block is released once its last user is more than a window back.
  Placement Sweep() const {
    std::vector<Tenancy> tenancies;
    tenancies.reserve(blocks_.size());
    for (const Block& block : blocks_) {
      tenancies.push_back({block.bytes, block.first, block.last + window_});
    }
    return PlaceBySweep(tenancies);
  }

  // Puts each block in turn in the tightest gap among those that it may not share bytes with.
  Placement PlaceInOrder(const std::vector<int>& order) const {
    struct Placed {
      int index;
      int first;
      int last;
    };
    std::vector<std::vector<Placed>> placed(Stretches());
    std::vector<std::pair<int64_t, int64_t>> taken;
    Placement result{std::vector<int64_t>(blocks_.size())};
    for (int index : order) {
      const Block& block = blocks_[index];
      taken.clear();
      // Those that begin before this were met in an earlier stretch.
      int unmet = 0;
      for (int stretch = block.first / kStretch; stretch <= LastStretch(block); ++stretch) {
        for (const Placed& other : placed[stretch]) {
          const int apart = std::max(other.first - block.last, block.first - other.last);
          if (apart > window_ || other.first < unmet) continue;
          if (apart > 0 && MayShare(block, blocks_[other.index])) continue;
          const int64_t offset = result.offsets[other.index];
          taken.emplace_back(offset, offset + blocks_[other.index].bytes);
        }
        placed[stretch].push_back({index, block.first, block.last});
        unmet = (stretch + 1) * kStretch;
      }
      result.offsets[index] = TightestGap(taken, block.bytes);
      result.arena_bytes = std::max(result.arena_bytes, result.offsets[index] + block.bytes);
    }
    return result;
  }

  static int64_t TightestGap(std::vector<std::pair<int64_t, int64_t>>& taken, int64_t bytes) {
    std::ranges::sort(taken);
    int64_t top = 0;
    int64_t best = -1;
    int64_t best_room = std::numeric_limits<int64_t>::max();
    for (const auto& [begin, end] : taken) {
      if (const int64_t room = begin - top; room >= bytes && room < best_room) {
        best = top;
        best_room = room;
      }
      top = std::max(top, end);
    }
    return best >= 0 ? best : top;
  }

  // The bytes that are live at each position, which no placement can go below.
  std::vector<int64_t> LiveBytes() const {
    std::vector<int64_t> live(schedule_.order.size() + 1);
    for (const Block& block : blocks_) {
      live[block.first] += block.bytes;
      live[block.last + 1] -= block.bytes;
    }
    std::partial_sum(live.begin(), live.end(), live.begin());
    return live;
  }

  // No one greedy order is best for every graph, so this tries a few.
  Placement Search() const {
    const std::vector<int64_t> live = LiveBytes();
    const int64_t floor = std::ranges::max(live);
    using Priority = double (*)(const Block&);
    constexpr Priority kPriorities[] = {
        [](const Block& b) { return static_cast<double>(b.bytes); },
        [](const Block& b) { return static_cast<double>(b.bytes) * (b.last - b.first + 1); },
        [](const Block& b) { return static_cast<double>(b.last - b.first); },
        [](const Block& b) { return static_cast<double>(b.last); },
    };
    Placement best{.offsets = {}, .arena_bytes = std::numeric_limits<int64_t>::max()};
    for (Priority priority : kPriorities) {
      Placement candidate =
          PlaceInOrder(SortedBy(std::views::iota(0, static_cast<int>(blocks_.size())),
                                [&](int index) { return -priority(blocks_[index]); }));
      if (candidate.arena_bytes < best.arena_bytes) best = std::move(candidate);
      if (best.arena_bytes == floor) break;
    }
    return best;
  }

  // Each write follows the users of the storages whose bytes it takes. Those followed their own
  // forerunners, so only the latest tenant of a byte matters.
  void AddReuseEdges(const std::vector<int64_t>& offsets,
                     std::vector<FlatLists::Entry>& edges) const {
    std::pmr::monotonic_buffer_resource memory;  // Keeps the tree's nodes close together.
    std::pmr::map<int64_t, int> tenants({{0, -1}}, &memory);  // From each offset up to the next.
    std::vector<bool> written(block_of_.size());
    for (int task : schedule_.order) {
      for (int storage : graph_.writes[task]) {
        if (!IsTemporary(storage) || written[storage] || graph_.bytes[storage] == 0) continue;
        written[storage] = true;
        // A storage that works in place has one writer, which is not its block's.
        const Block& block = blocks_[block_of_[storage]];
        const std::span<const int> writers = block.writers[0] == task
                                                 ? std::span<const int>(block.writers)
                                                 : std::span<const int>(&task, 1);
        const auto follow_users_of = [&](int tenant) {
          if (tenant < 0) return;
          for (int writer : writers) {
            for (int user : users_[tenant]) edges.emplace_back(writer, user);
          }
        };
        const int64_t begin = offsets[storage];
        const int64_t end = begin + graph_.bytes[storage];
        auto next = tenants.upper_bound(begin);
        int evicted = std::prev(next)->second;
        follow_users_of(evicted);
        tenants.insert_or_assign(std::prev(next), begin, storage);
        for (; next != tenants.end() && next->first < end; next = tenants.erase(next)) {
          evicted = next->second;
          follow_users_of(evicted);
        }
        tenants.try_emplace(next, end, evicted);
      }
    }
  }

  const TaskGraph& graph_;
  const Schedule& schedule_;
  const Ordering& ordering_;
  const int window_;
  const TaskGraph::Arena arena_;
  std::vector<LastUsers> users_;  // By storage.
  std::vector<int> block_of_;
  std::vector<Block> blocks_;
};

}  // namespace

Arrangement PlaceTemporaries(const TaskGraph& graph, const Schedule& schedule, int window) {
  // On one stream every earlier task precedes, so a window would only widen the search.
  if (schedule.streams.size() == 1) window = 0;
  // Member by member: g++ 14 frees a nested aggregate twice if a later initializer throws.
  Arrangement result;
  result.schedule = schedule;
  result.placement.offsets.resize(graph.arenas.size());
  result.waits.resize(graph.size());
  std::vector<FlatLists::Entry> reuse;
  const auto place = [&](TaskGraph::Arena arena) -> int64_t {
    if (std::ranges::count(graph.arenas, arena) == 0) return 0;
    const Ordering ordering(schedule, graph.edges, reuse);
    return MemoryPlanner(graph, schedule, ordering, window, arena)
        .Run(result.placement.offsets, reuse);
  };
  result.placement.arena_bytes = place(TaskGraph::Arena::kDevice);
  result.placement.host_arena_bytes = place(TaskGraph::Arena::kHost);
  if (schedule.streams.size() > 1) {
    const Ordering ordering(schedule, graph.edges, reuse);
    for (const auto& [task, awaited] : ordering.waits()) result.waits[task].push_back(awaited);
  }
  return result;
}

}  // namespace braid::engine
