#include <utility>

#include "tests/cuda/fixture.h"
#include "tests/cuda/products.h"

namespace braid::cuda::test {
namespace {

class MatMulTest : public CudaTest {
 protected:
  // Checks the product, and returns how it was prepared.
  Prepared Check(const Array& a, const Array& b) {
    Prepared prepared = Must(Prepare(MatMulCall(a, b)));
    EXPECT_TRUE(IsProduct(Must(Launch(prepared)).outputs[0], a, b));
    return prepared;
  }

  Array RandomOperand(DType dtype, Shape batch, int64_t rows, int64_t columns) {
    batch.erase(batch.begin(), batch.begin() + Below(2) * Below(std::ssize(batch) + 1));
    for (int64_t& extent : batch) extent = Below(3) == 0 ? 1 : extent;
    batch.insert(batch.end(), {rows, columns});
    return Below(2) == 0 ? Random(dtype, batch) : RandomView(dtype, batch);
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
  for (DType dtype : AllTypes()) {
    if (dtype == kBool) continue;
    for (const auto& [a, b] : shapes)
      EXPECT_EQ(Check(Random(dtype, a), Random(dtype, b)).copies, 0);
  }
}

TEST_F(MatMulTest, RandomBatchesAndLayouts) {
  for (int round = 0; round < 600 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const DType dtype = kFloatTypes[round % std::size(kFloatTypes)];
    Shape batch(Below(4));
    for (int64_t& extent : batch) extent = 1 + Below(3);
    // Multiples of 8 keep every matrix aligned, as pointer arrays need.
    const auto extent = [&] { return Below(2) == 0 ? 8 : 1 + Below(9); };
    const int64_t k = extent();
    const Array a =
        Below(8) == 0 ? RandomView(dtype, {k}) : RandomOperand(dtype, batch, extent(), k);
    const Array b =
        Below(8) == 0 ? RandomView(dtype, {k}) : RandomOperand(dtype, batch, k, extent());
    Check(a, b);
  }
}

TEST_F(MatMulTest, FoldsTransposes) {
  const Array queries = Random(kFloat32, {2, 16, 3, 8}).Transposed({0, 2, 1, 3});
  const Array keys = Random(kFloat32, {2, 16, 3, 8}).Transposed({0, 2, 3, 1});
  EXPECT_EQ(Check(queries, keys).copies, 0);
  const Array left = Random(kFloat32, {9, 5}).Transposed({1, 0});
  EXPECT_EQ(Check(left, Random(kFloat32, {7, 9}).Transposed({1, 0})).copies, 0);
}

TEST_F(MatMulTest, PointerArraysAreScratch) {
  const Prepared prepared = Check(Random(kFloat32, {4, 1, 8, 4}), Random(kFloat32, {1, 6, 4, 8}));
  EXPECT_EQ(prepared.scratch_bytes, 3 * 4 * 6 * static_cast<int64_t>(sizeof(void*)));
}

TEST_F(MatMulTest, NeverExpandsABroadcastOperand) {
  // No BLAS layout describes either: the first repeats a row, and the second has gaps both ways.
  const Array repeated = Random(kFloat32, {1, 6}).Expanded({40, 6});
  EXPECT_EQ(Check(repeated, Random(kFloat32, {6, 5})).copies, 0);
  const Array gapped = Random(kFloat32, {5, 12}).Sliced(1, 0, 6, 2);
  EXPECT_EQ(Check(gapped.Expanded({30, 5, 6}), Random(kFloat32, {30, 6, 4})).copies, 0);
  EXPECT_EQ(Check(gapped, Random(kFloat32, {30, 6, 4})).copies, 1);
}

TEST_F(MatMulTest, LargeBatchesOffAlignment) {
  Check(Random(kFloat32, {2, 1, 105, 101}), Random(kFloat32, {1, 2, 101, 103}));
  Check(Random(kFloat32, {2, 1, 104, 108}).Sliced(3, 1, 104), Random(kFloat32, {1, 2, 104, 104}));
  Check(Random(kFloat16, {2, 3, 65, 81}), Random(kFloat16, {3, 81, 71}));
}

// TF32 would drop the last bit of the left operand, and float16 sums would stall at 2,048.
TEST_F(MatMulTest, KeepsFullPrecision) {
  const Number fine = 1 + 0x1p-14L;
  EXPECT_TRUE(Equal(Compute(MatMulCall(Array::Of(kFloat32, {64, 64}, Numbers(4096, fine)),
                                       Array::Of(kFloat32, {64, 64}, Numbers(4096, 1)))),
                    Numbers(4096, 64 * fine)));
  const Numbers ones(8 * 4096, 1);
  EXPECT_TRUE(Equal(Compute(MatMulCall(Array::Of(kFloat16, {8, 4096}, ones),
                                       Array::Of(kFloat16, {4096, 8}, ones))),
                    Numbers(64, 4096)));
}

}  // namespace
}  // namespace braid::cuda::test
