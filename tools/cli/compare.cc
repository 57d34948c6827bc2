#include "tools/cli/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "tools/cli/elements.h"
#include "tools/cli/errors.h"
#include "tools/cli/text.h"

namespace braid::cli {
namespace {

// How far apart the two elements are, unless they agree.
std::optional<double> Mismatch(const Tensor& actual, const Tensor& expected, int64_t index,
                               const Tolerance& tolerance) {
  const double got = ElementAt(actual, index);
  const double wanted = ElementAt(expected, index);
  const double distance = std::abs(got - wanted);
  if (!IsFloat(actual.dtype())) {
    // A double cannot tell large 64-bit integers apart.
    const int size = DTypeSize(actual.dtype());
    const auto at = [&](const Tensor& t) { return static_cast<char*>(t.data()) + index * size; };
    if (std::memcmp(at(actual), at(expected), size) == 0) return std::nullopt;
    return distance;
  }
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return std::nullopt;
  if (!std::isfinite(got) || !std::isfinite(wanted)) return std::numeric_limits<double>::infinity();
  if (distance <= tolerance.absolute + tolerance.relative * std::abs(wanted)) return std::nullopt;
  return distance;
}

std::string PositionText(int64_t index, std::span<const int64_t> shape) {
  std::vector<int64_t> position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return ShapeText(position);
}

}  // namespace

Status Compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  if (actual.dtype() != expected.dtype() || !std::ranges::equal(actual.shape(), expected.shape())) {
    return Invalid("got ", TypeText(actual), ", expected ", TypeText(expected));
  }
  int64_t mismatches = 0;
  int64_t worst = 0;
  double worst_distance = -1;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const std::optional<double> distance = Mismatch(actual, expected, i, tolerance);
    if (!distance) continue;
    ++mismatches;
    if (*distance > worst_distance) {
      worst = i;
      worst_distance = *distance;
    }
  }
  if (mismatches == 0) return {};
  return Invalid(mismatches, " of ", Counted(actual.size(), "element"), " wrong, the worst at ",
                 PositionText(worst, actual.shape()), ": got ", ElementText(actual, worst),
                 ", expected ", ElementText(expected, worst));
}

}  // namespace braid::cli
