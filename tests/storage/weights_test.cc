// Large weights that no integer kernel takes stay narrow. Each model is compared with its twin,
// whose weights the test has dequantized and gives as an input.

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "tests/storage/reference.h"

namespace braid::test {
namespace {

struct StoredWeights {
  // An axis of -1 means one scale.
  StoredWeights(DType dtype, const Extents& shape, int64_t along, int64_t size = 0,
                bool has_zeros = true)
      : axis(along), block(size) {
    std::mt19937 random(shape[0]);
    Extents each = axis < 0 ? Extents() : Extents{shape[axis]};
    if (block > 0) {
      each = shape;
      each[axis] = (shape[axis] + block - 1) / block;
    }
    values = DrawTensor(dtype, shape, random);
    scales = DrawTensor(kFloat32, each, random);
    if (has_zeros) zeros = DrawTensor(dtype, each, random);
  }

  Value Dequantized(GraphBuilder& g) const {
    std::vector<Value> inputs = {g.Constant(values), g.Constant(scales)};
    if (zeros.has_value()) inputs.push_back(g.Constant(zeros));
    return g.Op("DequantizeLinear", inputs, {{"axis", axis}, {"block_size", block}});
  }

  Tensor InFloats() const {
    const Extents shape(values.shape().begin(), values.shape().end());
    Numbers all = NumbersIn(values);
    const Numbers steps = NumbersIn(scales);
    const Numbers offsets = zeros.has_value() ? NumbersIn(zeros) : Numbers(steps.size());
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const int64_t index = axis < 0 ? 0 : ScaleIndex(shape, i, axis, block);
      all[i] = static_cast<float>(all[i] - offsets[index]) * static_cast<float>(steps[index]);
    }
    return TensorOf(kFloat32, shape, all);
  }

