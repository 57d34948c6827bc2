// Which engine a convolution gets, how it takes failures, and that the stand-in catches mistakes.

#include <cudnn_graph.h>
#include <gmock/gmock.h>

#include <string>
#include <thread>
#include <vector>

#include "engine/device/cuda/cudnn/plan.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/registry.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/knobs.h"
#include "tests/cuda/model/model.h"
#include "tests/cuda/products.h"
#include "tests/generation/traffic.h"
#include "tests/support/has_kernel.h"

namespace braid::cuda::test {
namespace {

using conformance::BoundCall;
using testing::ElementsAre;
using testing::HasSubstr;

class CudnnTest : public CudaTest {
 protected:
  // Two groups, and sums that every type holds exactly.
  Call Grouped(DType dtype = kFloat32, const Shape& pads = {1, 1, 1, 1}) {
    const auto integers = [&](const Shape& shape) {
      Array array = random_.Independent(kInt8, shape, -2, 2);
      array.dtype = dtype;
      return Input::RowMajor(array);
    };
    Call call = ConvCall(integers({2, 8, 6, 5}), integers({6, 4, 3, 3}), pads);
    call.inputs.emplace_back(integers({6}));
    return call;
  }

  // The work queued since the last call, such as "vector, kernel".
  static std::string Route() {
    std::string route;
    const auto note = [&](const std::string& function, const char* name) {
      for (int64_t i = 0; i < model::Calls(function); ++i) {
        absl::StrAppend(&route, route.empty() ? "" : ", ", name);
      }
    };
    for (const char* engine : {"inexact", "compiled", "greedy", "tensor-core", "fusing", "vector",
                               "depthwise", "generic"}) {
      note(absl::StrCat("cuDNN ", engine, " engine"), engine);
    }
    note("cublasGemmStridedBatchedEx", "cuBLAS");
    note("cudaMemsetAsync", "memset");
    note("cudaLaunchKernel", "kernel");
    model::Reset(0);
    return route;
  }

  static std::string Route(engine::Device& device, const Call& call, int64_t misalignment = 0) {
    EXPECT_EQ(ComputeOn(device, call, {.misalignment = misalignment}).status(), absl::OkStatus());
    return Route();
  }

