// ONNX Runtime's matmuls by weights in blocks.

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "tests/operators/runner.h"

namespace braid::test {
namespace {

// The numbers of each row of a matrix, with the first in the low bits of a byte.
Array PackedLowFirst(const Array& numbers, int64_t bits) {
  const int64_t count = numbers.shape[1];
  const int64_t each = 8 / bits;
  return Array::Generate(
      kUInt8, {numbers.shape[0], (count + each - 1) / each}, [&](const Shape& i) {
        Real byte = 0;
        for (int64_t k = i[1] * each; k < std::min(count, (i[1] + 1) * each); ++k) {
          byte += std::ldexp(numbers[{i[0], k}], static_cast<int>(k % each * bits));
        }
        return byte;
      });
}

class MatMulNBitsTest : public testing::Test {
 protected:
  enum Zeros { kMiddle, kPacked, kFractional };
  enum Groups { kImplied, kInOrder, kShuffled, kUneven };

  struct Form {
    int64_t bits = 4;
    int64_t block = 16;
    int64_t depth = 40;
    Zeros zeros = kMiddle;
    Groups groups = kImplied;
    DType dtype = kFloat32;
  };

  static constexpr int64_t kColumns = 5;

  Array PerhapsFlat(Array x) {
    if (random_.OneIn(2)) x.shape = {std::ssize(x.values)};
    return x;
  }

  // Sets `call_` and `expected_`.
  void Draw(const Form& form) {
    const auto [bits, block, depth, zero_kind, group_kind, dtype] = form;
    const int64_t blocks = (depth + block - 1) / block;
    const Real levels = std::ldexp(1, static_cast<int>(bits));
    const Array a = random_.Independent(dtype, {2, random_.Int(1, 3), depth}, -1, 1);
    const Array steps = random_.Independent(kUInt8, {kColumns, blocks * block}, 0, levels - 1);
    const Array scales = random_.Independent(dtype, {kColumns, blocks}, -1 / levels, 1 / levels);
    const Array zeros =
        random_.Independent(zero_kind == kPacked ? kUInt8 : dtype, scales.shape, 0, levels - 1);
    const Array bias = random_.Independent(dtype, {kColumns}, -1, 1);
    const bool has_bias = random_.OneIn(2);
    const Shape shuffled = random_.Permutation(static_cast<int>(depth));
    const Array groups = Array::Generate(kInt32, {depth}, [&](const Shape& i) -> Real {
      if (form.groups == kUneven) return random_.Int(0, blocks - 1);
      const int64_t group = (form.groups == kShuffled ? shuffled[i[0]] : i[0]) / form.block;
      return group;
    });
    expected_ = Array::Generate(dtype, {2, a.shape[1], kColumns}, [&](const Shape& i) {
      Real sum = has_bias ? bias[{i[2]}] : 0;
      for (int64_t k = 0; k < form.depth; ++k) {
        const Shape own = {i[2], static_cast<int64_t>(groups[{k}])};
        const Real zero = form.zeros == kMiddle ? levels / 2 : zeros[own];
        sum += a[{i[0], i[1], k}] * (steps[{i[2], k}] - zero) * scales[own];
      }
      return sum;
    });
    Array weights = PackedLowFirst(steps, bits);
    weights.shape = {kColumns, blocks, block * bits / 8};
    call_ = {"com.microsoft.MatMulNBits",
             {a, weights, PerhapsFlat(scales), {}, {}, {}},
             {{"K", depth}, {"N", kColumns}, {"bits", bits}, {"block_size", block}}};
    if (zero_kind != kMiddle) {
      call_.inputs[3] = PerhapsFlat(zero_kind == kPacked ? PackedLowFirst(zeros, bits) : zeros);
    }
    if (group_kind != kImplied) call_.inputs[4] = groups;
    if (has_bias) call_.inputs[5] = bias;
  }

