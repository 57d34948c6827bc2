// Fourier transforms, their windows and filters, all computed in float64.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
// A transform is a product with a matrix of this many elements at most.
constexpr int64_t kMaxDftElements = int64_t{1} << 24;

Term Real(Decomposer& out, int index) { return Term(out, index).As(kFloat64); }

absl::Status DecomposeWindow(Decomposer& out) {
  const std::string& op = out.node().op;
  const Term size = Real(out, 0).Reshape({});
  const Term period = out.node().Int("periodic") != 0 ? size : size - 1;
  const Term angles = Iota({out, 0}).As(kFloat64) * kTurn / period;
  if (op == "BlackmanWindow") {
    return Return(0.42 - angles.Op("Cos") * 0.5 + (angles * 2).Op("Cos") * 0.08);
  }
  if (const Node& node = out.node(); node.Has("alpha") || node.Has("beta")) {
    return Return((node.Has("alpha") ? node.Float("alpha") : 0.54F) -
                  angles.Op("Cos") * (node.Has("beta") ? node.Float("beta") : 0.46F));
  }
  const double level = op == "HannWindow" ? 0.5 : 25.0 / 46;
  return Return(level - angles.Op("Cos") * (1 - level));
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

absl::Status DecomposeDft(Decomposer& out) {
  const Node& node = out.node();
  const bool inverse = node.Int("inverse") != 0;
  const bool to_real = inverse && node.Int("onesided") != 0;
  const int64_t rank = out.rank(0).value();
  // The matrix needs numbers for the transformed axis alone.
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
  // The signal is cut to the length, and padding would add only zeros.
  const int64_t terms = std::min(*samples, to_real ? length / 2 + 1 : length);
  if (terms > kMaxDftElements / results) {
    return Unsupported("a transform of length ", length, " is not supported: the limit is 4096");
  }

  std::vector<int64_t> swap(rank - 1);
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[axis], swap.back());
  const Term signal = Real(out, 0).Slice(axis, 0, terms);
  const auto part = [&](int64_t index) { return signal.At(rank - 1, index).Transpose(swap); };
  const Term rows = Iota(out, terms).Trailed(1);
  const Term phases = (rows * Iota(out, results)).Op("Mod", {length});
  const Term angles = Iota(out, length).As(kFloat64) * ((inverse ? kTurn : -kTurn) / length);
  const auto matrix = [&](std::string op) {
    const Term entries = (angles.Op(std::move(op)) / (inverse ? length : 1)).Gather(phases);
    if (!to_real) return entries;
    // Each bin stands for its mirror image too, unless it is its own.
    return Where((rows * 2).Op("Mod", {length}).Test("Equal", {0}), entries, entries * 2);
  };
  const Term cos = matrix("Cos");
  const Term sin = matrix("Sin");
  std::vector<Term> parts = {part(0).Op("MatMul", {cos}), part(0).Op("MatMul", {sin})};
  if (components == 2) {
    parts = {parts[0] - part(1).Op("MatMul", {sin}), parts[1] + part(1).Op("MatMul", {cos})};
  }
  if (to_real) parts.pop_back();
  for (Term& result : parts) result = result.Transpose(swap).Trailed(1);
  return Return(Concat(parts, -1));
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
