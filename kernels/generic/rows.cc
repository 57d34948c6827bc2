#include <algorithm>
#include <cmath>

#include "kernels/generic/families.h"

namespace braid::generic {
namespace {

// Below this, a part of a row is not worth a thread of TopK.
constexpr double kLeastPart = 256;

uint64_t KeyOf(const engine::Node& node) { return Scramble(node.Int("key")); }

// The largest number of a floating-point type that is less than `bound`.
double LastBelow(double bound, DType dtype) {
  const double below = std::nextafter(bound, -HUGE_VAL);
  if (dtype == kFloat64 || std::isinf(bound)) return below;
  const int fraction_bits = dtype == kFloat32 ? 23 : dtype == kFloat16 ? 10 : 7;
  const int exponent = std::max(std::ilogb(below), dtype == kFloat16 ? -14 : -126);
  const double spacing = std::ldexp(1.0, exponent - fraction_bits);
  return std::floor(below / spacing) * spacing;
}

}  // namespace

Passes Cumulative(PrepareContext& context) {
  const engine::Node& node = context.node();
  context.IgnoreInput(1);
  context.AllowInPlace(0);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const int64_t axis = node.Int("axis");
  return std::vector<Pass>{{LoopOver(With(x.shape, axis, 1), {y.strides, x.strides}),
                            Cumulate{.length = x.shape[axis],
                                     .y_stride = y.strides[axis],
                                     .x_stride = x.strides[axis],
                                     .multiplies = node.op == "CumProd",
                                     .exclusive = node.Int("exclusive") != 0,
                                     .reverse = node.Int("reverse") != 0},
                            2 * static_cast<double>(x.shape[axis])}};
}

Passes TopK(PrepareContext& context) {
  context.IgnoreInput(1);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const int64_t axis = context.node().Int("axis");
  Select body{.length = x.shape[axis],
              .k = y.shape[axis],
              .y_stride = y.strides[axis],
              .x_stride = x.strides[axis],
              .largest = context.node().Int("largest") != 0};
  // Parts of this length give a thread as much to read in the second pass as in the first.
  const auto length = static_cast<double>(body.length);
  const double part = std::max(std::sqrt(length * static_cast<double>(body.k)), kLeastPart);
  body.parts = std::max<int64_t>(static_cast<int64_t>(length / part), 1);
  context.SetScratchBytes(y.size() * body.parts * 8);

  const Shape rows = With(x.shape, axis, 1);
  Shape heaps = DenseStrides(rows);
  for (int64_t& stride : heaps) stride *= body.parts * body.k;
  const auto over = [&](int64_t parts) {
    return LoopOver(With(rows, axis, parts), {y.strides, With(x.strides, axis, 0),
                                              With(heaps, axis, body.k), With({}, axis, 1)});
  };
  const double item_ns = 5 * std::min(part, length);
  std::vector<Pass> passes;
  if (body.parts > 1) {
    Select first = body;
    first.last = false;
    passes.push_back({over(body.parts), first, item_ns});
  }
  passes.push_back({over(1), body, item_ns});
  return passes;
}

Passes Det(PrepareContext& context) {
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const int64_t n = x.shape.back();
  context.SetScratchBytes(x.size() * 8);
  return std::vector<Pass>{
      {LoopOver(y.shape, {y.strides, x.strides}),
       Determinant{n, x.strides[y.rank()], x.strides.back()},
       20 + std::pow(static_cast<double>(n), 2) * (2 + static_cast<double>(n) / 8)}};
}

Passes RandomElements(PrepareContext& context) {
  const engine::Node& node = context.node();
  DrawElement body{.key = KeyOf(node)};
  Shape chances;
  if (node.op == "Bernoulli") {
    body.law = DrawElement::kBernoulli;
    chances = context.input(0).strides;
  } else if (node.Has("mean")) {
    body = {body.key, DrawElement::kNormal, node.Float("mean"), node.Float("scale")};
  } else {
    body.shift = node.Float("low");
    body.scale = node.Float("high") - body.shift;
    if (body.scale > 0) body.most = LastBelow(node.Float("high"), context.output(0).dtype);
  }
  if (node.op.ends_with("Like")) context.IgnoreInput(0);
  const TensorDesc& y = context.output(0);
  return std::vector<Pass>{
      {LoopOver(y.shape, {y.strides, chances}), body, body.law == DrawElement::kNormal ? 30.0 : 3}};
}

Passes Multinomial(PrepareContext& context) {
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const int64_t classes = x.shape[1];
  context.SetScratchBytes(x.size() * 8);
  const auto pass = [&](const Shape& shape, bool samples, double item_ns) {
    return Pass{LoopOver(shape, {y.strides, {x.strides[0]}, {classes}}),
                DrawClass{KeyOf(context.node()), classes, x.strides[1], samples}, item_ns};
  };
  return std::vector{pass({y.shape[0]}, false, 12 * static_cast<double>(classes)),
                     pass(y.shape, true, 50)};
}

}  // namespace braid::generic
