// The window functions and MelWeightMatrix in float32, for sizes that only a run knows. They are
// computed in double, as their decompositions are.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/ops/cosine_window.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/signal/families.h"
#include "kernels/cpu/simd/butterflies.h"

namespace braid::cpu {
namespace {

using engine::CosineWeights;

void FillWindow(const CosineWeights& weights, int64_t size, int64_t period, float* y) {
  // Each block starts from an exact angle, so the rotations' errors do not add up.
  constexpr int64_t kBlock = 64;
  const double step = 2 * std::numbers::pi / static_cast<double>(period);
  const simd::Complex turn = {std::cos(step), std::sin(step)};
  simd::Complex point;
  for (int64_t i = 0; 2 * i <= period; ++i, point = point * turn) {
    if (i % kBlock == 0) point = {std::cos(i * step), std::sin(i * step)};
    const double cosine = point.real;
    y[i] = static_cast<float>(weights[0] + weights[1] * cosine +
                              weights[2] * (2 * cosine * cosine - 1));
    if (period - i < size) y[period - i] = y[i];
  }
}

double ReadNumber(DType dtype, const std::byte* data) {
  if (dtype == kInt32) return Load<int32_t>(data, 0);
  if (dtype == kInt64) return static_cast<double>(Load<int64_t>(data, 0));
  return VisitFloatType(dtype,
                        [&]<class T>(std::type_identity<T>) -> double { return Load<T>(data, 0); });
}

// One column, which is 0 already beyond its triangle. A side of no width is left out.
void FillTriangle(double left, double peak, double right, int64_t bins, int64_t stride, float* y) {
  const bool is_ordered = left <= peak && peak <= right;
  const auto end = static_cast<double>(bins);
  const auto first = static_cast<int64_t>(is_ordered ? std::clamp(left, 0.0, end) : 0);
  const auto last = static_cast<int64_t>(is_ordered ? std::clamp(right + 1, 0.0, end) : end);
  for (int64_t i = first; i < last; ++i) {
    const auto bin = static_cast<double>(i);
    const double side = bin < peak ? (bin - left) / (peak - left) : (right - bin) / (right - peak);
    y[i * stride] = static_cast<float>(bin == peak ? 1 : side < 0 ? 0 : side);
  }
}

}  // namespace

bool GeneratesFloat32(const engine::Graph& graph, const engine::Node& node) {
  return graph.facts(node.outputs[0]).dtype == kFloat32;
}

engine::KernelOr PrepareWindow(engine::PrepareContext& context, int /*threads*/) {
  const engine::Node& node = context.node();
  context.IgnoreInput(0);
  const int64_t size = context.output(0).size();
  const int64_t period = node.Int("periodic") != 0 ? size : size - 1;
  const CosineWeights weights = engine::WindowWeights(node);
  return MakeKernel([=](engine::Context& /*device*/, const engine::LaunchArgs& args) {
    FillWindow(weights, size, period, args.output<float>(0));
  });
}

engine::KernelOr PrepareMelWeights(engine::PrepareContext& context, int /*threads*/) {
  const auto type = [&](int input) { return context.input(input).dtype; };
  const std::array types = {type(0), type(1), type(2), type(3), type(4)};
  const int64_t bins = context.output(0).shape[0];
  const int64_t bands = context.output(0).shape[1];
  return MakeKernel([=](engine::Context& /*device*/, const engine::LaunchArgs& args) {
    const auto number = [&](int input) { return ReadNumber(types[input], args.input(input)); };
    const double length = number(1);
    const double rate = number(2);
    const double low = number(3) + 700;
    const double ratio = (number(4) + 700) / low;
    const auto corner = [&](int64_t i) {
      const double hertz = low * std::pow(ratio, i / static_cast<double>(bands + 2)) - 700;
      return std::floor(hertz * (length + 1) / rate);
    };
    float* const y = args.output<float>(0);
    std::fill_n(y, bins * bands, 0.0F);
    double left = corner(0);
    double peak = corner(1);
    for (int64_t band = 0; band < bands; ++band) {
      const double right = corner(band + 2);
      FillTriangle(left, peak, right, bins, bands, y + band);
      left = peak;
      peak = right;
    }
  });
}

}  // namespace braid::cpu
