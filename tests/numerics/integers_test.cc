// No precision option touches integer arithmetic.

#include <string>

#include "tests/numerics/support.h"

namespace braid::test {
namespace {

class IntegersTest : public NumericsTest {
 protected:
  void ExpectExact(Value y, const Array& expected) {
    for (const Precision precision :
         {Precision::kFloat32, Precision::kTf32, Precision::kFloat16, Precision::kBFloat16}) {
      SessionOptions options = OnTestDevice();
      options.precision = precision;
      EXPECT_TRUE(Computes(y, expected, 0, options)) << static_cast<int>(precision);
    }
    Reset();
  }
};

Real RowTimesColumn(const Array& a, const Array& b, const Shape& at, Real a_zero, Real b_zero) {
  Real sum = 0;
  for (int64_t k = 0; k < b.shape[0]; ++k)
    sum += (a[{at[0], k}] - a_zero) * (b[{k, at[1]}] - b_zero);
  return sum;
}

TEST_F(IntegersTest, QuantizedProductsAreExact) {
  for (const int64_t depth : {40, 256, 700}) {
    const Array a = random_.Independent(kUInt8, {3, depth}, 100, 255);
    const Array b = random_.Independent(kInt8, {depth, 5}, 0, 127);
    const auto zero = [&](DType dtype, Real x) { return Constant(Array::Of(dtype, {}, {x})); };
    const auto sum = [&](const Shape& at) { return RowTimesColumn(a, b, at, 1, -128); };
    const Array sums = Array::Generate(kInt32, {3, 5}, sum);
    ExpectExact(g_.Op("MatMulInteger", {Input(a), Constant(b), zero(kUInt8, 1), zero(kInt8, -128)}),
                sums);
    ExpectExact(g_.Op("MatMulInteger", {Input(a), Input(b), zero(kUInt8, 1), zero(kInt8, -128)}),
                sums);
    ExpectExact(g_.Op("QLinearMatMul",
                      {Input(a), g_.Scalar(0x1p-8F), zero(kUInt8, 1), Constant(b),
                       g_.Scalar(0x1p-9F), zero(kInt8, -128), g_.Scalar(1), zero(kUInt8, 3)}),
                Array::Generate(kUInt8, {3, 5}, [&](const Shape& at) {
                  return std::nearbyint(sum(at) * 0x1p-17L) + 3;
                }));
    // The same sums, as 1x1 convolutions.
    const Value image = g_.Reshape(Input(a), {3, depth, 1, 1});
    const Value filters = g_.Reshape(g_.Transpose(Constant(b), {1, 0}), {5, depth, 1, 1});
    ExpectExact(
        g_.Reshape(g_.Op("ConvInteger", {image, filters, zero(kUInt8, 1), zero(kInt8, -128)}),
                   {3, 5}),
        sums);
  }
}

TEST_F(IntegersTest, IntegerGemmAndEinsumAreExact) {
  const Array a = random_.Independent(kInt32, {3, 40}, 3000, 5000);
  const Array b = random_.Independent(kInt32, {40, 5}, 3000, 5000);
  const Array sums = Array::Generate(
      kInt32, {3, 5}, [&](const Shape& at) { return RowTimesColumn(a, b, at, 0, 0); });
  ExpectExact(g_.Op("Gemm", {Input(a), Constant(b)}), sums);
  ExpectExact(g_.Op("Einsum", {Input(a), Constant(b)}, {{"equation", std::string("ik,kj->ij")}}),
              sums);
}

}  // namespace
}  // namespace braid::test
