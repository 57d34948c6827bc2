#ifndef BRAID_ENGINE_PLAN_FLAT_LISTS_H_
#define BRAID_ENGINE_PLAN_FLAT_LISTS_H_

#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace braid::engine {

// A list of numbers for each index, all in one array (compressed sparse rows).
class FlatLists {
 public:
  // An index, and a number for its list.
  using Entry = std::pair<int, int>;

  FlatLists() = default;
  // `count` lists, each in the order of its entries.
  FlatLists(int count, std::span<const Entry> entries)
      : starts_(count + 2), items_(entries.size()) {
    for (const auto& [index, item] : entries) ++starts_[index + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (const auto& [index, item] : entries) items_[starts_[index + 1]++] = item;
    starts_.pop_back();
  }

  int size() const { return static_cast<int>(starts_.size()) - 1; }
  std::span<const int> operator[](int index) const {
    return {items_.data() + starts_[index], items_.data() + starts_[index + 1]};
  }

  // Starts the next list, to which Append then adds.
  void AddList() { starts_.push_back(starts_.back()); }
  void Append(int item) {
    items_.push_back(item);
    ++starts_.back();
  }

 private:
  std::vector<int> starts_ = {0};
  std::vector<int> items_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_FLAT_LISTS_H_
