#ifndef BRAID_ENGINE_DISTRIBUTED_RECENTLY_USED_H_
#define BRAID_ENGINE_DISTRIBUTED_RECENTLY_USED_H_

#include <algorithm>
#include <cstddef>
#include <list>
#include <utility>

namespace braid::engine {

// A short list that forgets the entry that has gone unused the longest. Finding allocates nothing.
template <class Entry>
class RecentlyUsed {
 public:
  explicit RecentlyUsed(size_t capacity) : capacity_(capacity) {}

  // Null if no entry matches. The result is valid until the next Add.
  template <class Predicate>
  const Entry* Find(const Predicate& matches) {
    const auto found = std::ranges::find_if(entries_, matches);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &entries_.front();
  }

  const Entry& Add(Entry entry) {
    entries_.push_front(std::move(entry));
    if (entries_.size() > capacity_) entries_.pop_back();
    return entries_.front();
  }

 private:
  size_t capacity_;
  std::list<Entry> entries_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RECENTLY_USED_H_
