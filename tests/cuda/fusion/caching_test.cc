// What sessions compile and load, counted on the stand-in.

#include <gmock/gmock.h>
#include <nvrtc.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "kernels/cuda/fusion/disk_cache.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/cuda/model/model.h"
#include "tests/support/has_kernel.h"

namespace braid::cuda::test {
namespace {

namespace fs = std::filesystem;
using fusion::DiskCache;
using testing::AllOf;
using testing::HasSubstr;

// The same chain twice.
Graph TwoLayers() {
  GraphBuilder g;
  Value x = g.Input("x", kFloat32, {"rows", "columns"});
  for (float shift : {1.0F, 2.0F}) x = g.Softmax(g.Tanh(g.Add(x, g.Scalar(shift))));
  g.Output("y", x);
  return g.Build().value();
}

class CachingTest : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    std::string name = testing::TempDir() + "kernels-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    root_ = name;
    if (!braid::test::HasKernel(device(), "FusedPointwise")) GTEST_SKIP() << "needs NVRTC";
    setenv("BRAID_KERNEL_CACHE", folder().c_str(), 1);
  }

  void TearDown() override {
    setenv("BRAID_KERNEL_CACHE", "off", 1);
    fs::remove_all(root_);
    CudaTest::TearDown();
  }

  fs::path folder() const { return root_ / "made" / "on demand"; }
  std::vector<fs::path> Files() const { return {fs::directory_iterator(folder()), {}}; }

  int64_t CompilationsOfANewSession() {
    const int64_t before = model::Calls("nvrtcCompileProgram");
    EXPECT_TRUE(Agree(OnCuda(graph_, 1).Run(inputs_), OnCpu(graph_, inputs_), kClose));
    return model::Calls("nvrtcCompileProgram") - before;
  }

  const Graph graph_ = TwoLayers();
  const TensorMap inputs_ = {{"x", Floats({3, 5}, 0)}};
  fs::path root_;
};

TEST_F(CachingTest, LikeChainsAndNewShapesShareOneKernel) {
  const Session session = OnCuda(graph_, 2);
  for (int64_t rows : {1, 2, 33}) {
    for (int64_t columns : {1, 7, 64}) {
      const TensorMap inputs = {{"x", Floats({rows, columns}, rows)}};
      EXPECT_TRUE(Agree(session.Run(inputs), OnCpu(graph_, inputs), kClose));
    }
  }
  EXPECT_EQ(model::Calls("nvrtcCompileProgram"), 1);
  EXPECT_EQ(model::Calls("cudaLibraryLoadData"), 1);
  EXPECT_EQ(model::Calls("cudaLaunchKernelExC"), 2 * 9);
}

TEST_F(CachingTest, KernelsAreLoadedWhilePlanningAndReplayedFromACapture) {
  const Session session = OnCuda(graph_, 1);
  ASSERT_TRUE(session.PlanFor(inputs_).ok());
  EXPECT_EQ(model::Calls("cudaLibraryLoadData"), 1);
  for (int run = 0; run < 50; ++run) {
    const TensorMap inputs = {{"x", Floats({3, 5}, run)}};
    ASSERT_TRUE(Agree(session.Run(inputs), OnCpu(graph_, inputs), kClose));
  }
  EXPECT_EQ(model::Calls("cudaLibraryLoadData"), 1);
  EXPECT_GT(model::Calls("cudaGraphLaunch"), 0);
  EXPECT_LT(model::Calls("cudaLaunchKernelExC"), 50);
}

TEST_F(CachingTest, ALaterSessionReadsTheDisk) {
  EXPECT_EQ(CompilationsOfANewSession(), 1);
  EXPECT_EQ(CompilationsOfANewSession(), 0);
  EXPECT_EQ(Files().size(), 1);
  setenv("BRAID_KERNEL_CACHE", "off", 1);
  EXPECT_EQ(CompilationsOfANewSession(), 1);
}

TEST_F(CachingTest, ADamagedFileIsCompiledAgainAndReplaced) {
  ASSERT_EQ(CompilationsOfANewSession(), 1);
  const fs::path file = Files().at(0);
  const auto size = static_cast<int64_t>(fs::file_size(file));
  for (int64_t position : {int64_t{0}, size / 4, size - 100, size - 1}) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(position).put('\x7F');
    EXPECT_EQ(CompilationsOfANewSession(), 1) << position;
    fs::resize_file(file, position);
    EXPECT_EQ(CompilationsOfANewSession(), 1) << position;
  }
  EXPECT_EQ(CompilationsOfANewSession(), 0);
  EXPECT_EQ(Files().size(), 1);
}

