// Copy, Gather and Range.

#include <vector>

#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

Array Gathered(const Array& table, const Array& indices, int64_t axis) {
  const int64_t index_rank = std::ssize(indices.shape);
  Shape shape = table.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  return Array::Generate(table.dtype, shape, [&](const Shape& at) -> Real {
    auto index = static_cast<int64_t>(indices[{at.begin() + axis, at.begin() + axis + index_rank}]);
    if (index < 0) index += table.shape[axis];
    if (index < 0 || index >= table.shape[axis]) return 0;
    Shape source = at;
    source.insert(source.erase(source.begin() + axis, source.begin() + axis + index_rank), index);
    return table[source];
  });
}

TEST_P(Conformance, CopyBetweenAnyStrides) {
  for (int round = 0; round < 300; ++round) {
    const Shape shape = random_.SmallShape(round % 6);
    const Array x = random_.Values(random_.Pick(kAllTypes), shape, -1e4, 1e4);
    const engine::TensorDesc target{x.dtype, shape, ScatteredStrides(shape, random_)};
    EXPECT_TRUE(Computes({"Copy", {Anyhow(x)}, {}, {target}}, {x}));
  }
}

TEST_P(Conformance, CopyInManyBlocks) {
  for (const Shape& shape : {Shape{2, 3, 90, 101}, Shape{1, 150, 13, 23}, Shape{2, 1, 3, 9001}}) {
    const Array x = random_.Values(kFloat32, shape, -1, 1);
    const auto channels_last =
        engine::TensorDesc::Dense(kFloat32, shape, engine::ChannelsLastOrder(4));
    EXPECT_TRUE(Computes({"Copy", {Input::RowMajor(x)}, {}, {channels_last}}, {x}));
    EXPECT_TRUE(Computes({"Copy", {Input::ChannelsLast(x)}}, {x}));
    EXPECT_TRUE(Computes({"Copy", {Anyhow(x)}}, {x}));
  }
}

TEST_P(Conformance, CopyTransposesFewAndManyPlanesOfEverySize) {
  for (const DType dtype : {kUInt8, kInt16, kFloat32, kInt64}) {
    for (const int64_t planes : {2, 3, 4, 5, 37}) {
      const Array x = random_.Independent(dtype, {2, planes, random_.Int(1, 700)}, 0, 250);
      const Shape orders[] = {{0, 1, 2}, {0, 2, 1}};
      for (const int side : {0, 1}) {
        EXPECT_TRUE(Computes({"Copy",
                              {Input::Ordered(x, orders[side])},
                              {},
                              {engine::TensorDesc::Dense(dtype, x.shape, orders[1 - side])}},
                             {x}));
      }
    }
  }
}

TEST_P(Conformance, GatherAlongAnyAxis) {
  for (int round = 0; round < 150; ++round) {
    const int rank = 1 + round % 3;
    const Array table = random_.Values(random_.Pick(kAllTypes), random_.SmallShape(rank), -99, 99);
    const int64_t axis = random_.Int(0, rank - 1);
    const Shape index_shape = random_.Narrowed({random_.Int(1, 4), random_.Int(1, 9)});
    const Array indices = random_.Values(random_.OneIn(2) ? kInt32 : kInt64, index_shape,
                                         -table.shape[axis], table.shape[axis] - 1);
    EXPECT_TRUE(Computes({"Gather", {Anyhow(table), Anyhow(indices)}, {{"axis", axis}}},
                         {Gathered(table, indices, axis)}));
  }
}

TEST_P(Conformance, GatherOfEmbeddings) {
  const Array table = random_.Values(kFloat32, {50, 384}, -1, 1);
  const Array indices = random_.Values(kInt64, {3, 41}, 0, 49);
  EXPECT_TRUE(Computes({"Gather", {Input::Constant(table), Anyhow(indices)}, {{"axis", 0}}},
                       {Gathered(table, indices, 0)}));
}

TEST_P(Conformance, GatherOutOfRangeIsAFault) {
  for (int64_t rows : {0, 4}) {
    const Array table = random_.Values(kFloat32, {rows, 5}, 1, 2);
    for (Real bad : {4.0L, -5.0L, Highest(kInt64), Lowest(kInt64)}) {
      const Array indices = Array::Of(kInt64, {3}, {1, bad, -1});
      EXPECT_TRUE(Computes({"Gather", {Anyhow(table), Anyhow(indices)}, {{"axis", 0}}},
                           {Gathered(table, indices, 0)}, {}, engine::Fault::kIndexOutOfRange));
    }
  }
}

TEST_P(Conformance, RangeCountsUpAndDown) {
  for (DType dtype : {kFloat32, kFloat64, kInt16, kInt32, kInt64}) {
    for (Real step : {1.25, -3.0}) {
      constexpr int64_t kCount = 9000;
      const Real delta = Round(dtype, step);
      const auto scalar = [&](Real x) { return Input::Constant(Array::Of(dtype, {}, {x})); };
      const Array y =
          Array::Generate(dtype, {kCount}, [&](const Shape& i) { return 7 + i[0] * delta; });
      EXPECT_TRUE(Computes({"Range", {scalar(7), scalar(7 + kCount * delta), scalar(delta)}}, {y}));
    }
  }
}

}  // namespace
}  // namespace braid::conformance
