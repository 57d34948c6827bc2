#include <algorithm>
#include <cmath>
#include <string>

#include "tests/onnx/fixtures.h"
#include "tests/storage/reference.h"

namespace braid::test {
namespace {

constexpr DType kQuantizedTypes[] = {
    kFloat6E2M3, kFloat6E3M2, kInt2,         kUInt2,          kInt4,       kUInt4,         kInt8,
    kUInt8,      kFloat4E2M1, kFloat8E4M3FN, kFloat8E4M3FNUZ, kFloat8E5M2, kFloat8E5M2FNUZ};

struct ScaleLayout {
  Extents scales;
  int64_t axis = 1;
  int64_t block = 0;
};

// For values of 2 x 6 x 5. Blocks divide their axis, or not, or exceed it.
std::vector<ScaleLayout> ScaleLayouts() {
  return {{{}},
          {{6}, 1},
          {{5}, -1},
          {{2, 2, 5}, 1, 3},
          {{2, 6, 3}, -1, 2},
          {{1, 6, 5}, 0, 2},
          {{2, 1, 5}, 1, 32}};
}

// Calls `check` with scales, perhaps zero points, and the pair of them that serves each element.
template <class Check>
void ForEachQuantization(Check check) {
  const Extents shape = {2, 6, 5};
  std::mt19937 random(2);
  for (const DType dtype : kQuantizedTypes) {
    for (const ScaleLayout& layout : ScaleLayouts()) {
      SCOPED_TRACE(testing::Message() << DTypeName(dtype) << " on axis " << layout.axis
                                      << " in blocks of " << layout.block);
      std::vector<Tensor> operands = {
          {}, DrawTensor(random() % 4 == 0 ? kFloat8E8M0 : kFloat32, layout.scales, random)};
      if (random() % 3 != 0) operands.push_back(DrawTensor(dtype, layout.scales, random));
      std::vector<std::pair<float, float>> parameters;
      for (int64_t i = 0; i < 60; ++i) {
        const int64_t index =
            layout.scales.empty() ? 0 : ScaleIndex(shape, i, (layout.axis + 3) % 3, layout.block);
        parameters.emplace_back(NumbersIn(operands[1])[index],
                                operands.size() > 2 ? NumbersIn(operands[2])[index] : 0);
      }
      check(dtype, shape, operands, Attributes{{"axis", layout.axis}, {"block_size", layout.block}},
            parameters, random);
    }
  }
}

TEST(QuantizeLinearTest, EveryTypeAndGranularityMatchesTheFormula) {
  ForEachQuantization([](DType dtype, const Extents& shape, std::vector<Tensor> operands,
                         Attributes attributes, const auto& parameters, std::mt19937& random) {
    const bool saturate = random() % 2 == 0;
    Numbers x;
    Numbers wanted;
    const Numbers all = NumbersByCode(dtype);
    for (const auto& [scale, zero] : parameters) {
      x.push_back(std::ldexp(static_cast<int>(random() % 81) - 40, random() % 8 == 0 ? 12 : -2));
      const float steps = static_cast<float>(x.back()) / scale;
      wanted.push_back(std::ranges::count(kSmallFloats, dtype) > 0
                           ? NearestNumber(steps + zero, dtype, saturate)
                           : std::clamp<double>(std::rint(steps) + zero, std::ranges::min(all),
                                                std::ranges::max(all)));
    }
    operands[0] = TensorOf(kFloat32, shape, x);
    attributes.insert({{"output_dtype", int64_t{dtype}}, {"saturate", int64_t{saturate}}});
    const Tensor y = ResultOfNode("QuantizeLinear", operands, attributes, random() % 4 == 0);
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_THAT(NumbersIn(y), AreNumbers(wanted));
  });
}

TEST(DequantizeLinearTest, EveryTypeAndGranularityMatchesTheFormula) {
  ForEachQuantization([](DType dtype, const Extents& shape, std::vector<Tensor> operands,
                         Attributes attributes, const auto& parameters, std::mt19937& random) {
    operands[0] = DrawTensor(dtype, shape, random);
    Numbers wanted = NumbersIn(operands[0]);
    for (size_t i = 0; i < wanted.size(); ++i) {
      wanted[i] = (static_cast<float>(wanted[i]) - parameters[i].second) * parameters[i].first;
    }
    attributes["output_dtype"] = int64_t{kFloat32};
    const Tensor y = ResultOfNode("DequantizeLinear", operands, attributes, random() % 4 == 0);
    EXPECT_THAT(y.shape(), testing::ElementsAreArray(shape));
    EXPECT_THAT(NumbersIn(y), AreNumbers(wanted));
  });
}

TEST(DequantizeLinearTest, BlocksMayLieAlongAnOpenAxis) {
  GraphBuilder g;
  g.Output("y",
           g.Op("DequantizeLinear", {g.Input("x", kInt4, {"n"}), g.Input("s", kFloat32, {"m"})},
                {{"axis", 0}, {"block_size", 2}}));
  const Session session = OpenOnTestDevice(Must(g.Build()));
  const auto run = [&](const Tensor& scales) {
    return session.Run({{"x", TensorOf(kInt4, {3}, {-8, 1, 7})}, {"s", scales}});
  };
  EXPECT_THAT(NumbersIn(Must(run(Floats({2}, {2, 10})))["y"]), AreNumbers({-16, 2, 70}));
  EXPECT_TRUE(Fails(run(Floats({3}, {1, 1, 1})), StatusCode::kInvalidArgument, "must be [2]"));
}

StatusOr<Graph> ParseQuantized(const std::string& node) {
  return ParseOnnx(fixtures::ModelBytes(
      R"((float[2, 4] x, uint8[2, 4] q, uint8[1, 1, 2, 2] image) => (y)
      <float one = {1}, float zero = {0}, float minus = {-1}, float nan = {nan}, int8 whole = {1},
       float[4] four = {1, 1, 0, 1}, float[2] huge = {1, inf}, float[2, 2] blocks = {1, 1, 1, 1},
       uint8 z = {0}, uint8[4] zs = {0, 0, 0, 0}, uint8[4, 1] w = {1, 1, 1, 1}, bool yes = {1},
       uint8[2, 1, 1, 1] filter = {1, 1}, float16 half_nan = {32256}> {)" +
      node + "}"));
}

TEST(QuantizedOperandsTest, MalformedOnesAreRefusedByTheNodesName) {
  const std::pair<const char*, const char*> kCases[] = {
      {"y = QuantizeLinear(x, zero)", R"(scale "zero": it is 0, but must be finite and not 0)"},
      {"y = QuantizeLinear(x, four)", "element 2 is 0"},
      {"s = Identity(nan) y = QuantizeLinear(x, s)", "must be finite"},
      {"y = DequantizeLinear(q, half_nan)", "must be finite"},
      {"y = DequantizeLinear<axis = 0>(q, huge)", "element 1 is inf"},
      {"y = QuantizeLinear(x, whole)", "must be a floating-point type"},
      {"y = DequantizeLinear(q, whole)", "must be a floating-point type"},
      {"y = DequantizeLinear(q, one, whole)", "a zero point is int8"},
      {"y = QuantizeLinear(x, one, one)", "float32 is not a quantized type"},
      {"y = QuantizeLinear<output_dtype = 24>(x, one)", "is not a quantized type"},
      {"y = DequantizeLinear<output_dtype = 17>(q, one)", "output_dtype"},
      {"y = DequantizeLinear(q, one, zs)", "must be [4]"},
      {"y = DequantizeLinear(q, four, z)", "must be [4]"},
      {"y = DequantizeLinear(q, blocks)", "must be [4]"},
      {"y = DequantizeLinear<axis = 2>(q, four)", "axis 2 is out of range"},
      {"y = DequantizeLinear<block_size = -1>(q, one)", "block_size is -1"},
      {"y = QuantizeLinear<block_size = -2>(x, blocks)", "block_size is -2"},
      {"y = DequantizeLinear<block_size = 4>(q, blocks)", "must be [2, 1]"},
      {"y = DequantizeLinear<block_size = 2>(q, one)", "must be [2, 2]"},
      {"y = DequantizeLinear<block_size = 2>(q, blocks, z)", "must be [2, 2]"},
      {"y = QLinearMatMul(q, nan, z, w, one, z, one, z)", "must be finite"},
      {"y = QLinearMatMul(q, one, z, w, one, z, zero, z)", "and not 0"},
      {"y = QLinearMatMul(q, four, z, w, one, z, one, z)", "does not broadcast"},
      {"y = QLinearConv(image, one, z, filter, huge, z, one, z)", "element 1 is inf"},
      {"y = QLinearConv(image, one, z, filter, one, z, four, z)", "must have one element"},
      {"y = MatMulInteger(q, w, whole)", "a zero point is int8"},
      {"y = ConvInteger(image, filter, z, zs)", "does not broadcast"},
      {"y = If<then_branch = a () => (t) { t = QuantizeLinear(x, zero) },"
       "else_branch = b () => (e) { e = Identity(q) }>(yes)",
       R"(node "t" (QuantizeLinear): scale)"},
  };
  for (const auto& [node, cause] : kCases) {
    const StatusOr<Graph> graph = ParseQuantized(node);
    EXPECT_TRUE(Fails(graph, StatusCode::kInvalidArgument, cause)) << node;
    EXPECT_TRUE(Fails(graph, StatusCode::kInvalidArgument, R"(node "y")")) << node;
  }
  EXPECT_TRUE(Succeeds(ParseQuantized("y = QuantizeLinear(x, minus)")));
  EXPECT_TRUE(Succeeds(ParseQuantized("y = DequantizeLinear(q, four)")));
}

}  // namespace
}  // namespace braid::test
