// Lookups in quantized tables.

#include <cmath>
#include <functional>
#include <numeric>

#include "tests/storage/reference.h"

namespace braid::test {
namespace {

constexpr char kGatherBlocks[] = "com.microsoft.GatherBlockQuantized";

struct QuantizedTable {
  QuantizedTable(DType dtype, Extents extents, int64_t along, int64_t size, std::mt19937& random)
      : shape(std::move(extents)), axis(along), block(size) {
    Extents each = axis < 0 ? Extents() : Extents{shape[axis]};
    if (block > 0) {
      each = shape;
      each[axis] = (shape[axis] + block - 1) / block;
    }
    values = DrawTensor(dtype, shape, random);
    scales = DrawTensor(kFloat32, each, random);
    if (random() % 2 == 0) zeros = DrawTensor(dtype, each, random);
  }

  // Dequantizes the whole table, and then gathers.
  Numbers Lookup(const Extents& ids, int64_t gather_axis, float default_zero = 0) const {
    Numbers all = NumbersIn(values);
    const Numbers steps = NumbersIn(scales);
    const Numbers offsets =
        zeros.has_value() ? NumbersIn(zeros) : Numbers(steps.size(), default_zero);
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const int64_t index = axis < 0 ? 0 : ScaleIndex(shape, i, axis, block);
      all[i] = static_cast<float>(all[i] - offsets[index]) * static_cast<float>(steps[index]);
    }
    const int64_t rows = shape[gather_axis];
    const int64_t inner =
        std::reduce(shape.begin() + gather_axis + 1, shape.end(), int64_t{1}, std::multiplies());
    Numbers found;
    for (auto outer = all.begin(); outer != all.end(); outer += rows * inner) {
      for (const int64_t id : ids) {
        const auto row = outer + (id + rows) % rows * inner;
        found.insert(found.end(), row, row + inner);
      }
    }
    return found;
  }

  Value Dequantized(GraphBuilder& g) const {
    std::vector<Value> inputs = {g.Constant(values), g.Constant(scales)};
    if (zeros.has_value()) inputs.push_back(g.Constant(zeros));
    return g.Op("DequantizeLinear", inputs, {{"axis", axis}, {"block_size", block}});
  }

  Value GatherBlocks(GraphBuilder& g, Value ids, int64_t gather_axis, int bits = 4) const {
    std::vector<Value> inputs = {g.Constant(values), ids, g.Constant(scales)};
    if (zeros.has_value()) inputs.push_back(g.Constant(zeros));
    return g.Op(kGatherBlocks, inputs,
                {{"gather_axis", gather_axis},
                 {"quantize_axis", axis - std::ssize(shape)},
                 {"block_size", block},
                 {"bits", bits}});
  }

  Extents shape;
  int64_t axis;  // Negative for one scale.
  int64_t block;
  Tensor values;
  Tensor scales;
  Tensor zeros;
};

// Runs one session on several shapes of ids.
void ExpectLookups(const std::function<Value(GraphBuilder&, Value)>& write,
                   const QuantizedTable& table, int64_t gather_axis, float default_zero = 0) {
  GraphBuilder g;
  g.Output("y", write(g, g.Input("ids", kInt64, {"batch", "tokens"})));
  const Session session = OpenOnTestDevice(Must(g.Build()));
  const int64_t rows = table.shape[gather_axis];
  for (const Tensor& ids :
       {Int64s({2, 3}, {0, rows - 1, -1, -rows, 1, 1}), Int64s({1, 1}, {-2}), Int64s({1, 0}, {})}) {
    const Tensor y = Must(session.Run({{"ids", ids}}))["y"];
    Extents shape = table.shape;
    shape.insert(shape.erase(shape.begin() + gather_axis), ids.shape().begin(), ids.shape().end());
    EXPECT_THAT(y.shape(), testing::ElementsAreArray(shape));
    EXPECT_THAT(NumbersIn(y), AreNumbers(table.Lookup(
                                  {ids.values<int64_t>().begin(), ids.values<int64_t>().end()},
                                  gather_axis, default_zero)));
  }
  EXPECT_TRUE(Fails(session.Run({{"ids", Int64s({1, 1}, {rows})}}), StatusCode::kOutOfRange,
                    "out of range"));
}

TEST(QuantizedTableTest, AGatherOfADequantizedTableGivesItsRows) {
  constexpr DType kTypes[] = {kInt4,         kUInt8, kUInt2, kFloat4E2M1,
                              kFloat8E4M3FN, kInt8,  kUInt4, kFloat6E3M2};
  std::mt19937 random(3);
  int turn = 0;
  for (const int64_t gather_axis : {0, 1, 2}) {
    for (const int64_t axis : {-1, 0, 1, 2}) {
      for (const int64_t block : {0, 2, 3}) {
        const DType dtype = kTypes[turn++ % std::size(kTypes)];
        const QuantizedTable table(dtype, {4, 3, turn % 4 < 2 ? 9 : 8}, axis, axis < 0 ? 0 : block,
                                   random);
        SCOPED_TRACE(testing::Message() << DTypeName(dtype) << " gathered on " << gather_axis
                                        << ", quantized on " << axis << " by " << block);
        ExpectLookups([&](GraphBuilder& g,
                          Value ids) { return g.Gather(table.Dequantized(g), ids, gather_axis); },
                      table, gather_axis);
      }
    }
  }
}

TEST(QuantizedTableTest, GatherBlockQuantizedTakesEitherAxis) {
  std::mt19937 random(4);
  for (const DType dtype : {kInt4, kUInt4}) {
    for (const int64_t gather_axis : {0, 1}) {
      for (const int64_t axis : {0, 1}) {
        const QuantizedTable table(dtype, {18, dtype == kInt4 ? 32 : 35}, axis, 16, random);
        ExpectLookups(
            [&](GraphBuilder& g, Value ids) { return table.GatherBlocks(g, ids, gather_axis); },
            table, gather_axis);
      }
    }
  }
}

Tensor PackedByRow(const Tensor& tensor, int bits) {
  const Numbers numbers = NumbersIn(tensor);
  const int64_t columns = tensor.shape()[1];
  const int64_t bytes = (columns * bits + 7) / 8;
  Numbers packed(tensor.shape()[0] * bytes);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const int64_t bit = i % columns * bits;
    packed[i / columns * bytes + bit / 8] += numbers[i] * (1 << bit % 8);
  }
  return TensorOf(kUInt8, {tensor.shape()[0], bytes}, packed);
}