  conformance::Random random_{14};
  NodeCall call_;
  Array expected_;
};

TEST_F(MatMulNBitsTest, EveryWidthZeroPointAndOrderOfRows) {
  for (const int64_t bits : {2, 4, 8}) {
    for (const Zeros zeros : {kMiddle, kPacked, kFractional}) {
      for (const Groups groups : {kImplied, kInOrder, kShuffled, kUneven}) {
        const int64_t block = int64_t{16} << random_.Int(0, 1);
        const int64_t depth = random_.OneIn(2) ? block * random_.Int(1, 3) : random_.Int(1, 80);
        Draw({bits, block, depth, zeros, groups});
        EXPECT_TRUE(Gives(call_, {expected_}, 1e-5)) << bits << " " << zeros << " " << groups;
      }
    }
  }
}

TEST_F(MatMulNBitsTest, InFloat16) {
  for (const Zeros zeros : {kMiddle, kPacked, kFractional}) {
    Draw({.zeros = zeros, .dtype = kFloat16});
    EXPECT_TRUE(Gives(call_, {expected_}, 5e-3)) << zeros;
  }
}

TEST_F(MatMulNBitsTest, OnlyLevelFourMayRoundTheInput) {
  Draw({.block = 32, .depth = 64});
  for (int64_t level = 0; level <= 4; ++level) {
    call_.attributes["accuracy_level"] = level;
    // Each of 64 terms may be off by half of 1/127, times a weight of at most 1/2.
    EXPECT_TRUE(Gives(call_, {expected_}, level == 4 ? 64 / 508.0 : 1e-5)) << level;
  }
}

TEST_F(MatMulNBitsTest, MalformedNodesAreRefused) {
  Draw({.zeros = kPacked});
  const auto with = [&](const std::string& name, int64_t value) {
    NodeCall call = call_;
    call.attributes[name] = value;
    return call;
  };
  const auto given = [&](int index, DType dtype, const Shape& shape, Real value = 1) {
    NodeCall call = call_;
    call.inputs[index] = random_.Independent(dtype, shape, value, value);
    return call;
  };
  EXPECT_TRUE(IsRefused(with("bits", 3), "(com.microsoft.MatMulNBits): bits is 3"));
  EXPECT_TRUE(IsRefused(with("block_size", 24), "must be a power of 2"));
  EXPECT_TRUE(IsRefused(with("block_size", 8), "of at least 16"));
  EXPECT_TRUE(IsRefused(with("block_size", 0), "block_size 0 is out of range"));
  EXPECT_TRUE(IsRefused(with("accuracy_level", 5), "accuracy_level is 5"));
  EXPECT_TRUE(IsRefused(with("weight_prepacked", 1), "weight_prepacked is not supported"));
  EXPECT_TRUE(IsRefused(with("K", 41), "41"));
  EXPECT_TRUE(IsRefused(given(1, kUInt8, {5, 3, 16}), "must be [5, 3, 8]"));
  EXPECT_TRUE(IsRefused(given(1, kInt8, {5, 3, 8}), "must be uint8"));
  EXPECT_TRUE(IsRefused(given(2, kFloat32, {14}), "must be [15]"));
  EXPECT_TRUE(IsRefused(given(2, kFloat32, {3, 5}), "must be [5, 3]"));
  EXPECT_TRUE(IsRefused(given(2, kFloat16, {5, 3}), "the scales are float16"));
  EXPECT_TRUE(IsRefused(given(3, kUInt8, {5, 3}), "must be [5, 2]"));
  EXPECT_TRUE(IsRefused(given(3, kInt32, {5, 2}), "the zero points are int32"));
  EXPECT_TRUE(IsRefused(given(4, kInt32, {39}), "must be [40]"));
  EXPECT_TRUE(IsRefused(given(4, kInt32, {40}, 3), "out of range"));
  EXPECT_TRUE(IsRefused(given(4, kInt32, {40}, -1), "out of range"));
  EXPECT_TRUE(IsRefused(given(5, kFloat32, {4}), "must be [5]"));
}

TEST(MatMulBnb4Test, BlocksRunOnAcrossColumns) {
  // Three columns of 7. The second block starts at the third row of the last, and the last byte is
  // half used.
  const Array codes =
      Array::Of(kUInt8, {11}, {0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef, 0x3b, 0xf0, 0x5f});
  const Array eye = Array::Generate(kFloat32, {7, 7}, [](const Shape& i) { return i[0] == i[1]; });
  // FP4's magnitudes over 12, and the quantiles of a normal distribution.
  const Real magnitudes[] = {0, 0.0625, 8, 12, 4, 6, 2, 3};
  const Real quantiles[] = {-1,     -0.6962, -0.5251, -0.3949, -0.2844, -0.1848, -0.0911, 0,
                            0.0796, 0.1609,  0.2461,  0.3379,  0.4407,  0.5626,  0.7230,  1};
  for (const int64_t type : {0, 1}) {
    const Array weights = Array::Generate(kFloat32, {7, 3}, [&](const Shape& i) {
      const int64_t at = i[1] * 7 + i[0];
      const int code = (static_cast<int>(codes[{at / 2}]) >> (at % 2 == 0 ? 4 : 0)) % 16;
      const Real fp4 = magnitudes[code % 8] / (code < 8 ? 12 : -12);
      return (type == 0 ? fp4 : quantiles[code]) * (at < 16 ? 0.5 : 2);
    });
    NodeCall call = {"com.microsoft.MatMulBnb4",
                     {eye, codes, Array::Of(kFloat32, {2}, {0.5, 2})},
                     {{"K", 7}, {"N", 3}, {"block_size", 16}, {"quant_type", type}}};
    EXPECT_TRUE(Gives(call, {weights}, 1e-4));
    call.inputs[2] = Array::Of(kFloat32, {1}, {1});
    EXPECT_TRUE(IsRefused(call, "must be [2]"));
  }
}

}  // namespace
}  // namespace braid::test
