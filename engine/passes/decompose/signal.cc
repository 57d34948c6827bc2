// Fourier transforms, their windows and filters, all computed in float64.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/cosine_window.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
// A transform up to this length is a product with its matrix.
constexpr int64_t kLongestMatrixDft = 128;

Term Real(Decomposer& out, int index) { return Term(out, index).As(kFloat64); }

absl::Status DecomposeWindow(Decomposer& out) {
  const Term size = Real(out, 0).Reshape({});
  const Term period = out.node().Int("periodic") != 0 ? size : size - 1;
  const Term angles = Iota({out, 0}).As(kFloat64) * kTurn / period;
  const auto [level, first, second] = WindowWeights(out.node());
  const Term window = level + angles.Op("Cos") * first;
  return Return(second != 0 ? window + (angles * 2).Op("Cos") * second : window);
}

// Triangles whose corners are evenly spaced in mels, and rounded down to a frequency bin. Being
// even in mels is being even in log(700 + hertz).
absl::Status DecomposeMelWeights(Decomposer& out) {
  const auto scalar = [&](int index) { return Real(out, index).Reshape({}); };
  const Term bands = Term(out, 0).As(kInt64).Reshape({1});
  const Term low = scalar(3) + 700;
  const Term ratio = (scalar(4) + 700) / low;
  const Term hertz = low * ratio.Op("Pow", {Iota(bands + 2).As(kFloat64) / (scalar(0) + 2)}) - 700;
  const Term corners = (hertz * (scalar(1) + 1) / scalar(2)).Op("Floor");
  const Term left = corners.Slice(0, 0, bands);
  const Term peak = corners.Slice(0, 1, bands + 1);
  const Term right = corners.Slice(0, 2, kToTheEnd);
  const Term bins = Iota(Term(out, 1) / 2 + 1).As(kFloat64).Trailed(1);
  // A side of no width gives minus infinity beyond the peak, which Relu removes.
  const Term sides = Where(bins.Test("Less", {peak}), (bins - left) / (peak - left),
                           (right - bins) / (right - peak));
  return Return(Where(bins.Test("Equal", {peak}), 1, sides.Op("Relu")));
}

// In what follows, a signal is [..., samples, 1 or 2]. The inverse transform divides by the length.
struct Transform {
  double Turn() const { return inverse ? kTurn : -kTurn; }

  int64_t length;
  bool inverse;
};

Term JoinParts(const Term& real, const Term& imaginary) {
  return Concat({real.Trailed(1), imaginary.Trailed(1)}, -1);
}

Term ComplexProduct(const Term& z, const Term& real, const Term& imaginary) {
  return JoinParts(z.At(-1, 0) * real - z.At(-1, 1) * imaginary,
                   z.At(-1, 0) * imaginary + z.At(-1, 1) * real);
}

Term Rotated(const Term& z, const Term& angles) {
  return ComplexProduct(z, angles.Op("Cos"), angles.Op("Sin"));
}

Term Dft(const Term& z, int64_t axis, bool inverse) {
  return z.Op("DFT", {}, {{"axis", axis}, {"inverse", int64_t{inverse}}});
}

// Adds samples of 0.
Term Lengthened(const Term& z, int64_t count) {
  return count == 0 ? z : Concat({z, z.Like(0).Expand({z.Extents(0, -2), count, 2})}, -2);
}

Term ByMatrix(const Transform& dft, const Term& signal, int64_t samples, bool is_complex,
              int64_t bins) {
  Decomposer& out = signal.decomposer();
  const Term phases = (Iota(out, samples).Trailed(1) * Iota(out, bins)).Op("Mod", {dft.length});
  const Term angles = Iota(out, dft.length).As(kFloat64) * (dft.Turn() / dft.length);
  const auto matrix = [&](std::string op) {
    return (angles.Op(std::move(op)) / (dft.inverse ? dft.length : 1)).Gather(phases);
  };
  const Term cos = matrix("Cos");
  const Term sin = matrix("Sin");
  const auto product = [&](int part, const Term& entries) {
    return signal.At(-1, part).Op("MatMul", {entries});
  };
  if (!is_complex) return JoinParts(product(0, cos), product(0, sin));
  return JoinParts(product(0, cos) - product(1, sin), product(0, sin) + product(1, cos));
}

// Cooley and Tukey's step: the signal is a matrix, whose columns and then rows are transformed.
Term ByFactors(const Transform& dft, const Term& z, int64_t rank, int64_t rows) {
  Decomposer& out = z.decomposer();
  const int64_t columns = dft.length / rows;
  const Term batch = z.Extents(0, -2);
  const Term phases = (Iota(out, rows).Trailed(1) * Iota(out, columns)).As(kFloat64);
  const Term halfway = Rotated(Dft(z.Reshape({batch, rows, columns, 2}), -3, dft.inverse),
                               phases * (dft.Turn() / dft.length));
  std::vector<int64_t> swap(rank + 1);
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[rank - 2], swap[rank - 1]);
  return Dft(halfway, -2, dft.inverse).Transpose(swap).Reshape({batch, dft.length, 2});
}

