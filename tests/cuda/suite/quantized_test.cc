// The forms of the quantized operators that CUDA takes beyond those of the conformance suite.

#include "tests/conformance/quantized.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/ops/fused_operands.h"

namespace braid::conformance {
namespace {

using engine::NBitsOperand;
using engine::QuantizedOperand;

TEST_P(Conformance, NBitsMatMulIn16Bits) {
  for (int round = 0; round < 48; ++round) {
    const BlockWeights weights{.bits = int64_t{2} << round % 3,
                               .block_size = int64_t{16} << random_.Int(0, 2),
                               .dtype = round % 4 == 0 ? kBFloat16 : kFloat16};
    const Shape a = {random_.Int(1, 18), random_.Int(1, 150)};
    EXPECT_TRUE(Keeps(DrawNBitsMatMul(a, random_.Int(1, 50), weights, random_)));
  }
}

// As the scales of a float16 node are, once it has been widened.
TEST_P(Conformance, NBitsMatMulWithWeightsThatAreNotConstant) {
  for (int rows = 1; rows < 20; ++rows) {
    QuantizedCase made = DrawNBitsMatMul({rows, 70}, 21, {}, random_);
    for (std::optional<Input>& input : made.call.inputs) {
      if (input) input = Anyhow(input->array);
    }
    EXPECT_TRUE(Keeps(made));
  }
}

TEST_P(Conformance, QuantizedMatMulOfAFloatByAnyWeights) {
  for (int round = 0; round < 12; ++round) {
    const IntegerFactors factors{.a = kFloat32, .b = kByteTypes[round % 2]};
    EXPECT_TRUE(Keeps(DrawQuantizedMatMul({1 + 3 * round, 45}, 19, factors, random_)));
  }
}

TEST_P(Conformance, QuantizedMatMulGivesNaNsForARowThatIsNotFinite) {
  const Array a = Array::Of(kFloat32, {4, 2}, {1, kNaN, 1, kInfinity, -kInfinity, 1, 0, 255});
  Call call{"QuantizedMatMul",
            {Input::RowMajor(a), Input::Constant(Array::Of(kInt8, {2, 1}, {3, 2}))},
            {{"activation", "none"}}};
  call.inputs.resize(QuantizedOperand::kBScale);
  call.inputs.emplace_back(Input::Constant(Array::Of(kFloat32, {}, {1})));
  EXPECT_TRUE(Computes(call, {Array::Of(kFloat32, {4, 1}, {kNaN, kNaN, kNaN, 510})}));
}

TEST_P(Conformance, QuantizedConvOnThreeAxes) {
  for (int round = 0; round < 24; ++round) {
    const IntegerLayer layer{Sliding::Draw(3, random_), random_.Int(1, 5), random_.Int(1, 5), 2,
                             1 + round % 2};
    EXPECT_TRUE(Keeps(DrawQuantizedConv(layer, IntegerFactors::Draw(random_), random_)));
  }
}

TEST_P(Conformance, QuantizedSumsOfNoTermsAreZero) {
  for (int round = 0; round < 6; ++round) {
    const IntegerFactors factors = IntegerFactors::Draw(random_);
    EXPECT_TRUE(Keeps(DrawQuantizedMatMul({3, 0}, 5, factors, random_)));
    for (const int64_t groups : {1, 2}) {
      const IntegerLayer padding{Sliding::Square(0, 4, 1, 1, 1), 3, 4, 1, groups};
      EXPECT_TRUE(Keeps(DrawQuantizedConv(padding, factors, random_)));
    }
    EXPECT_TRUE(Keeps(DrawNBitsMatMul({1 + 4 * round, 0}, 5, {}, random_)));
  }
  EXPECT_TRUE(
      Computes({"DynamicQuantizeLinear", {Input::RowMajor({kFloat32, {0, 3}})}},
               {{kUInt8, {0, 3}}, Array::Of(kFloat32, {}, {1}), Array::Of(kUInt8, {}, {0})}));
}

TEST_P(Conformance, OddQuantizedMatMulsAreLeftToTheDecomposition) {
  const auto is_supported = [&](int input, const Input& changed) {
    QuantizedCase made = DrawQuantizedMatMul({3, 4}, 5, {}, random_);
    made.call.inputs[input] = changed;
    return IsSupported(*device_, made.call, made.expected);
  };
  const auto weights = [&](const Shape& shape) { return random_.Independent(kInt8, shape, 0, 9); };
  EXPECT_TRUE(is_supported(QuantizedOperand::kB, Input::Constant(weights({4, 5}))));
  EXPECT_FALSE(is_supported(QuantizedOperand::kB, Input::RowMajor(weights({4, 5}))));
  EXPECT_FALSE(is_supported(QuantizedOperand::kB, Input::Constant(weights({2, 4, 5}))));
  // 2^17 products of -128 and -128 would overflow.
  EXPECT_FALSE(is_supported(QuantizedOperand::kB, Input::Constant(weights({1 << 17, 1}))));
  EXPECT_FALSE(is_supported(QuantizedOperand::kAScale,
                            Input::Constant(random_.Independent(kFloat32, {3}, 1, 2))));
}

TEST_P(Conformance, QuantizedProductsKeepNarrowWeightsAndBoundTheirScratch) {
  constexpr int64_t kMostScratch = int64_t{32} << 20;
  // Preparing reads the elements of constants only.
  const auto variable = [](DType dtype, const Shape& shape) {
    return Input::RowMajor({dtype, shape});
  };
  Call conv{"QuantizedConv",
            {variable(kUInt8, {32, 64, 224, 224}),
             Input::Constant(random_.Independent(kInt8, {64, 64, 3, 3}, -9, 9))},
            Sliding::Square(224, 224, 3, 1, 1).ToAttributes(),
            {engine::TensorDesc::RowMajor(kInt32, {32, 64, 224, 224})}};
  conv.attributes["group"] = 1;
  conv.attributes["activation"] = "none";
  const Preparation unfolded = Prepare(*device_, conv).value();
  EXPECT_LE(unfolded.scratch_bytes, kMostScratch);
  EXPECT_EQ(unfolded.inputs[QuantizedOperand::kB].packed.value().bytes.size(), 64 * (64 * 9 + 4));

  for (const int64_t rows : {1, 512}) {
    const Call head{"FusedMatMulNBits",
                    {variable(kFloat32, {rows, 4096}), variable(kUInt8, {128'000, 128, 16}),
                     std::nullopt, std::nullopt, variable(kFloat32, {128'000, 128})},
                    {{"K", 4096}, {"bits", 4}, {"block_size", 32}, {"activation", "none"}},
                    {engine::TensorDesc::RowMajor(kFloat32, {rows, 128'000})}};
    const Preparation prepared = Prepare(*device_, head).value();
    EXPECT_LE(prepared.scratch_bytes, rows == 1 ? 0 : kMostScratch);
    EXPECT_FALSE(prepared.inputs[NBitsOperand::kB].copied);
  }
}

}  // namespace
}  // namespace braid::conformance
