// What the CPU kernels promise beyond their results, which the conformance suite checks.

#include <algorithm>
#include <cmath>
#include <memory>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/simd/rows.h"
#include "tests/kernels/samples.h"

namespace braid::conformance {
namespace {

using engine::TensorDesc;

class CpuKernels : public testing::Test {
 protected:
  Preparation Prepared(const Call& call) { return Prepare(*device_, call).value(); }

  const std::unique_ptr<engine::Device> device_ = cpu::CpuBackend().open(0, {.threads = 3}).value();
};

TEST_F(CpuKernels, ConcurrentLaunchesOfOneKernelGiveTheSameBits) {
  constexpr int kCallers = 3;
  for (const Sample& sample : Samples()) {
    SCOPED_TRACE(sample.call.Describe());
    const Preparation prepared = Prepared(sample.call);
    const auto bind = [&] { return BoundCall::Bind(*device_, sample.call, prepared, {}).value(); };
    const auto alone = bind();
    ASSERT_TRUE(alone->Launch().ok());
    const std::vector<Real> expected = alone->Outputs()[0].values;

    std::vector<std::unique_ptr<BoundCall>> calls(kCallers);
    for (auto& call : calls) call = bind();
    {
      std::vector<std::jthread> callers;
      callers.reserve(kCallers);
      for (const auto& call : calls) {
        callers.emplace_back([&call] {
          for (int i = 0; i < 3; ++i) EXPECT_TRUE(call->Launch().ok());
        });
      }
    }
    for (const auto& call : calls) {
      EXPECT_TRUE(call->CheckBounds().ok());
      EXPECT_TRUE(call->Outputs()[0].values == expected);
    }
  }
}

TEST_F(CpuKernels, OnePackingServesEveryShape) {
  const std::pair<Call, Call> pairs[] = {
      {MatMulCall({1, 90}, {90, 140}, true), MatMulCall({600, 90}, {90, 140}, true)},
      {WindowCall({3, 40, 70, 1, 1}), WindowCall({30, 40, 70, 1, 1})},
      {WindowCall({8, 24, 70, 3, 1}), WindowCall({41, 24, 70, 3, 1})},
      {WindowCall({20, 32, 64, 3, 2}), WindowCall({24, 32, 64, 3, 2})}};
  for (const auto& [small, large] : pairs) {
    SCOPED_TRACE(large.Describe());
    const auto first = Prepared(small).inputs[1].packed;
    const auto second = Prepared(large).inputs[1].packed;
    ASSERT_TRUE(first && second);
    EXPECT_EQ(first->layout, second->layout);
    EXPECT_TRUE(first->bytes == second->bytes);
  }
}

TEST_F(CpuKernels, BroadcastMatMulNeitherCopiesNorExpands) {
  const Preparation few = Prepared(MatMulCall({4, 1, 40, 33}, {1, 4, 33, 70}, false));
  const Preparation many = Prepared(MatMulCall({64, 1, 40, 33}, {1, 32, 33, 70}, false));
  EXPECT_FALSE(many.inputs[0].copied);
  EXPECT_FALSE(many.inputs[1].copied);
  EXPECT_EQ(many.scratch_bytes, few.scratch_bytes);
}

TEST_F(CpuKernels, AttentionHeadsComeOutInterleavedAsTheyWentIn) {
  const Shape interleaved = {0, 2, 1, 3};
  for (int64_t batch : {1, 2}) {
    Call call = MatMulCall({batch, 3, 20, 20}, {batch, 3, 20, 16}, false);
    call.inputs[1] = Input::Ordered(call.inputs[1]->array, interleaved);
    // An axis of extent 1 may have any stride.
    if (batch == 1) call.inputs[1]->strides[0] = 0;
    EXPECT_TRUE(Prepared(call).outputs[0].IsDense(interleaved)) << call.Describe();
  }
}

TEST_F(CpuKernels, AttentionFindsTheKeysThatAMaskLeavesToABand) {
  constexpr int64_t kKeys = 200;
  std::vector<float> mask(2 * kKeys, -10000);
  std::fill(mask.begin() + 32, mask.begin() + 50, 0.0F);
  std::fill(mask.begin() + kKeys + 40, mask.begin() + kKeys + 96, -1.0F);
  const auto [range, gap] = cpu::simd::Rows().find_unmasked(
      {.rows = 2, .columns = kKeys, .mask = {mask.data(), kKeys, 1}});
  EXPECT_EQ(range.begin, 32);
  EXPECT_EQ(range.end, 96);
  EXPECT_EQ(gap, 9999);
  EXPECT_TRUE(portable::MaySkipHidden(gap, 0.125F, 64, 10, 10, 1e30F));
  EXPECT_FALSE(portable::MaySkipHidden(gap, 0.125F, 64, 25, 25, 1));
}

TEST_F(CpuKernels, AttentionKeepsOnlyBandsOfItsScores) {
  constexpr int64_t kLength = 1024;
  const Input x = Input::RowMajor(Filled({kLength, 8}));
  const Call call{"FusedAttention",
                  {x, Input::RowMajor(Filled({8, kLength})), x},
                  {{"scale", 1.0F}, {"fill", 0.0F}, {"zero_nans", 0}},
                  {TensorDesc::RowMajor(kFloat32, x.array.shape)}};
  EXPECT_LT(Prepared(call).scratch_bytes, kLength * kLength * 4 / 2);
}

// With the best instruction set, and with the baseline, which emulates the instructions.
class CpuBFloat16 : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static bool Rounds() { return GetParam() == HWY_SSE2 || __builtin_cpu_supports("avx512bf16"); }

