// The installed cuDNN, as far as it works without a driver.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "engine/device/cuda/cudnn/convolution.h"

namespace braid::cuda {
namespace {

using engine::Shape;
using engine::TensorDesc;

// cuDNN plans without a GPU if it is given such a description in place of a handle.
constexpr std::string_view kDescribedGpu = R"(,
  "deviceName": "described", "cudaDeviceId": 0, "pciDeviceId": 0, "driverVer": 13000,
  "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 108, "warpSize": 32,
  "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxThreadsPerBlock": 1024,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 166912, "reservedSharedMemoryPerBlock": 1024,
  "l2CacheSize": 41943040, "totalGlobalMem": 42949672960,
  "smClockRateKHz": 1400000, "memClockRateKHz": 1200000})";

// The library's own function, and the description that SetForDescribedGpu gives it.
decltype(&cudnnBackendSetAttribute) set_attribute = nullptr;
cudnnBackendDescriptor_t described_gpu = nullptr;

cudnnStatus_t SetForDescribedGpu(cudnnBackendDescriptor_t target, cudnnBackendAttributeName_t name,
                                 cudnnBackendAttributeType_t type, int64_t count,
                                 const void* values) {
  const auto describe = [&](cudnnBackendAttributeName_t attribute) {
    return set_attribute(target, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                         static_cast<const void*>(&described_gpu));
  };
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return describe(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE) describe(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return set_attribute(target, name, type, count, values);
}

class InstalledCudnnTest : public testing::Test {
 protected:
  void SetUp() override {
    const absl::StatusOr<CudnnApi> api = LoadCudnn(CudnnLibraryName());
    if (api.status().message().find("LD_LIBRARY_PATH") != std::string::npos) {
      GTEST_SKIP() << api.status().message();
    }
    ASSERT_TRUE(api.ok()) << api.status();
    api_ = *api;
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
      const auto plan = PlanConvolution(planner, nullptr, problem).value();
      ASSERT_NE(plan, nullptr);
      small.engine = plan->engine();
      EXPECT_NE(PlanConvolution(planner, nullptr, small).value(), nullptr);
    }
  }
}

TEST_F(InstalledCudnnTest, HasAnExactEngineForEveryKindOnAmpereAndHopper) {
  CudnnApi planner = api_;
  set_attribute = std::exchange(planner.set_attribute, SetForDescribedGpu);
  Descriptors descriptors(api_);
  for (int capability : {800, 900}) {
    const std::string json = absl::StrCat(R"({"deviceVer": )", capability, kDescribedGpu);
    const absl::StatusOr<cudnnBackendDescriptor_t> gpu =
        descriptors.Add(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                        {{CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json}});
    if (!gpu.ok()) GTEST_SKIP() << "this cuDNN describes a GPU otherwise: " << gpu.status();
    described_gpu = *gpu;
    for (DType dtype : {kFloat16, kBFloat16}) ExpectFusingEngines(planner, dtype);
    for (DType dtype : {kFloat32, kFloat64, kFloat16, kBFloat16}) {
      for (int axes : {1, 2, 3}) {
        const auto order =
            DTypeSize(dtype) == 2 ? engine::ChannelsLastOrder : engine::RowMajorOrder;
        ConvolutionProblem problem = Problem(dtype, axes, order(axes + 2));
        for (int64_t alignment : {int64_t{16}, int64_t{DTypeSize(dtype)}}) {
          SCOPED_TRACE(absl::StrCat(capability, ", ", DTypeName(dtype), ", ", axes,
                                    " axes, aligned to ", alignment));
          problem.alignment = alignment;
          const auto plan = PlanConvolution(planner, nullptr, problem);
          ASSERT_TRUE(plan.ok()) << plan.status();
          EXPECT_NE(*plan, nullptr);
        }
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
