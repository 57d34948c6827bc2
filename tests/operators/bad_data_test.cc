// Bad data gets an error or a defined value, whether folding, planning or a kernel meets it.

#include <vector>

#include "tests/operators/runner.h"

namespace braid::test {
namespace {

using conformance::Highest;
using conformance::Lowest;

// Too long to be folded for each set of values, so that a kernel meets it. The last is `last`.
Array Long(DType dtype, Real others, Real last) {
  std::vector<Real> values(100, others);
  values.back() = last;
  return Array::Of(dtype, {100}, values);
}

Array Int64Array(const std::vector<Real>& values) {
  return Array::Of(kInt64, {std::ssize(values)}, values);
}

TEST(BadDataTest, AnIndexOutOfRange) {
  const Array x = Long(kFloat32, 1, 2);
  for (Real index : {Real{100}, Real{-101}, Highest(kInt64), Lowest(kInt64)}) {
    const Array indices = Long(kInt64, 0, index);
    const Array tuples = Array::Of(kInt64, {100, 1}, indices.values);
    EXPECT_TRUE(IsRefused({"Gather", {x, indices}}, "out of range"));
    EXPECT_TRUE(IsRefused({"Gather", {x, Int64Array({index})}}, "out of range"));
    EXPECT_TRUE(IsRefused({"GatherElements", {x, indices}}, "out of range"));
    EXPECT_TRUE(IsRefused({"GatherND", {x, tuples}}, "out of range"));
    EXPECT_TRUE(IsRefused({"ScatterElements", {x, indices, x}}, "out of range"));
    EXPECT_TRUE(IsRefused({"ScatterND", {x, tuples, x}, {{"reduction", "add"}}}, "out of range"));
  }
  EXPECT_TRUE(
      IsRefused({"Gather", {Array::Of(kFloat32, {0}, {}), Long(kInt32, 0, 0)}}, "out of range"));
}

TEST(BadDataTest, AnIntegerDivisionByZero) {
  for (DType dtype : {kInt8, kUInt8, kInt16, kUInt16, kInt32, kUInt32, kInt64, kUInt64}) {
    for (const char* op : {"Div", "Mod"}) {
      EXPECT_TRUE(IsRefused({op, {Long(dtype, 7, 7), Long(dtype, 1, 0)}}, "by zero"));
      EXPECT_TRUE(
          IsRefused({op, {Array::Of(dtype, {}, {7}), Array::Of(dtype, {}, {0})}}, "by zero"));
    }
  }
}

TEST(BadDataTest, TheLeastIntegerOverMinusOneWrapsAround) {
  for (DType dtype : {kInt8, kInt16, kInt32, kInt64}) {
    for (const Shape& shape : {Shape{1}, Shape{100}}) {
      const auto all = [&](Real value) {
        return Array::Of(dtype, shape, std::vector<Real>(shape[0], value));
      };
      const Array least = all(Lowest(dtype));
      EXPECT_TRUE(Gives({"Div", {least, all(-1)}}, {least}));
      for (int fmod : {0, 1})
        EXPECT_TRUE(Gives({"Mod", {least, all(-1)}, {{"fmod", fmod}}}, {all(0)}));
    }
  }
}

TEST(BadDataTest, AnImpossibleReshape) {
  const Array x = Long(kFloat32, 1, 2);
  for (const Array& shape :
       {Int64Array({7, 7}), Int64Array({7, -1}), Int64Array({-1, -1}), Int64Array({-4, -25}),
        Int64Array({100, 0}), Int64Array({Lowest(kInt64), -1})}) {
    EXPECT_TRUE(IsRefused({"Reshape", {x, shape}}, "cannot reshape"));
  }
}

TEST(BadDataTest, ASizeThatOverflows) {
  const Array x = Array::Of(kFloat32, {4}, {1, 2, 3, 4});
  const Real most = Highest(kInt64);
  const auto scalar = [](Real value) { return Array::Of(kInt64, {}, {value}); };
  // Most of these look small, modulo 2 to the 64.
  const NodeCall calls[] = {
      {"Reshape", {x, Int64Array({0x1p62L + 1, 4})}},
      {"Tile", {x, Int64Array({0x1p62L + 1})}},
      {"Pad", {x, Int64Array({most, most - 1})}},
      {"Expand", {x, Int64Array({0x1p31L, 0x1p31L, 4})}},
      {"ConstantOfShape", {Int64Array({0x1p32L, 0x1p32L})}},
      {"OneHot", {x, scalar(0x1p62L), Int64Array({0, 1})}},
      {"Range", {scalar(Lowest(kInt64)), scalar(most), scalar(1)}},
      {"Resize", {x, std::nullopt, Array::Of(kFloat32, {1}, {0x1p62L})}},
  };
  for (const NodeCall& call : calls) EXPECT_TRUE(IsRefused(call, "node \"" + call.op));
}

}  // namespace
}  // namespace braid::test
