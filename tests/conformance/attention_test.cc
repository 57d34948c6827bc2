#include "tests/conformance/attention.h"

#include <cmath>
#include <utility>
#include <vector>

#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance::attention {
namespace {

// For factors within 1, and scores within a few units.
constexpr Tolerance kTolerance = {8, 1};

TEST_P(Conformance, AttentionWithAnyBatchMasksAndLayouts) {
  if (!braid::test::HasKernel(*device_, "FusedAttention"))
    GTEST_SKIP() << "the device does not fuse";
  for (int round = 0; round < 100; ++round) {
    const auto extent = [&] { return random_.Int(1, random_.OneIn(3) ? 3 : 21); };
    const auto values = [&](const Shape& shape) {
      return Anyhow(random_.Values(kFloat32, shape, -1, 1));
    };
    Shape batch(random_.Int(0, 3));
    for (int64_t& count : batch) count = random_.Int(1, 3);
    const Shape scores = With(batch, extent(), extent());
    const int64_t depth = extent();
    const Shape shared = random_.Narrowed(batch);
    Input q = values(With(batch, scores[batch.size()], depth));
    Input k = values(With(shared, depth, scores.back()));
    Input v = values(With(random_.OneIn(4) ? batch : shared, scores.back(), extent()));
    Call call = AttentionCall(std::move(q), std::move(k), std::move(v));
    if (random_.OneIn(2)) call.inputs[kMask] = values(random_.Narrowed(scores));
    if (random_.OneIn(2)) {
      call.inputs[kKeep] = Anyhow(random_.Values(kBool, random_.Narrowed(scores), 0, 1));
    }
    EXPECT_TRUE(Computes(call, {Attended(call, batch)}, kTolerance));
  }
}

TEST_P(Conformance, AttentionOfEncodersAndDecoders) {
  if (!braid::test::HasKernel(*device_, "FusedAttention"))
    GTEST_SKIP() << "the device does not fuse";
  struct Sizes {
    int64_t heads;  // That share their keys and values.
    int64_t queries;
    int64_t keys;
    int64_t depth;
  };
  for (const auto& [heads, queries, keys, depth] :
       {Sizes{1, 101, 70, 16}, Sizes{1, 1, 1100, 32}, Sizes{3, 1, 130, 80}, Sizes{1, 7, 530, 8}}) {
    const Shape batch = {2, heads};
    const auto values = [&](const Shape& shape, const Shape& order) {
      return Input::Ordered(random_.Independent(kFloat32, shape, -1, 1), order);
    };
    Input q = values(With(batch, queries, depth), {2, 0, 1, 3});
    Input k = values({2, 1, depth, keys}, {3, 0, 1, 2});
    Input v = values({2, 1, keys, depth}, {2, 0, 1, 3});
    const Call call = AttentionCall(std::move(q), std::move(k), std::move(v));
    EXPECT_TRUE(Computes(call, {Attended(call, batch)}, kTolerance));
  }
}

TEST_P(Conformance, AttentionOfRowsThatAreMaskedWholeOrNotFinite) {
  if (!braid::test::HasKernel(*device_, "FusedAttention"))
    GTEST_SKIP() << "the device does not fuse";
  for (int64_t keys : {5, 40}) {
    const auto values = [&](const Shape& shape) {
      return Input::RowMajor(random_.Independent(kFloat32, shape, -1, 1));
    };
    Call call = AttentionCall(values({7, 8}), values({8, keys}), values({keys, 3}));
    call.inputs[kMask] = Input::RowMajor(Array::Generate(kFloat32, {7, keys}, [](const Shape& at) {
      const Real rows[] = {at[1] == 4 ? 0 : -kInfinity, -3.4e38L, -kInfinity, at[1] == 2 ? kNaN : 0,
                           at[1] == 3 ? kInfinity : 0,  0,        0};
      return rows[at[0]];
    }));
    // A key that is dropped hides its NaN.
    call.inputs[1]->array.values[1] = kNaN;
    call.inputs[kKeep] = Input::RowMajor(Array::Generate(
        kBool, {7, keys}, [](const Shape& at) { return at[1] != 1 && at[0] != 6; }));
    for (float fill : {-1e4F, -INFINITY}) {
      for (int zero_nans : {0, 1}) {
        call.attributes["fill"] = fill;
        call.attributes["zero_nans"] = zero_nans;
        EXPECT_TRUE(Computes(call, {Attended(call, {})}, kTolerance));
      }
    }
  }
}

TEST_P(Conformance, AttentionWithinCausalLimitsWindowsAndLengths) {
  for (int round = 0; round < 60; ++round) {
    const Shape batch = {2, random_.Int(1, 3)};
    const int64_t queries = random_.OneIn(3) ? 1 : random_.Int(2, random_.OneIn(2) ? 5 : 50);
    const int64_t keys = random_.Int(0, random_.OneIn(2) ? 20 : 200);
    // The widest takes another route on a GPU.
    const int64_t depth = random_.Pick(std::vector<int64_t>{0, 5, 5, 16, 16, 16, 72});
    const Shape shared = {random_.OneIn(4) ? 1 : 2, random_.OneIn(2) ? 1 : batch[1]};
    const auto values = [&](const Shape& shape, const Shape& order) {
      return Input::Ordered(random_.Independent(kFloat32, shape, -1, 1), order);
    };
    Input q = values(With(batch, queries, depth), {0, 2, 1, 3});
    Input k = values(With(shared, depth, keys), {0, 1, 3, 2});
    Input v = values(With(shared, keys, random_.OneIn(2) ? 16 : 3), {0, 1, 2, 3});
    Call call = AttentionCall(std::move(q), std::move(k), std::move(v));
    call.attributes["scale"] = 0.25F;
    call.attributes["fill"] = -INFINITY;
    call.attributes["zero_empty_rows"] = int64_t{!random_.OneIn(4)};
    if (!random_.OneIn(4)) {
      call.attributes["is_causal"] = 1;
      if (random_.OneIn(2)) call.attributes["window"] = random_.Int(1, 70);
    }
    for (int input : {kOffsets, kLengths}) {
      if (random_.OneIn(2)) continue;
      call.inputs[input] = Anyhow(random_.Independent(kInt64, {2, 1, 1, 1}, -4, keys + 4));
    }
    if (random_.OneIn(3)) {
      call.inputs[kKeep] = Anyhow(random_.Values(kBool, {2, 1, 1, keys}, 0, 1));
    }
    if (random_.OneIn(3)) call.inputs[kMask] = values({queries, keys}, {0, 1});
    EXPECT_TRUE(Computes(call, {Attended(call, batch)}, kTolerance));
  }
}

TEST_P(Conformance, AttentionGivesTheSameWhetherOrNotItSkipsWhatAMaskHides) {
  enum Hazard { kNone, kNanKey, kInfiniteValue, kHugeKey, kNanQuery, kBlindRows, kHazards };
  constexpr int64_t kQueries = 40;
  constexpr int64_t kKeys = 200;
  for (int round = 0; round < 6 * kHazards; ++round) {
    const int hazard = round % kHazards;
    const bool selects = round / kHazards % 2 == 0;
    const Real hidden = std::vector<Real>{-kInfinity, -3.4e38L, -1e4}[round / kHazards / 2];
    const auto values = [&](const Shape& shape) {
      return Input::RowMajor(random_.Independent(kFloat32, shape, -1, 1));
    };
    Call call = AttentionCall(values({2, kQueries, 4}), values({4, kKeys}), values({kKeys, 3}));
    // A band of keys, which leaves the first and the last to no query.
    const auto is_seen = [&](const Shape& at) {
      return at[1] >= 70 + at[0] && at[1] < 85 + at[0] && (hazard != kBlindRows || at[0] >= 26);
    };
    call.inputs[selects ? kKeep : kMask] = Input::RowMajor(
        Array::Generate(selects ? kBool : kFloat32, {kQueries, kKeys}, [&](const Shape& at) {
          return selects ? static_cast<Real>(is_seen(at)) : (is_seen(at) ? 0 : hidden);
        }));
    call.attributes["fill"] = static_cast<float>(hidden);
    call.attributes["zero_nans"] = int64_t{random_.OneIn(2)};
    const int64_t far = random_.OneIn(2) ? 0 : kKeys - 1;
    if (hazard == kNanKey) call.inputs[1]->array.values[far] = kNaN;
    if (hazard == kInfiniteValue) call.inputs[2]->array.values[3 * far] = kInfinity;
    if (hazard == kHugeKey) call.inputs[1]->array.values[far] = 0x1p40;
    if (hazard == kNanQuery) call.inputs[0]->array.values[5] = kNaN;
    // A row of -10000s keeps only a few digits of its scores.
    const bool is_coarse = hazard == kBlindRows && hidden == -1e4 && !selects;
    EXPECT_TRUE(Computes(call, {Attended(call, {2})}, is_coarse ? Tolerance{8, 1e3} : kTolerance))
        << "round " << round;
  }
}

}  // namespace
}  // namespace braid::conformance::attention
