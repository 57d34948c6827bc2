// How the command reads, writes, generates and compares data.

#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/onnx/fixtures.h"
#include "tools/cli/compare.h"
#include "tools/cli/elements.h"
#include "tools/cli/files.h"
#include "tools/cli/npy.h"
#include "tools/cli/text.h"
#include "tools/cli/timing.h"

namespace braid::fixtures {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::ElementsAre;

template <class T>
Tensor List(const std::vector<T>& values) {
  return *Tensor::FromValues({std::ssize(values)}, values);
}

std::string Npy(const std::string& type, const std::string& fortran_order, const std::string& shape,
                const std::string& data, char version = 1) {
  const std::string header =
      "{'descr': " + type + ", 'fortran_order': " + fortran_order + ", 'shape': " + shape + ", }\n";
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + data;
}

TEST(NpyTest, WritesWhatNumPyWrites) {
  const std::string path = NewFolder() / "a.npy";
  ASSERT_TRUE(cli::SaveNpy(path, List<int16_t>({1, -2})).ok());
  std::string expected =
      "\x93NUMPY\1\0v\0{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }"s;
  expected.resize(127, ' ');
  EXPECT_EQ(Contents(path), expected + "\n\1\0\xfe\xff"s);
}

TEST(NpyTest, EveryTypeAndRankComesBack) {
  const std::string path = NewFolder() / "a.npy";
  for (DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64, kBool, kInt8, kInt16, kInt32, kInt64,
                      kUInt8, kUInt16, kUInt32, kUInt64}) {
    for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {5}, {2, 0}, {2, 3, 4}}) {
      const Tensor saved = *cli::RandomTensor(dtype, shape, "seed");
      SCOPED_TRACE(cli::TypeText(saved));
      ASSERT_TRUE(cli::SaveNpy(path, saved).ok());
      const Tensor loaded = *cli::ParseNpy(Contents(path));
      EXPECT_EQ(loaded.dtype(), dtype == kBFloat16 ? kFloat32 : dtype);
      ASSERT_EQ(Extents(loaded), shape);
      for (int64_t i = 0; i < saved.size(); ++i) {
        EXPECT_EQ(cli::ElementAt(loaded, i), cli::ElementAt(saved, i));
      }
    }
  }
}

TEST(NpyTest, ReadsEveryVersionAndOrder) {
  for (char version : {1, 2, 3}) {
    const Tensor tensor =
        *cli::ParseNpy(Npy("'>u2'", "True", "(2, 3)", "\0\1\0\4\0\2\0\5\0\3\1\0"s, version));
    EXPECT_THAT(Extents(tensor), ElementsAre(2, 3));
    EXPECT_THAT(Elements<uint16_t>(tensor), ElementsAre(1, 2, 3, 4, 5, 256));
  }
  EXPECT_EQ(cli::ElementAt(*cli::ParseNpy(Npy("'<f2'", "False", "()", "\0\xc1"s)), 0), -2.5);
  EXPECT_EQ(cli::ElementAt(*cli::ParseNpy(Npy("'|b1'", "False", "()", "\7")), 0), 1);
}

TEST(NpyTest, BadFilesNameTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"1, 2, 3", "not a .npy file"},
      {"PK\3\4", ".npz"},
      {Npy("'<f4'", "False", "()", "abcd", 4), "version 4"},
      {Npy("'|O'", "False", "()", ""), "type \"|O\" is not supported"},
      {Npy("''", "False", "()", ""), "type \"\" is not supported"},
      {Npy("[('a', '<f4')]", "False", "()", "abcd"), "structured"},
      {Npy("'<f4'", "Maybe", "()", "abcd"), "damaged"},
      {Npy("'<f4'", "False", "(two,)", "abcd"), "damaged"},
      {Npy("'<f4'", "False", "(-1,)", "abcd"), "negative"},
      {Npy("'<f4'", "False", "(1000000, 1000000)", "abcd"), "but the file has 4"},
  };
  for (const auto& [bytes, cause] : cases) EXPECT_TRUE(IsInvalid(cli::ParseNpy(bytes), cause));
  const std::string whole = Npy("'<f4'", "False", "(1,)", "abcd");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(cli::ParseNpy(whole.substr(0, size)).ok()) << size;
  }
}

