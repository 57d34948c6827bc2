#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/generation/language_model.h"
#include "tests/onnx/fixtures.h"

namespace {

std::string OutputOf(const char* program) {
  std::string output;
  FILE* pipe = popen(program, "r");  // NOLINT(bugprone-command-processor): a fixed path.
  if (pipe == nullptr) return "could not start";
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  EXPECT_EQ(pclose(pipe), 0) << program;
  return output;
}

std::string Contents(const char* path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST(ExamplesTest, Quickstart) { EXPECT_EQ(OutputOf("examples/quickstart"), "4\n0\n"); }

TEST(ExamplesTest, TheReadmeShowsTheQuickstartWhole) {
  const std::string block = "```cpp\n" + Contents("examples/quickstart.cc") + "```\n";
  EXPECT_NE(Contents("README.md").find(block), std::string::npos);
}

TEST(ExamplesTest, CustomOperator) { EXPECT_EQ(OutputOf("examples/custom_operator"), "5\n2\n"); }

TEST(ExamplesTest, Ranks) { EXPECT_EQ(OutputOf("examples/ranks"), "0.5\n10\n"); }

TEST(ExamplesTest, Generate) {
  const braid::test::LanguageModel decoder;
  const std::string model = braid::fixtures::NewFolder() / "decoder.onnx";
  ASSERT_TRUE(braid::SaveOnnx(decoder.Build(), model).ok());
  std::string expected;
  for (const int64_t id : decoder.Greedy({3, 1, 4}, 20)) expected += std::to_string(id) + "\n";
  EXPECT_EQ(OutputOf(("examples/generate '" + model + "' 20 3 1 4").c_str()), expected);
}

// Each digit is a bar at a place of its own.
TEST(ExamplesTest, Train) {
  namespace fixtures = braid::fixtures;
  std::string table;
  for (int row = 0; row < 100; ++row) {
    for (int pixel = 0; pixel < 64; ++pixel) table += pixel / 6 == row % 10 ? "16," : "0,";
    table += std::to_string(row % 10) + "\n";
  }
  const std::filesystem::path folder = fixtures::NewFolder();
  const std::string model = folder / "model.onnx";
  const std::string line = "examples/train '" + fixtures::Put(folder / "bars.csv", table) + "' '" +
                           model + "' cpu:0,cpu:1";
  EXPECT_TRUE(OutputOf(line.c_str()).ends_with("100.0% of 20 held-out digits are right\n"));
  EXPECT_EQ(braid::LoadOnnx(model).value().inputs().size(), 1);
}

TEST(ExamplesTest, Serve) {
  EXPECT_EQ(OutputOf("examples/serve"),
            "scores: 9 1\nscores: 4 4 0.5 0.5\nscores: 1 1 1 1 0.25 0.25 0.25 0.25\n");
}

}  // namespace
