// The installed cuDNN, as far as it works without a driver.

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/device/cuda/cudnn/plan.h"

namespace braid::cuda {
namespace {

using engine::Shape;
using engine::TensorDesc;

// cuDNN plans without a GPU if it is given such a description in place of a handle.
constexpr std::string_view kAnyGpu = R"(,
  "deviceName": "described", "cudaDeviceId": 0, "pciDeviceId": 0, "driverVer": 13000,
  "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
  "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxThreadsPerBlock": 1024,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxSharedMemoryPerBlock": 49152,
  "reservedSharedMemoryPerBlock": 1024})";
constexpr std::string_view kA100 = R"({
  "deviceVer": 800, "multiProcessorCount": 108, "maxSharedMemoryPerBlockOptin": 166912,
  "l2CacheSize": 41943040, "totalGlobalMem": 42949672960,
  "smClockRateKHz": 1410000, "memClockRateKHz": 1215000)";
constexpr std::string_view kH100 = R"({
  "deviceVer": 900, "multiProcessorCount": 132, "maxSharedMemoryPerBlockOptin": 232448,
  "l2CacheSize": 52428800, "totalGlobalMem": 85029158912,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000)";

// The library's own functions, and the description that SetForDescribedGpu gives it.
decltype(&cudnnBackendSetAttribute) set_attribute = nullptr;
decltype(&cudnnBackendGetAttribute) get_attribute = nullptr;
cudnnBackendDescriptor_t described_gpu = nullptr;

// The heuristics' latest list, and the places in it of the engines that were then made into plans.
std::vector<cudnnBackendDescriptor_t> ranking;
std::vector<int64_t> tried_ranks;

cudnnStatus_t GetAndNoteRanking(cudnnBackendDescriptor_t source, cudnnBackendAttributeName_t name,
                                cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                                void* values) {
  const cudnnStatus_t status = get_attribute(source, name, type, room, count, values);
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && status == CUDNN_STATUS_SUCCESS) {
    const auto* first = static_cast<cudnnBackendDescriptor_t*>(values);
    ranking.assign(first, first + std::min(room, *count));
    tried_ranks.clear();
  }
  return status;
}

cudnnStatus_t SetForDescribedGpu(cudnnBackendDescriptor_t target, cudnnBackendAttributeName_t name,
                                 cudnnBackendAttributeType_t type, int64_t count,
                                 const void* values) {
  const auto describe = [&](cudnnBackendAttributeName_t attribute) {
    return set_attribute(target, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                         static_cast<const void*>(&described_gpu));
  };
  if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) {
    const auto tried = *static_cast<const cudnnBackendDescriptor_t*>(values);
    tried_ranks.push_back(std::ranges::find(ranking, tried) - ranking.begin());
  }
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return describe(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE) describe(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return set_attribute(target, name, type, count, values);
}

class InstalledCudnnTest : public testing::Test {
 protected:
  void SetUp() override {
    // Without libcuda.so.1, cuDNN hides the engines that it compiles. The stub answers to that
    // name.
    const char* const stub = std::getenv("BRAID_DRIVER_STUB");
    has_driver_ = dlopen("libcuda.so.1", RTLD_NOW) != nullptr ||
                  (stub != nullptr && *stub != '\0' && dlopen(stub, RTLD_NOW) != nullptr);
    const absl::StatusOr<CudnnApi> api = LoadCudnn(CudnnLibraryName());
    if (api.status().message().find("LD_LIBRARY_PATH") != std::string::npos) {
      GTEST_SKIP() << api.status().message();
    }
    ASSERT_TRUE(api.ok()) << api.status();
    planner_ = api_ = *api;
    set_attribute = std::exchange(planner_.set_attribute, SetForDescribedGpu);
    get_attribute = std::exchange(planner_.get_attribute, GetAndNoteRanking);
  }

  // Makes `planner_` plan for this card, while the descriptors live.
  static absl::Status Describe(std::string_view card, Descriptors& descriptors) {
    const std::string json = absl::StrCat(card, kAnyGpu);
    BRAID_ASSIGN_OR_RETURN(
        described_gpu,
        descriptors.Add(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                        {{CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json}}));
    return absl::OkStatus();
  }

  // Two groups, and every axis padded, strided and dilated.
  static ConvolutionProblem Problem(DType dtype, int axes, const Shape& order) {
    const auto tensor = [&](int64_t outer, int64_t channels, int64_t extent) {
      Shape shape(axes, extent);
      shape.insert(shape.begin(), {outer, channels});
      return TensorDesc::Dense(dtype, shape, order);
    };
    return {.x = tensor(2, 8, 9),
            .w = tensor(6, 4, 3),
            .y = tensor(2, 6, 4),
            .pads = Shape(axes, 1),
            .strides = Shape(axes, 2),
            .dilations = Shape(axes, 2),
            .accumulate = DTypeSize(dtype) == 2,
            .max_workspace_bytes = 32 << 20};
  }

