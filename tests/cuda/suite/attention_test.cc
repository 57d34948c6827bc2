// FusedAttention's routes and knobs, on inputs whose result is known exactly.

#include "tests/conformance/attention.h"

#include <cmath>
#include <string>
#include <vector>

#include "tests/cuda/fixture.h"
#include "tests/cuda/knobs.h"
#include "tests/cuda/products.h"

namespace braid::cuda::test {
namespace {

using conformance::kInfinity;
using conformance::kNaN;

struct Sizes {
  int64_t heads;  // That share their keys and values.
  int64_t rows;
  int64_t keys;
  int64_t depth;
  int64_t width;
};

// Each query matches one key so much better than any other that it gets just that key's value. An
// element that a lane takes from the wrong place then changes the result outright.
struct Lookup {
  static constexpr int64_t kBatch = 2;

  Lookup(DType dtype, const Sizes& sizes, conformance::Random& random) {
    const auto& [heads, rows, keys, depth, width] = sizes;
    // A key's signs spell its number, in bits that are spread over the whole head.
    const Shape bit_of = random.Permutation(static_cast<int>(depth));
    const auto sign = [&](int64_t key, int64_t i) { return (key >> (bit_of[i] % 10)) % 2 * 2 - 1; };
    const auto wanted = [&](const Shape& at) { return (at[0] + 5 * at[1] + 37 * at[2]) % keys; };
    const Array q = Array::Generate(dtype, {kBatch, heads, rows, depth},
                                    [&](const Shape& at) { return sign(wanted(at), at[3]); });
    const Array k = Array::Generate(dtype, {kBatch, 1, depth, keys},
                                    [&](const Shape& at) { return sign(at[3], at[2]); });
    const Array v = random.Independent(dtype, {kBatch, 1, keys, width}, 1, 2);
    expected = Array::Generate(dtype, {kBatch, heads, rows, width},
                               [&](const Shape& at) { return v[{at[0], 0, wanted(at), at[3]}]; });
    call = {"FusedAttention",
            {Input::Ordered(q, {0, 2, 1, 3}), Input::Ordered(k, {0, 1, 3, 2}), Input::RowMajor(v)},
            {{"scale", 64.0F}, {"fill", 0.0F}, {"zero_nans", 0}},
            {engine::TensorDesc::RowMajor(dtype, expected.shape)}};
  }

  Call call;
  Array expected;
};

class AttentionTest : public CudaTest {
 protected:
  Array With(const Knobs& knobs, const Call& call, int64_t misalignment = 0) {
    TunedDevice tuned(device(), knobs);
    return Must(ComputeOn(tuned, call, {.misalignment = misalignment}));
  }

