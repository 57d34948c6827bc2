// Pack, Unpack and DequantizePacked.

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// Writes a row's groups one bit at a time.
std::vector<Real> NaivePack(const std::vector<Real>& codes, int64_t radix, int64_t group,
                            size_t word_bits) {
  std::vector<bool> stream;
  for (int64_t first = 0; first < std::ssize(codes); first += group) {
    uint64_t field = 0;
    uint64_t largest = 0;
    for (int64_t i = first + group - 1; i >= first; --i) {
      field = field * radix + (i < std::ssize(codes) ? static_cast<uint64_t>(codes[i]) : 0);
      largest = largest * radix + radix - 1;
    }
    for (; largest > 0; largest /= 2, field /= 2) stream.push_back(field % 2 == 1);
  }
  std::vector<Real> words((stream.size() + word_bits - 1) / word_bits);
  for (size_t i = 0; i < stream.size(); ++i) {
    if (stream[i]) words[i / word_bits] += std::ldexp(1.0L, static_cast<int>(i % word_bits));
  }
  return words;
}

Array CountOf(int64_t count) { return Array::Of(kInt64, {}, {static_cast<Real>(count)}); }

TEST(PackingTest, EveryWidthPacksAndUnpacksAlongAnyAxis) {
  conformance::Random random(5);
  // A radix and a group size. A group of 0 stands for the attribute `bits`.
  std::vector<Shape> forms = {{3, 5}, {3, 39}, {256, 7}, {2, 62}, {5, 1}, {10, 3}, {2, 32}};
  for (int bits = 1; bits <= 8; ++bits) forms.push_back({1 << bits, 0});
  for (const Shape& form : forms) {
    for (const DType word : {kUInt8, kUInt32}) {
      const int64_t axis = random.Int(0, 2);
      Shape shape = {2, 1, 3};
      shape[axis] = random.OneIn(10) ? 0 : random.Int(1, 90);
      const Array codes =
          Array::Generate(kUInt8, shape, [&](const Shape&) { return random.Int(0, form[0] - 1); });
      const auto packed_row = [&](Shape i) {
        std::vector<Real> row;
        for (i[axis] = 0; i[axis] < shape[axis]; ++i[axis]) row.push_back(codes[i]);
        return NaivePack(row, form[0], std::max<int64_t>(form[1], 1), 8 * DTypeSize(word));
      };
      Shape packed = shape;
      packed[axis] = std::ssize(packed_row({0, 0, 0}));
      const Array words =
          Array::Generate(word, packed, [&](const Shape& i) { return packed_row(i)[i[axis]]; });
      Attributes attributes = {{"radix", form[0]}, {"group_size", form[1]}};
      if (form[1] == 0) attributes = {{"bits", std::ilogb(form[0])}};
      attributes["axis"] = axis - 3;
      SCOPED_TRACE(engine::ShapeToString(form));
      EXPECT_TRUE(Gives({"Unpack", {words, CountOf(shape[axis])}, attributes}, {codes}));
      attributes["output_type"] = int64_t{word};
      EXPECT_TRUE(Gives({"Pack", {codes}, attributes}, {words}));
    }
  }
}

TEST(PackingTest, BadAttributesAndCodesAreRefused) {
  const Array byte = Array::Of(kUInt8, {1}, {243});
  const Attributes trits = {{"radix", 3}, {"group_size", 5}};
  const std::pair<NodeCall, const char*> cases[] = {
      {{"Pack", {byte}}, "needs either bits"},
      {{"Pack", {byte}, {{"radix", 3}}}, "needs either bits"},
      {{"Pack", {byte}, {{"bits", 2}, {"radix", 3}, {"group_size", 5}}}, "needs either bits"},
      {{"Pack", {byte}, {{"bits", 9}}}, "from 1 to 8"},
      {{"Pack", {byte}, {{"radix", 3}, {"group_size", 40}}}, "from 1 to 39"},
      {{"Pack", {byte}, {{"bits", 8}, {"output_type", int64_t{kInt32}}}}, "uint8 or uint32"},
      {{"Pack", {byte}, {{"bits", 7}}}, "out of range"},
      {{"Unpack", {byte, CountOf(5)}, trits}, "out of range"},
      {{"Unpack", {byte, CountOf(6)}, trits}, "Unpack"},
      {{"Unpack", {byte, CountOf(-1)}, trits}, "Unpack"},
  };
  for (const auto& [call, text] : cases) EXPECT_TRUE(IsRefused(call, text)) << text;
}

