#ifndef BRAID_ENGINE_PLAN_SORTED_BY_H_
#define BRAID_ENGINE_PLAN_SORTED_BY_H_

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

namespace braid::engine {

// The indices, in a stable order of their keys. Each key is looked up once, not in every
// comparison.
template <std::ranges::sized_range Indices, class KeyOf>
std::vector<int> SortedBy(const Indices& indices, KeyOf key_of) {
  using Keyed = std::pair<decltype(key_of(0)), int>;
  std::vector<Keyed> keyed;
  keyed.reserve(std::ranges::size(indices));
  for (int index : indices) keyed.emplace_back(key_of(index), index);
  std::ranges::stable_sort(keyed, {}, &Keyed::first);
  const auto sorted = std::views::values(keyed);
  return {sorted.begin(), sorted.end()};
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_SORTED_BY_H_