  CudnnApi api_;
  CudnnApi planner_;
  bool has_driver_ = false;
};

TEST_F(InstalledCudnnTest, AcceptsEveryKindOfConvolution) {
  Descriptors descriptors(api_);
  for (DType dtype : {kFloat32, kFloat64, kFloat16, kBFloat16}) {
    for (int axes : {1, 2, 3}) {
      for (const Shape& order :
           {engine::RowMajorOrder(axes + 2), engine::ChannelsLastOrder(axes + 2)}) {
        EXPECT_EQ(DescribeOperations(Problem(dtype, axes, order), descriptors).status(),
                  absl::OkStatus());
      }
    }
  }
}

// Those of ResNet-50's kinds of layer, and the same engine for the small problem of a trial.
void ExpectFusingEngines(const CudnnApi& planner, DType dtype) {
  const auto layer = [&](int64_t images, int64_t channels, int64_t pixels, int64_t taps) {
    const auto tensor = [&](const Shape& shape) {
      return TensorDesc::Dense(dtype, shape, engine::ChannelsLastOrder(4));
    };
    return ConvolutionProblem{.x = tensor({images, channels, pixels + taps - 1, pixels + taps - 1}),
                              .w = tensor({64, channels, taps, taps}),
                              .y = tensor({images, 64, pixels, pixels}),
                              .pads = {0, 0},
                              .strides = {1, 1},
                              .dilations = {1, 1},
                              .max_workspace_bytes = images == 1 ? 256 << 10 : 32 << 20,
                              .bias = true};
  };
  for (const auto& [channels, taps] : {std::pair{256, 1}, std::pair{64, 3}, std::pair{3, 7}}) {
    for (int kind = 0; kind < 4; ++kind) {
      SCOPED_TRACE(absl::StrCat(DTypeName(dtype), ", ", taps, " taps, kind ", kind));
      ConvolutionProblem problem = layer(32, channels, 56, taps);
      ConvolutionProblem small = layer(1, std::min(channels, 64), 8, std::min(taps, 3));
      small.residual = problem.residual = kind % 2 != 0;
      small.relu = problem.relu = kind >= 2;
      const auto plan = PlanOn(planner, nullptr, problem).value();
      ASSERT_NE(plan, nullptr);
      EXPECT_THAT(tried_ranks, testing::ElementsAre(0));
      small.engine = plan->engine();
      EXPECT_NE(PlanOn(planner, nullptr, small).value(), nullptr);
    }
  }
}

TEST_F(InstalledCudnnTest, HasAnExactEngineForEveryKindOnAmpereAndHopper) {
  Descriptors descriptors(api_);
  for (const auto& [name, card] : {std::pair{"A100", kA100}, std::pair{"H100", kH100}}) {
    SCOPED_TRACE(name);
    if (const absl::Status status = Describe(card, descriptors); !status.ok()) {
      GTEST_SKIP() << "this cuDNN describes a GPU otherwise: " << status;
    }
    for (DType dtype : {kFloat16, kBFloat16}) ExpectFusingEngines(planner_, dtype);
    for (DType dtype : {kFloat32, kFloat64, kFloat16, kBFloat16}) {
      for (int axes : {1, 2, 3}) {
        const auto order =
            DTypeSize(dtype) == 2 ? engine::ChannelsLastOrder : engine::RowMajorOrder;
        ConvolutionProblem problem = Problem(dtype, axes, order(axes + 2));
        for (int64_t alignment : {int64_t{16}, int64_t{DTypeSize(dtype)}}) {
          SCOPED_TRACE(absl::StrCat(DTypeName(dtype), ", ", axes, " axes, aligned to ", alignment));
          problem.alignment = alignment;
          const auto plan = PlanOn(planner_, nullptr, problem);
          ASSERT_TRUE(plan.ok()) << plan.status();
          EXPECT_NE(*plan, nullptr);
        }
      }
    }
  }
}

