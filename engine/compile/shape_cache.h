#ifndef BRAID_ENGINE_COMPILE_SHAPE_CACHE_H_
#define BRAID_ENGINE_COMPILE_SHAPE_CACHE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/hash/hash.h"

namespace braid::engine {

// What a rank keeps for shapes that may come again, within a limit in bytes. Any thread may call
// it.
//
// Most shapes of varied traffic never come again, so an item may be put on trial, as in the 2Q
// policy. Such items share a small part of the limit. One that is found, or is put again soon after
// it was dropped, has passed.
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
    // These count against the limit, but the ConstantStore reports them.
    int64_t constant_bytes = 0;
  };

  explicit ShapeCache(int64_t limit) : limit_(limit) {}

  // Null if no item matches. It allocates nothing.
  template <class T, class Predicate>
  std::shared_ptr<T> Find(Key key, const Predicate& matches) {
    const std::scoped_lock lock(mutex_);
    for (auto [found, end] = index_.equal_range(key); found != end; ++found) {
      const Position position = found->second;
      if (!matches(*static_cast<const T*>(position->item.get()))) continue;
      Pass(position);
      return std::static_pointer_cast<T>(position->item);
    }
    return nullptr;
  }

  // Adds an item, or gives it another cost. Then it drops the least recently used items that
  // nothing else holds, until the rest are within the limit.
  void Put(Key key, std::shared_ptr<void> item, Cost cost, bool on_trial = false);
  void Remove(Key key, const void* item);
  void RemoveAllOf(const void* owner);

  int64_t bytes() const { return bytes_; }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<void> item;
    Cost cost;
    bool on_trial = false;
  };
  using Position = std::list<Entry>::iterator;

  struct Hash {
    size_t operator()(Key key) const { return absl::HashOf(key.owner, key.hash); }
  };

  std::list<Entry>& ListOf(const Entry& entry) { return entry.on_trial ? trials_ : entries_; }
  // Makes it the most recently used.
  void Pass(Position position);
  size_t& GhostOf(Key key) { return ghosts_[Hash()(key) % ghosts_.size()]; }
  // Items are destroyed outside the lock, with `dropped`.
  void Drop(Key key, const void* item, std::list<Entry>& dropped);
  void DropOldest(std::list<Entry>& list, absl::FunctionRef<bool()> is_over,
                  std::list<Entry>& dropped);

  const int64_t limit_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // The most recently used first.
  std::list<Entry> trials_;   // The newest first.
  // The hashes of keys that were dropped on trial. A later one may overwrite an earlier.
  std::vector<size_t> ghosts_ = std::vector<size_t>(4096);
  std::unordered_multimap<Key, Position, Hash> index_;
  std::atomic<int64_t> bytes_ = 0;
  int64_t constant_bytes_ = 0;
  int64_t trial_bytes_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_SHAPE_CACHE_H_