NodeCall Dequantizing(const std::string& format, const std::vector<int64_t>& shape, int64_t bytes) {
  std::minstd_rand random(1);
  return {"DequantizePacked",
          {Array::Generate(kUInt8, {bytes}, [&](const Shape&) { return random() / 256 % 256; })},
          {{"format", "gguf:" + format}, {"shape", shape}}};
}

TEST(PackingTest, EveryGgufFormatAgreesWithOnnxsReference) {
  const struct {
    const char* format;
    int64_t elements;
    int64_t bytes;
    // For each of two blocks, the sum of y[i] sin(i + 1) by the Python reference of ONNX 1.24.
    Real digests[2];
  } cases[] = {
      {"q1_0", 128, 18, {810.89554, 26391.035}},
      {"q2_0", 64, 18, {-529.32376, -20306.091}},
      {"q4_0", 32, 18, {4814.3961, 10440.968}},
      {"q4_1", 32, 20, {1694.7708, 12959.761}},
      {"q5_0", 32, 22, {-3288.6939, 340262.04}},
      {"q5_1", 32, 24, {-374.14767, 0.0015401898}},
      {"q8_0", 32, 34, {62109.739, -5.7819913}},
      {"q8_1", 32, 36, {-21583.212, 342.60253}},
      {"q2_k", 256, 84, {-3.4420507, -6.8662999}},
      {"q3_k", 256, 110, {270141.26, -141.95491}},
      {"q4_k", 256, 144, {582103.71, -116540.73}},
      {"q5_k", 256, 176, {195166.07, -8901.6857}},
      {"q6_k", 256, 210, {466653.91, 90.651967}},
      {"q8_k", 256, 292, {-4.5616844e+13, 1.6043942e-16}},
      {"iq4_nl", 32, 18, {69281.113, 213961.25}},
      {"iq4_xs", 256, 136, {1979607.7, 385024.65}},
      {"tq1_0", 256, 54, {-81.489642, 21628.514}},
      {"tq2_0", 256, 66, {0.00033921617, -0.054124197}},
      {"mxfp4", 32, 17, {8.5033146e+18, -8.860148e+31}},
      {"nvfp4", 64, 36, {-129.53271, 116.01344}},
  };
  for (const auto& [format, elements, bytes, digests] : cases) {
    for (const Told told : kEveryTelling) {
      const Array y = Must(RunNode(Dequantizing(format, {2, elements}, 2 * bytes), 1, told))[0];
      ASSERT_EQ(y.shape, (Shape{2, elements}));
      for (const int64_t block : {0, 1}) {
        Real digest = 0;
        for (int64_t i = 0; i < elements; ++i) digest += y[{block, i}] * std::sin(i + 1.0L);
        EXPECT_LE(std::abs(digest / digests[block] - 1), 1e-5) << format;
      }
    }
  }
}

TEST(PackingTest, BadFormatsAndSizesAreRefused) {
  EXPECT_TRUE(IsRefused(Dequantizing("Q4_0", {32}, 18), "is not a format"));
  EXPECT_TRUE(IsRefused(Dequantizing("iq2_xs", {256}, 74), "is not supported yet"));
  EXPECT_TRUE(IsRefused(Dequantizing("q4_0", {2, 16}, 18), "multiple of 32"));
  EXPECT_TRUE(IsRefused(Dequantizing("q4_0", {}, 18), "multiple of 32"));
  EXPECT_TRUE(IsRefused(Dequantizing("q4_0", {-1, 32}, 18), "negative"));
  EXPECT_TRUE(IsRefused(Dequantizing("q4_0", {32}, 19), "[18]"));
}

}  // namespace
}  // namespace braid::test
