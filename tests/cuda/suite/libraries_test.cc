// What the kernels on cuBLASLt and cuDNN promise beyond the conformance cases.

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cuda/backend.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/products.h"
#include "tests/support/has_kernel.h"

namespace braid::cuda::test {
namespace {

class LibrariesTest : public CudaTest {
 protected:
  // The sum of 64 products x * 1, many times over, in each way that there is to compute one.
  std::vector<Call> SumsOf(Real x) {
    const Input ones = Filled(kFloat32, {64, 64}, 1);
    const Input matrix = Filled(kFloat32, {64, 64}, x);
    std::vector<Call> calls = {MatMulCall(matrix, ones),
                               FusedMatMulCall(matrix, ones, Filled(kFloat32, {64}, 0), {})};
    if (!braid::test::HasKernel(device(), "Conv")) return calls;
    calls.push_back(
        ConvCall(Filled(kFloat32, {1, 16, 17, 17}, x), Filled(kFloat32, {64, 16, 2, 2}, 1)));
    calls.push_back(ConvCall(Filled(kFloat32, {1, 4, 3, 3, 3, 3}, x),
                             Filled(kFloat32, {16, 4, 2, 2, 2, 2}, 1)));
    return calls;
  }

  // A kernel's first launch is never captured, and may load code.
  void ExpectReplaysAlike(const Call& call) {
    SCOPED_TRACE(call.Describe());
    const Preparation prepared = Must(Prepare(device(), call));
    const auto direct = Must(conformance::BoundCall::Bind(device(), call, prepared, {}));
    const auto replayed = Must(conformance::BoundCall::Bind(device(), call, prepared, {}));
    ASSERT_OK(context().Launch(*prepared.kernel, direct->args()));
    const auto recording = Must(device().accelerator()->Capture(
        context(), [&] { return context().Launch(*prepared.kernel, replayed->args()); }));
    for (int round = 0; round < 2; ++round) {
      ASSERT_OK(recording->Replay(context()));
      ASSERT_OK(Drain({&context()}));
      EXPECT_EQ(replayed->Outputs()[0].values, direct->Outputs()[0].values);
    }
    ASSERT_OK(replayed->CheckBounds());
  }
};

class ConvTest : public LibrariesTest {
 protected:
  void SetUp() override {
    LibrariesTest::SetUp();
    if (!IsSkipped() && !braid::test::HasKernel(device(), "Conv"))
      GTEST_SKIP() << "the build has no cuDNN";
  }
};

// TF32 would drop the last bit. Where it is allowed, a library may still do without.
TEST_F(LibrariesTest, Tf32IsOptIn) {
  const Real fine = 1 + 0x1p-14L;
  const auto lax = Must(CudaBackend().open(0, {.allow_tf32 = true}));
  for (const Call& call : SumsOf(fine)) {
    SCOPED_TRACE(call.Describe());
    for (Real sum : Must(Compute(call)).values) ASSERT_EQ(sum, 64 * fine);
    for (Real sum : Must(ComputeOn(*lax, call)).values) {
      ASSERT_TRUE(sum == 64 || sum == 64 * fine) << sum;
    }
  }
}

TEST_F(LibrariesTest, FusedReluKeepsANaN) {
  Input a = Random({32, 32});
  a.array.values[0] = conformance::kNaN;
  const Array c = Must(Compute(FusedMatMulCall(a, Random({32, 32}), Random({32}), {}, "Relu")));
  for (int i = 0; i < 32 * 32; ++i) ASSERT_EQ(std::isnan(c.values[i]), i < 32) << i;
}

// 2,049 is no float16, so rounding the sum before adding would give 0.
TEST_F(LibrariesTest, SixteenBitProductsAreRoundedOnce) {
  Input b = Filled(kFloat16, {8, 8}, 256);
  std::fill_n(b.array.values.begin(), 8, 257);
  const Input a = Filled(kFloat16, {4, 8}, 1);
  for (const Call& call : {FusedMatMulCall(a, b, Filled(kFloat16, {8}, -2048), {}),
                           FusedMatMulCall(a, b, {}, Filled(kFloat16, {4, 8}, -2048), "Relu")}) {
    for (int64_t misalignment : {0, 1}) {
      EXPECT_EQ(Must(Compute(call, {.misalignment = misalignment})).values,
                std::vector(32, Real{1}));
    }
  }
}

TEST_F(LibrariesTest, ProductsCanBeCaptured) {
  ExpectReplaysAlike(MatMulCall(Random({3, 1, 8, 16}), Random({2, 16, 8})));
  for (const char* activation : {"none", "Gelu"}) {
    ExpectReplaysAlike(FusedMatMulCall(Random({2, 8, 32}), Random({32, 16}), Random({16}),
                                       Random({2, 8, 16}), activation));
  }
}

TEST_F(ConvTest, CanBeCaptured) {
  for (DType dtype : conformance::kFloatTypes) {
    for (const Shape& pads : {Shape{1, 1, 1, 1}, Shape{0, 1, 2, 0}}) {
      Call call = ConvCall(Random({2, 8, 9, 9}, dtype), Random({16, 8, 3, 3}, dtype), pads);
      call.inputs.emplace_back(Random({16}, dtype));
      ExpectReplaysAlike(call);
    }
  }
  ExpectReplaysAlike(ConvCall(Random({1, 2, 3, 3, 3, 3}), Random({4, 2, 2, 2, 2, 2})));
}

// 2,049 is no float16, so rounding the sum before the bias would give 0.
TEST_F(ConvTest, SixteenBitResultsAreRoundedOnce) {
  Input x = Filled(kFloat16, {1, 8, 1, 1}, 256);
  x.array.values[0] = 257;
  Call call = ConvCall(x, Filled(kFloat16, {8, 8, 1, 1}, 1));
  call.inputs.emplace_back(Filled(kFloat16, {8}, -2048));
  EXPECT_EQ(Must(Compute(call)).values, std::vector(8, Real{1}));
}

TEST_F(ConvTest, ConstantFiltersAreNeverCopiedInARun) {
  for (DType dtype : {kFloat32, kFloat16}) {
    const Input w = Input::Constant(Random({16, 8, 3, 3}, dtype).array);
    const auto use = [&](int64_t size) {
      return Must(Prepare(device(), ConvCall(Random({1, 8, size, size}, dtype), w))).inputs[1];
    };
    const Preparation::InputUse small = use(5);
    const Preparation::InputUse large = use(20);
    EXPECT_FALSE(small.copied || large.copied);
    ASSERT_EQ(small.packed.has_value(), dtype == kFloat16);
    if (!small.packed) continue;
    EXPECT_EQ(small.packed->layout, large.packed.value().layout);
    EXPECT_EQ(small.packed->bytes, large.packed->bytes);
  }
}

}  // namespace
}  // namespace braid::cuda::test