// A layer of a MobileNet. With no GPU, the first-ranked engine is compiled and then cannot be
// loaded.
TEST_F(InstalledCudnnTest, ADepthwiseLayerWithABiasGetsTheFirstRankedEngineThatLoads) {
  if (!has_driver_) GTEST_SKIP() << "the toolkit has no stub of the driver";
  Descriptors descriptors(api_);
  if (const absl::Status status = Describe(kH100, descriptors); !status.ok()) {
    GTEST_SKIP() << "this cuDNN describes a GPU otherwise: " << status;
  }
  const auto tensor = [&](const Shape& shape) {
    return TensorDesc::Dense(kFloat16, shape, engine::ChannelsLastOrder(4));
  };
  ConvolutionProblem problem = {.x = tensor({32, 128, 56, 56}),
                                .w = tensor({128, 1, 3, 3}),
                                .y = tensor({32, 128, 56, 56}),
                                .pads = {1, 1},
                                .strides = {1, 1},
                                .dilations = {1, 1},
                                .accumulate = true,
                                .max_workspace_bytes = 64 << 20};
  const auto accumulating = PlanOn(planner_, nullptr, problem).value();
  ASSERT_NE(accumulating, nullptr);
  EXPECT_THAT(tried_ranks, testing::ElementsAre(0, 1));
  EXPECT_EQ(ranking.size(), 2U) << "beta = 1 no longer leaves only the last-ranked engine";

  problem.accumulate = false;
  problem.ranked_above = accumulating->engine();
  const auto overwriting = PlanOn(planner_, nullptr, problem).value();
  ASSERT_NE(overwriting, nullptr);
  EXPECT_THAT(tried_ranks, testing::ElementsAre(0, 1));
  EXPECT_NE(overwriting->engine(), accumulating->engine());
}

// With no GPU, the engine is compiled and then cannot be loaded.
TEST_F(InstalledCudnnTest, CompilesAttentionWithLengthsWithTablesAndWithABias) {
  if (!has_driver_) GTEST_SKIP() << "the toolkit has no stub of the driver";
  if (std::min<size_t>(CUDNN_VERSION, api_.version()) < BRAID_CUDNN_WITH_SDPA)
    GTEST_SKIP() << "this cuDNN is too old";
  static std::string failure;
  static decltype(&cudnnBackendFinalize) finalize = nullptr;
  static decltype(&cudnnGetLastErrorString) last_error = nullptr;
  finalize = api_.finalize;
  last_error = api_.last_error;
  // Only the first engine is tried, since each takes half a second.
  planner_.finalize = [](cudnnBackendDescriptor_t descriptor) {
    if (!failure.empty()) return CUDNN_STATUS_NOT_SUPPORTED;
    const cudnnStatus_t status = finalize(descriptor);
    std::array<char, 256> text = {};
    if (status != CUDNN_STATUS_SUCCESS) last_error(text.data(), text.size() - 1);
    failure = text.data();
    return status;
  };
  Descriptors descriptors(api_);
  const TensorDesc heads = TensorDesc::RowMajor(kFloat16, {8, 12, 256, 64});
  const TensorDesc small = TensorDesc::RowMajor(kFloat16, {1, 12, 64, 32});
  const AttentionProblem padded = {.q = heads, .k = heads, .bias = {8, 1, 1, 256}};
  const AttentionProblem expanded = {.q = small, .k = small, .bias = {1, 1, 64, 64}};
  const AttentionProblem grouped = {.q = TensorDesc::RowMajor(kBFloat16, {2, 8, 64, 128}),
                                    .k = TensorDesc::RowMajor(kBFloat16, {2, 2, 512, 128}),
                                    .bias = {1, 8, 64, 512}};
  const AttentionProblem paged = {TensorDesc::RowMajor(kBFloat16, {16, 9, 1, 64}),
                                  {kBFloat16, {256, 3, 64, 64}, {737280, 8192, 64, 1}},
                                  128};
  for (const std::string_view card : {kA100, kH100}) {
    if (const absl::Status status = Describe(card, descriptors); !status.ok()) {
      GTEST_SKIP() << "this cuDNN describes a GPU otherwise: " << status;
    }
    for (const AttentionProblem& problem :
         {AttentionProblem{heads, heads}, paged, padded, expanded, grouped}) {
      failure.clear();
      if (PlanOn(planner_, nullptr, problem).value() == nullptr) {
        EXPECT_THAT(failure, testing::HasSubstr("cuLibraryLoadData"));
      }
    }
  }
}

TEST_F(InstalledCudnnTest, RefusesAWrongShape) {
  Descriptors descriptors(api_);
  ConvolutionProblem problem = Problem(kFloat32, 2, engine::RowMajorOrder(4));
  problem.pads[0] = 3;
  EXPECT_THAT(DescribeOperations(problem, descriptors).status().message(),
              testing::HasSubstr("cudnnBackendFinalize returned CUDNN_STATUS_BAD_PARAM"));
}

TEST_F(InstalledCudnnTest, AcceptsOperandsWithOrWithoutAWorkspace) {
  Descriptors descriptors(api_);
  alignas(256) std::byte memory[1024];
  ConvolutionOperands operands = {memory, memory + 256, memory + 512};
  EXPECT_EQ(DescribeOperands(operands, descriptors).status(), absl::OkStatus());
  operands.workspace = memory + 768;
  EXPECT_EQ(DescribeOperands(operands, descriptors).status(), absl::OkStatus());
}

}  // namespace
}  // namespace braid::cuda
