// The shapes of the loops and products that the back ends are given.

#include "gtest/gtest.h"
#include "kernels/portable/layout.h"
#include "kernels/portable/matmul.h"

namespace braid::portable {
namespace {

using engine::Shape;
using engine::TensorDesc;
using Kind = MatMulLowering::Kind;

TensorDesc RowMajor(const Shape& shape) { return TensorDesc::RowMajor(kFloat32, shape); }

TEST(MakeLoop, MergesAxesWhereEveryOperandAllows) {
  const Loop<2> loop = MakeLoop<2>({RowMajor({2, 3, 1, 4, 5}), RowMajor({4, 5})});
  ASSERT_EQ(loop.rank, 2);
  EXPECT_EQ(loop.axes[0].extent, 20);
  EXPECT_EQ(loop.axes[1].extent, 6);
  EXPECT_EQ(loop.At(47).of[0], 47);
  EXPECT_EQ(loop.At(47).of[1], 7);
}

TEST(ElementwiseOrder, FollowsTheFirstInputThatIsNotBroadcast) {
  const Shape shape = {2, 3, 4, 5};
  const Shape order = engine::ChannelsLastOrder(4);
  const TensorDesc inputs[] = {RowMajor({3, 1, 1}), TensorDesc::Dense(kFloat32, shape, order),
                               RowMajor(shape)};
  EXPECT_EQ(ElementwiseOrder(shape, inputs), order);
}

TEST(LowerMatMul, FoldsABatchThatSharesItsWeightsIntoRows) {
  const auto product =
      LowerMatMul(RowMajor({2, 3, 4, 5}), RowMajor({5, 6}), RowMajor({2, 3, 4, 6}));
  EXPECT_EQ(product.kind(), Kind::kSingle);
  EXPECT_EQ(product.m(), 24);
}

TEST(LowerMatMul, BroadcastsByZeroStrides) {
  const auto strided = LowerMatMul(RowMajor({4, 5}), RowMajor({3, 5, 6}), RowMajor({3, 4, 6}));
  ASSERT_EQ(strided.kind(), Kind::kStrided);
  EXPECT_EQ(strided.batch.axes[0].strides[MatMulLowering::kA], 0);

  const auto both =
      LowerMatMul(RowMajor({2, 1, 4, 5}), RowMajor({3, 5, 6}), RowMajor({2, 3, 4, 6}));
  ASSERT_EQ(both.kind(), Kind::kGeneral);
  EXPECT_EQ(both.batch.At(5).of[MatMulLowering::kA], 20);
  EXPECT_EQ(both.batch.At(5).of[MatMulLowering::kB], 60);
  EXPECT_EQ(both.batch.At(5).of[MatMulLowering::kC], 120);
}

TEST(LowerMatMul, MakesVectorsARowAndAColumn) {
  const auto product = LowerMatMul(RowMajor({5}), RowMajor({5}), RowMajor({}));
  EXPECT_EQ((Shape{product.m(), product.k(), product.n()}), (Shape{1, 5, 1}));
}

TEST(Matrix, IsFitForABlasOnlyWithOneContiguousAxis) {
  const BlasLayout transposed = Matrix{4, 5, 1, 7}.Blas().value();
  EXPECT_TRUE(transposed.transposed);
  EXPECT_EQ(transposed.leading, 7);
  EXPECT_FALSE((Matrix{4, 5, 10, 2}.Blas()));
  EXPECT_FALSE((Matrix{4, 5, -5, 1}.Blas()));
  EXPECT_FALSE((Matrix{4, 5, 0, 1}.Blas()));
}

}  // namespace
}  // namespace braid::portable
