// A build with the real CUDA runtime, where there is no GPU to use. The BUILD file hides any.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <link.h>

#include <string>
#include <typeinfo>
#include <vector>

#include "braid/braid.h"
#include "engine/device/cuda/cublas.h"
#include "engine/device/cuda/cublas_lt.h"
#include "kernels/cuda/bodies/all.h"
#include "kernels/cuda/entry.h"

namespace braid::cuda {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::HasSubstr;

std::vector<std::string> LoadedLibraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

// Taken before main, so that no test has loaded anything yet.
const std::vector<std::string> kLoadedAtStart = LoadedLibraries();

auto NamesWhatIsMissing() { return AnyOf(HasSubstr("NVIDIA driver"), HasSubstr("no GPU")); }

StatusOr<Graph> Square() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2, 2});
  g.Output("y", g.MatMul(x, x));
  return g.Build();
}

TEST(NoGpuTest, StartsWithNoCudaLibrary) {
  EXPECT_THAT(kLoadedAtStart, testing::Contains(HasSubstr("/libc.so")));
  EXPECT_THAT(
      kLoadedAtStart,
      testing::Each(testing::Not(testing::ContainsRegex("/lib(cuda|cublas|cudnn|nccl|nv)[^/]*$"))));
}

TEST(NoGpuTest, ListsTheReason) {
  const std::vector<DeviceInfo> devices = ListDevices();
  ASSERT_FALSE(devices.empty());
  EXPECT_TRUE(devices.front().available);
  EXPECT_EQ(devices.back().name, "cuda");
  EXPECT_FALSE(devices.back().available);
  EXPECT_THAT(devices.back().description, NamesWhatIsMissing());
}

TEST(NoGpuTest, ASessionRunsOnTheCpu) {
  const auto log = [](LogLevel level, std::string_view text) {
    EXPECT_NE(level, LogLevel::kWarning) << text;
  };
  const StatusOr<Session> session = Session::Create(Square().value(), {.log = log});
  ASSERT_TRUE(session.ok()) << session.status();
  EXPECT_EQ(session->devices(), "cpu:0");
  const StatusOr<TensorMap> outputs =
      session->Run({{"x", Tensor::FromValues<float>({2, 2}, {1, 2, 3, 4}).value()}});
  ASSERT_TRUE(outputs.ok()) << outputs.status();
  const std::span<float> y = (*outputs)["y"].values<float>();
  EXPECT_EQ(std::vector(y.begin(), y.end()), (std::vector<float>{7, 10, 15, 22}));
}

TEST(NoGpuTest, AskingForTheGpuGivesTheReason) {
  const Status status = Session::Create(Square().value(), {.devices = "cuda:0"}).status();
  EXPECT_EQ(status.code(), StatusCode::kUnavailable);
  EXPECT_THAT(status.message(), NamesWhatIsMissing());
}

// The launchers find a kernel by a type's name, on which g++ and nvcc must agree.
TEST(NoGpuTest, NvccCompiledEveryBody) {
  auto expect_entry = []<class Body>(Body /*body*/) {
    EXPECT_NE(FindEntry(typeid(Body)), nullptr) << typeid(Body).name();
  };
  ForEachBody(expect_entry);
  EXPECT_EQ(FindEntry(typeid(int)), nullptr);
}

TEST(NoGpuTest, NamesAMissingOrWrongCublas) {
  const absl::Status missing = LoadCublas("libcublas.so.0").status();
  EXPECT_EQ(missing.code(), absl::StatusCode::kUnimplemented);
  EXPECT_THAT(missing.message(), AllOf(HasSubstr("libcublas.so.0"), HasSubstr("LD_LIBRARY_PATH")));
  EXPECT_THAT(LoadCublas("libm.so.6").status().message(), HasSubstr("lacks cublasCreate_v2"));
}

TEST(NoGpuTest, TheInstalledCublasHasEveryFunction) {
  const absl::StatusOr<CublasApi> api = LoadCublas(CublasLibraryName());
  if (api.status().message().find("LD_LIBRARY_PATH") != std::string::npos) {
    GTEST_SKIP() << api.status().message();
  }
  ASSERT_TRUE(api.ok()) << api.status();
  EXPECT_STREQ(api->status_name(CUBLAS_STATUS_ALLOC_FAILED), "CUBLAS_STATUS_ALLOC_FAILED");
}

TEST(NoGpuTest, TheInstalledCublasLtAcceptsTheDescriptors) {
  const absl::StatusOr<CublasLtApi> api = LoadCublasLt(CublasLtLibraryName());
  if (api.status().message().find("LD_LIBRARY_PATH") != std::string::npos) {
    GTEST_SKIP() << api.status().message();
  }
  ASSERT_TRUE(api.ok()) << api.status();
  const CublasLt library(*api, 0);
  const float bias[8] = {};
  LtProduct product{
      .m = 8, .n = 4, .k = 2, .a = {CUBLAS_OP_T, 2}, .b = {CUBLAS_OP_N, 2}, .has_bias = true};
  CublasLt::Descriptors described;
  cublasLtMatmulPreferenceOpaque_t limits;
  for (cudaDataType type : {CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF}) {
    for (auto activation :
         {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_GELU}) {
      product.type = type;
      product.activation = activation;
      EXPECT_EQ(library.Describe(product, bias, described), absl::OkStatus());
    }
    EXPECT_EQ(library.DescribeLimits(product, 1 << 20, limits), absl::OkStatus());
  }
  const LtProduct integers{
      .m = 16, .n = 3, .k = 16, .a = {CUBLAS_OP_T, 16}, .b = {CUBLAS_OP_N, 16}, .type = CUDA_R_8I};
  EXPECT_EQ(library.Describe(integers, nullptr, described), absl::OkStatus());
  // So the sizes of the attributes above were checked.
  EXPECT_EQ(api->set_preference(&limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, bias, 4),
            CUBLAS_STATUS_INVALID_VALUE);
}

}  // namespace
}  // namespace braid::cuda
