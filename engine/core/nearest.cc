#include "engine/core/nearest.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"

namespace braid::engine {

size_t EditDistance(std::string_view a, std::string_view b, size_t limit) {
  // Nobody types more, and the work grows with its square.
  constexpr size_t kLongest = 256;
  const auto [shorter, longer] = std::minmax({a.size(), b.size()});
  if (longer > kLongest || longer - shorter >= limit) return limit;
  const auto same = [&](size_t i, size_t j) {
    return absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]);
  };
  // The distances from the first i, i - 1 and i - 2 letters of `a` to each beginning of `b`.
  std::vector<size_t> row(b.size() + 1);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return std::min(row.back(), limit);
}

}  // namespace braid::engine
