#include "engine/plan/memory_planner.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <limits>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/device/kernel.h"
#include "engine/plan/ordering.h"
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
  MemoryPlanner(const Workload& workload, const Edges& edges, const Schedule& schedule, int window,
                bool on_host)
      : workload_(workload),
        edges_(edges),
        schedule_(schedule),
        ordering_(schedule, edges),
        window_(window),
        on_host_(on_host),
        users_(workload.storages.size()),
        block_of_(workload.storages.size(), -1) {}

  // The placement, and the edges with those that it needs.
  std::pair<Placement, Edges> Run() {
    FindLastUsers();
    FormBlocks();
    const Placement placement = BestPlacement();
    return {placement, WithReuseEdges(placement)};
  }

 private:
  // Blocks are indexed by stretches of this many positions, so that placing one looks at few.
  static constexpr int kStretch = 64;
  // The search compares the blocks of a stretch in pairs. It is made only if there are no more
  // pairs than this, so planning stays linear however many values are alive at once.
  static constexpr double kFreePairs = 1 << 24;
  static constexpr double kPairsPerTask = 4096;

  bool IsTemporary(int storage) const {
    const Storage& own = workload_.storages[storage];
    return own.kind == BufferKind::kTemporary && own.on_host == on_host_;
  }

  void FindLastUsers() {
    for (int task : schedule_.order) {
      for (const auto* uses : {&workload_.tasks[task].reads, &workload_.tasks[task].writes}) {
        for (const Use& use : *uses) {
          LastUsers& users = users_[use.storage];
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
      const Task& current = workload_.tasks[task];
      for (const Use& write : current.writes) {
        if (!IsTemporary(write.storage)) continue;
        if (block_of_[write.storage] >= 0) {
          blocks_[block_of_[write.storage]].writers.push_back(task);
          continue;
        }
        const auto donor = std::ranges::find_if(current.in_place, [&](int storage) {
          return IsTemporary(storage) && users_[storage].back() == task &&
                 IsReleased(storage, task);
        });
        if (&write == &current.writes.front() && donor != current.in_place.end()) {
          block_of_[write.storage] = block_of_[*donor];
        } else {
          block_of_[write.storage] = static_cast<int>(blocks_.size());
          blocks_.push_back({.writers = {task}, .first = ordering_.position(task)});
        }
        Block& block = blocks_[block_of_[write.storage]];
        block.bytes = std::max(block.bytes, Aligned(workload_.storages[write.storage].bytes));
        block.tenant = write.storage;
        block.last = ordering_.position(users_[write.storage].back());
      }
    }
  }

  bool MayShare(const Block& a, const Block& b) const {
    const Block& early = a.first < b.first ? a : b;
    const Block& late = a.first < b.first ? b : a;
    return early.last < late.first &&
           std::ranges::all_of(
               late.writers, [&](int writer) { return IsReleased(early.tenant, writer); });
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
    std::vector<std::vector<int>> placed(Stretches());
    std::vector<int> met_by(blocks_.size(), -1);
    std::vector<std::pair<int64_t, int64_t>> taken;
    Placement result{std::vector<int64_t>(blocks_.size())};
    for (int index : order) {
      const Block& block = blocks_[index];
      taken.clear();
      for (int stretch = block.first / kStretch; stretch <= LastStretch(block); ++stretch) {
        for (int other : placed[stretch]) {
          if (std::exchange(met_by[other], index) == index) continue;
          if (MayShare(block, blocks_[other])) continue;
          taken.emplace_back(result.offsets[other], result.offsets[other] + blocks_[other].bytes);
        }
        placed[stretch].push_back(index);
        met_by[index] = index;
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
      std::vector<int> order(blocks_.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(
          order, [&](int a, int b) { return priority(blocks_[a]) > priority(blocks_[b]); });
      Placement candidate = PlaceInOrder(order);
      if (candidate.arena_bytes < best.arena_bytes) best = std::move(candidate);
      if (best.arena_bytes == floor) break;
    }
    return best;
  }

  Placement BestPlacement() const {
    const Placement best = IsTooCrowdedToSearch() ? Sweep() : Search();
    Placement by_storage{std::vector<int64_t>(block_of_.size()), best.arena_bytes};
    for (size_t storage = 0; storage < block_of_.size(); ++storage) {
      if (block_of_[storage] >= 0) by_storage.offsets[storage] = best.offsets[block_of_[storage]];
    }
    return by_storage;
  }

  // Each write follows the users of the storages whose bytes it takes. Those followed their own
  // forerunners, so only the latest tenant of a byte matters.
  Edges WithReuseEdges(const Placement& placement) const {
    Edges edges = edges_;
    std::map<int64_t, int> tenants = {{0, -1}};  // From each offset up to the next.
    std::vector<bool> written(workload_.storages.size());
    for (int task : schedule_.order) {
      for (const Use& write : workload_.tasks[task].writes) {
        if (!IsTemporary(write.storage) || written[write.storage]) continue;
        written[write.storage] = true;
        // A storage that works in place has one writer, which is not its block's.
        const Block& block = blocks_[block_of_[write.storage]];
        const std::span<const int> writers = block.writers[0] == task
                                                 ? std::span<const int>(block.writers)
                                                 : std::span<const int>(&task, 1);
        const auto cut = [&](int64_t offset) {
          return tenants.try_emplace(offset, std::prev(tenants.upper_bound(offset))->second).first;
        };
        const int64_t offset = placement.offsets[write.storage];
        const auto begin = cut(offset);
        const auto end = cut(offset + workload_.storages[write.storage].bytes);
        for (auto part = begin; part != end; ++part) {
          if (part->second < 0) continue;
          const LastUsers& users = users_[part->second];
          for (int writer : writers) {
            edges[writer].insert(edges[writer].end(), users.begin(), users.end());
          }
        }
        tenants.erase(begin, end);
        tenants.emplace(offset, write.storage);
      }
    }
    return edges;
  }

  const Workload& workload_;
  const Edges& edges_;
  const Schedule& schedule_;
  const Ordering ordering_;
  const int window_;
  const bool on_host_;            // Which of the two arenas this plans.
  std::vector<LastUsers> users_;  // By storage.
  std::vector<int> block_of_;
  std::vector<Block> blocks_;
};

}  // namespace

Arrangement PlaceTemporaries(const Workload& workload, const Edges& edges, const Schedule& schedule,
                             int window) {
  // On one stream every earlier task precedes, so a window would only widen the search.
  if (schedule.streams.size() == 1) window = 0;
  auto [placement, all_edges] = MemoryPlanner(workload, edges, schedule, window, false).Run();
  if (std::ranges::any_of(workload.storages, &Storage::on_host)) {
    auto [host, more_edges] = MemoryPlanner(workload, all_edges, schedule, window, true).Run();
    std::ranges::transform(placement.offsets, host.offsets, placement.offsets.begin(), std::plus());
    placement.host_arena_bytes = host.arena_bytes;
    all_edges = std::move(more_edges);
  }
  return {schedule, std::move(placement), Ordering(schedule, all_edges).waits()};
}

}  // namespace braid::engine
