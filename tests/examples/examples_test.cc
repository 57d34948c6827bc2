#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "gtest/gtest.h"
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

// The keys are one-hot tokens and the values are their positions. The next token is the sum of
// token times position over the cache, plus the length of the mask, modulo 7.
TEST(ExamplesTest, Generate) {
  namespace fixtures = braid::fixtures;
  const std::string model =
      fixtures::Put(fixtures::NewFolder() / "decoder.onnx", fixtures::ModelBytes(R"(
      (int64[batch, seq] input_ids, int64[batch, total] attention_mask,
       int64[batch, seq] position_ids, float[batch, 1, past, 7] "past_key_values.0.key",
       float[batch, 1, past, 1] "past_key_values.0.value")
      => (logits, "present.0.key", "present.0.value")
      <int64[7] tokens = {0, 1, 2, 3, 4, 5, 6}, float[7] numbers = {0, 1, 2, 3, 4, 5, 6},
       int64[2] around = {1, 3}, int64[1] one = {1}, int64[1] two = {2}, int64 seven = {7}> {
        ids = Unsqueeze(input_ids, around)
        hot = Equal(ids, tokens)
        key = Cast<to = 1>(hot)
        places = Unsqueeze(position_ids, around)
        value = Cast<to = 1>(places)
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", key)
        "present.0.value" = Concat<axis = 2>("past_key_values.0.value", value)
        row = Transpose<perm = [0, 1, 3, 2]>("present.0.value")
        by_token = MatMul(row, "present.0.key")
        sum = MatMul(by_token, numbers)
        whole = Cast<to = 7>(sum)
        mask = Unsqueeze(attention_mask, one)
        length = ReduceSum(mask, two)
        both = Add(whole, length)
        next = Mod(both, seven)
        chosen = Equal(next, tokens)
        column = Unsqueeze(input_ids, two)
        extents = Shape(column)
        each = Expand(chosen, extents)
        logits = Cast<to = 1>(each)
      })"));
  std::vector<size_t> ids = {3, 1, 4};
  std::string expected;
  while (ids.size() < 23) {
    size_t sum = ids.size();
    for (size_t i = 0; i < ids.size(); ++i) sum += i * ids[i];
    expected += std::to_string(ids.emplace_back(sum % 7)) + "\n";
  }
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