  // Launches a convolution whose operands a test has tampered with, and returns the rules broken.
  template <class Tamper>
  std::vector<std::string> Violations(Tamper tamper) {
    const Call call = Grouped();
    const Preparation prepared = Must(Prepare(device(), call));
    const auto bound = Must(BoundCall::Bind(device(), call, prepared, {}));
    engine::LaunchArgs args = bound->args();
    std::vector inputs(args.inputs.begin(), args.inputs.end());
    args.inputs = inputs;
    tamper(inputs[0], args);
    absl::Status status = context().Launch(*prepared.kernel, args);
    status.Update(Drain({&context()}));
    EXPECT_FALSE(status.ok());
    return model::TakeViolations();
  }
};

TEST_F(CudnnTest, TakesTheFirstEngineThatIsExactAndFits) {
  EXPECT_EQ(Route(device(), Grouped()), "vector, kernel");
  EXPECT_EQ(Route(device(), Grouped(kFloat64)), "vector, kernel");
  EXPECT_EQ(Route(device(), Grouped(kFloat16)), "tensor-core, kernel");
  EXPECT_EQ(Route(device(), Grouped(kBFloat16)), "tensor-core, kernel");
  EXPECT_EQ(Route(device(), Grouped(), /*misalignment=*/1), "generic, kernel");
  EXPECT_EQ(Route(*Must(CudaBackend().open(0, {.allow_tf32 = true})), Grouped()),
            "tensor-core, kernel");
}

TEST_F(CudnnTest, ABiasNeverCostsADepthwiseConvolutionItsEngine) {
  for (DType dtype : {kFloat16, kBFloat16}) {
    Call call = ConvCall(Filled(dtype, {2, 8, 5, 5}, 2), Filled(dtype, {8, 1, 3, 3}, 3));
    call.inputs[0] = Input::ChannelsLast(call.inputs[0]->array);
    call.inputs.emplace_back(Filled(dtype, {8}, -4));
    const std::vector<Real> expected(2 * 8 * 3 * 3, 9 * 2 * 3 - 4);
    EXPECT_EQ(Must(Compute(call)).values, expected);
    EXPECT_EQ(model::Calls("cuDNN compilation"), 1);
    EXPECT_EQ(Route(), "compiled, kernel");

    // Without NVRTC every compilation fails. The next engine wants beta = 0.
    model::WithholdCompiledEngines();
    EXPECT_EQ(Must(Compute(call)).values, expected);
    EXPECT_EQ(Route(), "depthwise, kernel");
  }
}

TEST_F(CudnnTest, HandlesAreReusedSoClosingADeviceSpoilsNoCapture) {
  const auto use_libraries = [&] {
    auto other = Must(CudaBackend().open(0, {}));
    EXPECT_EQ(ComputeOn(*other, Grouped()).status(), absl::OkStatus());
    const Call product = FusedMatMulCall(Random({4, 4}), Random({4, 4}), Random({4}), {});
    EXPECT_EQ(ComputeOn(*other, product).status(), absl::OkStatus());
    return other;
  };
  const auto capture_during = [&](auto work) {
    const auto recording = device().accelerator()->Capture(context(), [&] {
      std::thread(work).join();
      return absl::OkStatus();
    });
    return recording.status();
  };
  auto other = use_libraries();
  EXPECT_EQ(capture_during([&] { other.reset(); }), absl::OkStatus());
  model::Reset(0);
  use_libraries();
  for (const char* function : {"cublasCreate", "cublasLtCreate", "cudnnCreate"}) {
    EXPECT_EQ(model::Calls(function), 0) << function;
  }

  EXPECT_FALSE(capture_during(DestroyIdleHandles).ok());
  EXPECT_THAT(model::TakeViolations(),
              testing::Contains("a device was synchronized during a capture"));
}

TEST_F(CudnnTest, SixteenBitsTakeOneCallUnlessItsReluWouldLoseANaN) {
  for (DType dtype : {kFloat16, kBFloat16}) {
    // The model's engine for an odd number of filters drops NaNs.
    for (const auto& [filters, route] : {std::pair{8, "fusing"}, std::pair{7, "fusing, kernel"}}) {
      for (const Shape& pads : {Shape{1, 1, 1, 1}, Shape{0, 1, 1, 1}}) {
        const auto integers = [&](const Shape& shape) {
          Array array = random_.Independent(kInt8, shape, -2, 2);
          array.dtype = dtype;
          return Input::ChannelsLast(array);
        };
        Call call = ConvCall(integers({2, 4, 6, 5}), integers({filters, 4, 3, 3}), pads);
        call.op = "FusedConv";
        call.attributes["activation"] = "Relu";
        call.inputs.emplace_back(Input::RowMajor(
            Array::Generate(dtype, {filters}, [](const Shape& at) { return at[0] - 3; })));
        call.inputs.emplace_back(integers(call.outputs[0].shape));
        call.inputs[0]->array.values[7] = conformance::kNaN;
        // Misaligned operands take the separate steps, which the conformance suite holds.
        const Array expected = Must(Compute(call, {.misalignment = 1}));
        model::Reset(0);
        EXPECT_THAT(Must(Compute(call)).values,
                    testing::Pointwise(testing::NanSensitiveDoubleEq(), expected.values));
        const std::string taken = Route();
        if (pads[0] == 1) {
          EXPECT_EQ(taken, route);
        }
      }
    }
  }
}

TEST_F(CudnnTest, KnobsTakeALaterEngineOrTheSeparateSteps) {
  Call call = ConvCall(Random({1, 4, 5, 5}, kFloat16), Random({8, 4, 3, 3}, kFloat16));
  call.inputs.emplace_back(Random({8}, kFloat16));
  const auto route = [&](Knobs knobs) {
    TunedDevice tuned(device(), std::move(knobs));
    return Route(tuned, call);
  };
  EXPECT_EQ(route({}), "fusing");
  EXPECT_EQ(route({{"conv_fused", 0}}), "tensor-core, kernel");
  EXPECT_EQ(route({{"conv_fused", 0}, {"conv_engine", 1}}), "vector, kernel");
  // Past the end of the list, the last will do.
  EXPECT_EQ(route({{"conv_fused", 0}, {"conv_engine", 7}}), "vector, kernel");
}

TEST_F(CudnnTest, CopiesOnlyForPaddingThatIsUnevenInEffect) {
  EXPECT_EQ(Route(device(), Grouped(kFloat32, {0, 1, 1, 1})), "vector, memset, kernel, kernel");
  // The last window starts at row 2 of 6, and never reaches the padding.
  Call strided = Grouped(kFloat32, {0, 1, 0, 1});
  strided.attributes["pads"] = std::vector<int64_t>{0, 1, 1, 1};
  strided.attributes["strides"] = std::vector<int64_t>{3, 1};
  strided.outputs = {engine::TensorDesc::RowMajor(kFloat32, {2, 6, 2, 5})};
  EXPECT_EQ(Route(device(), strided), "vector, kernel");
}

TEST_F(CudnnTest, UnfoldsWhatCudnnRefuses) {
  for (DType dtype : conformance::kFloatTypes) {
    const Call call = Grouped(dtype);
    const Array expected = Must(Compute(call));
    model::Reset(0);
    model::FailNext("cuDNN graph", CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN);
    EXPECT_EQ(Must(Compute(call)).values, expected.values);
    EXPECT_EQ(Route(), "cuBLAS, memset, kernel, kernel, kernel");
  }
}

TEST_F(CudnnTest, AlignsOperandsIfOnlyAlignedEnginesTakeTheProblem) {
  for (const auto& [dtype, route] :
       {std::pair{kFloat32, "vector, kernel"}, std::pair{kFloat16, "tensor-core, kernel"}}) {
    const Call call = Grouped(dtype);
    const Array expected = Must(Compute(call));
    model::Reset(0);
    for (int64_t misalignment : {0, 1}) {
      model::FailNext("cuDNN unaligned graph", CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN);
      EXPECT_EQ(Must(Compute(call, {.misalignment = misalignment})).values, expected.values);
      EXPECT_EQ(Route(), route);
    }
  }
}

TEST_F(CudnnTest, EqualProblemsSharePlans) {
  const Preparation first = Must(Prepare(device(), Grouped()));
  const Preparation second = Must(Prepare(device(), Grouped()));
  EXPECT_EQ(model::Calls("cuDNN graph"), 1);
  EXPECT_EQ(model::Calls("cuDNN unaligned graph"), 1);
  ASSERT_OK(Prepare(device(), Grouped(kFloat64)).status());
  ASSERT_OK(Prepare(device(), Grouped(kFloat32, {0, 1, 0, 1})).status());
  EXPECT_EQ(model::Calls("cuDNN graph"), 3);
}

TEST_F(CudnnTest, HandlesAreMadeOnceAndWhilePlanning) {
  const Call call = Grouped();
  ASSERT_OK(Prepare(device(), call).status());
  const Preparation prepared = Must(Prepare(device(), call));
  // One to plan with, and one for the fixture's context.
  EXPECT_EQ(model::Calls("cudnnCreate"), 2);
  EXPECT_EQ(model::Calls("cublasCreate"), 0);
  const auto bound = Must(BoundCall::Bind(device(), call, prepared, {}));
  EXPECT_EQ(model::Calls("cudnnCreate"), 3);
  EXPECT_EQ(CudaContext::Of(*Must(device().CreateContext(engine::Role::kCopy))).cudnn(), nullptr);

  const int64_t blocking = model::BlockingCallsOfThisThread();
  ASSERT_OK(context().Launch(*prepared.kernel, bound->args()));
  const int64_t descriptors = model::Calls("cudnnBackendCreateDescriptor");
  ASSERT_OK(context().Launch(*prepared.kernel, bound->args()));
  EXPECT_EQ(model::Calls("cudnnBackendCreateDescriptor"), descriptors);
  EXPECT_EQ(model::BlockingCallsOfThisThread(), blocking);
  ASSERT_OK(Drain({&context()}));
}

TEST_F(CudnnTest, AFailedCallIsNamedAndTriedAgain) {
  for (const char* function :
       {"cudnnCreate", "cudnnSetStream", "cudnnBackendCreateDescriptor", "cudnnBackendSetAttribute",
        "cudnnBackendFinalize", "cudnnBackendGetAttribute", "cudnnBackendExecute"}) {
    model::FailNext(function, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
    const absl::Status status = Compute(Grouped()).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_THAT(status.message(), HasSubstr(function));
  }
  ASSERT_OK(Compute(Grouped()).status());
}

TEST_F(CudnnTest, AMissingLibraryIsNamedAndUnimplemented) {
  const auto device = Must(
      BackendWith({.cudnn = CudnnWith([] { return LoadCudnn("libcudnn.so.0"); })}).open(0, {}));
  const absl::Status status = Prepare(*device, Grouped()).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kUnimplemented);
  EXPECT_THAT(status.message(), HasSubstr("libcudnn.so.0"));
  EXPECT_FALSE(braid::test::HasKernel(*device, "FusedConv", kFloat16));
  ASSERT_OK(ComputeOn(*device, UnaryCall("Neg", Random({4}))).status());
}

TEST_F(CudnnTest, TheModelCatchesBadPointers) {
  alignas(16) static std::byte pageable[4096];
  EXPECT_THAT(
      Violations([](engine::Region& x, engine::LaunchArgs& /*args*/) { x.data = pageable; }),
      ElementsAre("a tensor leaves the device's memory"));
  EXPECT_THAT(Violations([](engine::Region& x, auto& args) { x = args.outputs[0]; }),
              ElementsAre("cuDNN cannot work in place"));
  const engine::Memory small = Zeros(16);
  EXPECT_THAT(Violations([&](auto& /*x*/, auto& args) { args.scratch.data = small.get(); }),
              testing::Contains("a workspace leaves the device's memory"));
}

TEST_F(CudnnTest, TheModelCatchesAWorkspaceSharedByTwoStreams) {
  const Call call = Grouped();
  const Preparation prepared = Must(Prepare(device(), call));
  const auto first = Must(BoundCall::Bind(device(), call, prepared, {}));
  const auto second = Must(BoundCall::Bind(device(), call, prepared, {}));
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  const auto race = [&](const engine::Region& scratch) {
    engine::LaunchArgs args = second->args();
    args.scratch = scratch;
    for (int round = 0; round < 200; ++round) {
      EXPECT_EQ(context().Launch(*prepared.kernel, first->args()), absl::OkStatus());
      EXPECT_EQ(other->Launch(*prepared.kernel, args), absl::OkStatus());
      Drain({&context(), other.get()}).IgnoreError();
    }
    return model::TakeViolations();
  };
  EXPECT_THAT(race(second->args().scratch), testing::IsEmpty());
  EXPECT_THAT(race(first->args().scratch), testing::Contains("two streams share a workspace"));
}

#if CUDNN_VERSION >= BRAID_CUDNN_WITH_SDPA
// Two conversations get the blocks that an earlier one has filled with NaNs.
void GenerateInSpoiledBlocks(const braid::test::LanguageModel& decoder) {
  const Generator generator =
      Generator::Create(decoder.Build(), {.session = {.devices = "cuda:0", .fallback = false},
                                          .kv_cache_tokens = 192,
                                          .kv_cache_type = kFloat16,
                                          .max_step_tokens = 50,
                                          .logits = true})
          .value();
  const std::vector<int64_t> bad(190, braid::test::LanguageModel::kBadId);
  EXPECT_THAT(generator.Submit({.prompt = bad}).Wait().status().message(), HasSubstr("not finite"));
  braid::test::Transcript transcripts[2];
  transcripts[0].Submit(generator, {.prompt = braid::test::RandomPrompt(61, 1), .max_tokens = 8});
  transcripts[1].Submit(generator, {.prompt = braid::test::RandomPrompt(5, 2), .max_tokens = 8});
  for (const braid::test::Transcript& transcript : transcripts) {
    ASSERT_TRUE(transcript.pending[0].Wait().ok());
    EXPECT_TRUE(transcript.Matches(decoder, 2e-2));
  }
}

TEST_F(CudnnTest, AGeneratorsAttentionSeesNothingOfABlocksEarlierTokens) {
  GenerateInSpoiledBlocks({.layers = 2, .heads = 1, .groups = 1, .size = 16});
  EXPECT_GT(model::Calls("cuDNN attention engine"), 0);
  EXPECT_LE(model::Calls("cuDNN compilation"), 7);
  GenerateInSpoiledBlocks({.layers = 1, .heads = 4, .groups = 2, .size = 16});
}
#endif

}  // namespace
}  // namespace braid::cuda::test
