// Suggestions for mistyped names.

#ifndef BRAID_ENGINE_CORE_NEAREST_H_
#define BRAID_ENGINE_CORE_NEAREST_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace braid::engine {

// The insertions, deletions, changes and swaps of neighbours that turn one name into the other,
// whatever their case. Any number from `limit` on is given as `limit`.
size_t EditDistance(std::string_view a, std::string_view b, size_t limit);

// Such as `; did you mean "input_ids"?`, to end an error with. Empty if no name is near.
template <class Names>
std::string DidYouMean(std::string_view typed, Names&& names) {
  std::string nearest;
  size_t limit = (typed.size() + 1) / 3 + 1;
  for (const auto& name : names) {
    const size_t distance = EditDistance(typed, name, limit);
    if (distance == limit || name == typed) continue;
    limit = distance;
    nearest = name;
  }
  return nearest.empty() ? "" : "; did you mean \"" + nearest + "\"?";
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_NEAREST_H_