  int64_t axis;
  int64_t block;
  Tensor values;
  Tensor scales;
  Tensor zeros;
};

using WeightedLayer = std::function<Value(GraphBuilder& g, Value x, Value w)>;

void ExpectAlike(const Tensor& actual, const Tensor& expected) {
  const Numbers wanted = NumbersIn(expected);
  const double largest = std::max(std::ranges::max(wanted), -std::ranges::min(wanted));
  ASSERT_GT(largest, 0);
  EXPECT_THAT(NumbersIn(actual), testing::Pointwise(testing::DoubleNear(2e-5 * largest), wanted));
}

// Returns the session, which holds less than `most_bytes` for each weight.
Session ExpectNarrow(const StoredWeights& weights, const Extents& x_shape,
                     const WeightedLayer& layer, double most_bytes) {
  const Tensor x = RandomFloats(x_shape, 1);
  const Tensor floats = weights.InFloats();
  std::vector<Dimension> declared(x_shape.begin(), x_shape.end());
  declared[0] = "first";
  GraphBuilder twin;
  twin.Output("y",
              layer(twin, twin.Input("x", kFloat32, declared),
                    twin.Input("w", kFloat32, {floats.shape().begin(), floats.shape().end()})));
  const Tensor expected =
      Must(OpenOnTestDevice(Must(twin.Build())).Run({{"x", x}, {"w", floats}}))["y"];
  GraphBuilder g;
  g.Output("y", layer(g, g.Input("x", kFloat32, declared), weights.Dequantized(g)));
  Session session = OpenOnTestDevice(Must(g.Build()));
  ExpectAlike(Must(session.Run({{"x", x}}))["y"], expected);
  EXPECT_LT(static_cast<double>(session.memory().constants),
            most_bytes * static_cast<double>(floats.size()));
  return session;
}

Value OnTheLeft(GraphBuilder& g, Value x, Value w) { return g.MatMul(w, x); }
Value OnTheRight(GraphBuilder& g, Value x, Value w) { return g.MatMul(x, w); }
Value Convolved(GraphBuilder& g, Value x, Value w) { return g.Op("Conv", {x, w}); }

Value InBytes(GraphBuilder& g, Value x) {
  const Value scale = g.Scalar(0x1p-7F);
  const Value zero = g.Constant(TensorOf(kUInt8, {}, {128}));
  return g.Op("DequantizeLinear", {g.Op("QuantizeLinear", {x, scale, zero}), scale, zero});
}

TEST(StoredWeights, OfEveryTypeAndGranularity) {
  struct Granularity {
    int64_t axis;
    int64_t block;
  };
  constexpr Granularity kAll[] = {{-1, 0}, {0, 0}, {1, 0}, {2, 0}, {0, 2}, {1, 50}, {2, 48}};
  int round = 0;
  for (const DType dtype : {kInt8, kUInt8, kInt4, kUInt4, kInt2, kFloat8E4M3FN, kFloat4E2M1}) {
    const bool is_float = dtype == kFloat8E4M3FN || dtype == kFloat4E2M1;
    const double bytes = dtype == kInt2                                                ? 0.25
                         : dtype == kInt8 || dtype == kUInt8 || dtype == kFloat8E4M3FN ? 1
                                                                                       : 0.5;
    for (const auto& [axis, block] : kAll) {
      SCOPED_TRACE(testing::Message() << DTypeName(dtype) << " " << axis << " " << block);
      // No extent is whole blocks, and the weights are not whole bytes.
      const StoredWeights weights(dtype, {3, 151, 147}, axis, block, !is_float && ++round % 3 > 0);
      const double parameters = 5.0 * static_cast<double>(weights.scales.size()) / (3 * 151 * 147);
      ExpectNarrow(weights, {3, 1, 151}, OnTheRight, bytes + parameters + 0.1);
    }
  }
}

TEST(StoredWeights, OnTheLeftOrTransposed) {
  ExpectNarrow({kInt8, {260, 270}, 0}, {270, 2}, OnTheLeft, 1.1);
  ExpectNarrow(
      {kFloat8E5M2, {260, 270}, 0, 0, false}, {2, 270},
      [](GraphBuilder& g, Value x, Value w) { return g.Op("Gemm", {x, w}, {{"transB", 1}}); }, 1.1);
}

TEST(StoredWeights, OfConvolutions) {
  ExpectNarrow({kInt8, {90, 84, 3, 3}, 0}, {1, 84, 4, 3}, Convolved, 1.1);
  ExpectNarrow({kInt8, {50, 50, 3, 3, 3}, 0}, {1, 50, 3, 3, 4}, Convolved, 1.1);
  ExpectNarrow(
      {kInt4, {90, 84, 3, 3}, 0}, {1, 84, 4, 3},
      [](GraphBuilder& g, Value x, Value w) { return Convolved(g, InBytes(g, x), w); }, 0.6);
}

TEST(StoredWeights, OfTransposedConvolutions) {
  for (const int64_t axis : {-1, 0, 1}) {
    for (const int64_t groups : {1, 2}) {
      for (const bool has_bytes : {false, true}) {
        const auto layer = [&](GraphBuilder& g, Value x, Value w) {
          return g.Op("ConvTranspose", {has_bytes ? InBytes(g, x) : x, w},
                      {{"strides", Extents{2, 2}}, {"group", groups}});
        };
        ExpectNarrow({kInt8, {128, 32, 4, 4}, axis}, {1, 128, 2, 3}, layer, 1.3);
      }
    }
  }
}

TEST(StoredWeights, OfARecurrentLayerAreFoldedAndNotInTheArena) {
  const auto layer = [](GraphBuilder& g, Value x, Value w) {
    const Value small = g.Mul(x, g.Scalar(1e-4F));
    return g.Op("LSTM", {small, w, g.Constant(RandomFloats({1, 64, 16}, 2))},
                {{"hidden_size", 16}});
  };
  const Session session = ExpectNarrow({kInt8, {1, 64, 1050}, 1}, {3, 1, 1050}, layer, 4.5);
  EXPECT_LT(session.memory().temporaries, 64 * 1050 * sizeof(float));
}

TEST(StoredWeights, ThatBodiesCapture) {
  const auto branches = [](GraphBuilder& g, Value x, Value w) {
    const Value turned = g.Op("Transpose", {w});
    const Value sum = g.Op("ReduceSum", {x}, {{"keepdims", 0}});
    return g.If(
        g.Op("Greater", {sum, g.Scalar(0.0F)}), [&] { return std::vector{g.MatMul(x, turned)}; },
        [&] { return std::vector{g.MatMul(g.Relu(x), turned)}; })[0];
  };
  ExpectNarrow({kInt8, {256, 256}, 0}, {2, 256}, branches, 1.2);
  const auto loop = [](GraphBuilder& g, Value x, Value w) {
    return g.Loop(g.Constant(Int64s({}, {2})), {}, {x}, [&](Value, const std::vector<Value>& own) {
      return GraphBuilder::Iteration{{g.MatMul(own[0], w)}};
    })[0];
  };
  ExpectNarrow({kInt4, {256, 256}, 1}, {2, 256}, loop, 0.7);
  ExpectNarrow({kFloat8E4M3FN, {256, 256}, 1, 0, false}, {2, 256}, loop, 1.2);
}

TEST(StoredWeights, AreFloatsOneLayerAtATime) {
  constexpr int64_t kWidth = 256;
  GraphBuilder g;
  std::vector<Value> layers;
  layers.reserve(8);
  for (int i = 0; i < 8; ++i)
    layers.push_back(StoredWeights(kInt8, {kWidth, kWidth}, 0).Dequantized(g));
  Value x = g.Input("x", kFloat32, {kWidth, 1});
  for (const Value w : layers) x = g.Op("Tanh", {g.MatMul(w, x)});
  g.Output("y", x);
  const Session session = OpenOnTestDevice(Must(g.Build()));
  Must(session.Run({{"x", RandomFloats({kWidth, 1}, 3)}}));
  EXPECT_LT(session.memory().constants, 9 * kWidth * kWidth);
  EXPECT_LT(session.memory().temporaries, 2 * 4 * kWidth * kWidth);
}

TEST(StoredWeights, OfBitsAndBytes) {
  constexpr int64_t kDepth = 270;
  constexpr int64_t kColumns = 255;
  std::mt19937 random(4);
  const std::vector<Tensor> operands = {
      RandomFloats({2, kDepth}, 5), DrawTensor(kUInt8, {kDepth * kColumns / 2}, random),
      DrawTensor(kFloat32, {(kDepth * kColumns + 63) / 64}, random)};
  const Attributes attributes = {
      {"K", kDepth}, {"N", kColumns}, {"block_size", 64}, {"quant_type", 1}};
  GraphBuilder g;
  g.Output("y", g.Op("com.microsoft.MatMulBnb4",
                     {g.Input("x", kFloat32, {2, kDepth}), g.Constant(operands[1]),
                      g.Constant(operands[2])},
                     attributes));
  const Session session = OpenOnTestDevice(Must(g.Build()));
  ExpectAlike(Must(session.Run({{"x", operands[0]}}))["y"],
              ResultOfNode("com.microsoft.MatMulBnb4", operands, attributes));
  EXPECT_LT(session.memory().constants, kDepth * kColumns * 2 / 3);
}

TEST(StoredWeights, OfABatchOfIntegerMatrices) {
  std::mt19937 random(6);
  const Tensor a = DrawTensor(kUInt8, {2, 1, 256}, random);
  const Tensor b = DrawTensor(kInt8, {2, 256, 130}, random);
  Numbers sums(2 * 130);
  const Numbers left = NumbersIn(a);
  const Numbers right = NumbersIn(b);
  for (size_t i = 0; i < right.size(); ++i) {
    sums[i / (256 * 130) * 130 + i % 130] += left[i / 130] * (right[i] - 3);
  }
  GraphBuilder g;
  const Value y = g.Op("MatMulInteger", {g.Input("a", kUInt8, {2, 1, 256}), g.Constant(b), Value(),
                                         g.Constant(TensorOf(kInt8, {}, {3}))});
  g.Output("y", g.Op("Cast", {y}, {{"to", int64_t{kInt64}}}));
  const Session session = OpenOnTestDevice(Must(g.Build()));
  EXPECT_THAT(NumbersIn(Must(session.Run({{"a", a}}))["y"]), AreNumbers(sums));
  EXPECT_LT(session.memory().constants, b.size() * 11 / 10);
}

}  // namespace
}  // namespace braid::test
