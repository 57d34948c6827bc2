// Weights stay as narrow as they were stored, are resident once, and are quantized on request.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "tests/support/helpers.h"
#include "tests/support/reference.h"

namespace braid::test {
namespace {

using reference::Array;
using reference::Index;

constexpr int64_t kWords = 1003;
constexpr int64_t kWidth = 160;

// Multiples of 1/128 up to 1, which both 16-bit types hold.
Array Coarse(const Index& shape, uint64_t seed) {
  return Map(Array::Of(RandomFloats(shape, seed)),
             [](double x) { return std::round(x * 128) / 128; });
}

Tensor Stored(const Array& array, DType type) {
  Tensor floats = Floats(array.shape, {array.values.begin(), array.values.end()});
  if (type == kFloat32) return floats;
  const Tensor halves = Must(Tensor::Allocate(type, array.shape));
  std::ranges::transform(
      floats.values<float>(), static_cast<uint16_t*>(halves.data()), [&](float x) {
        return type == kFloat16 ? std::bit_cast<uint16_t>(static_cast<_Float16>(x))
                                : static_cast<uint16_t>(std::bit_cast<uint32_t>(x) >> 16);
      });
  return halves;
}

Value Cast(GraphBuilder& g, Value x, DType type) {
  return g.Op("Cast", {x}, {{"to", int64_t{type}}});
}

void ExpectConstantBytes(const Session& session, double bytes) {
  EXPECT_NEAR(static_cast<double>(session.memory().constants), bytes, 0.03 * bytes);
}

double RelativeError(const Tensor& actual, const Array& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    error += std::pow(actual.values<float>()[i] - expected.values[i], 2);
    size += std::pow(expected.values[i], 2);
  }
  return std::sqrt(error / size);
}

TEST(NarrowWeights, HalvesAreResidentAsHalves) {
  for (const DType type : {kFloat16, kBFloat16}) {
    // The depth takes two passes, and the last panel ends within a vector.
    const Array w = Coarse({75, 601}, 1);
    GraphBuilder g;
    const Value x = Cast(g, g.Input("x", kFloat32, {"rows", 601}), type);
    g.Output("y",
             Cast(g, g.Op("Gemm", {x, g.Constant(Stored(w, type))}, {{"transB", 1}}), kFloat32));
    const Session session = Must(Session::Create(Must(g.Build()), {.devices = "cpu"}));
    for (const int64_t rows : {1, 3, 4, 50, 200}) {
      const Array a = Coarse({rows, 601}, rows);
      EXPECT_TRUE(Near(Must(session.Run({{"x", Stored(a, kFloat32)}}))["y"],
                       MatMul(a, Transpose(w, {1, 0})), 1e-6));
    }
    ExpectConstantBytes(session, 80 * 601 * 2);
  }
}

// The logits of the words at "ids", by a second copy of the table that differs in `changed`
// elements.
Session LanguageModel(const Array& table, DType type, int changed, Array& weights) {
  weights = Transpose(table, {1, 0});
  std::fill_n(weights.values.rbegin(), changed, 2);
  GraphBuilder g;
  const Value rows =
      g.Op("Gather", {g.Constant(Stored(table, type)), g.Input("ids", kInt64, {"batch", 2})});
  g.Output("y", Cast(g, g.Op("MatMul", {rows, g.Constant(Stored(weights, type))}), kFloat32));
  return Must(Session::Create(Must(g.Build()), {.devices = "cpu"}));
}

TEST(NarrowWeights, ATiedTableIsResidentOnce) {
  const Array table = Coarse({kWords, kWidth}, 2);
  for (const DType type : {kFloat32, kFloat16}) {
    for (const int changed : {0, 1}) {
      Array weights;
      const Session session = LanguageModel(table, type, changed, weights);
      Array expected = MatMul(Take(table, 0, {0, kWords - 1, 17, kWords - 3}), weights);
      expected.shape = {2, 2, kWords};
      EXPECT_TRUE(Near(Must(session.Run({{"ids", Int64s({2, 2}, {0, kWords - 1, 17, -3})}}))["y"],
                       expected, 1e-6));
      ExpectConstantBytes(session,
                          static_cast<double>((1 + changed) * kWords * kWidth * DTypeSize(type)));
      EXPECT_TRUE(Fails(session.Run({{"ids", Int64s({1, 2}, {0, kWords})}}),
                        StatusCode::kOutOfRange, "Gather"));
    }
  }
}

Session Layer(const Tensor& weights, Precision precision) {
  GraphBuilder g;
  g.Output("y", g.Op("MatMul",
                     {g.Input("x", kFloat32, {"rows", weights.shape()[0]}), g.Constant(weights)}));
  return Must(Session::Create(Must(g.Build()), {.devices = "cpu", .precision = precision}));
}

TEST(NarrowWeights, AnIntegerPrecisionQuantizesAFloatModel) {
  const Tensor weights = RandomFloats({1000, 128}, 3);
  struct Case {
    Precision precision;
    double levels;
    double bytes;
  };
  for (const auto& [precision, levels, bytes] :
       {Case{Precision::kInt8, 256, 1.04}, Case{Precision::kInt4, 16, 0.64}}) {
    const Session session = Layer(weights, precision);
    for (const int64_t rows : {1, 9}) {
      const Tensor x = RandomFloats({rows, 1000}, rows);
      // Rounding uniform numbers to so many levels changes them by this share of their size.
      const double expected = std::hypot(1 / levels, 1.0 / 255);
      const double error = RelativeError(Must(session.Run({{"x", x}}))["y"],
                                         MatMul(Array::Of(x), Array::Of(weights)));
      EXPECT_NEAR(error, expected, expected / 4);
    }
    EXPECT_NEAR(static_cast<double>(session.memory().constants) / weights.size(), bytes, 0.04);
  }
}

// Weights that use all 256 steps of a scale for each column, or of one for all.
struct ByteMatrix {
  ByteMatrix(const Index& shape, DType type, int64_t scales, uint64_t seed)
      : bytes(Must(Tensor::Allocate(type, shape))), scale(RandomFloats({scales}, seed)) {
    std::mt19937 random(seed);
    std::generate_n(static_cast<uint8_t*>(bytes.data()), bytes.size(), std::ref(random));
    for (float& step : scale.values<float>()) step = std::exp2(std::round(step) - 11);
  }

