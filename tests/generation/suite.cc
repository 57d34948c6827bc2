#include "tests/generation/suite.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/generation/decoder.h"
#include "tests/generation/porter.h"
#include "tests/support/helpers.h"

namespace braid::test {

void GenerationTest::SetUp() {
  const auto is_target = [](const DeviceInfo& info) {
    return info.available && info.name == GetParam().device;
  };
  if (std::ranges::none_of(ListDevices(), is_target)) GTEST_SKIP() << "needs " << GetParam().device;
  GetParam().before();
}

void GenerationTest::TearDown() {
  if (!IsSkipped()) GetParam().after();
}

namespace {

constexpr Decoder kDecoders[] = {{Decoder::kTraced, 2, 2},
                                 {Decoder::kTraced, 6, 1},
                                 {Decoder::kCompiled, 3, 2},
                                 {Decoder::kCompiled, 1, 1},
                                 {Decoder::kOperator, 2, 2}};

std::string NameOf(const Decoder& decoder) {
  return absl::StrCat("style ", static_cast<int>(decoder.style), ", groups ", decoder.groups);
}

SessionOptions Options(int streams = 3) {
  return {.devices = GenerationTest::GetParam().device, .threads = 2, .streams = streams};
}

Session Open(const Graph& graph, int streams = 3) {
  return Must(Session::Create(graph, Options(streams)));
}

std::vector<int64_t> ShapeOf(const Tensor& x) { return {x.shape().begin(), x.shape().end()}; }

Tensor First(const Tensor& x, int64_t tokens) { return Must(x.Slice(2, 0, tokens)); }

struct Call {
  TensorMap inputs;
  TensorMap outputs;
};

Call InPlace(const Decoder& decoder, const Tensor& keys, const Tensor& values, int64_t past,
             int64_t count) {
  Call call{decoder.Inputs(past, count), {}};
  call.inputs.Set("past_k", First(keys, past));
  call.inputs.Set("past_v", First(values, past));
  call.outputs = {{"y", Must(Tensor::Allocate(kFloat32, ShapeOf(call.inputs["q"])))},
                  {"present_k", First(keys, past + count)},
                  {"present_v", First(values, past + count)}};
  return call;
}

void ExpectReference(const Decoder& decoder, const Tensor& y, int64_t past, int64_t count) {
  const std::vector<double> expected = decoder.Reference(past, count);
  ASSERT_EQ(y.size(), std::ssize(expected));
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(y.values<float>()[i], expected[i], 1e-5) << "after " << past << " tokens";
  }
}

TEST_P(GenerationTest, ACacheGrowsInPlaceWithTheBitsOfOneThatIsCopied) {
  constexpr int64_t kCapacity = 24;
  const Porter porter;
  for (const Decoder& decoder : kDecoders) {
    SCOPED_TRACE(NameOf(decoder));
    const Session session = Open(decoder.Build());
    const Session copying = Open(decoder.Build(), 1);
    // The same shapes come again, at other addresses.
    std::vector<Tensor> kept;
    for (int round = 0; round < 3; ++round) {
      const Tensor unused = decoder.Tokens('u', 0, kCapacity);
      const Tensor keys = kept.emplace_back(porter.Put(unused));
      const Tensor values = kept.emplace_back(porter.Put(unused));
      int64_t past = 0;
      for (int64_t count : {1, 1, 5, 1, 15, 1}) {
        Call call = InPlace(decoder, keys, values, past, count);
        ASSERT_TRUE(Succeeds(session.RunInto(call.inputs, call.outputs)));
        ExpectReference(decoder, call.outputs["y"], past, count);

        call.inputs.Set("past_k", decoder.Tokens('k', 0, past));
        call.inputs.Set("past_v", decoder.Tokens('v', 0, past));
        past += count;
        for (const char* name : {"present_k", "present_v"}) {
          call.outputs.Set(name, porter.Get(call.outputs[name]));
        }
        EXPECT_TRUE(SameBits(call.outputs, Must(copying.Run(call.inputs))));
        EXPECT_EQ(ToVector(call.outputs["present_k"]), ToVector(decoder.Tokens('k', 0, past)));
        EXPECT_EQ(ToVector(porter.Get(Must(values.Slice(2, past, kCapacity)))),
                  ToVector(decoder.Tokens('u', past, kCapacity)));
      }
    }
  }
}

TEST_P(GenerationTest, Decoding256TokensBuildsAtMost8Plans) {
  const Porter porter;
  for (const Decoder& decoder : kDecoders) {
    SCOPED_TRACE(NameOf(decoder));
    const int64_t prompt = decoder.batch == 1 ? 1 : 9;
    const int64_t total = prompt + 256;
    const Session session = Open(decoder.Build());
    const Tensor keys = porter.Put(decoder.Tokens('u', 0, total));
    const Tensor values = porter.Put(decoder.Tokens('u', 0, total));
    Call call;
    for (int64_t past = 0, count = prompt; past < total; past += count, count = 1) {
      call = InPlace(decoder, keys, values, past, count);
      ASSERT_TRUE(Succeeds(session.RunInto(call.inputs, call.outputs)));
    }
    ExpectReference(decoder, call.outputs["y"], total - 1, 1);
    EXPECT_LE(session.plans_built(), 8);
  }
}

TEST_P(GenerationTest, NoStepCopiesThePast) {
  constexpr int64_t kPast = 500;
  const Porter porter;
  for (const Decoder& decoder : kDecoders) {
    SCOPED_TRACE(NameOf(decoder));
    const auto session = Must(engine::RankSession::Create(engine::Access::Source(decoder.Build()),
                                                          Options(), engine::LinkedBackends()));
    const Tensor keys = porter.Put(decoder.Tokens('k', 0, 2 * kPast));
    const Tensor values = porter.Put(decoder.Tokens('v', 0, 2 * kPast));
    const int64_t past_bytes = First(keys, kPast).bytes();
    // The most bytes that any step but a product moves, or that any temporary holds.
    const auto most_bytes = [&](const Call& call, bool in_place) {
      const RunOptions options;
      const auto run = Must(session->Bind(call.inputs, call.outputs, nullptr, {options}));
      // Binding has put no stand-in between.
      EXPECT_TRUE(!in_place || (run.frame->binding.input_data(4) == keys.data() &&
                                run.frame->binding.output_data(1) == keys.data()));
      const engine::Workload& workload = run.executable->program.workload;
      int64_t most = 0;
      for (const engine::Task& task : workload.tasks) {
        if (task.op.ends_with("MatMul") || task.op == "FusedAttention") continue;
        most = std::max(most, static_cast<int64_t>(task.bytes_moved));
      }
      for (const engine::Storage& storage : workload.storages) {
        if (storage.kind == engine::BufferKind::kTemporary && !storage.name.ends_with("scratch")) {
          most = std::max(most, storage.bytes);
        }
      }
      return most;
    };
    Call call = InPlace(decoder, keys, values, kPast, 1);
    EXPECT_LT(most_bytes(call, true), past_bytes);
    call.outputs.Set("present_k", First(porter.Put(decoder.Tokens('u', 0, 2 * kPast)), kPast + 1));
    EXPECT_GE(most_bytes(call, false), past_bytes);
  }
}

TEST_P(GenerationTest, ACacheMayLieOnTheHost) {
  const Decoder decoder;
  const Session session = Open(decoder.Build());
  const Tensor keys = decoder.Tokens('u', 0, 8);
  const Tensor values = decoder.Tokens('u', 0, 8);
  for (int64_t past = 0; past < 8; past += 2) {
    const Call call = InPlace(decoder, keys, values, past, 2);
    ASSERT_TRUE(Succeeds(session.RunInto(call.inputs, call.outputs)));
    ExpectReference(decoder, call.outputs["y"], past, 2);
  }
}

TEST_P(GenerationTest, ThePastMayHaveOtherReadersAndThePresentOtherNames) {
  GraphBuilder g;
  const Value past = g.Input("past", kFloat32, {1, 2, "past", 1});
  const Value x = g.Input("x", kFloat32, {1, 2, "seq", 1});
  g.Output("early", g.Op("Neg", {past}));
  const Value present = g.Concat({past, x, past}, 2);
  g.Output("present", present);
  g.Output("again", present);
  g.Output("late", g.Add(past, past));
  const Session session = Open(Must(g.Build()));
  const Porter porter;
  const Tensor cache = porter.Put(Floats({1, 2, 6, 1}, {1, 2, 0, 0, 0, 0, 3, 4, 0, 0, 0, 0}));
  const auto room = [](int64_t n) { return Must(Tensor::Allocate(kFloat32, {1, 2, n, 1})); };
  const TensorMap outputs = {
      {"early", room(2)}, {"present", First(cache, 5)}, {"again", room(5)}, {"late", room(2)}};
  ASSERT_TRUE(Succeeds(
      session.RunInto({{"past", First(cache, 2)}, {"x", Floats({1, 2, 1, 1}, {8, 9})}}, outputs)));
  EXPECT_EQ(ToVector(porter.Get(cache)), (std::vector<float>{1, 2, 8, 1, 2, 0, 3, 4, 9, 3, 4, 0}));
  EXPECT_EQ(ToVector(outputs["again"]), (std::vector<float>{1, 2, 8, 1, 2, 3, 4, 9, 3, 4}));
  EXPECT_EQ(ToVector(outputs["early"]), (std::vector<float>{-1, -2, -3, -4}));
  EXPECT_EQ(ToVector(outputs["late"]), (std::vector<float>{2, 4, 6, 8}));
}

TEST_P(GenerationTest, EveryOtherOverlapIsRefused) {
  const Porter porter;
  const Tensor cache = porter.Put(RandomFloats({1, 2, 8, 4}, 1));
  const Tensor fresh = RandomFloats({1, 2, 1, 4}, 2);
  enum Form { kAppends, kPrepends, kChangesThePast };
  const auto run = [&](Form form, const Tensor& x, const Tensor& present) {
    GraphBuilder g;
    const Value past = g.Input("past", kFloat32, {1, 2, "past", 4});
    const Value more = g.Input("x", kFloat32, {1, 2, 1, 4});
    const Value kept = form == kChangesThePast ? g.Relu(past) : past;
    g.Output("present", form == kPrepends ? g.Concat({more, kept}, 2) : g.Concat({kept, more}, 2));
    return Open(Must(g.Build()))
        .RunInto({{"past", First(cache, 3)}, {"x", x}}, {{"present", present}});
  };
  constexpr auto kInvalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(Succeeds(run(kAppends, fresh, First(cache, 4))));
  EXPECT_TRUE(Fails(run(kPrepends, fresh, First(cache, 4)), kInvalid, "overlap"));
  EXPECT_TRUE(Fails(run(kChangesThePast, fresh, First(cache, 4)), kInvalid, "overlap"));
  EXPECT_TRUE(Fails(run(kAppends, fresh, Must(cache.Slice(2, 1, 5))), kInvalid, "overlap"));
  EXPECT_TRUE(Fails(run(kAppends, First(cache, 1), First(cache, 4)), kInvalid, "overlap"));
  EXPECT_TRUE(Fails(run(kAppends, fresh, First(cache, 3)), kInvalid, "but its buffer is"));
  const Tensor packed =
      Must(Tensor::BorrowOn(GetParam().device, kFloat32, {1, 2, 4, 4}, cache.data()));
  EXPECT_TRUE(Fails(run(kAppends, fresh, packed), kInvalid, "overlap"));
}

TEST_P(GenerationTest, SlicesServeAsAnyInputAndOutputEvenOfALoop) {
  const Porter porter;
  for (bool loops : {false, true}) {
    GraphBuilder g;
    const Value x = g.Input("x", kFloat32, {1, 2, 2, 1});
    const auto twice = [&](Value /*index*/, const std::vector<Value>& carried) {
      return GraphBuilder::Iteration{{g.Add(carried[0], carried[0])}};
    };
    g.Output("y", loops ? g.Loop(g.Constant(Int64s({}, {2})), {}, {x}, twice)[0]
                        : g.Mul(x, g.Scalar(4)));
    const Session session = Open(Must(g.Build()));
    for (float first : {2.0F, 7.0F, 9.0F}) {
      const Tensor from = porter.Put(Floats({1, 2, 3, 1}, {1, first, 3, 4, 5, 6}));
      const Tensor to = porter.Put(Floats({1, 2, 3, 1}, {0, 0, -1, 0, 0, -1}));
      ASSERT_TRUE(
          Succeeds(session.RunInto({{"x", Must(from.Slice(2, 1, 3))}}, {{"y", First(to, 2)}})));
      EXPECT_EQ(ToVector(porter.Get(to)), (std::vector<float>{4 * first, 12, -1, 20, 24, -1}));
    }
  }
}

// Here head h is matrix h % 2, where a group's would be h / 3. The scale varies too.
TEST_P(GenerationTest, AScaleStaysWhereMovingItWouldChangeTheResult) {
  GraphBuilder g;
  const auto half = [&](Value x) { return g.Cast(x, kFloat16); };
  const Value present =
      g.Concat({half(g.Input("past", kFloat32, {1, 1})), half(g.Input("x", kFloat32, {1, 1}))}, 0);
  const Value cache = g.Input("cache", kFloat16, {1, 1});
  const Value grown = g.Concat({cache, present}, 0);
  const Value q = g.Input("q", kFloat32, {1, 3});
  const Value scaled = g.Mul(grown, half(g.Scalar(0x1p-12F)));
  const Value bits = g.Op("BitCast", {g.Mul(grown, half(g.Scalar(0.5F)))}, {{"to", kBFloat16}});
  g.Output("grown", grown);
  g.Output("tiny", g.Cast(g.MatMul(half(q), scaled), kFloat32));
  g.Output("bits", g.Cast(g.MatMul(g.Cast(q, kBFloat16), bits), kFloat32));
  const uint16_t zero = 0;
  const TensorMap outputs = Must(Open(Must(g.Build()))
                                     .Run({{"cache", Must(Tensor::Borrow(kFloat16, {1, 1}, &zero))},
                                           {"past", Floats({1, 1}, {4096})},
                                           {"x", Floats({1, 1}, {0})},
                                           {"q", Floats({1, 3}, {0, 0x1p-14F, 0})}}));
  EXPECT_EQ(ToVector(outputs["tiny"]), std::vector<float>{0x1p-14F});
  // The bits of 2,048 in float16 are those of 2^81 in bfloat16.
  EXPECT_EQ(ToVector(outputs["bits"]), std::vector<float>{0x1p67F});
}

TEST_P(GenerationTest, OnlyRepeatsByGroupAndScalarScalesAreMoved) {
  GraphBuilder g;
  const Value present =
      g.Concat({g.Input("past", kFloat32, {1, 2, 1, 1}), g.Input("x", kFloat32, {1, 2, 1, 1})}, 2);
  const Value q = g.Input("q", kFloat32, {1, 6, 1, 2});
  const Value tiled = g.Reshape(g.Op("Expand", {present, g.Ints({1, 3, 2, 2, 1})}), {1, 6, 2, 1});
  g.Output("present", present);
  g.Output("tiled", g.MatMul(q, tiled));
  g.Output("scaled", g.MatMul(q, g.Mul(tiled, g.Constant(Floats({2, 1}, {1, 10})))));
  g.Output("inverse", g.MatMul(q, g.Div(g.Scalar(8), tiled)));
  const TensorMap outputs = Must(Open(Must(g.Build()))
                                     .Run({{"past", Floats({1, 2, 1, 1}, {1, 4})},
                                           {"x", Floats({1, 2, 1, 1}, {2, 8})},
                                           {"q", Floats({1, 6, 1, 2}, std::vector(12, 1.0F))}}));
  EXPECT_EQ(ToVector(outputs["tiled"]), (std::vector<float>{3, 12, 3, 12, 3, 12}));
  EXPECT_EQ(ToVector(outputs["scaled"]), (std::vector<float>{21, 84, 21, 84, 21, 84}));
  EXPECT_EQ(ToVector(outputs["inverse"]), (std::vector<float>{12, 3, 12, 3, 12, 3}));
}

}  // namespace
}  // namespace braid::test
