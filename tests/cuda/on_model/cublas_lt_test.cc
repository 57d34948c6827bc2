// When FusedMatMul calls cuBLASLt, how it takes failures, and that the stand-in catches mistakes.

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/registry.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/knobs.h"
#include "tests/cuda/model/model.h"
#include "tests/cuda/products.h"
#include "tests/support/has_kernel.h"

namespace braid::cuda::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CublasLtTest : public CudaTest {
 protected:
  // Every element is 6 products of 2, a bias of 3 and a residual of 4.
  static Call Nineteen(const char* activation = "none", DType dtype = kFloat32, int64_t rows = 10) {
    return FusedMatMulCall(Filled(dtype, {1, rows, 6}, 1), Filled(dtype, {6, 8}, 2),
                           Filled(dtype, {8}, 3), Filled(dtype, {1, rows, 8}, 4), activation);
  }

  // Checks the result, and returns the calls of cuBLASLt, of cuBLAS and of Braid's own kernels.
  std::vector<int64_t> Route(const Call& call, int64_t misalignment = 0) {
    EXPECT_EQ(Must(Compute(call, {.misalignment = misalignment})).values,
              std::vector(call.outputs[0].size(), Real{19}));
    const std::vector<int64_t> calls = {model::Calls("cublasLtMatmul"),
                                        model::Calls("cublasGemmEx"),
                                        model::Calls("cudaLaunchKernel")};
    model::Reset(0);
    return calls;
  }

  CudaDevice& gpu() { return static_cast<CudaDevice&>(device()); }

  // d[2, 2] = a[2, 3] b[3, 2], on `owner` with the workspace of the fixture's context.
  absl::Status Multiply(engine::Context& owner, std::byte* memory, int64_t lda, int64_t ldb) {
    LtProduct product{.m = 2, .n = 2, .k = 3, .a = {.leading = 2}, .b = {.leading = 3}};
    const auto algorithm = Must(Must(gpu().RequireCublasLt())->Choose(product, 1024));
    product.a.leading = lda;
    product.b.leading = ldb;
    const CudaContext& own = CudaContext::Of(owner);
    return own.cublas_lt()->Multiply(
        product, algorithm.value(), {.a = memory, .b = memory + 32, .d = memory + 64},
        CudaContext::Of(context()).cublas()->workspace(), own.stream());
  }
};

TEST_F(CublasLtTest, BiasAndResidualTakeOneCall) {
  for (DType dtype : conformance::kFloatTypes) {
    EXPECT_THAT(Route(Nineteen("none", dtype)), ElementsAre(1, 0, 0));
  }
}

TEST_F(CublasLtTest, AKnobPastTheLastAlgorithmTakesThatOne) {
  TunedDevice tuned(device(), {{"lt_algorithm", 7}});
  EXPECT_EQ(Must(ComputeOn(tuned, Nineteen())).values, std::vector(80, Real{19}));
  EXPECT_EQ(model::Calls("cublasLtMatmul"), 1);
}

// The stand-in's algorithms activate exactly for an even number of rows, and else do not.
TEST_F(CublasLtTest, AnActivationGoesToTheAlgorithmsThatPassATrial) {
  for (DType dtype : conformance::kFloatTypes) {
    for (const char* activation : {"Relu", "GeluTanh"}) {
      SCOPED_TRACE(absl::StrCat(DTypeName(dtype), " ", activation));
      EXPECT_THAT(Route(Nineteen(activation, dtype, 10)), ElementsAre(2, 0, 0));
      EXPECT_THAT(Route(Nineteen(activation, dtype, 12)), ElementsAre(1, 0, 0));
      EXPECT_THAT(Route(Nineteen(activation, dtype, 9)), ElementsAre(2, 0, 1));
      EXPECT_THAT(Route(Nineteen(activation, dtype, 11)), ElementsAre(1, 0, 1));
    }
  }
  EXPECT_THAT(Route(Nineteen("Gelu")), ElementsAre(1, 0, 1));
}

