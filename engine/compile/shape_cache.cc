#include "engine/compile/shape_cache.h"

#include <iterator>
#include <utility>

namespace braid::engine {

namespace {

constexpr int64_t kTrialShare = 32;

}  // namespace

void ShapeCache::Pass(Position position) {
  entries_.splice(entries_.begin(), ListOf(*position), position);
  if (std::exchange(position->on_trial, false)) trial_bytes_ -= position->cost.bytes;
}

void ShapeCache::Drop(Key key, const void* item, std::list<Entry>& dropped) {
  for (auto [found, end] = index_.equal_range(key); found != end; ++found) {
    const Position position = found->second;
    if (position->item.get() != item) continue;
    bytes_ -= position->cost.bytes;
    constant_bytes_ -= position->cost.constant_bytes;
    if (position->on_trial) trial_bytes_ -= position->cost.bytes;
    dropped.splice(dropped.end(), ListOf(*position), position);
    index_.erase(found);
    return;
  }
}

void ShapeCache::DropOldest(std::list<Entry>& list, absl::FunctionRef<bool()> is_over,
                            std::list<Entry>& dropped) {
  for (auto kept = list.end(); kept != list.begin() && is_over();) {
    const auto oldest = std::prev(kept);
    if (oldest->item.use_count() > 1) {
      kept = oldest;
    } else {
      if (oldest->on_trial) GhostOf(oldest->key) = Hash()(oldest->key);
      Drop(oldest->key, oldest->item.get(), dropped);
    }
  }
}

void ShapeCache::Put(Key key, std::shared_ptr<void> item, Cost cost, bool on_trial) {
  // With its nodes in the list and the index.
  cost.bytes += 2 * sizeof(Entry);
  std::list<Entry> added = {{key, std::move(item), cost}};
  Entry& entry = added.front();
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  Drop(key, entry.item.get(), dropped);
  entry.on_trial = on_trial && GhostOf(key) != Hash()(key);
  index_.emplace(key, added.begin());
  ListOf(entry).splice(ListOf(entry).begin(), added);
  bytes_ += cost.bytes;
  constant_bytes_ += cost.constant_bytes;
  if (entry.on_trial) trial_bytes_ += cost.bytes;
  const auto is_over = [&] { return bytes_ + constant_bytes_ > limit_; };
  DropOldest(trials_, [&] { return is_over() || trial_bytes_ > limit_ / kTrialShare; }, dropped);
  DropOldest(entries_, is_over, dropped);
}

void ShapeCache::Remove(Key key, const void* item) {
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  Drop(key, item, dropped);
}

void ShapeCache::RemoveAllOf(const void* owner) {
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  for (std::list<Entry>* list : {&entries_, &trials_}) {
    for (auto next = list->begin(); next != list->end();) {
      const Entry& entry = *next++;
      if (entry.key.owner == owner) Drop(entry.key, entry.item.get(), dropped);
    }
  }
}

}  // namespace braid::engine