  Value Dequantized(GraphBuilder& g, int64_t axis) const {
    return g.Op("DequantizeLinear", {g.Constant(bytes), g.Constant(scale)}, {{"axis", axis}});
  }

  Tensor bytes;
  Tensor scale;
};

Value InSteps(GraphBuilder& g, Value x) {
  const Value scale = g.Scalar(0x1p-6F);
  const Value zero = g.Constant(Must(Tensor::FromValues<uint8_t>({}, {100})));
  return g.Op("DequantizeLinear", {g.Op("QuantizeLinear", {x, scale, zero}), scale, zero});
}

TEST(NarrowWeights, ATiedQuantizedTableIsResidentOnce) {
  constexpr int64_t kRows = 1003;
  constexpr int64_t kDepth = 288;
  for (const DType type : {kInt8, kUInt8}) {
    for (const bool has_integer_matmul : {false, true}) {
      const ByteMatrix table({kRows, kDepth}, type, 1, 3);
      GraphBuilder g;
      const Value all = table.Dequantized(g, 0);
      const Value rows = g.Op("Gather", {all, g.Input("ids", kInt64, {"batch", 2})});
      g.Output("rows", rows);
      const Value x = g.Input("x", kFloat32, {1, kDepth});
      g.Output("y", g.MatMul(has_integer_matmul ? InSteps(g, x) : x, g.Op("Transpose", {all})));
      const Session session = Must(Session::Create(Must(g.Build()), {.devices = "cpu"}));
      const Array floats = Array::Generate({kRows, kDepth}, [&](const Index& i) {
        const uint8_t byte = static_cast<const uint8_t*>(table.bytes.data())[i[0] * kDepth + i[1]];
        return (type == kInt8 ? static_cast<int8_t>(byte) : byte) * table.scale.values<float>()[0];
      });
      const Array a = Map(Coarse({1, kDepth}, 4), [](double v) { return std::round(v * 64) / 64; });
      const TensorMap inputs = {{"ids", Int64s({2, 2}, {0, kRows - 1, 17, -3})},
                                {"x", Stored(a, kFloat32)}};
      const TensorMap outputs = Must(session.Run(inputs));
      Array expected = Take(floats, 0, {0, kRows - 1, 17, kRows - 3});
      expected.shape = {2, 2, kDepth};
      EXPECT_TRUE(Near(outputs["rows"], expected, 0));
      EXPECT_TRUE(Near(outputs["y"], MatMul(a, Transpose(floats, {1, 0})), 1e-6));
      EXPECT_LT(session.memory().constants, 1.2 * kRows * kDepth);
    }
  }
}

TEST(NarrowWeights, APlanCountsSharedWeightsOnce) {
  GraphBuilder g;
  const Value w = g.Constant(RandomFloats({128, 128}, 5));
  g.Output("y", g.MatMul(g.MatMul(g.Input("x", kFloat32, {"rows", 128}), w), w));
  const Session session = Must(Session::Create(Must(g.Build()), {.devices = "cpu"}));
  for (const int64_t rows : {1, 2, 3}) {
    EXPECT_NE(Must(session.PlanForShapes({{"x", {rows, 128}}})).ToText().find("constant 64.0 KiB"),
              std::string::npos);
  }
}

// Every sum is exact in float32, so the order of the ranks' terms cannot matter.
TEST(NarrowWeights, EveryParallelismKeepsThemAndTensorParallelismSharesThemOut) {
  constexpr int64_t kSide = 256;
  enum Kind { kIntegers, kBlocks, kConvolutions };
  for (const Kind kind : {kIntegers, kBlocks, kConvolutions}) {
    GraphBuilder g;
    const Index shape = kind == kConvolutions ? Index{4, kSide, 1, 1} : Index{4, kSide};
    Value x = g.Input("x", kFloat32, {shape.begin(), shape.end()});
    // Two layers are a pair with one sum, and the first is gathered.
    for (int layer = 0; layer < 3; ++layer) {
      x = InSteps(g, x);
      const Value bias = g.Constant(Stored(Coarse({kSide}, layer), kFloat32));
      const ByteMatrix w(kind == kConvolutions ? Index{kSide, kSide, 1, 1} : Index{kSide, kSide},
                         kInt8, layer == 0 ? 1 : kSide, layer);
      if (kind == kConvolutions) {
        x = g.Op("Conv", {x, w.Dequantized(g, 0), bias});
      } else if (kind == kIntegers) {
        x = g.Add(g.MatMul(x, w.Dequantized(g, 1)), bias);
      } else {
        const ByteMatrix blocks({kSide, kSide / 64, 64}, kUInt8, kSide * kSide / 64, layer);
        x = g.Op("com.microsoft.MatMulNBits",
                 {x, g.Constant(blocks.bytes), g.Constant(blocks.scale), Value(), Value(), bias},
                 {{"K", kSide}, {"N", kSide}, {"bits", 8}, {"block_size", 64}});
      }
    }
    g.Output("y", x);
    const Graph graph = Must(g.Build());
    const TensorMap inputs = {{"x", RandomFloats(shape, 7)}};
    const TensorMap expected = Must(Must(Session::Create(graph, {.devices = "cpu"})).Run(inputs));
    for (const Parallel parallel : {Parallel::kData, Parallel::kTensor}) {
      SessionOptions options = {.devices = "cpu:0,cpu:1"};
      options.parallel = parallel;
      const Session session = Must(Session::Create(graph, options));
      EXPECT_TRUE(SameBits(Must(session.Run(inputs)), expected)) << kind;
      const double copies = parallel == Parallel::kData ? 2 : 1;
      EXPECT_LT(session.memory().constants, 1.2 * copies * 3 * kSide * kSide) << kind;
    }
  }
}

TEST(NarrowWeights, BranchesShareWhatIsQuantized) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {1, 512});
  const Value w = g.Constant(RandomFloats({512, 512}, 8));
  g.Output("y", g.If(
                    g.Input("c", kBool, {}), [&] { return std::vector{g.MatMul(x, w)}; },
                    [&] { return std::vector{g.MatMul(g.Relu(x), w)}; })[0]);
  const Session session =
      Must(Session::Create(Must(g.Build()), {.devices = "cpu", .precision = Precision::kInt8}));
  for (const bool condition : {false, true}) {
    Must(session.Run({{"x", RandomFloats({1, 512}, 9)},
                      {"c", Must(Tensor::FromValues<bool>({}, {condition}))}}));
  }
  EXPECT_LT(session.memory().constants, 1.1 * 512 * 512);
}

TEST(NarrowWeights, QuantizingHidesNoNaN) {
  for (const Precision precision : {Precision::kInt8, Precision::kInt4}) {
    const Tensor weights = RandomFloats({64, 32}, 4);
    weights.values<float>()[5] = INFINITY;
    for (int64_t k = 0; k < 64; ++k) weights.values<float>()[k * 32 + 6] = 0;
    const Tensor x = RandomFloats({3, 64}, 5);
    x.values<float>()[70] = NAN;
    std::fill_n(&x.values<float>()[128], 64, 0);
    const std::vector<float> y = ToVector(Must(Layer(weights, precision).Run({{"x", x}}))["y"]);
    for (int i = 0; i < 96; ++i) EXPECT_EQ(std::isnan(y[i]), i / 32 == 1 || i % 32 == 5) << i;
    EXPECT_EQ(y[6], 0);
    EXPECT_EQ(y[64], 0);
  }
}

}  // namespace
}  // namespace braid::test
