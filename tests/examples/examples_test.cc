#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>

#include "gtest/gtest.h"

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

TEST(ExamplesTest, Ranks) { EXPECT_EQ(OutputOf("examples/ranks"), "0.5\n10\n"); }

TEST(ExamplesTest, Serve) {
  EXPECT_EQ(OutputOf("examples/serve"),
            "scores: 9 1\nscores: 4 4 0.5 0.5\nscores: 1 1 1 1 0.25 0.25 0.25 0.25\n");
}

}  // namespace
