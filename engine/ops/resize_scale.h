// What Resize's inference shares with its decomposition.

#ifndef BRAID_ENGINE_OPS_RESIZE_SCALE_H_
#define BRAID_ENGINE_OPS_RESIZE_SCALE_H_

#include <cmath>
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

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_RESIZE_SCALE_H_