TEST(QuantizedTableTest, GatherBlockQuantizedUnpacksBytes) {
  std::mt19937 random(5);
  for (const auto& [dtype, bits] : {std::pair(kUInt2, 2), {kUInt4, 4}, {kUInt8, 8}}) {
    for (const bool has_zeros : {false, true}) {
      QuantizedTable table(dtype, {5, has_zeros ? 40 : 48}, 1, 16, random);
      table.zeros = has_zeros ? DrawTensor(dtype, {5, 3}, random) : Tensor();
      QuantizedTable packed = table;
      packed.values = PackedByRow(table.values, bits);
      if (has_zeros) packed.zeros = PackedByRow(table.zeros, bits);
      ExpectLookups(
          [&](GraphBuilder& g, Value ids) { return packed.GatherBlocks(g, ids, 0, bits); }, table,
          0, static_cast<float>(1 << (bits - 1)));
    }
  }
}

TEST(QuantizedTableTest, ItIsResidentOnceAndAsNarrowAsItWasStored) {
  std::mt19937 random(6);
  const auto constant_bytes = [&](DType dtype, int64_t axis, int64_t block, bool is_one_node) {
    const QuantizedTable table(dtype, {256, 512}, axis, block, random);
    GraphBuilder g;
    const Value ids = g.Input("ids", kInt64, {"n"});
    if (is_one_node) {
      g.Output("y", table.GatherBlocks(g, ids, 0));
    } else {
      const Value all = table.Dequantized(g);
      g.Output("y", g.Add(g.Gather(all, ids), g.Gather(all, g.Op("Neg", {ids}))));
    }
    const Session session = OpenOnTestDevice(Must(g.Build()));
    Must(session.Run({{"ids", Int64s({2}, {3, 4})}}));
    return static_cast<double>(session.memory().constants) / (256 * 512);
  };
  const auto about = [](double bytes) {
    return testing::AllOf(testing::Ge(bytes), testing::Lt(bytes + 0.1));
  };
  EXPECT_THAT(constant_bytes(kInt4, 1, 128, true), about(0.5));
  EXPECT_THAT(constant_bytes(kUInt4, 1, 128, false), about(0.5));
  EXPECT_THAT(constant_bytes(kInt2, -1, 0, false), about(0.25));
  EXPECT_THAT(constant_bytes(kInt8, 0, 0, false), about(1));
  EXPECT_THAT(constant_bytes(kUInt8, -1, 0, false), about(1));
}

TEST(QuantizedTableTest, MalformedOperandsAreRefused) {
  std::mt19937 random(7);
  const auto refuses = [&](const std::function<void(QuantizedTable&)>& spoil, const char* cause,
                           int bits = 4) {
    QuantizedTable table(kInt4, {2, 32}, 1, 16, random);
    table.zeros = {};
    spoil(table);
    GraphBuilder g;
    g.Output("y", table.GatherBlocks(g, g.Ints({0}), 0, bits));
    return Fails(g.Build(), StatusCode::kInvalidArgument, cause);
  };
  EXPECT_TRUE(refuses([](auto& t) { t.block = 24; }, "block_size is 24"));
  EXPECT_TRUE(refuses([](auto& t) { t.block = -16; }, "block_size -16"));
  EXPECT_TRUE(refuses([](auto& t) { t.block = 32; }, "must be [2, 1]"));
  EXPECT_TRUE(refuses([](auto& t) { t.axis = 4; }, "axis 2 is out of range"));
  EXPECT_TRUE(refuses([](auto& /*t*/) {}, "bits is 8", 8));
  EXPECT_TRUE(refuses([](auto& t) { t.zeros = t.values; }, "must be [2, 2]"));
  EXPECT_TRUE(refuses([](auto& t) { t.zeros = t.scales; }, "a zero point is float32"));
  EXPECT_TRUE(
      refuses([](auto& t) { t.scales = Floats({2, 2}, {1, 1, NAN, 1}); }, "must be finite"));
  EXPECT_TRUE(refuses(
      [](auto& t) {
        t.values = PackedByRow(TensorOf(kUInt4, {2, 2}, {1, 2, 3, 4}), 4);
        t.axis = 0;
      },
      "along its last axis"));
}

}  // namespace
}  // namespace braid::test