// Bluestein's algorithm: between two products with a chirp, the transform is a convolution.
Term ByConvolution(const Transform& dft, const Term& z) {
  Decomposer& out = z.decomposer();
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * dft.length)));
  const auto chirp_at = [&](const Term& k) {
    return (k * k).Op("Mod", {2 * dft.length}).As(kFloat64) * (dft.Turn() / 2 / dft.length);
  };
  const Term chirp = chirp_at(Iota(out, dft.length));
  const Term places = Iota(out, padded);
  const Term around = chirp_at(places.Op("Min", {padded - places})).Op("Neg");
  const Term filter = Dft(JoinParts(around.Op("Cos"), around.Op("Sin")), -2, false) /
                      (dft.inverse ? dft.length : 1);
  const Term spectrum = Dft(Lengthened(Rotated(z, chirp), padded - dft.length), -2, false);
  const Term product = ComplexProduct(spectrum, filter.At(-1, 0), filter.At(-1, 1));
  return Rotated(Dft(product, -2, true).Slice(-2, 0, dft.length), chirp);
}

absl::Status DecomposeDft(Decomposer& out) {
  const Node& node = out.node();
  const bool inverse = node.Int("inverse") != 0;
  const bool to_real = inverse && node.Int("onesided") != 0;
  const int64_t rank = out.rank(0).value();
  // Only the transformed axis needs numbers.
  if (node.HasInput(2) && !out.facts(2).constant.has_value()) return absl::OkStatus();
  int64_t axis = node.HasInput(2) ? ReadInts(out.facts(2).constant)[0] : node.Int("axis");
  if (axis < 0) axis += rank;
  const std::optional<int64_t> samples = KnownExtent(out, 0, axis);
  const std::optional<int64_t> components = KnownExtent(out, 0, -1);
  if (!samples || !components || (node.HasInput(1) && !out.facts(1).constant.has_value())) {
    return absl::OkStatus();
  }
  const int64_t results = out.output_facts().shape.value()[axis].number();
  int64_t length = to_real ? results : *samples;
  if (node.HasInput(1)) length = out.facts(1).elements.value_or(Dims(1))[0].number();

  std::vector<int64_t> swap(rank);
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[axis], swap[rank - 2]);
  const int64_t terms = std::min(*samples, to_real ? length / 2 + 1 : length);
  Term z = Real(out, 0).Slice(axis, 0, terms).Transpose(swap);
  if (to_real) {
    // Each bin stands for its mirror image too, unless it is its own.
    const Term is_own = (Iota(out, terms) * 2).Op("Mod", {length}).Test("Equal", {0});
    z = z * (2 - is_own.As(kFloat64)).Trailed(1);
  }
  const Transform dft{length, inverse};
  if (length <= kLongestMatrixDft) {
    z = ByMatrix(dft, z, terms, components == 2, results);
  } else {
    if (components == 1) z = Concat({z, z.Like(0).Expand({z.Extents()})}, -1);
    z = Lengthened(z, length - terms);
    auto rows = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
    while (length % rows != 0) --rows;
    z = (rows > 1 ? ByFactors(dft, z, rank, rows) : ByConvolution(dft, z)).Slice(-2, 0, results);
  }
  return Return((to_real ? z.Slice(-1, 0, 1) : z).Transpose(swap));
}

absl::Status DecomposeStft(Decomposer& out) {
  const Node& node = out.node();
  const Term signal = Real(out, 0).Trailed(out.rank(0) == 2 ? 1 : 0);
  const Term length = node.HasInput(3)   ? Term(out, 3).As(kInt64).Reshape({1})
                      : node.HasInput(2) ? Term(out, 2).Extent(0)
                                         : signal.Extent(1);
  const Term starts =
      length.Like(0).Op("Range", {signal.Extent(1) - length + 1, Term(out, 1).As(kInt64)});
  Term frames = signal.Gather(starts.Trailed(1) + Iota(length), 1);
  if (node.HasInput(2)) frames = frames * Real(out, 2).Trailed(1);
  return Return(frames.Op("DFT", {}, {{"onesided", node.Int("onesided")}}));
}

}  // namespace

std::vector<Decomposition> SignalDecompositions() {
  return {
      {"HannWindow", Decomposition::kTypes, DecomposeWindow},
      {"HammingWindow", Decomposition::kTypes, DecomposeWindow},
      {"BlackmanWindow", Decomposition::kTypes, DecomposeWindow},
      {"MelWeightMatrix", Decomposition::kTypes, DecomposeMelWeights},
      {"DFT", Decomposition::kRanks, DecomposeDft},
      {"STFT", Decomposition::kRanks, DecomposeStft},
  };
}

}  // namespace braid::engine
