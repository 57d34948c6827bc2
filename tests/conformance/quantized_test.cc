#include "tests/conformance/quantized.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace braid::conformance {
namespace {

// A row, a matrix or a batch of them, with up to some 70 rows.
Shape DrawLeftShape(int64_t depth, Random& random) {
  if (random.OneIn(12)) return {depth};
  if (random.OneIn(3)) return {random.Int(1, 3), random.Int(1, 24), depth};
  return {random.Int(1, random.OneIn(2) ? 5 : 70), depth};
}

int64_t DrawExtent(int64_t most, Random& random) {
  return random.Int(1, random.OneIn(3) ? most : most / 5);
}

// Sometimes long enough to be shared among threads or blocks.
Shape DrawTensorShape(int round, Random& random) {
  if (round % 20 == 19) return {3, random.Int(20'000, 30'000)};
  return random.SmallShape(static_cast<int>(random.Int(0, 4)));
}

TEST_P(Conformance, QuantizedMatMulOfAnySignednessWithAnyEpilogue) {
  for (int round = 0; round < 240; ++round) {
    const Shape a = DrawLeftShape(DrawExtent(200, random_), random_);
    const int64_t columns = DrawExtent(140, random_);
    EXPECT_TRUE(Keeps(DrawQuantizedMatMul(a, columns, IntegerFactors::Draw(random_), random_)));
  }
}

TEST_P(Conformance, QuantizedMatMulQuantizesEachRowOfAFloat) {
  for (int round = 0; round < 60; ++round) {
    const Shape a = DrawLeftShape(DrawExtent(300, random_), random_);
    const int64_t columns = DrawExtent(100, random_);
    EXPECT_TRUE(
        Keeps(DrawQuantizedMatMul(a, columns, {.a = kFloat32, .has_b_zero = false}, random_)));
  }
}

// Two such terms saturate a 16-bit sum, and 300 of them leave the integers that float32 has.
TEST_P(Conformance, QuantizedSumsOfExtremeValuesAreExact) {
  for (int round = 0; round < 32; ++round) {
    const IntegerFactors factors{.a = kByteTypes[round % 2],
                                 .b = kByteTypes[round / 2 % 2],
                                 .has_b_zero = round / 4 % 2 == 0,
                                 .extreme = true,
                                 .has_epilogue = false};
    EXPECT_TRUE(Keeps(DrawQuantizedMatMul({round < 16 ? 1 : 19, 1101}, 21, factors, random_)));
    const IntegerLayer dense{Sliding::Square(5, 6, 3, 1, 1), 67, 18};
    const IntegerLayer depthwise{Sliding::Square(6, 7, 5, 1, 2), 1, 1, 1, 35};
    EXPECT_TRUE(Keeps(DrawQuantizedConv(round < 16 ? dense : depthwise, factors, random_)));
  }
}

TEST_P(Conformance, QuantizedConvWithAnyWindowGroupsAndEpilogue) {
  for (int round = 0; round < 240; ++round) {
    const int64_t most = random_.OneIn(3) ? 36 : 5;
    IntegerLayer layer{
        .window = Sliding::Draw(random_.OneIn(2) ? 2 : (random_.OneIn(2) ? 1 : 3), random_),
        .channels = random_.Int(1, most),
        .filters = random_.Int(1, most),
        .images = random_.Int(1, 2),
        .groups = random_.OneIn(4) ? random_.Int(2, 3) : 1};
    if (round % 4 == 0) {
      layer = {layer.window, 1, random_.OneIn(4) ? 2 : 1, layer.images, random_.Int(2, 70)};
    }
    EXPECT_TRUE(Keeps(DrawQuantizedConv(layer, IntegerFactors::Draw(random_), random_)));
  }
}

TEST_P(Conformance, QuantizedConvsOfImageNetworks) {
  const IntegerLayer layers[] = {
      {Sliding::Square(29, 27, 7, 2, 3), 3, 64},
      {Sliding::Square(13, 11, 1, 1, 0), 40, 80, 2},
      {Sliding::Square(13, 14, 1, 2, 0), 48, 130},
      {Sliding::Square(14, 14, 3, 1, 1), 32, 48},
      {Sliding::Square(15, 14, 3, 2, 1), 64, 64},
      {Sliding::Square(17, 19, 3, 1, 1), 1, 1, 2, 96},
      {Sliding::Square(14, 14, 3, 2, 1), 1, 1, 1, 144},
      {Sliding::Square(4, 150, 3, 1, 1), 1, 1, 1, 20},
      {Sliding::Square(11, 12, 7, 1, 3), 1, 1, 1, 70},
      {Sliding::Square(9, 10, 3, 1, 1), 4, 4, 1, 32},
  };
  for (const IntegerLayer& layer : layers) {
    EXPECT_TRUE(Keeps(DrawQuantizedConv(layer, {.has_b_zero = false}, random_)));
    EXPECT_TRUE(Keeps(DrawQuantizedConv(layer, IntegerFactors::Draw(random_), random_)));
  }
}

// On a CPU these may go to oneDNN, by a knob, even without VNNI.
TEST_P(Conformance, QuantizedProductsOfManyRowsBySmallWeights) {
  for (int round = 0; round < 40; ++round) {
    IntegerFactors factors = IntegerFactors::Draw(random_);
    if (round % 8 == 0) factors = {.a = kFloat32, .has_b_zero = false};
    factors.has_7_bit_b = true;
    const int64_t columns = random_.OneIn(2) ? 64 * random_.Int(1, 5) : random_.Int(64, 340);
    const IntegerLayer layer{Sliding::Square(7, 9, 1 + round % 3, 1, round % 3 / 2),
                             random_.Int(64, 70), columns / 4 + 48, 1, 1 + round % 4 / 3};
    const QuantizedCase made =
        round % 2 == 1 ? DrawQuantizedConv(layer, factors, random_)
                       : DrawQuantizedMatMul(
                             {random_.Int(1, round % 10 == 0 ? 250 : 60), random_.Int(64, 140)},
                             columns, factors, random_);
    EXPECT_TRUE(Keeps(made));
  }
}

TEST_P(Conformance, ByteLookupTakesEachBytesEntry) {
  for (int round = 0; round < 40; ++round) {
    const DType from = random_.Pick(kByteTypes);
    const DType to = random_.Pick(kByteTypes);
    const Array table = random_.Independent(to, {256}, Lowest(to), Highest(to));
    const Array x =
        random_.Values(from, DrawTensorShape(round, random_), Lowest(from), Highest(from));
    const Array y = Array::Generate(to, x.shape, [&](const Shape& at) {
      return table.values[static_cast<int>(x[at] + 256) % 256];
    });
    EXPECT_TRUE(Keeps({{"ByteLookup", {Anyhow(x), Input::Constant(table)}}, y}));
  }
}

TEST_P(Conformance, NBitsMatMulOfAnyWidthAndBlockSize) {
  for (int round = 0; round < 150; ++round) {
    const BlockWeights weights{.bits = int64_t{2} << round % 3,
                               .block_size = random_.Pick(Shape{16, 32, 32, 48, 64, 128, 256}),
                               .rounds_a = round % 2 == 1};
    const int64_t depth =
        random_.OneIn(2) ? weights.block_size * random_.Int(1, 3) : DrawExtent(400, random_);
    const Shape a = DrawLeftShape(depth, random_);
    const int64_t columns = DrawExtent(100, random_);
    EXPECT_TRUE(Keeps(DrawNBitsMatMul(a, columns, weights, random_)));
  }
}

// QuantizeLinear or DequantizeLinear. Without a zero point, `zero` is 0.
Call PerTensorCall(const char* op, Input x, Real scale, const Array& zero, Random& random) {
  Call call{op, {std::move(x)}, {{"axis", 1}, {"block_size", 0}, {"output_dtype", 0}}};
  if (call.op == "QuantizeLinear") {
    call.attributes["output_dtype"] = int64_t{zero.dtype};
    call.attributes["precision"] = int64_t{kFloat32};
    call.attributes["saturate"] = 1;
  }
  for (const Array& parameter : {Array::Of(kFloat32, zero.shape, {scale}), zero}) {
    call.inputs.emplace_back(random.OneIn(2) ? Input::Constant(parameter)
                                             : Input::RowMajor(parameter));
  }
  if (zero.values[0] == 0) call.inputs.pop_back();
  return call;
}

Array DrawZeroPoint(Random& random) {
  const DType dtype = random.Pick(kByteTypes);
  const Shape shape = random.OneIn(4) ? Shape{1} : Shape{};
  if (random.OneIn(4)) return Array::Of(dtype, shape, {0});
  return random.Independent(dtype, shape, Lowest(dtype), Highest(dtype));
}

// Fills in what quantizing `x` gives.
QuantizedCase Quantized(Call call, Real scale, Real zero, DType dtype) {
  const Array& x = call.inputs[0]->array;
  QuantizedCase made{.expected = {dtype, x.shape}};
  for (const Real value : x.values) {
    const auto nudged = [&](Real by) { return ToByte(value / scale + by, zero, dtype); };
    made.expected.values.push_back(nudged(0));
    made.slack.push_back(nudged(kNearATie) - nudged(-kNearATie));
  }
  made.call = std::move(call);
  return made;
}

TEST_P(Conformance, QuantizeLinearPerTensor) {
  for (int round = 0; round < 80; ++round) {
    const Real scale = Round(kFloat32, random_.Uniform(0.01, 0.05));
    const Array zero = DrawZeroPoint(random_);
    Input x = Anyhow(random_.Values(kFloat32, DrawTensorShape(round, random_), -5, 5));
    Call call = PerTensorCall("QuantizeLinear", std::move(x), scale, zero, random_);
    EXPECT_TRUE(Keeps(Quantized(std::move(call), scale, zero.values[0], zero.dtype)));
  }
}

TEST_P(Conformance, QuantizeLinearRoundsTiesToEvenAndSaturates) {
  const Array x = Array::Of(
      kFloat32, {12},
      {0.25, 0.75, 1.25, -0.25, -0.75, -1.25, 70, -70, 1e30, -1e30, kInfinity, -kInfinity});
  // The zero point is added after rounding, so an odd one does not turn the ties.
  const std::pair<Array, std::vector<Real>> cases[] = {
      {Array::Of(kUInt8, {}, {101}), {101, 103, 103, 101, 99, 99, 241, 0, 255, 0, 255, 0}},
      {Array::Of(kInt8, {}, {-3}), {-3, -1, -1, -3, -5, -5, 127, -128, 127, -128, 127, -128}}};
  for (const auto& [zero, y] : cases) {
    EXPECT_TRUE(Keeps({PerTensorCall("QuantizeLinear", Input::RowMajor(x), 0.5, zero, random_),
                       Array::Of(zero.dtype, x.shape, y)}));
  }
}

// A product by the scale's reciprocal would round some of these the other way.
TEST_P(Conformance, QuantizeLinearDividesExactlyNextToTies) {
  for (int round = 0; round < 60; ++round) {
    const auto scale = static_cast<float>(std::ldexp(random_.Uniform(1, 2), 3 * round - 90));
    const Array x = Array::Generate(kFloat32, {255, 3}, [&](const Shape& at) -> Real {
      const float tie = (static_cast<float>(at[0]) - 127.5F) * scale;
      return at[1] == 0 ? tie : std::nextafter(tie, at[1] == 1 ? 0 : 2 * tie);
    });
    const Array y = Array::Generate(kInt8, x.shape, [&](const Shape& at) -> Real {
      return std::nearbyint(static_cast<float>(x[at]) / scale);
    });
    const Array zero = Array::Of(kInt8, {}, {0});
    EXPECT_TRUE(
        Keeps({PerTensorCall("QuantizeLinear", Input::RowMajor(x), scale, zero, random_), y}));
  }
}

TEST_P(Conformance, DequantizeLinearPerTensor) {
  for (int round = 0; round < 80; ++round) {
    const Real scale = Round(kFloat32, random_.Uniform(0.01, 0.05));
    const Array zero = DrawZeroPoint(random_);
    const Array x = random_.Values(zero.dtype, DrawTensorShape(round, random_), -128, 255);
    const Call call = PerTensorCall("DequantizeLinear", Anyhow(x), scale, zero, random_);
    const Array y = Array::Generate(
        kFloat32, x.shape, [&](const Shape& at) { return (x[at] - zero.values[0]) * scale; });
    EXPECT_TRUE(IsSupported(*device_, call, y));
    EXPECT_TRUE(Computes(call, {y}));
  }
}

TEST_P(Conformance, DynamicQuantizeLinearTakesTheRangeWithZero) {
  constexpr std::pair<Real, Real> kRanges[] = {{-3, 5}, {1, 4}, {-4, -1}, {0, 0}, {-1e-6, 1e-7}};
  for (int round = 0; round < 80; ++round) {
    const auto [least, most] = random_.Pick(kRanges);
    Array x = random_.Independent(kFloat32, DrawTensorShape(round, random_), least, most);
    // One element alone sets an end of the range.
    x.values[random_.Int(0, std::ssize(x.values) - 1)] *= 4;
    const Real low = std::min<Real>(std::ranges::min(x.values), 0);
    const Real high = std::max<Real>(std::ranges::max(x.values), 0);
    const Real scale = high == low ? 1 : (high - low) / 255;
    const Real zero = ToByte(-low / scale, 0, kUInt8);
    if (std::abs(-low / scale - zero) > 0.5 - kNearATie) continue;
    const QuantizedCase made =
        Quantized({"DynamicQuantizeLinear", {Anyhow(x)}}, scale, zero, kUInt8);
    EXPECT_TRUE(IsSupported(*device_, made.call, made.expected));
    std::vector<Array> outputs = {made.expected, Array::Of(kFloat32, {}, {scale}),
                                  Array::Of(kUInt8, {}, {zero})};
    if (random_.OneIn(4)) outputs.resize(random_.Int(1, 2));
    EXPECT_TRUE(Computes(made.call, outputs, {.ulps = 2, .slack = made.slack}));
  }
}

}  // namespace
}  // namespace braid::conformance