  const std::vector<Knobs> routes_ = {
      {},
      {{"attention_cudnn", 0}},
      {{"attention_cudnn", 0}, {"attention_tiled", 0}},
      {{"attention_cudnn", 1}},
      {{"attention_cudnn", 0}, {"attention_warps", 8}, {"attention_parts", 1}},
      {{"attention_cudnn", 0}, {"attention_warps", 3}, {"attention_parts", 2}}};
};

// The host model has its own tensor cores, so only a GPU shows that the real ones agree.
using CompiledOnlyAttentionTest = AttentionTest;

TEST_F(CompiledOnlyAttentionTest, LanesPutEveryElementInItsPlace) {
  for (DType dtype : {kFloat32, kFloat16, kBFloat16}) {
    for (const Sizes& sizes : {Sizes{2, 67, 131, 64, 64}, Sizes{3, 1, 300, 128, 120},
                               Sizes{1, 17, 65, 21, 13}, Sizes{2, 5, 9, 136, 24}}) {
      const Lookup lookup(dtype, sizes, random_);
      for (const Knobs& knobs : routes_) {
        SCOPED_TRACE(lookup.call.Describe() + testing::PrintToString(knobs));
        EXPECT_EQ(With(knobs, lookup.call).values, lookup.expected.values);
      }
      for (const int64_t cudnn : {0, 1}) {
        EXPECT_EQ(With({{"attention_cudnn", cudnn}}, lookup.call, /*misalignment=*/1).values,
                  lookup.expected.values);
      }
    }
  }
}

TEST_F(AttentionTest, EveryRouteTakesAFloat32MaskAndSettlesRowsOfNaNs) {
  constexpr int64_t kKeys = 256;
  // By row: two keys, far apart; all alike and beyond float16; none; a NaN; an infinity.
  const Array mask = Array::Generate(kFloat32, {5, kKeys}, [](const Shape& at) {
    const Real rows[] = {at[1] == 70 || at[1] == 250 ? 0 : -kInfinity, -3.4e38L, -kInfinity,
                         at[1] == 200 ? kNaN : 0, at[1] == 3 ? kInfinity : 0};
    return rows[at[0]];
  });
  for (DType dtype : {kFloat32, kFloat16, kBFloat16}) {
    const Array v = Array::Generate(dtype, {kKeys, 8}, [](const Shape& at) { return at[0]; });
    for (int zero_nans : {0, 1}) {
      const Call call = {"FusedAttention",
                         {Filled(dtype, {5, 8}, 1), Filled(dtype, {8, kKeys}, 1),
                          Input::RowMajor(v), Input::RowMajor(mask)},
                         {{"scale", 1.0F}, {"fill", 0.0F}, {"zero_nans", zero_nans}},
                         {engine::TensorDesc::RowMajor(dtype, {5, 8})}};
      for (const Knobs& knobs : routes_) {
        SCOPED_TRACE(call.Describe() + testing::PrintToString(knobs));
        const std::vector<Real> y = With(knobs, call).values;
        EXPECT_EQ(y[0], 160);
        EXPECT_EQ(y[8], 127.5);
        for (int i = 16; i < 40; ++i) EXPECT_TRUE(zero_nans ? y[i] == 0 : std::isnan(y[i]));
      }
    }
  }
}

// Heads of 8, so that a real cuDNN has few graphs to compile. With `hazards`, masks hide whole rows
// and keys are not finite.
Call RandomAttention(DType dtype, const Shape& batch, bool hazards, conformance::Random& random) {
  namespace attention = conformance::attention;
  const auto anyhow = [&](const Array& array) { return Input::Anyhow(array, random); };
  const auto values = [&](const Shape& heads, int64_t rows, int64_t columns) {
    return random.Independent(dtype, attention::With(heads, rows, columns), -1, 1);
  };
  const Shape scores = attention::With(batch, random.Int(1, 9), random.Int(1, 64));
  const int64_t keys = scores.back();
  const Shape shared = random.Narrowed(batch);
  Array k = values(shared, 8, keys);
  if (hazards && random.OneIn(2)) k.values[random.Int(0, keys - 1)] = kNaN;
  Input q = anyhow(values(batch, scores.end()[-2], 8));
  Input v = anyhow(values(random.OneIn(4) ? batch : shared, keys, 8));
  Call call = attention::AttentionCall(q, anyhow(k), v);
  call.outputs = {engine::TensorDesc::RowMajor(dtype, q.array.shape)};
  const std::vector<float> levels = {-INFINITY, -3.4e38F, -1e30F, -3};
  if (!random.OneIn(3)) {
    const Real hidden = random.Pick(levels);
    const DType type = random.OneIn(2) ? dtype : kFloat32;
    const Array seen = random.Values(kBool, random.Narrowed(scores), 0, 1);
    call.inputs[attention::kMask] = anyhow(Array::Generate(type, seen.shape, [&](const Shape& at) {
      return seen[at] != 0 || (!hazards && (at.empty() || at.back() == 0)) ? random.Uniform(-1, 1)
                                                                           : hidden;
    }));
  }
  if (random.OneIn(2)) {
    call.inputs[attention::kKeep] = anyhow(random.Values(kBool, random.Narrowed(scores), 0, 1));
    call.attributes["fill"] = random.Pick(levels);
  }
  call.attributes[random.OneIn(2) ? "zero_nans" : "zero_empty_rows"] = random.Int(0, 1);
  if (random.OneIn(3)) {
    call.attributes["is_causal"] = 1;
    call.attributes["window"] = random.OneIn(2) ? 0 : random.Int(1, 20);
  }
  for (const int input : {attention::kOffsets, attention::kLengths}) {
    if (!random.OneIn(4)) continue;
    call.inputs[input] =
        anyhow(random.Independent(kInt64, attention::With(shared, 1, 1), -2, keys + 2));
  }
  return call;
}

TEST_F(AttentionTest, CudnnFollowsEveryKindOfMaskAndLimit) {
  const Shape batches[] = {{}, {3}, {3, 2}, {1, 2, 2}};
  for (int round = 0; round < 200; ++round) {
    const DType dtype = round % 8 < 4 ? kFloat16 : kBFloat16;
    const Shape& batch = batches[round % 4];
    const Call call = RandomAttention(dtype, batch, /*hazards=*/random_.OneIn(2), random_);
    const Array expected = conformance::attention::Attended(call, batch);
    const Array y = With({{"attention_cudnn", 1}}, call);
    for (size_t i = 0; i < y.values.size(); ++i) {
      // The weights are rounded and so is the result.
      const Real error = std::abs(y.values[i] - expected.values[i]);
      ASSERT_TRUE(std::isnan(expected.values[i]) ? std::isnan(y.values[i])
                                                 : error <= conformance::Epsilon(dtype))
          << "round " << round << ", " << call.Describe() << ": element " << i << " is "
          << y.values[i] << ", not " << expected.values[i];
    }
  }
}

TEST_F(AttentionTest, SkippingTilesThatAMaskHidesChangesNoBit) {
  constexpr int64_t kTokens = 150;
  for (DType dtype : {kFloat32, kFloat16}) {
    for (const Real hidden : {-kInfinity, -3.4e38L, -1e4L}) {
      const auto values = [&](const Shape& shape) {
        return Input::RowMajor(random_.Independent(dtype, shape, -1, 1));
      };
      // Causal, and the second sequence is padded on the left.
      const Array mask = Array::Generate(kFloat32, {2, 1, kTokens, kTokens}, [&](const Shape& at) {
        return at[3] <= at[2] && at[3] >= 70 * at[0] ? 0 : hidden;
      });
      Call call = {"FusedAttention",
                   {values({2, 2, kTokens, 8}), values({2, 1, 8, kTokens}),
                    values({2, 1, kTokens, 8}), Input::RowMajor(mask)},
                   {{"scale", 0.5F}, {"fill", 0.0F}, {"zero_nans", 1}},
                   {engine::TensorDesc::RowMajor(dtype, {2, 2, kTokens, 8})}};
      // A NaN in the last key clears all its rows, though nearly all hide it.
      if (hidden == -kInfinity && dtype == kFloat32) call.inputs[1]->array.values.back() = kNaN;
      for (const int64_t parts : {1, 2}) {
        const auto run = [&](int64_t survey) {
          return With({{"attention_cudnn", 0},
                       {"attention_warps", 3},
                       {"attention_parts", parts},
                       {"attention_survey", survey}},
                      call)
              .values;
        };
        EXPECT_EQ(run(1), run(0)) << call.Describe();
      }
    }
  }
}

TEST_F(AttentionTest, TheTiledKernelReadsNoTileBeyondItsLimits) {
  constexpr int64_t kKeys = 256;
  for (DType dtype : {kFloat32, kFloat16, kBFloat16}) {
    // The queries are tokens 128 and 129, and each sees itself and the one before.
    const Array v = Array::Generate(dtype, {kKeys, 1}, [](const Shape& at) {
      return at[0] >= 64 && at[0] < 130 ? static_cast<Real>(at[0] - 64) : kNaN;
    });
    const Call call = {
        "FusedAttention",
        {Filled(dtype, {2, 8}, 1),
         Filled(dtype, {8, kKeys}, 1),
         Input::RowMajor(v),
         {},
         {},
         {},
         Filled(kInt64, {1, 1}, 130)},
        {{"scale", 1.0F}, {"fill", 0.0F}, {"zero_nans", 0}, {"is_causal", 1}, {"window", 2}},
        {engine::TensorDesc::RowMajor(dtype, {2, 1})}};
    for (const int64_t parts : {1, 4}) {
      EXPECT_EQ(With({{"attention_parts", parts}}, call).values, (std::vector<Real>{63.5, 64.5}));
    }
  }
}

TEST_F(AttentionTest, ScoresGoThroughScratchOnlyForWideHeads) {
  const auto prepare = [&](const Sizes& sizes) {
    return Must(Prepare(device(), Lookup(kFloat32, sizes, random_).call));
  };
  const Preparation encoder = prepare({3, 128, 128, 64, 64});
  EXPECT_EQ(encoder.scratch_bytes, 0);
  EXPECT_TRUE(encoder.outputs[0].IsDense(Shape{0, 2, 1, 3}));
  // One row of many keys is cut into parts, which each leave a row of the result.
  EXPECT_EQ(prepare({1, 1, 1024, 16, 16}).scratch_bytes, 2 * 16 * (16 + 2) * 4);
  EXPECT_GE(prepare({3, 128, 128, 72, 64}).scratch_bytes, 2 * 3 * 128 * 128 * 4);
}

}  // namespace
}  // namespace braid::cuda::test