TEST_F(CachingTest, AFileThatTheDriverRefusesIsCompiledAgain) {
  ASSERT_EQ(CompilationsOfANewSession(), 1);
  model::FailNext("cudaLibraryLoadData", cudaErrorInvalidKernelImage);
  EXPECT_EQ(CompilationsOfANewSession(), 1);
}

TEST_F(CachingTest, AFolderThatCannotBeMadeOnlyCostsTime) {
  std::ofstream(folder().parent_path()) << "a file in the way";
  EXPECT_EQ(CompilationsOfANewSession(), 1);
  EXPECT_EQ(CompilationsOfANewSession(), 1);
}

TEST_F(CachingTest, AFailureNamesItsCauseAndIsNotKept) {
  const Session session = OnCuda(graph_, 1);
  model::FailNext("nvrtcCompileProgram", NVRTC_ERROR_COMPILATION);
  EXPECT_THAT(session.Run(inputs_).status().message(),
              AllOf(HasSubstr("(FusedPointwise)"), HasSubstr("an injected failure"),
                    HasSubstr("--no-fuse")));
  for (const char* call : {"cudaLibraryLoadData", "cudaLibraryGetKernel", "cudaLaunchKernelExC"}) {
    model::FailNext(call, cudaErrorMemoryAllocation);
    EXPECT_THAT(session.Run(inputs_).status().message(), HasSubstr(call));
  }
  EXPECT_TRUE(Agree(session.Run(inputs_), OnCpu(graph_, inputs_), kClose));
}

TEST_F(CachingTest, AFileServesOnlyItsOwnKey) {
  const DiskCache cache(folder());
  const std::string cubin("\177ELF\0\1", 6);
  cache.Store("sm_80", cubin);
  const fs::path first = Files().at(0);
  EXPECT_EQ(cache.Find("sm_80"), cubin);
  EXPECT_EQ(cache.Find("sm_90"), std::nullopt);
  cache.Store("sm_90", "another");
  for (const fs::path& file : Files()) {
    if (file != first) fs::rename(file, first);
  }
  EXPECT_EQ(cache.Find("sm_80"), std::nullopt);
}

TEST_F(CachingTest, TheLeastRecentlyUsedKernelsAreEvicted) {
  const std::string cubin(1000, 'x');
  const DiskCache cache(folder(), 3500);
  for (const char* key : {"a", "b", "c"}) cache.Store(key, cubin);
  std::ofstream(folder() / "my.kernel") << std::string(5000, 'y');
  EXPECT_EQ(cache.Find("a"), cubin);
  cache.Store("d", cubin);
  cache.Store("too large", std::string(4000, 'x'));
  for (const char* key : {"a", "c", "d"}) EXPECT_EQ(cache.Find(key), cubin) << key;
  for (const char* key : {"b", "too large"}) EXPECT_EQ(cache.Find(key), std::nullopt) << key;
  EXPECT_TRUE(fs::exists(folder() / "my.kernel"));
}

// Caches share nothing but the folder, so threads stand for processes.
TEST_F(CachingTest, WritersThatRaceKeepTheBoundAndReadNoWrongKernel) {
  constexpr uintmax_t kBound = 5000;
  std::vector<std::jthread> writers;
  writers.reserve(4);
  for (int writer = 0; writer < 4; ++writer) {
    writers.emplace_back([&, writer] {
      const DiskCache cache(folder(), kBound);
      for (int round = 0; round < 20; ++round) {
        const std::string key(1, static_cast<char>('a' + (3 * writer + round) % 11));
        const std::string cubin(1000, key[0]);
        EXPECT_EQ(cache.Find(key).value_or(cubin), cubin);
        cache.Store(key, cubin);
      }
    });
  }
  writers.clear();
  uintmax_t bytes = 0;
  for (const fs::path& file : Files()) bytes += fs::file_size(file);
  EXPECT_GT(bytes, 0U);
  EXPECT_LE(bytes, kBound);
}

TEST_F(CachingTest, TheEnvironmentChoosesTheFolder) {
  EXPECT_EQ(fusion::KernelCacheFolder(), folder());
  unsetenv("BRAID_KERNEL_CACHE");
  setenv("HOME", root_.c_str(), 1);
  setenv("XDG_CACHE_HOME", (root_ / "xdg").c_str(), 1);
  EXPECT_EQ(fusion::KernelCacheFolder(), root_ / "xdg/braid/kernels");
  setenv("XDG_CACHE_HOME", "relative", 1);
  EXPECT_EQ(fusion::KernelCacheFolder(), root_ / ".cache/braid/kernels");
  unsetenv("HOME");
  EXPECT_EQ(fusion::KernelCacheFolder(), "");
}

}  // namespace
}  // namespace braid::cuda::test
