#include <algorithm>
#include <random>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/core/place.h"
#include "engine/core/shape.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Shape;
using engine::TensorDesc;

constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;

TEST(TensorTest, RefusesWhatCannotExist) {
  const float one = 1;
  EXPECT_TRUE(Fails(Tensor::Allocate(kFloat32, {2, -1}), kInvalid, "[2, -1]"));
  EXPECT_FALSE(Tensor::Allocate(kFloat32, {int64_t{1} << 40, int64_t{1} << 40}).ok());
  EXPECT_FALSE(Tensor::Allocate(static_cast<DType>(8), {1}).ok());
  EXPECT_TRUE(Fails(Tensor::Borrow(kFloat32, {1}, nullptr), kInvalid, "needs data"));
  EXPECT_TRUE(Fails(Tensor::Borrow(kFloat32, {1}, &one, {1, 1}), kInvalid, "strides"));
  EXPECT_TRUE(Fails(Tensor::FromValues<float>({3}, {1, 2}), kInvalid, "3 elements, not 2"));
}

TEST(TensorTest, ShowsValuesOnlyOfTheRightTypeAndLayout) {
  const Tensor owned = Floats({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor transposed = Must(Tensor::Borrow(kFloat32, {3, 2}, owned.data(), {1, 3}));
  EXPECT_TRUE(owned.values<int32_t>().empty());
  EXPECT_TRUE(transposed.values<float>().empty());
  EXPECT_EQ(ToVector(Must(engine::CloneTensor(transposed))),
            (std::vector<float>{1, 4, 2, 5, 3, 6}));
}

TEST(TensorMapTest, KeepsOrderAndReplacesByName) {
  TensorMap map = {{"b", Floats({}, {1})}, {"a", Floats({}, {2})}};
  map.Set("b", Floats({}, {3}));
  EXPECT_EQ(map.size(), 2U);
  EXPECT_EQ(ToVector(map[0]), std::vector<float>{3});
  EXPECT_FALSE(map["c"].has_value());
  EXPECT_FALSE(map[2].has_value());
}

TEST(PlaceTest, ReadsKindAndIndex) {
  EXPECT_EQ(Must(engine::Place::Parse("cpu")).ToString(), "cpu:0");
  EXPECT_EQ(Must(engine::Place::Parse("cuda:3")).ToString(), "cuda:3");
  for (const char* bad : {"", "gpu", "cuda:", "cuda:-1", "cpu:x", "cpu:1:2"}) {
    EXPECT_FALSE(engine::Place::Parse(bad).ok()) << bad;
  }
}

// The offset of each element, in row-major sequence.
std::vector<int64_t> Offsets(const TensorDesc& desc) {
  std::vector<int64_t> offsets;
  for (int64_t flat = 0; flat < desc.size(); ++flat) {
    int64_t& offset = offsets.emplace_back(0);
    int64_t rest = flat;
    for (int axis = desc.rank() - 1; axis >= 0; rest /= desc.shape[axis--]) {
      offset += rest % desc.shape[axis] * desc.strides[axis];
    }
  }
  return offsets;
}

TEST(TensorDescTest, ReshapedViewsAndSpansAgreeWithTheElements) {
  int viewed = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    Shape shape(1 + random() % 4);
    for (int64_t& extent : shape) extent = 1 + static_cast<int>(random() % 4);
    TensorDesc desc = TensorDesc::RowMajor(kInt16, shape);
    desc.strides[random() % shape.size()] *= static_cast<int>(random() % 5) - 2;
    const std::vector<int64_t> offsets = Offsets(desc);
    EXPECT_EQ(desc.ByteSpan().begin, 2 * std::ranges::min(offsets));
    EXPECT_EQ(desc.ByteSpan().end, 2 * std::ranges::max(offsets) + 2);

    Shape target = {1};
    std::ranges::shuffle(shape, random);
    for (int64_t extent : shape) {
      if (random() % 2 == 0) target.push_back(1);
      target.back() *= extent;
    }
    if (const std::optional<TensorDesc> view = desc.Reshaped(target)) {
      ASSERT_EQ(view->shape, target);
      ASSERT_EQ(Offsets(*view), offsets);
      viewed += desc.IsRowMajor() ? 0 : 1;
    }
  }
  EXPECT_GT(viewed, 200);
}

}  // namespace
}  // namespace braid::test
