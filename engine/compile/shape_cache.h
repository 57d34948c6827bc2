#ifndef BRAID_ENGINE_COMPILE_SHAPE_CACHE_H_
#define BRAID_ENGINE_COMPILE_SHAPE_CACHE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "absl/hash/hash.h"

namespace braid::engine {

// What a rank keeps for shapes that may come again, within a limit in bytes. Any thread may call
// it.
class ShapeCache {
 public:
  // The items of one owner are of one type. Those with equal keys are told apart by a predicate.
  struct Key {
    const void* owner = nullptr;
    size_t hash = 0;

    bool operator==(const Key&) const = default;
  };

  struct Cost {
    int64_t bytes = 0;
    int64_t constant_bytes =
        0;  // These count against the limit, but the ConstantStore reports them.
  };

  explicit ShapeCache(int64_t limit) : limit_(limit) {}

  // Null if no item matches. It allocates nothing.
  template <class T, class Predicate>
  std::shared_ptr<T> Find(Key key, const Predicate& matches) {
    const std::scoped_lock lock(mutex_);
    for (auto [found, end] = index_.equal_range(key); found != end; ++found) {
      const Position position = found->second;
      if (!matches(*static_cast<const T*>(position->item.get()))) continue;
      entries_.splice(entries_.begin(), entries_, position);
      return std::static_pointer_cast<T>(position->item);
    }
    return nullptr;
  }

  // Adds an item, or gives it another cost. Then it drops the least recently used items that
  // nothing else holds, until the rest are within the limit.
  void Put(Key key, std::shared_ptr<void> item, Cost cost);
  void Remove(Key key, const void* item);
  void RemoveAllOf(const void* owner);

  int64_t bytes() const { return bytes_; }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<void> item;
    Cost cost;
  };
  using Position = std::list<Entry>::iterator;

  struct Hash {
    size_t operator()(Key key) const { return absl::HashOf(key.owner, key.hash); }
  };

  // Items are destroyed outside the lock, with `dropped`.
  void Drop(Key key, const void* item, std::list<Entry>& dropped);

  const int64_t limit_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // The most recently used first.
  std::unordered_multimap<Key, Position, Hash> index_;
  std::atomic<int64_t> bytes_ = 0;
  int64_t constant_bytes_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_SHAPE_CACHE_H_