TEST_F(CublasLtTest, AnAlgorithmThatRefusesTheTrialIsNotTrusted) {
  model::FailNext("cublasLtMatmul", CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_THAT(Route(Nineteen("Relu")), ElementsAre(2, 0, 1));
}

TEST_F(CublasLtTest, AnythingElseTakesAProductAndAnEpilogue) {
  EXPECT_THAT(Route(Nineteen("none", kFloat16), /*misalignment=*/1), ElementsAre(0, 1, 2));
  EXPECT_THAT(Route(Nineteen(), /*misalignment=*/1), ElementsAre(0, 1, 1));
  Call transposed = Nineteen();
  transposed.inputs[3] = Input::Ordered(transposed.inputs[3]->array, {0, 2, 1});
  EXPECT_THAT(Route(transposed), ElementsAre(0, 1, 1));
  for (const char* step : {"cublasLtMatmulAlgoGetHeuristic", "cuBLASLt algorithm"}) {
    model::FailNext(step, CUBLAS_STATUS_NOT_SUPPORTED);
    EXPECT_THAT(Route(Nineteen()), ElementsAre(0, 1, 1)) << step;
  }
}

TEST_F(CublasLtTest, Tf32ReachesBothLibraries) {
  const auto lax = Must(CudaBackend().open(0, {.allow_tf32 = true}));
  const Input a = Filled(kFloat32, {4, 4}, 1 + 0x1p-14L);
  const Input b = Filled(kFloat32, {4, 4}, 1);
  for (const Call& call : {MatMulCall(a, b), FusedMatMulCall(a, b, Filled(kFloat32, {4}, 0), {})}) {
    EXPECT_EQ(Must(ComputeOn(*lax, call)).values, std::vector(16, Real{4})) << call.op;
  }
  EXPECT_EQ(model::Calls("cublasLtMatmul"), 1);
}

TEST_F(CublasLtTest, AFailedCallIsNamedAndTriedAgain) {
  for (const char* function :
       {"cublasLtCreate", "cublasLtMatrixLayoutInit", "cublasLtMatmulDescInit",
        "cublasLtMatmulDescSetAttribute", "cublasLtMatmulPreferenceInit",
        "cublasLtMatmulPreferenceSetAttribute", "cublasLtMatmulAlgoGetHeuristic",
        "cublasLtMatmul"}) {
    model::FailNext(function, CUBLAS_STATUS_ALLOC_FAILED);
    const absl::Status status = Compute(Nineteen()).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_THAT(status.message(), HasSubstr(function));
  }
  EXPECT_THAT(Route(Nineteen()), ElementsAre(2, 0, 0));
}

TEST_F(CublasLtTest, AMissingLibraryLeavesTheOthersWorking) {
  const auto device =
      Must(BackendWith({.cublas = model::CublasTable,
                        .cublas_lt = [] { return LoadCublasLt("libcublasLt.so.0"); }})
               .open(0, {}));
  const absl::Status status = Prepare(*device, Nineteen()).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kUnimplemented);
  EXPECT_THAT(status.message(), HasSubstr("libcublasLt.so.0"));
  EXPECT_FALSE(braid::test::HasKernel(*device, "Conv") ||
               braid::test::HasKernel(*device, "FusedConv"));
  EXPECT_TRUE(braid::test::HasKernel(*device, "MatMul"));
  // The CPU could not take these over.
  EXPECT_FALSE(braid::test::HasKernel(*device, "FusedMatMul", kFloat16) ||
               braid::test::HasKernel(*device, "FusedConv", kFloat64));
  const Call call = MatMulCall(Random({4, 4}), Random({4, 4}));
  EXPECT_TRUE(IsProduct(ComputeOn(*device, call), call));
}

TEST_F(CublasLtTest, TheModelCatchesSwappedLeadingDimensions) {
  const engine::Memory memory = Zeros(80);
  EXPECT_FALSE(Multiply(context(), memory.get(), 3, 2).ok());
  EXPECT_THAT(model::TakeViolations(), ElementsAre(HasSubstr("a leading dimension")));
}

TEST_F(CublasLtTest, TheModelCatchesAMatrixPastItsAllocation) {
  const engine::Memory memory = Zeros(76);
  ASSERT_OK(Multiply(context(), memory.get(), 2, 3));
  EXPECT_FALSE(Drain({&context()}).ok());
  EXPECT_THAT(model::TakeViolations(), ElementsAre(HasSubstr("leaves the device's memory")));
}

TEST_F(CublasLtTest, TheModelCatchesAWorkspaceSharedByTwoStreams) {
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  const engine::Memory memory = Zeros(512);
  for (int round = 0; round < 200; ++round) {
    ASSERT_OK(Multiply(context(), memory.get(), 2, 3));
    ASSERT_OK(Multiply(*other, memory.get() + 256, 2, 3));
    Drain({&context(), other.get()}).IgnoreError();
  }
  EXPECT_THAT(model::TakeViolations(), testing::Contains("two streams share a workspace"));
}

}  // namespace
}  // namespace braid::cuda::test
