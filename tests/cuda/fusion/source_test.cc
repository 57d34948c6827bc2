// Generated source under the real NVRTC, and built for the host.

#include "kernels/cuda/fusion/source.h"

#include <elf.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kernels/cuda/fusion/nvrtc.h"
#include "tests/cuda/model/fused.h"

namespace braid::cuda::fusion {
namespace {

using engine::ChainStep;
using engine::TensorDesc;
using testing::AllOf;
using testing::HasSubstr;

// |a - b|
Source Distance(DType dtype) {
  const std::vector<ChainStep> steps = {{"Sub", dtype, {0, 1}}, {"Abs", dtype, {2}}};
  return Generate(std::vector{dtype, dtype}, steps).value();
}

class NvrtcTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(api_.status(), absl::OkStatus()); }

  const absl::StatusOr<NvrtcApi> api_ = LoadNvrtc(NvrtcLibraryName());
};

TEST_F(NvrtcTest, MakesACubinForEachArchitecture) {
  for (int architecture : {75, 80, 90, 120}) {
    const Compiler compiler = CompilerOn(*api_, architecture).value();
    EXPECT_THAT(compiler.identity,
                testing::ContainsRegex(absl::StrCat("NVRTC [1-9].*sm_", architecture)));
    const absl::StatusOr<std::string> cubin =
        compiler.compile(absl::StrCat(Prelude(), Distance(kFloat16).text));
    ASSERT_EQ(cubin.status(), absl::OkStatus());
    ASSERT_THAT(*cubin, testing::StartsWith(ELFMAG));
    EXPECT_EQ(reinterpret_cast<const Elf64_Ehdr*>(cubin->data())->e_machine, EM_CUDA);
    EXPECT_THAT(*cubin, HasSubstr(absl::StrCat(".text.", kEntryName)));
  }
}

TEST_F(NvrtcTest, FailuresNameTheirCause) {
  EXPECT_THAT(CompilerOn(*api_, 90)->compile("int x = undeclared;").status().message(),
              AllOf(HasSubstr("NVRTC_ERROR_COMPILATION"), HasSubstr("undeclared")));
  EXPECT_THAT(CompilerOn(*api_, 999).status().message(), HasSubstr("cannot compile for sm_999"));
  EXPECT_THAT(LoadNvrtc("libnvrtc.so.0").status().message(),
              AllOf(HasSubstr("libnvrtc.so.0"), HasSubstr("LD_LIBRARY_PATH")));
  EXPECT_THAT(LoadNvrtc("libm.so.6").status().message(), HasSubstr("lacks nvrtcVersion"));
}

class HostBuildTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(model::HostCompiler(), nullptr) << "set BRAID_MODEL_CXX"; }

  model::BlockFunction Build() const {
    return model::BuildForHost(absl::StrCat(Prelude(), source_.text)).value();
  }

  const Source source_ = Distance(kInt8);
};

TEST_F(HostBuildTest, ASmallGridCoversEveryItem) {
  constexpr int64_t kSize = 10'001;
  std::vector<int8_t> y(kSize);
  std::vector<int8_t> a(kSize, 3);
  int8_t b = 10;
  const TensorDesc row = TensorDesc::RowMajor(kInt8, {kSize});
  Args args =
      MakeArgs(row, std::vector{row, TensorDesc::RowMajor(kInt8, {})}, source_.width).value();
  args.data[0] = y.data();
  args.data[1] = a.data();
  args.data[2] = &b;
  for (unsigned block : {0, 1, 2}) Build()(&args, block, 3, kThreads);
  EXPECT_THAT(y, testing::Each(7));
}

// Only the last block runs, so only the last pages are ever touched.
TEST_F(HostBuildTest, ItemsAndOffsetsGoPast32Bits) {
  constexpr int64_t kRows = (int64_t{1} << 32) + kThreads;
  constexpr int64_t kBytes = 2 * kRows;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "needs 8 GiB of address space";
  const absl::Cleanup unmap = [&] { munmap(memory, kBytes); };
  const std::span<int8_t> x(static_cast<int8_t*>(memory), kBytes);
  x.back() = 100;
  int8_t b[] = {1, 2};
  const TensorDesc matrix = TensorDesc::RowMajor(kInt8, {kRows, 2});
  Args args = MakeArgs(matrix, std::vector{matrix, TensorDesc::RowMajor(kInt8, {2})}, source_.width)
                  .value();
  args.data[0] = args.data[1] = memory;
  args.data[2] = b;
  ASSERT_EQ(args.items, kRows);
  Build()(&args, kRows / kThreads - 1, kRows / kThreads, kThreads);
  EXPECT_THAT(x.last(4), testing::ElementsAre(1, 2, 1, 98));
  EXPECT_THAT(x.first(2 * kThreads), testing::Each(0));
}

}  // namespace
}  // namespace braid::cuda::fusion
