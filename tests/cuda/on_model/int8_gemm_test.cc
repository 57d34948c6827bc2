// When the quantized operators call a library, and that the stand-in holds int8 to the manual.

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "kernels/cuda/registry.h"
#include "tests/conformance/quantized.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/cuda/knobs.h"
#include "tests/cuda/model/model.h"
#include "tests/cuda/products.h"

namespace braid::cuda::test {
namespace {

using conformance::QuantizedCase;
using testing::ElementsAre;
using testing::HasSubstr;

class Int8GemmTest : public CudaTest {
 protected:
  QuantizedCase Sums(int64_t rows) {
    return DrawQuantizedMatMul({rows, 37}, 21, {.has_epilogue = false}, random_);
  }

  QuantizedCase ConvSums(int64_t groups) {
    return DrawQuantizedConv({conformance::Sliding::Square(6, 5, 3, 1, 1), 3, 5, 1, groups},
                             {.has_epilogue = false}, random_);
  }

  // Checks the result, and returns the calls of cuBLASLt, of cuBLAS and of Braid's own kernels.
  std::vector<int64_t> Route(QuantizedCase made, int64_t band_splits = 1) {
    const Array& expected = made.expected;
    made.call.outputs = {engine::TensorDesc::RowMajor(expected.dtype, expected.shape)};
    TunedDevice tuned(device(), {{"band_splits", band_splits}});
    EXPECT_THAT(Must(ComputeOn(tuned, made.call)).values,
                testing::Pointwise(testing::DoubleNear(1e-4), expected.values));
    const std::vector<int64_t> calls = {model::Calls("cublasLtMatmul"),
                                        model::Calls("cublasGemmEx"),
                                        model::Calls("cudaLaunchKernel")};
    model::Reset(0);
    return calls;
  }
};

TEST_F(Int8GemmTest, EachBandTakesOneCallBetweenTwoKernels) {
  EXPECT_THAT(Route(Sums(1)), ElementsAre(1, 0, 2));
  EXPECT_THAT(Route(Sums(70), /*band_splits=*/3), ElementsAre(3, 0, 6));
  EXPECT_THAT(Route(ConvSums(1)), ElementsAre(1, 0, 2));
}

TEST_F(Int8GemmTest, GroupsTakeOneKernel) { EXPECT_THAT(Route(ConvSums(2)), ElementsAre(0, 0, 1)); }

TEST_F(Int8GemmTest, WithoutAnAlgorithmTheDirectKernelMultiplies) {
  for (const char* step : {"cublasLtMatmulAlgoGetHeuristic", "cuBLASLt algorithm"}) {
    model::FailNext(step, CUBLAS_STATUS_NOT_SUPPORTED);
    EXPECT_THAT(Route(Sums(5)), ElementsAre(0, 0, 3)) << step;
  }
}

TEST_F(Int8GemmTest, OnlyManyRowsDequantizeNarrowWeights) {
  const auto gemms = [&](int64_t rows, int64_t band_splits) {
    return Route(conformance::DrawNBitsMatMul({rows, 64}, 70, {}, random_), band_splits)[1];
  };
  EXPECT_EQ(gemms(8, 1), 0);
  EXPECT_EQ(gemms(9, 1), 1);
  EXPECT_EQ(gemms(9, 3), 3);
}

TEST_F(Int8GemmTest, WithoutCublasLtTheMatMulIsDecomposed) {
  const auto lacking =
      Must(BackendWith({.cublas = model::CublasTable,
                        .cublas_lt = [] { return LoadCublasLt("libcublasLt.so.0"); }})
               .open(0, {}));
  const QuantizedCase made = Sums(2);
  EXPECT_FALSE(IsSupported(*lacking, made.call, made.expected));
}

TEST_F(Int8GemmTest, AQuantizedLayerIsOneStepOfASession) {
  GraphBuilder g;
  std::vector<int8_t> weights(37 * 21);
  for (int8_t& weight : weights) weight = static_cast<int8_t>(random_.Int(-128, 127));
  const Value zero = g.Constant(Tensor::FromValues<uint8_t>({}, {120}).value());
  const Value step = g.Scalar(0x1p-5F);
  const Value x = g.Op("QuantizeLinear", {g.Input("x", kFloat32, {9, 37}), step, zero});
  const Value y = g.Op(
      "QLinearMatMul",
      {x, step, zero, g.Constant(Tensor::FromValues<int8_t>({37, 21}, weights).value()),
       g.Scalar(0x1p-9F), g.Constant(Tensor::FromValues<int8_t>({}, {3}).value()), step, zero});
  g.Output("y", g.Op("Relu", {g.Op("DequantizeLinear", {y, step, zero})}));
  const Graph graph = g.Build().value();
  const TensorMap inputs = {{"x", Floats({9, 37}, 1)}};

  const auto planned = Must(engine::RankSession::Create(engine::Access::Source(graph),
                                                        {.devices = "cuda:0", .fallback = false},
                                                        engine::LinkedBackends()));
  std::vector<std::string> steps;
  for (const auto& listed : Must(planned->Compile(inputs))->Describe(planned->device()).steps) {
    steps.emplace_back(listed.op);
  }
  EXPECT_THAT(steps, ElementsAre("Upload", "QuantizeLinear", "QuantizedMatMul", "Download"));
  // The scales are powers of two, so nothing rounds. The second run is captured.
  const TensorMap expected = OnCpu(graph, inputs);
  const Session session = OnCuda(graph, 1);
  for (int run = 0; run < 3; ++run) EXPECT_TRUE(Agree(session.Run(inputs), expected, kSame));
}

TEST_F(Int8GemmTest, TheModelRefusesWhatTheManualDoes) {
  const CublasLt& library = *Must(static_cast<CudaDevice&>(device()).RequireCublasLt());
  const auto violations = [&](auto change) {
    LtProduct product{
        .m = 8, .n = 3, .k = 4, .a = {CUBLAS_OP_T, 8}, .b = {CUBLAS_OP_N, 8}, .type = CUDA_R_8I};
    change(product);
    library.Choose(product, 1024).IgnoreError();
    return model::TakeViolations();
  };
  const auto names = [](const char* rule) { return ElementsAre(HasSubstr(rule)); };
  EXPECT_THAT(violations([](LtProduct&) {}), testing::IsEmpty());
  EXPECT_THAT(violations([](LtProduct& p) { p.a.operation = CUBLAS_OP_N; }), names("TN"));
  EXPECT_THAT(violations([](LtProduct& p) { p.b.operation = CUBLAS_OP_T; }), names("TN"));
  EXPECT_THAT(violations([](LtProduct& p) { p.m = 6; }), names("multiples of 4"));
  EXPECT_THAT(violations([](LtProduct& p) { p.k = 6; }), names("multiples of 4"));
  EXPECT_THAT(violations([](LtProduct& p) { p.b.leading = 6; }), names("multiples of 4"));
  EXPECT_THAT(violations([](LtProduct& p) { p.has_bias = true; }), names("no epilogue"));
  EXPECT_THAT(violations([](LtProduct& p) { p.type = CUDA_R_8U; }), names("compute type"));
}

}  // namespace
}  // namespace braid::cuda::test
