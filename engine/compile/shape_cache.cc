#include "engine/compile/shape_cache.h"

#include <iterator>
#include <utility>

namespace braid::engine {

void ShapeCache::Drop(Key key, const void* item, std::list<Entry>& dropped) {
  for (auto [found, end] = index_.equal_range(key); found != end; ++found) {
    const Position position = found->second;
    if (position->item.get() != item) continue;
    bytes_ -= position->cost.bytes;
    constant_bytes_ -= position->cost.constant_bytes;
    dropped.splice(dropped.end(), entries_, position);
    index_.erase(found);
    return;
  }
}

void ShapeCache::Put(Key key, std::shared_ptr<void> item, Cost cost) {
  // With its nodes in the list and the index.
  cost.bytes += 2 * sizeof(Entry);
  std::list<Entry> added = {{key, std::move(item), cost}};
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  Drop(key, added.front().item.get(), dropped);
  index_.emplace(key, added.begin());
  entries_.splice(entries_.begin(), added);
  bytes_ += cost.bytes;
  constant_bytes_ += cost.constant_bytes;
  for (auto kept = entries_.end(); kept != entries_.begin() && bytes_ + constant_bytes_ > limit_;) {
    const auto oldest = std::prev(kept);
    if (oldest->item.use_count() > 1) {
      kept = oldest;
    } else {
      Drop(oldest->key, oldest->item.get(), dropped);
    }
  }
}

void ShapeCache::Remove(Key key, const void* item) {
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  Drop(key, item, dropped);
}

void ShapeCache::RemoveAllOf(const void* owner) {
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const Entry& entry = *next++;
    if (entry.key.owner == owner) Drop(entry.key, entry.item.get(), dropped);
  }
}

}  // namespace braid::engine