TEST(FilesTest, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const fs::path folder = NewFolder();
  const std::string path = Put(folder / "file", "old");
  rlimit original = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &original), 0);
  const rlimit small = {100, original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Status status = cli::WriteFile(path, {std::string(1000, 'x')});
  setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);

  EXPECT_TRUE(IsInvalid(status, path + ": cannot write the file: File too large"));
  EXPECT_EQ(Contents(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST(FilesTest, WritesThroughASymbolicLink) {
  const fs::path folder = NewFolder();
  fs::create_symlink(Put(folder / "file", "old"), folder / "link");
  ASSERT_TRUE(cli::WriteFile(folder / "link", {"ne", "w"}).ok());
  EXPECT_EQ(Contents(folder / "file"), "new");
}

TEST(TextTest, Shapes) {
  for (const char* text : {"1x128", "1,128", "[1, 128]"}) {
    EXPECT_THAT(*cli::ParseShape(text), ElementsAre(1, 128)) << text;
  }
  EXPECT_THAT(*cli::ParseShape("0x16"), ElementsAre(0, 16));
  EXPECT_THAT(*cli::ParseShape("[]"), ElementsAre());
  for (const char* text : {"", "1x", "-1", "2.5", "[1", "batch", "99999999999999999999"}) {
    EXPECT_TRUE(IsInvalid(cli::ParseShape(text), "is not a shape")) << text;
  }
}

TEST(TextTest, Sizes) {
  EXPECT_EQ(*cli::ParseBytes("0"), 0);
  EXPECT_EQ(*cli::ParseBytes("1572865"), 1572865);
  EXPECT_EQ(*cli::ParseBytes("512MiB"), 512 << 20);
  EXPECT_EQ(*cli::ParseBytes("1.5 gb"), 1'500'000'000);
  for (const char* text : {"", "MiB", "-1", "1.2.3", "5 apples", "99999999999TiB"}) {
    EXPECT_FALSE(cli::ParseBytes(text).ok()) << text;
  }
  EXPECT_EQ(cli::BytesText(1000), "1000 B");
  EXPECT_EQ(cli::BytesText(3 << 19), "1.5 MiB");
}

TEST(ElementsTest, GeneratedValuesFollowTheSeed) {
  const auto floats = [](const char* seed) { return *cli::RandomTensor(kFloat32, {1000}, seed); };
  EXPECT_EQ(Elements<float>(floats("a")), Elements<float>(floats("a")));
  EXPECT_NE(Elements<float>(floats("a")), Elements<float>(floats("b")));
  EXPECT_NEAR(cli::Summarize(floats("a")).min, -0.99, 0.01);
  EXPECT_NEAR(cli::Summarize(floats("a")).max, 0.99, 0.01);
  const cli::Summary integers = cli::Summarize(*cli::RandomTensor(kInt64, {1000}, "a"));
  EXPECT_EQ(integers.min, 0);
  EXPECT_EQ(integers.max, 1);
}

TEST(CompareTest, FloatsAgreeWithinBothTolerances) {
  const cli::Tolerance tolerance = {.relative = 0.01, .absolute = 0.5};
  EXPECT_TRUE(cli::Compare(List<float>({0.5, 101.25}), List<float>({0, 100}), tolerance).ok());
  EXPECT_TRUE(
      IsInvalid(cli::Compare(List<float>({0.75, 102, 1}), List<float>({0, 100, 1}), tolerance),
                "2 of 3 elements wrong, the worst at [1]: got 102, expected 100"));
}

TEST(CompareTest, NanAndInfinityMatchOnlyTheirLike) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> values = {1, kInfinity, -kInfinity, std::nanf("")};
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t j = 0; j < values.size(); ++j) {
      EXPECT_EQ(cli::Compare(List<float>({values[i]}), List<float>({values[j]}), {}).ok(), i == j);
    }
  }
}

TEST(CompareTest, TypesShapesAndIntegersMustBeEqual) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_TRUE(IsInvalid(cli::Compare(List<int64_t>({kLarge + 1}), List<int64_t>({kLarge}), {}),
                        "got 1152921504606846977"));
  EXPECT_TRUE(IsInvalid(cli::Compare(List<float>({1}), List<double>({1}), {}),
                        "got float32 [1], expected float64 [1]"));
  EXPECT_TRUE(IsInvalid(cli::Compare(List<float>({1}), *Tensor::FromValues<float>({}, {1}), {}),
                        "got float32 [1], expected float32 []"));
}

TEST(TimingTest, PercentilesAreSamples) {
  const std::vector<double> samples = {10, 9, 8, 7, 6, 5, 4, 3, 2, 1};
  EXPECT_EQ(cli::Percentile(samples, 0), 1);
  EXPECT_EQ(cli::Percentile(samples, 50), 5);
  EXPECT_EQ(cli::Percentile(samples, 90), 9);
  EXPECT_EQ(cli::Percentile(samples, 99), 10);
}

}  // namespace
}  // namespace braid::fixtures
