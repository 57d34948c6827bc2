#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "tests/conformance/sliding.h"
#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance {
namespace {

struct Layer {
  Sliding window;
  int64_t channels = 0;  // In one group, as are the filters.
  int64_t filters = 0;
  int64_t images = 1;
  int64_t groups = 1;
  DType dtype = kFloat32;
};

// Conv with constant weights and bias, on a channels-last input.
Call ConvCall(const Layer& layer, Random& random) {
  const int64_t filters = layer.groups * layer.filters;
  Shape weights = layer.window.kernel;
  weights.insert(weights.begin(), {filters, layer.channels});
  const Shape input = layer.window.InputShape(layer.images, layer.groups * layer.channels);
  Call call{"Conv",
            {Input::ChannelsLast(random.Values(layer.dtype, input, -1, 1)),
             Input::Constant(random.Independent(layer.dtype, weights, -1, 1)),
             Input::Constant(random.Values(layer.dtype, {filters}, -1, 1))},
            layer.window.ToAttributes()};
  call.attributes["group"] = layer.groups;
  return call;
}

void Fuse(const Layer& layer, bool residual, bool relu, Random& random, Call& call) {
  call.op = "FusedConv";
  call.attributes["activation"] = relu ? "Relu" : "none";
  if (!residual) return;
  const Shape shape = layer.window.OutputShape(layer.images, layer.groups * layer.filters);
  Array values = random.Values(kFloat32, shape, -1, 1);
  call.inputs.emplace_back(random.OneIn(3) ? Input::Anyhow(std::move(values), random)
                                           : Input::ChannelsLast(std::move(values)));
}

Array Convolved(const Layer& layer, const Call& call) {
  const std::vector<Real>& x = call.inputs[0]->array.values;
  const std::vector<Real>& w = call.inputs[1]->array.values;
  const bool relu =
      call.op == "FusedConv" && std::get<std::string>(call.attributes.at("activation")) == "Relu";
  const int64_t area = engine::ElementCount(layer.window.input);
  const int64_t kernel_area = engine::ElementCount(layer.window.kernel);
  const int64_t filters = layer.groups * layer.filters;
  const std::vector<std::vector<Sliding::Tap>> all_taps = layer.window.Taps();
  std::vector<Real> y;
  for (int64_t plane = 0; plane < layer.images * filters; ++plane) {
    const int64_t filter = plane % filters;
    const int64_t first_channel = plane / layer.filters * layer.channels;
    for (const std::vector<Sliding::Tap>& taps : all_taps) {
      Real sum = call.inputs[2] ? call.inputs[2]->array.values[filter] : 0;
      for (const Sliding::Tap& tap : taps) {
        for (int64_t i = 0; tap.pixel >= 0 && i < layer.channels; ++i) {
          sum += x[(first_channel + i) * area + tap.pixel] *
                 w[(filter * layer.channels + i) * kernel_area + tap.index];
        }
      }
      if (call.inputs.size() > 3) sum += call.inputs[3]->array.values[y.size()];
      y.push_back(relu && sum < 0 ? 0 : sum);
    }
  }
  return Array::Of(layer.dtype, layer.window.OutputShape(layer.images, filters), y);
}

// For factors within 1. Each of the `depth` additions rounds a sum of about sqrt(depth) / 3.
Tolerance LayerTolerance(const Layer& layer) {
  const int64_t depth = layer.channels * engine::ElementCount(layer.window.kernel);
  return {2, 2 + static_cast<Real>(depth) / 4};
}

Layer DrawLayer(Random& random) {
  const int axes = random.OneIn(2) ? 2 : static_cast<int>(random.Int(1, 4));
  const int64_t most = axes <= 2 && random.OneIn(3) ? 36 : 4;
  Layer layer{.window = Sliding::Draw(axes, random),
              .channels = random.Int(1, most),
              .filters = random.Int(1, most),
              .images = random.Int(1, 2),
              .groups = random.OneIn(3) ? random.Int(2, 3) : 1};
  if (random.OneIn(8)) layer = {layer.window, 1, random.Int(1, 2), 1, random.Int(2, 40)};
  return layer;
}

TEST_P(Conformance, ConvolutionWithAnyWindowGroupsAndLayouts) {
  for (int round = 0; round < 240; ++round) {
    Layer layer = DrawLayer(random_);
    if (round % 8 < 3) layer.dtype = kFloatTypes[1 + round % 8];
    Call call = ConvCall(layer, random_);
    for (std::optional<Input>& input : call.inputs) {
      if (random_.OneIn(2)) input = Anyhow(input->array);
    }
    if (random_.OneIn(3)) call.inputs[2].reset();
    if (layer.dtype == kFloat32 && braid::test::HasKernel(*device_, "FusedConv") &&
        random_.OneIn(2)) {
      const bool residual = random_.OneIn(2);
      Fuse(layer, residual, random_.OneIn(2), random_, call);
    }
    EXPECT_TRUE(Computes(call, {Convolved(layer, call)}, LayerTolerance(layer)));
  }
}

// Wide enough for several pieces of a line, and tall enough for a ring of lines.
TEST_P(Conformance, ConvolutionsOfFewChannelsAndDepthwiseOnesOfLargeImages) {
  for (int round = 0; round < 24; ++round) {
    const bool is_depthwise = round % 2 == 0;
    const int64_t kernel = random_.Int(2, is_depthwise ? 3 : 7);
    const int64_t stride = random_.Int(1, is_depthwise ? 4 : 2);
    const int64_t width = round % 8 < 2 ? 200 * stride : random_.Int(30, 50);
    Layer layer{Sliding::Square(is_depthwise ? 22 * stride : random_.Int(7, 13),
                                is_depthwise ? std::min<int64_t>(width, 70) : width, kernel, stride,
                                random_.Int(0, kernel), is_depthwise ? random_.Int(1, 2) : 1),
                1, 1, random_.Int(1, 2), random_.Int(16, 21)};
    if (!is_depthwise) layer = {layer.window, random_.Int(1, 4), random_.Int(12, 70), layer.images};
    Call call = ConvCall(layer, random_);
    if (round % 3 == 0) call.inputs[0] = Anyhow(call.inputs[0]->array);
    if (braid::test::HasKernel(*device_, "FusedConv") && random_.OneIn(2)) {
      const bool residual = random_.OneIn(2);
      Fuse(layer, residual, random_.OneIn(2), random_, call);
    }
    EXPECT_TRUE(Computes(call, {Convolved(layer, call)}, LayerTolerance(layer)));
  }
}

TEST_P(Conformance, ConvolutionOfNothingIsTheBias) {
  for (const Layer& layer : {Layer{Sliding::Square(4, 5, 3, 1, 1), 0, 20},
                             Layer{Sliding::Square(0, 5, 1, 1, 1), 3, 20}}) {
    const Call call = ConvCall(layer, random_);
    EXPECT_TRUE(Computes(call, {Convolved(layer, call)}));
  }
}

TEST_P(Conformance, FusedConvolutionsOfImageNetworks) {
  if (!braid::test::HasKernel(*device_, "FusedConv")) GTEST_SKIP() << "the device does not fuse";
  const Layer layers[] = {
      {Sliding::Square(45, 41, 7, 2, 3), 3, 64},
      {Sliding::Square(25, 23, 1, 1, 0), 40, 80, 2},
      {Sliding::Square(5, 7, 1, 1, 0), 600, 72},
      {Sliding::Square(13, 14, 1, 2, 0), 48, 130, 2},
      {Sliding::Square(9, 10, 1, 1, 0), 34, 36, 2, 4},
      {Sliding::Square(23, 29, 3, 1, 1), 32, 48},
      {Sliding::Square(14, 14, 3, 1, 1), 35, 70, 2},
      {Sliding::Square(18, 17, 3, 1, 0), 64, 33},
      {Sliding::Square(7, 7, 3, 1, 1), 128, 64},
      {Sliding::Square(15, 14, 3, 2, 1), 64, 64},
      {Sliding::Square(14, 14, 3, 2, 1), 1, 1, 1, 68},
      {Sliding::Square(11, 11, 5, 1, 2), 16, 24, 1, 2},
  };
  for (const Layer& layer : layers) {
    for (bool residual : {false, true}) {
      Call call = ConvCall(layer, random_);
      Fuse(layer, residual, residual || random_.OneIn(2), random_, call);
      if (layer.channels == 3) call.inputs[0] = Input::RowMajor(call.inputs[0]->array);
      EXPECT_TRUE(Computes(call, {Convolved(layer, call)}, LayerTolerance(layer)));
    }
  }
}

// Draws a window that is more often one with a loop of its own, on lines of several blocks.
Sliding DrawLongLines(Random& random) {
  const int64_t kernel = random.Pick(std::array{2, 3, 3, 5, 5, 7, 9});
  const int64_t stride = random.OneIn(2) ? 1 : random.Int(1, 3);
  const int64_t dilation = random.OneIn(2) ? 1 : random.Int(2, 5);
  const int64_t reach = (kernel - 1) * dilation;
  const int64_t pad = random.Int(0, reach + 1);
  const int64_t least = std::max<int64_t>(reach + 1 - 2 * pad, 1);
  return Sliding::Square(least + random.Int(0, 3), least + random.Int(0, 80), kernel, stride, pad,
                         dilation);
}

TEST_P(Conformance, DepthwiseAndMostlyPaddedConvolutions) {
  if (!braid::test::HasKernel(*device_, "FusedConv")) GTEST_SKIP() << "the device does not fuse";
  for (int round = 0; round < 50; ++round) {
    Layer layer{DrawLongLines(random_), 1, 1, random_.Int(1, 2), random_.Int(2, 35)};
    if (round < 4) {
      const int64_t dilation = random_.Int(3, 16);
      layer = {Sliding::Square(7, round == 0 ? 210 : 27, 3, 1 + round % 2, dilation, dilation),
               round == 1 ? 270 : 33, random_.Int(12, 40), 2};
    }
    Call call = ConvCall(layer, random_);
    Fuse(layer, random_.OneIn(2), random_.OneIn(2), random_, call);
    EXPECT_TRUE(Computes(call, {Convolved(layer, call)}, LayerTolerance(layer)));
  }
}

TEST_P(Conformance, FusedReluKeepsANaNWhereItFell) {
  if (!braid::test::HasKernel(*device_, "FusedConv")) GTEST_SKIP() << "the device does not fuse";
  for (const Layer& layer : {Layer{Sliding::Square(9, 9, 1, 1, 0), 32, 32},
                             Layer{Sliding::Square(9, 9, 3, 2, 1), 32, 32},
                             Layer{Sliding::Square(20, 20, 3, 1, 1), 32, 32},
                             Layer{Sliding::Square(9, 9, 3, 1, 1), 1, 1, 1, 32}}) {
    Call call = ConvCall(layer, random_);
    Fuse(layer, false, true, random_, call);
    call.inputs[0]->array.values[40] = kNaN;
    EXPECT_TRUE(Computes(call, {Convolved(layer, call)}, LayerTolerance(layer)));
  }
}

}  // namespace
}  // namespace braid::conformance