  static std::vector<Real> Compute(DType operand_type, const Call& call) {
    const auto device =
        cpu::CpuBackend().open(0, {.threads = 2, .operand_type = operand_type}).value();
    const Preparation prepared = Prepare(*device, call).value();
    const auto bound = BoundCall::Bind(*device, call, prepared, {}).value();
    EXPECT_TRUE(bound->Launch().ok());
    EXPECT_TRUE(bound->CheckBounds().ok());
    return bound->Outputs()[0].values;
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, CpuBFloat16, testing::Values(0, HWY_SSE2));

TEST_P(CpuBFloat16, RoundsBothFactorsAndSumsInFloat32) {
  for (Call call : {MatMulCall({1, 33}, {33, 17}, true), MatMulCall({50, 1101}, {1101, 70}, true),
                    WindowCall({9, 40, 24, 1, 1}), WindowCall({9, 5, 24, 3, 2})}) {
    SCOPED_TRACE(call.Describe());
    const std::vector<Real> actual = Compute(kBFloat16, call);
    for (std::optional<Input>& input : call.inputs) {
      if (!Rounds()) break;
      for (Real& value : input->array.values) value = Round(kBFloat16, value);
    }
    const std::vector<Real> expected = Compute(kFloat32, call);
    // Rounding the factors moves these sums by ten times as much, or more.
    for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 2e-4) << i;
  }
}

// These round what they have made of their operands.
TEST_P(CpuBFloat16, CoversWinogradAndAttention) {
  const auto attention = [](int64_t queries, int64_t keys, int64_t depth, int64_t width,
                            int causal) {
    return Call{
        "FusedAttention",
        {Input::RowMajor(Filled({2, queries, depth})), Input::RowMajor(Filled({2, depth, keys})),
         Input::RowMajor(Filled({2, keys, width}))},
        {{"scale", 0.25F}, {"fill", 0.0F}, {"zero_nans", 0}, {"is_causal", causal}},
        {TensorDesc::RowMajor(kFloat32, {2, queries, width})}};
  };
  for (const Call& call : {WindowCall({13, 34, 70, 3, 1}), attention(9, 1, 32, 5, 0),
                           attention(30, 1027, 33, 70, 0), attention(211, 211, 64, 19, 1)}) {
    SCOPED_TRACE(call.Describe());
    const std::vector<Real> actual = Compute(kBFloat16, call);
    const std::vector<Real> exact = Compute(kFloat32, call);
    Real error = 0;
    Real size = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      error += (actual[i] - exact[i]) * (actual[i] - exact[i]);
      size += exact[i] * exact[i];
    }
    // bfloat16 rounds by up to 2^-8.
    EXPECT_LT(std::sqrt(error / size), 0x1p-7);
    EXPECT_EQ(std::sqrt(error / size) > 0x1p-12, Rounds());
  }
}

TEST_F(CpuKernels, ChannelsLastPassesThroughWithoutACopy) {
  const Input x = Input::ChannelsLast(Filled({1, 20, 9, 9}));
  const Call scale{"Mul",
                   {Input::Constant(Filled({20, 1, 1})), x},
                   {},
                   {TensorDesc::RowMajor(kFloat32, x.array.shape)}};
  for (Call call : {scale, WindowCall({9, 20, 0, 3, 2}), WindowCall({9, 20, 24, 1, 1}),
                    WindowCall({9, 20, 24, 3, 1}), WindowCall({9, 20, 24, 5, 2})}) {
    SCOPED_TRACE(call.Describe());
    call.outputs[0] = TensorDesc::RowMajor(kFloat32, call.outputs[0].shape);
    const Preparation prepared = Prepared(call);
    EXPECT_TRUE(prepared.outputs[0].IsDense(engine::ChannelsLastOrder(4)));
    for (const Preparation::InputUse& use : prepared.inputs) EXPECT_FALSE(use.copied);
  }
}

TEST_F(CpuKernels, FusedProductsOverwriteOnlyTheirResidual) {
  for (const Sample& sample : Samples()) {
    if (sample.call.op != "FusedMatMul" && sample.call.op != "FusedConv") continue;
    const Preparation prepared = Prepared(sample.call);
    for (int i = 0; i < 4; ++i)
      EXPECT_EQ(prepared.inputs[i].in_place, i == 3) << sample.call.Describe();
  }
}

}  // namespace
}  // namespace braid::conformance
