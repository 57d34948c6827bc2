// Matrix products, and the operators that slide a window.

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/training/gradients/backward.h"

namespace braid::engine {
namespace {

using Ints = std::vector<int64_t>;

// Swaps the last two axes.
Term Turned(const Term& matrices, int64_t rank) {
  Ints perm = AxesBetween(0, rank);
  std::swap(perm[rank - 2], perm[rank - 1]);
  return matrices.Transpose(perm);
}

Term Times(const Term& a, const Term& b) { return a.Op("MatMul", {b}); }
Term AsRows(const Term& term) { return term.Op("Flatten", {}, {{"axis", -1}}); }

absl::Status OfMatMul(Backward& back) {
  Term a = back.x(0);
  Term b = back.x(1);
  Term g = back.g();
  Dims left = back.dims(0);
  Dims right = back.dims(1);
  Dims batch = back.result_dims();
  const bool is_row = left.size() == 1;
  const bool is_column = right.size() == 1;
  batch.resize(batch.size() + (is_row ? 1 : 0) + (is_column ? 1 : 0) - 2);
  if (is_column) {
    b = b.Trailed(1);
    g = g.Trailed(1);
    right.emplace_back(1);
  }
  if (is_row) {
    a = a.Unsqueeze({0});
    g = g.Unsqueeze({-2});
    left.insert(left.begin(), 1);
  }
  const auto summed = [&](const Term& products, const Term& operand, const Dims& dims) {
    Dims whole = batch;
    whole.insert(whole.end(), dims.end() - 2, dims.end());
    return SumTo(products, whole, operand, dims);
  };
  // The right operand is usually a weight, whose gradient can then leave for the other ranks.
  if (back.Wants(1)) {
    // One matrix for the whole batch gets one product, which lies as the weight does.
    const Term gradient = right.size() > 2 ? summed(Times(Turned(a, std::ssize(left)), g), b, right)
                          : back.TransposeOf(back.node().inputs[1]) != nullptr && !is_column
                              ? Turned(Times(Turned(AsRows(g), 2), AsRows(a)), 2)
                              : Times(Turned(AsRows(a), 2), AsRows(g));
    back.Give(1, is_column ? gradient.Squeeze({1}) : gradient);
  }
  if (back.Wants(0)) {
    const Term gradient = summed(Times(g, Turned(b, std::ssize(right))), a, left);
    back.Give(0, is_row ? gradient.Squeeze({0}) : gradient);
  }
  return absl::OkStatus();
}

absl::Status CheckWindow(const Node& node) {
  if (node.Has("kernel_shape") && node.String("auto_pad") == "NOTSET") return absl::OkStatus();
  return Unsupported(
      "the gradient needs the window and its padding, so those extents must be fixed");
}

// Gives each element of `g` back to the pixels of `x` that were in its window.
Term Spread(const Term& g, const Term& weights, const Node& node, const Term& x) {
  const Ints& strides = node.Ints("strides");
  const bool overhangs = node.Has("ceil_mode") && node.Int("ceil_mode") != 0;
  Ints pads = node.Ints("pads");
  if (overhangs) std::fill(pads.begin() + std::ssize(strides), pads.end(), 0);
  // So many pixels at the end may have been in no window.
  Ints unused = strides;
  for (int64_t& count : unused) --count;
  Term spread = g.Op("ConvTranspose", {weights},
                     {{"strides", strides},
                      {"dilations", node.Ints("dilations")},
                      {"pads", pads},
                      {"output_padding", unused},
                      {"group", node.Has("group") ? node.Int("group") : 1}});
  for (int64_t i = 0; i < std::ssize(strides); ++i) {
    if (overhangs || unused[i] > 0) spread = spread.Slice(2 + i, 0, x.Extent(2 + i));
  }
  return spread;
}

// A row for each output pixel, which holds the channels of each tap in turn.
Term WindowRows(const Term& x, const Node& node) {
  const Ints& kernel = node.Ints("kernel_shape");
  const Shape order = ChannelsLastOrder(static_cast<int>(kernel.size()) + 2);
  Term rows = PadFrom(x.Transpose({order.begin(), order.end()}), 1, node.Ints("pads"));
  for (int64_t i = std::ssize(kernel); i-- > 0;) {
    const int64_t dilation = node.Ints("dilations")[i];
    std::vector<Term> taps;
    for (int64_t tap = 0; tap < kernel[i]; ++tap) {
      const int64_t later = (kernel[i] - 1 - tap) * dilation;
      taps.push_back(rows.Slice(1 + i, tap * dilation, later > 0 ? -later : kToTheEnd,
                                node.Ints("strides")[i]));
    }
    rows = Concat(taps, -1);
  }
  return AsRows(rows);
}

Term FilterGradient(const Backward& back) {
  const Node& node = back.node();
  const int64_t groups = node.Int("group");
  const Ints& kernel = node.Ints("kernel_shape");
  const Term w = back.x(1);
  const Shape order = ChannelsLastOrder(static_cast<int>(back.rank()));
  const Term g = AsRows(back.g().Transpose({order.begin(), order.end()}));
  const Term pixels = g.Extent(0);
  const int64_t taps = ElementCount(kernel);
  const Term windows = WindowRows(back.x(), node)
                           .Reshape({pixels, taps, groups, w.Extent(1)})
                           .Transpose({2, 0, 1, 3})
                           .Reshape({groups, pixels, w.Extent(1) * taps});
  const Term sums =
      Times(g.Reshape({pixels, groups, w.Extent(0) / groups}).Transpose({1, 2, 0}), windows);
  Ints channels_second = AxesBetween(0, back.rank());
  std::rotate(channels_second.begin() + 1, channels_second.end() - 1, channels_second.end());
  return sums.Reshape({w.Extent(0), w.Extents(2), w.Extent(1)}).Transpose(channels_second);
}

absl::Status OfConv(Backward& back) {
  BRAID_RETURN_IF_ERROR(CheckWindow(back.node()));
  if (back.Wants(2)) {
    Ints others = AxesBetween(1, back.rank());
    others[0] = 0;
    back.Give(2, back.g().Reduce("ReduceSum", others, false));
  }
  if (back.Wants(1)) back.Give(1, FilterGradient(back));
  if (back.Wants(0)) back.Give(0, Spread(back.g(), back.x(1), back.node(), back.x()));
  return absl::OkStatus();
}

// The first of a window's equal elements gets its gradient.
absl::Status OfMaxPool(Backward& back) {
  Attributes attributes = back.node().attributes;
  attributes["storage_order"] = 0;
  const Term x(back.decomposer(), 0);
  const Term positions(back.decomposer(), x.Op("MaxPoolIndices", {}, attributes).id(), kInt64);
  back.Give(0, AddAtPositions(back.g(), positions, x.Size()).Reshape({x.Extents()}));
  return absl::OkStatus();
}

absl::Status OfAveragePool(Backward& back) {
  const Node& node = back.node();
  BRAID_RETURN_IF_ERROR(CheckWindow(node));
  const Term x = back.x();
  const Term g = back.g();
  const Ints& kernel = node.Ints("kernel_shape");
  Operands window = {1, 1};
  window.insert(window.end(), kernel.begin(), kernel.end());
  const Term taps = x.Like(1).Expand(window);
  // The average of ones, over how many there are in the window, is the weight of each.
  const Term ones = x.Like(1).Expand({1, 1, x.Extents(2)});
  Ints pads = node.Ints("pads");
  for (size_t i = 0; i < kernel.size(); ++i) pads[kernel.size() + i] += node.Ints("strides")[i] - 1;
  Term counts = ones.Op(
      "Conv", {taps},
      {{"strides", node.Ints("strides")}, {"dilations", node.Ints("dilations")}, {"pads", pads}});
  for (int64_t axis = 2; axis < back.rank(); ++axis) counts = counts.Slice(axis, 0, g.Extent(axis));
  const Term weights =
      Where(counts.Test("Equal", {0}), 0, ones.Op("AveragePool", {}, node.attributes) / counts);
  const Term planes = (g * weights).Reshape({g.Extent(0) * g.Extent(1), 1, g.Extents(2)});
  back.Give(0, Spread(planes, taps, node, x).Reshape({x.Extents()}));
  return absl::OkStatus();
}

}  // namespace

std::vector<GradientRule> ProductRules() {
  return {{"MatMul", OfMatMul},
          {"Conv", OfConv},
          {"MaxPool", OfMaxPool},
          {"AveragePool", OfAveragePool}};
}

}  // namespace braid::engine
