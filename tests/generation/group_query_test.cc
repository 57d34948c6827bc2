// GroupQueryAttention's KV cache, in one buffer and in two.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/generation/porter.h"
#include "tests/generation/suite.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

constexpr int64_t kQueryHeads = 4;
constexpr int64_t kKvHeads = 2;
constexpr int64_t kHeadSize = 8;

Graph GroupQueryLayer() {
  GraphBuilder g;
  const auto tokens = [&](const char* name, int64_t heads) {
    return g.Input(name, kFloat32, {2, "tokens", heads * kHeadSize});
  };
  const auto past = [&](const char* name) {
    return g.Input(name, kFloat32, {2, kKvHeads, "past", kHeadSize});
  };
  const std::vector<Value> results = g.MultiOutputOp(
      "com.microsoft.GroupQueryAttention",
      {tokens("q", kQueryHeads), tokens("k", kKvHeads), tokens("v", kKvHeads), past("past_k"),
       past("past_v"), g.Input("last", kInt64, {2}), g.Input("total", kInt64, {1}),
       g.Constant(RandomFloats({600, 4}, 1)), g.Constant(RandomFloats({600, 4}, 2))},
      3, {{"num_heads", kQueryHeads}, {"kv_num_heads", kKvHeads}, {"do_rotary", 1}});
  g.Output("y", results[0]);
  g.Output("present_k", results[1]);
  g.Output("present_v", results[2]);
  return Must(g.Build());
}

// All but the past, for sequences that then have these lengths.
TensorMap GroupQueryInputs(int64_t tokens, int64_t first, int64_t second) {
  const int64_t total = std::max(first, second);
  return {{"q", RandomFloats({2, tokens, kQueryHeads * kHeadSize}, 3 * total)},
          {"k", RandomFloats({2, tokens, kKvHeads * kHeadSize}, 3 * total + 1)},
          {"v", RandomFloats({2, tokens, kKvHeads * kHeadSize}, 3 * total + 2)},
          {"last", Int64s({2}, {first - 1, second - 1})},
          {"total", Int64s({1}, {total})}};
}

// NaNs, which must reach no result.
Tensor UnwrittenCache(int64_t capacity) {
  return Floats({2, kKvHeads, capacity, kHeadSize},
                std::vector<float>(2 * kKvHeads * capacity * kHeadSize, NAN));
}

TensorMap GroupQueryOutputs(const TensorMap& inputs, const Tensor& keys, const Tensor& values) {
  const auto shape = inputs["q"].shape();
  return {{"y", Must(Tensor::Allocate(kFloat32, {shape.begin(), shape.end()}))},
          {"present_k", keys},
          {"present_v", values}};
}

TEST_P(GenerationTest, GroupQueryAttentionAppendsInPlaceWhatItWouldCopy) {
  constexpr int64_t kCapacity = 90;
  const Porter porter;
  const SessionOptions options = {.devices = GetParam().device, .threads = 2, .streams = 3};
  const Session session = Must(Session::Create(GroupQueryLayer(), options));
  // The past is the whole buffer, as ONNX Runtime shares it, or else a slice that grows.
  for (const bool whole : {true, false}) {
    const Tensor keys = porter.Put(UnwrittenCache(kCapacity));
    const Tensor values = porter.Put(UnwrittenCache(kCapacity));
    const auto first = [&](const Tensor& x, int64_t count) {
      return whole ? x : Must(x.Slice(2, 0, count));
    };
    TensorMap copied = {{"present_k", UnwrittenCache(0)}, {"present_v", UnwrittenCache(0)}};
    int64_t total = 0;
    for (const int64_t tokens : {70, 1, 1, 6, 1}) {
      SCOPED_TRACE(absl::StrCat("whole ", whole, " after ", total));
      const int64_t past = total;
      total += tokens;
      TensorMap inputs = GroupQueryInputs(tokens, total - 9, total);
      inputs.Set("past_k", copied["present_k"]);
      inputs.Set("past_v", copied["present_v"]);
      copied = Must(session.Run(inputs));

      inputs.Set("past_k", first(keys, past));
      inputs.Set("past_v", first(values, past));
      TensorMap outputs = GroupQueryOutputs(inputs, first(keys, total), first(values, total));
      if (past > 0) {
        // A bad length fails the run, and leaves the past as it was.
        TensorMap bad = inputs;
        bad.Set("last", Int64s({2}, {-1, total}));
        EXPECT_TRUE(Fails(session.RunInto(bad, outputs), StatusCode::kOutOfRange, "range"));
      }
      ASSERT_TRUE(Succeeds(session.RunInto(inputs, outputs)));
      outputs.Set("present_k", porter.Get(Must(keys.Slice(2, 0, total))));
      outputs.Set("present_v", porter.Get(Must(values.Slice(2, 0, total))));
      EXPECT_TRUE(SameBits(outputs, copied));
    }
    const std::vector<float> rest = ToVector(porter.Get(Must(keys.Slice(2, total, kCapacity))));
    EXPECT_TRUE(std::ranges::all_of(rest, [](float x) { return std::isnan(x); }));
  }
}

TEST_P(GenerationTest, GroupQueryAttentionMakesNoCopyOfASharedCache) {
  constexpr int64_t kLength = 500;
  const Porter porter;
  const auto session =
      Must(engine::RankSession::Create(engine::Access::Source(GroupQueryLayer()),
                                       {.devices = GetParam().device}, engine::LinkedBackends()));
  const Tensor keys = porter.Put(UnwrittenCache(2 * kLength));
  const Tensor values = porter.Put(UnwrittenCache(2 * kLength));
  TensorMap inputs = GroupQueryInputs(1, kLength, kLength);
  inputs.Set("past_k", keys);
  inputs.Set("past_v", values);
  const RunOptions options;
  const TensorMap outputs = GroupQueryOutputs(inputs, keys, values);
  const auto run = Must(session->Bind(inputs, outputs, nullptr, {options}));
  EXPECT_EQ(run.frame->binding.output_data(1), keys.data());
  const engine::Workload& workload = run.executable->program.workload;
  for (const engine::Task& task : workload.tasks) {
    if (task.op == "FusedAttention" || task.op == "FusedRotaryEmbedding") continue;
    EXPECT_LT(task.bytes_moved, static_cast<double>(keys.bytes()) / 4) << task.op;
  }
}

}  // namespace
}  // namespace braid::test
