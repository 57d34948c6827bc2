// What Resize's inference shares with its kernel.

#ifndef BRAID_ENGINE_OPS_RESIZE_SCALE_H_
#define BRAID_ENGINE_OPS_RESIZE_SCALE_H_

#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace braid::engine {

// The number that a model's author wrote, such as 0.7 or 1 / 3, before the exporter rounded it to
// float32: the first convergent of the scale's continued fraction that rounds to it.
inline double ScaleAsWritten(float scale) {
  constexpr double kLargestDenominator = 1 << 12;
  double numerators[] = {0, 1};
  double denominators[] = {1, 0};
  for (double rest = scale;;) {
    const double whole = std::floor(rest);
    numerators[0] = std::exchange(numerators[1], whole * numerators[1] + numerators[0]);
    denominators[0] = std::exchange(denominators[1], whole * denominators[1] + denominators[0]);
    if (denominators[1] > kLargestDenominator) return scale;
    const double fraction = numerators[1] / denominators[1];
    if (static_cast<float>(fraction) == scale) return fraction;
    if (rest == whole) return scale;
    rest = 1 / (rest - whole);
  }
}

// Where the aspect ratio is kept, the position in the lists of the axis whose scale all take.
inline size_t LeadingAxis(std::string_view policy, std::span<const int64_t> extents,
                          std::span<const int64_t> sizes) {
  const auto ratio = [&](size_t i) {
    return static_cast<double>(sizes[i]) / static_cast<double>(extents[i]);
  };
  size_t chosen = 0;
  for (size_t i = 1; i < sizes.size(); ++i) {
    if ((ratio(i) < ratio(chosen)) == (policy == "not_larger")) chosen = i;
  }
  return chosen;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_RESIZE_SCALE_H_
