// A depthwise convolution and its 1x1 neighbours are one step.

#include <algorithm>
#include <bit>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/passes/fixture.h"

namespace braid::test {
namespace {

// On two axes. It is depthwise if the weights have one channel and the image more.
Array NaiveConv(const Array& x, const Array& w, const Attributes& window) {
  using reference::Index;
  const auto list = [&](const char* name, const Index& otherwise) {
    return window.contains(name) ? std::get<Index>(window.at(name)) : otherwise;
  };
  const Index strides = list("strides", {1, 1});
  const Index gaps = list("dilations", {1, 1});
  const Index pads = list("pads", {0, 0, 0, 0});
  Index shape = {x.shape[0], w.shape[0]};
  for (const int i : {0, 1}) {
    const int64_t room = x.shape[2 + i] + pads[i] + pads[2 + i] - (w.shape[2 + i] - 1) * gaps[i];
    shape.push_back((room - 1) / strides[i] + 1);
  }
  return Array::Generate(shape, [&](const Index& at) {
    double sum = 0;
    const double* weight = &w.values[at[1] * w.shape[1] * w.shape[2] * w.shape[3]];
    for (int64_t channel = 0; channel < w.shape[1]; ++channel) {
      const int64_t plane = at[0] * x.shape[1] + (w.shape[1] < x.shape[1] ? at[1] : channel);
      for (int64_t tap = 0; tap < w.shape[2] * w.shape[3]; ++tap, ++weight) {
        const int64_t row = at[2] * strides[0] - pads[0] + tap / w.shape[3] * gaps[0];
        const int64_t column = at[3] * strides[1] - pads[1] + tap % w.shape[3] * gaps[1];
        if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) continue;
        sum += *weight * x.values[(plane * x.shape[2] + row) * x.shape[3] + column];
      }
    }
    return sum;
  });
}

class SeparableConvTest : public RewriteTest {
 protected:
  Both Convolved(const Both& x, const std::vector<int64_t>& weights, const Attributes& attributes,
                 bool has_bias) {
    // Weights of this size keep every stage's values near 1.
    Both w = {{}, Array::Of(RandomFloats(weights, ++seed_))};
    for (double& weight : w.array.values)
      weight /= static_cast<double>(std::bit_ceil<uint64_t>(1 + weights[1] / 8));
    w.value = g_.Constant(Floats(weights, {w.array.values.begin(), w.array.values.end()}));
    const Array sums = NaiveConv(x.array, w.array, attributes);
    if (!has_bias) return {g_.Op("Conv", {x.value, w.value}, attributes), sums};
    Both bias = Constant({weights[0]});
    bias.array.shape = {weights[0], 1, 1};
    return {g_.Op("Conv", {x.value, w.value, bias.value}, attributes), Plus(sums, bias.array)};
  }

  Both Pointwise(const Both& x, int64_t filters, bool has_bias = true) {
    return Convolved(x, {filters, x.array.shape[1], 1, 1}, {}, has_bias);
  }

  Both Depthwise(const Both& x, int64_t height, int64_t width, Attributes attributes,
                 bool has_bias = true) {
    attributes["group"] = x.array.shape[1];
    return Convolved(x, {x.array.shape[1], 1, height, width}, attributes, has_bias);
  }

  Both Activated(const Both& x, int64_t kind) {
    if (kind == 0) return x;
    if (kind == 1) return {g_.Op("Relu", {x.value}), Relu(x.array)};
    if (kind == 2) {
      return {g_.Op("HardSwish", {x.value}),
              Map(x.array, [](double v) { return v * std::clamp(v / 6 + 0.5, 0.0, 1.0); })};
    }
    const Both slopes = Constant({x.array.shape[1], 1, 1});
    return {
        g_.Op("PRelu", {x.value, slopes.value}),
        Zip(x.array, slopes.array, [](double v, double slope) { return v < 0 ? slope * v : v; })};
  }

  Both Sum(const Both& a, const Both& b) {
    return {g_.Add(a.value, b.value), Plus(a.array, b.array)};
  }
};

TEST_F(SeparableConvTest, RandomBlocksAreOneStep) {
  for (int seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const auto draw = [&](int64_t low, int64_t high) {
      return std::uniform_int_distribution<int64_t>(low, high)(random);
    };
    g_ = GraphBuilder();
    inputs_ = {};
    const int64_t stages = draw(1, 3);
    // Its rows are too long for one ring.
    const bool is_wide = seed % 24 == 0;
    const int64_t height = draw(2, 5);
    const int64_t width = draw(2, 5);
    const int64_t between = is_wide ? 150 : draw(2, 40);
    Both y = Input({is_wide ? 1 : draw(1, 2), (stages & 1) != 0 ? draw(1, 9) : between, draw(9, 14),
                    is_wide ? 170 : draw(9, 24)});
    if ((stages & 1) != 0) y = Activated(Pointwise(y, between, draw(0, 1) == 1), draw(0, 3));
    y = Depthwise(y, height, width,
                  {{"strides", std::vector{draw(1, 2), draw(1, 2)}},
                   {"dilations", std::vector{draw(1, 2), draw(1, 2)}},
                   {"pads", std::vector{draw(0, 4), draw(0, 11), draw(0, 4), draw(0, 11)}}},
                  draw(0, 1) == 1);
    if ((stages & 2) != 0) y = Pointwise(Activated(y, draw(0, 3)), draw(2, is_wide ? 5 : 70));
    if (draw(0, 1) == 1) y = Sum(y, Input(y.array.shape));
    y = Activated(y, draw(0, 3));
    EXPECT_THAT(StepsFor(y.value, y.array),
                testing::MatchesRegex("(Copy )*FusedSeparableConv( Copy)?"));
  }
}

TEST_F(SeparableConvTest, AnImageThatIsReadTwiceStays) {
  const Both wide = Pointwise(Input({1, 4, 9, 9}), 8);
  const Both y =
      Sum(Pointwise(Depthwise(wide, 3, 3, {{"pads", std::vector<int64_t>(4, 1)}}), 8), wide);
  EXPECT_EQ(StepsFor(y.value, y.array), "Conv FusedSeparableConv Copy");
}

TEST_F(SeparableConvTest, PaddingFollowsEachNewSize) {
  const Both x = Input({1, 3, 8, 8}, {1, 3, "height", "width"});
  const Both expansion = Constant({20, 3, 1, 1});
  const Both taps = Constant({20, 1, 3, 3});
  const Attributes window = {{"group", 20}, {"strides", std::vector<int64_t>{2, 2}}};
  Attributes same = window;
  same["auto_pad"] = "SAME_UPPER";
  g_.Output("y", g_.Op("Conv", {g_.Op("Conv", {x.value, expansion.value}), taps.value}, same));
  const Session session = Must(Session::Create(Must(g_.Build()), {.devices = "cpu"}));
  for (const int64_t size : {8, 9, 30, 1, 17}) {
    const Tensor image = RandomFloats({1, 3, size, size}, size);
    Attributes padded = window;
    padded["pads"] = std::vector<int64_t>{size % 2, size % 2, 1, 1};
    const Array wide = NaiveConv(Array::Of(image), expansion.array, {});
    EXPECT_TRUE(Near(Must(session.Run({{"x0", image}}))[0], NaiveConv(wide, taps.array, padded),
                     kTolerance))
        << size;
  }
}

}  // namespace
}  // namespace braid::test
