#include <algorithm>
#include <utility>
#include <vector>

#include "tests/cuda/fixture.h"
#include "tests/cuda/products.h"

namespace braid::cuda::test {
namespace {

class MatMulTest : public CudaTest {
 protected:
  // Checks the product on aligned operands and on others, and returns how many had to be copied.
  int64_t Check(const Input& a, const Input& b) {
    const Call call = MatMulCall(a, b);
    EXPECT_TRUE(IsProduct(Compute(call), call));
    EXPECT_TRUE(IsProduct(Compute(call, {.misalignment = 3}), call)) << "unaligned";
    return std::ranges::count(Must(Prepare(device(), call)).inputs, true,
                              &Preparation::InputUse::copied);
  }

  Input RandomOperand(DType dtype, const Shape& batch, int64_t rows, int64_t columns) {
    Shape shape = random_.OneIn(2) ? batch : random_.Narrowed(batch);
    shape.insert(shape.end(), {rows, columns});
    return Input::Anyhow(random_.Values(dtype, shape, -1, 1), random_);
  }
};

TEST_F(MatMulTest, FollowsNumpyInEveryType) {
  const std::pair<Shape, Shape> shapes[] = {
      {{5, 7}, {7, 3}},
      {{7}, {7}},
      {{7}, {2, 3, 7, 4}},
      {{2, 3, 5, 8}, {8}},
      {{1, 1}, {1, 1}},
      {{3, 5, 1}, {3, 1, 6}},
      {{4, 5, 7}, {4, 7, 3}},
      {{2, 3, 5, 7}, {7, 3}},
      {{8, 16}, {2, 3, 16, 8}},
      {{3, 1, 8, 16}, {1, 4, 16, 8}},
      {{3, 1, 5, 7}, {1, 4, 7, 3}},
      {{2, 1, 3, 1, 8, 8}, {2, 1, 2, 8, 8}},
      {{2, 5, 0}, {0, 3}},
      {{0}, {0}},
  };
  for (DType dtype : conformance::kNumberTypes) {
    for (const auto& [a, b] : shapes) EXPECT_EQ(Check(Random(a, dtype), Random(b, dtype)), 0);
  }
}

TEST_F(MatMulTest, RandomBatchesAndLayouts) {
  for (int round = 0; round < 600 && !HasFailure(); ++round) {
    const DType dtype = random_.Pick(conformance::kFloatTypes);
    Shape batch(random_.Int(0, 3));
    for (int64_t& extent : batch) extent = random_.Int(1, 3);
    // Multiples of 8 keep every matrix aligned, as pointer arrays need.
    const auto extent = [&] { return random_.OneIn(2) ? 8 : random_.Int(1, 9); };
    const int64_t k = extent();
    const auto vector = [&] { return Input::Anyhow(Random({k}, dtype).array, random_); };
    const Input a = random_.OneIn(8) ? vector() : RandomOperand(dtype, batch, extent(), k);
    const Input b = random_.OneIn(8) ? vector() : RandomOperand(dtype, batch, k, extent());
    Check(a, b);
  }
}

TEST_F(MatMulTest, FoldsTransposes) {
  const Input queries = Input::Ordered(Random({2, 3, 16, 8}).array, {0, 2, 1, 3});
  const Input keys = Input::Ordered(Random({2, 3, 8, 16}).array, {0, 3, 1, 2});
  EXPECT_EQ(Check(queries, keys), 0);
  const Input left = Input::Ordered(Random({5, 9}).array, {1, 0});
  EXPECT_EQ(Check(left, Input::Ordered(Random({9, 7}).array, {1, 0})), 0);
}

TEST_F(MatMulTest, PointerArraysAreScratch) {
  const Call call = MatMulCall(Random({4, 1, 8, 4}), Random({1, 6, 4, 8}));
  EXPECT_EQ(Must(Prepare(device(), call)).scratch_bytes, 3 * 4 * 6 * int64_t{sizeof(void*)});
}

TEST_F(MatMulTest, NeverExpandsABroadcastOperand) {
  const auto repeated = [](const Array& x, const Shape& shape, const Shape& strides) {
    return Input{Array::Generate(x.dtype, shape, [&](const Shape& at) { return x[at]; }), strides};
  };
  // No BLAS layout describes these: the first repeats a row, and the others have gaps both ways.
  EXPECT_EQ(Check(repeated(Random({6}).array, {40, 6}, {0, 1}), Random({6, 5})), 0);
  const Array matrix = Random({5, 6}).array;
  EXPECT_EQ(Check(repeated(matrix, {30, 5, 6}, {0, 12, 2}), Random({30, 6, 4})), 0);
  EXPECT_EQ(Check({matrix, {12, 2}}, Random({30, 6, 4})), 1);
}

TEST_F(MatMulTest, LargeBatchesOffAlignment) {
  Check(Random({2, 1, 105, 101}), Random({1, 2, 101, 103}));
  Check(Random({2, 1, 104, 104}), Random({1, 2, 104, 104}));
  Check(Random({2, 3, 65, 81}, kFloat16), Random({3, 81, 71}, kFloat16));
}

// TF32 would drop the last bit of the left operand, and float16 sums would stall at 2,048.
TEST_F(MatMulTest, KeepsFullPrecision) {
  const Real fine = 1 + 0x1p-14L;
  const Call wide = MatMulCall(Filled(kFloat32, {64, 64}, fine), Filled(kFloat32, {64, 64}, 1));
  EXPECT_EQ(Must(Compute(wide)).values, std::vector(4096, 64 * fine));
  const Call deep = MatMulCall(Filled(kFloat16, {8, 4096}, 1), Filled(kFloat16, {4096, 8}, 1));
  EXPECT_EQ(Must(Compute(deep)).values, std::vector(64, Real{4096}));
}

}  // namespace
}  // namespace braid::cuda::test
