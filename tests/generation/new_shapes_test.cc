// A session's first shapes go through the passes and the lowering of the whole graph, and later
// ones only through what has changed. The two must agree.

#include <algorithm>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/api/access.h"
#include "engine/plan/verifier.h"
#include "engine/session/rank_session.h"
#include "tests/generation/decoder.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Random = std::mt19937_64;

std::unique_ptr<engine::RankSession> Open(const Graph& graph) {
  return Must(engine::RankSession::Create(engine::Access::Source(graph), {.threads = 1},
                                          engine::LinkedBackends()));
}

std::string Text(const engine::Program& program) {
  std::string text;
  for (const engine::Storage& storage : program.workload.storages) {
    absl::StrAppend(&text, storage.name, " ", storage.kind, " ", storage.bytes, "\n");
  }
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const engine::Task& task = program.workload.tasks[i];
    absl::StrAppend(&text, program.steps[i].label, " ", task.flops, " ",
                    absl::StrJoin(task.in_place, ","));
    for (const auto* uses : {&task.reads, &task.writes}) {
      for (const engine::Use& use : *uses) {
        absl::StrAppend(&text, " ", use.storage, ":", use.offset, "+", use.bytes, "x", use.count);
      }
    }
    text += "\n";
  }
  return text;
}

// Some extents mostly creep up, as a cache's does, and sometimes jump to awkward values.
void Wander(std::vector<int64_t>& extents, Random& random) {
  if (random() % 3 > 0) {
    ++extents[0];
    return;
  }
  const size_t which = random() % extents.size();
  const std::vector<int64_t> awkward = {0, 1, 2, 3, 4, 5, 6, 7, 30, 62, 70};
  extents[which] = awkward[random() % (which == 0 ? awkward.size() : 8)];
}

void ExpectAgreement(const Graph& graph, std::vector<int64_t> extents,
                     const std::function<TensorMap(const std::vector<int64_t>&)>& inputs_for) {
  const std::unique_ptr<engine::RankSession> warm = Open(graph);
  Random random(extents.size());
  int accepted = 0;
  int refused = 0;
  for (int turn = 0; turn < 150; ++turn) {
    Wander(extents, random);
    TensorMap inputs = inputs_for(extents);
    if (random() % 8 == 0) {
      const auto& [name, tensor] = inputs.begin()[static_cast<int>(random() % inputs.size())];
      std::vector<int64_t> shape(tensor.shape().begin(), tensor.shape().end());
      shape[random() % shape.size()] = static_cast<int64_t>(random() % 4);
      inputs.Set(name, RandomFloats(shape, turn));
    }
    SCOPED_TRACE(absl::StrCat("turn ", turn, ": ", absl::StrJoin(extents, " ")));
    const std::unique_ptr<engine::RankSession> cold = Open(graph);
    const auto expected = cold->Compile(inputs);
    const auto actual = warm->Compile(inputs);
    ASSERT_EQ(actual.status(), expected.status());
    ++(actual.ok() ? accepted : refused);
    if (!actual.ok()) continue;
    ASSERT_EQ(Text((*actual)->program), Text((*expected)->program));
    ASSERT_TRUE(Succeeds(engine::Verify(warm->Describe(**actual, {}))));
    ASSERT_TRUE(SameBits(Must(warm->Run(inputs)), Must(cold->Run(inputs))));
  }
  EXPECT_GT(accepted, 20);
  EXPECT_GT(refused, 0);
}

TensorMap WithPast(const Decoder& decoder, int64_t past, int64_t count) {
  TensorMap inputs = decoder.Inputs(past, count);
  inputs.Set("past_k", decoder.Tokens('k', 0, past));
  inputs.Set("past_v", decoder.Tokens('v', 0, past));
  return inputs;
}

TEST(NewShapesTest, DecodersAgree) {
  for (Decoder::Style style : {Decoder::kTraced, Decoder::kCompiled, Decoder::kOperator}) {
    for (int64_t groups : {2, 6}) {
      SCOPED_TRACE(absl::StrCat("style ", style, ", ", groups, " groups"));
      ExpectAgreement(Decoder{style, groups}.Build(), {0, 1, 1}, [&](const auto& extents) {
        return WithPast({style, groups, extents[2]}, extents[0], extents[1]);
      });
    }
  }
}

// The mask settles how the batch is split, through Reshapes that fusion drops.
TEST(NewShapesTest, WindowedAttentionFollowsItsMaskThoughItsBatchStays) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"all", 7, 7});
  const Value mask = g.Input("mask", kFloat32, {"windows", 7, 7});
  const Value by_window = g.Concat({g.Ints({-1}), g.Op("Shape", {mask})}, 0);
  const Value masked = g.Add(g.Op("Reshape", {g.MatMul(x, x), by_window}), mask);
  g.Output("y", g.MatMul(g.Softmax(g.Reshape(masked, {-1, 7, 7})), x));
  const Graph graph = Must(g.Build());
  const std::unique_ptr<engine::RankSession> warm = Open(graph);
  for (int64_t windows : {10, 5, 15, 6, 2}) {
    const TensorMap inputs = {{"x", RandomFloats({30, 7, 7}, 0)},
                              {"mask", RandomFloats({windows, 7, 7}, 1)}};
    EXPECT_EQ(Must(warm->Compile(inputs))->program.workload.tasks[0].op, "FusedAttention");
    EXPECT_TRUE(SameBits(Must(warm->Run(inputs)), Must(Open(graph)->Run(inputs)))) << windows;
  }
}

// Equalities and bounds that no symbol states, of which some are in nodes that are dropped.
TEST(NewShapesTest, AssumptionsAgree) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"rows", "n"});
  const Value r = g.Input("r", kFloat32, {"other", "m"});
  const Value rows = g.Op("Shape", {x}, {{"end", 1}});
  const Value table = g.Op("Slice", {g.Constant(RandomFloats({72, 1}, 1)), g.Ints({0}), rows});
  const Value product = g.MatMul(g.Add(x, table), g.Op("Transpose", {x}));
  g.Reshape(r, {-1, 2});
  g.Output("sum", g.Add(g.Op("ReduceSum", {product, g.Ints({1})}), r));
  g.Output("residual", g.Relu(g.Add(g.MatMul(product, x), g.Op("ReduceSum", {r, g.Ints({1})}))));
  g.Output("mean", g.Div(x, g.Cast(rows, kFloat32)));
  g.Output("count", g.Div(g.Mul(rows, rows), rows));
  ExpectAgreement(Must(g.Build()), {1, 4, 2, 1}, [](const auto& extents) {
    return TensorMap{
        {"x", RandomFloats({extents[0], extents[1]}, 2)},
        {"r", RandomFloats({extents[3] % 2 == 0 ? 1 : extents[0], extents[2] / 2 * 2}, 3)}};
  });
}

TEST(NewShapesTest, AttributesThatFollowExtentsAgree) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"batch", 3, "height", "width"});
  const auto branch = [&](uint64_t seed) {
    return g.Relu(g.Op("Conv", {x, g.Constant(RandomFloats({16, 3, 3, 3}, seed))},
                       {{"auto_pad", "SAME_UPPER"}, {"strides", std::vector<int64_t>{2, 2}}}));
  };
  g.Output("y", g.Op("Flatten", {g.Concat({branch(1), branch(2)}, 1)}));
  ExpectAgreement(Must(g.Build()), {5, 7, 1}, [](const auto& extents) {
    return TensorMap{{"x", RandomFloats({extents[2], 3, extents[0], extents[1]}, 3)}};
  });
}

// Each change here leaves as many steps and storages as there were, in other roles.
TEST(NewShapesTest, StoragesThatTradeRolesAgree) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const Value a = g.Input("a", kFloat32, {"first"});
  const Value fixed = g.Input("fixed", kFloat32, {3});
  const Value b = g.Input("b", kFloat32, {"second"});
  g.Output("y", g.Op("Slice", {g.Op("Neg", {x}), g.Ints({0}), g.Op("Shape", {a})}));
  g.Output("z", g.Op("Slice", {g.Op("Abs", {x}), g.Ints({0}), g.Op("Shape", {b})}));
  g.Output("w", g.Op("Neg", {fixed}));
  const Value huge = g.Mul(g.Op("Shape", {a}), g.Ints({int64_t{1} << 28}));
  g.Output("wrapped", g.Cast(g.Cast(huge, kInt32), kInt64));
  const Graph graph = Must(g.Build());
  const std::unique_ptr<engine::RankSession> warm = Open(graph);
  for (const auto& [first, second] :
       {std::pair(2, 500), {500, 2}, {2, 500}, {0, 3}, {3, 0}, {0, 3}}) {
    const TensorMap inputs = {{"x", RandomFloats({500}, 0)},
                              {"a", RandomFloats({first}, 1)},
                              {"fixed", RandomFloats({3}, 2)},
                              {"b", RandomFloats({second}, 3)}};
    EXPECT_TRUE(SameBits(Must(warm->Run(inputs)), Must(Open(graph)->Run(inputs)))) << first;
  }
}

TEST(NewShapesTest, ADecompositionThatNeedsNumbersSeesSettledAttributes) {
  GraphBuilder g;
  g.Output("y", g.Op("ConvTranspose",
                     {g.Input("x", kFloat32, {1, 1, "n"}), g.Input("w", kFloat32, {1, 1, "k"})}));
  const std::unique_ptr<engine::RankSession> session = Open(Must(g.Build()));
  const auto run = [&](const std::vector<float>& w) {
    return ToVector(Must(session->Run(
        {{"x", Floats({1, 1, 2}, {1, 10})}, {"w", Floats({1, 1, std::ssize(w)}, w)}}))[0]);
  };
  EXPECT_EQ(run({1, 2}), std::vector<float>({1, 12, 20}));
  EXPECT_EQ(run({1, 2, 3}), std::vector<float>({1, 12, 23, 30}));
}

// The part is computed anew for each length, with or without scratch, though its window stays.
TEST(NewShapesTest, AWindowOfAFixedConcatAgrees) {
  GraphBuilder g;
  const Value a = g.Input("a", kFloat32, {"n", 32});
  const Value gram = g.MatMul(g.Transpose(a, {1, 0}), a);
  g.Output("y", g.Softmax(g.Concat({gram, g.Tanh(g.Input("c", kFloat32, {32, 32}))}, 1)));
  const Graph graph = Must(g.Build());
  const std::unique_ptr<engine::RankSession> warm = Open(graph);
  for (int64_t rows : {2, 3, 700, 5, 1, 64, 3000, 2}) {
    const TensorMap inputs = {{"a", RandomFloats({rows, 32}, 0)}, {"c", RandomFloats({32, 32}, 1)}};
    EXPECT_TRUE(SameBits(Must(warm->Run(inputs)), Must(Open(graph)->Run(inputs)))) << rows;
  }
}

TEST(NewShapesTest, StepsThatDoNotChangeKeepTheirKernels) {
  GraphBuilder g;
  g.Output("a", g.Softmax(g.Input("fixed", kFloat32, {4, 8})));
  g.Output("b", g.Softmax(g.Input("x", kFloat32, {"n"})));
  const std::unique_ptr<engine::RankSession> session = Open(Must(g.Build()));
  Must(session->CompileForShapes({{"x", {100}}}));
  const auto before = Must(session->CompileForShapes({{"x", {101}}}));
  const auto after = Must(session->CompileForShapes({{"x", {102}}}));
  EXPECT_EQ(before->program.steps[0].kernel, after->program.steps[0].kernel);
  EXPECT_NE(before->program.steps[1].kernel, after->program.steps[1].kernel);
}

TEST(NewShapesTest, ADecodersProgramIsKeptWhileInUseOrOnceItsShapesReturn) {
  const Decoder decoder;
  const std::unique_ptr<engine::RankSession> session = Open(decoder.Build());
  const auto compile = [&](int64_t past) {
    return Must(session->Compile(WithPast(decoder, past, 1)));
  };
  for (int64_t past = 100; past < 104; ++past) compile(past);
  const auto in_use = compile(104);
  const std::string text = Text(in_use->program);
  const std::weak_ptr<const engine::Executable> passing = compile(105);
  EXPECT_EQ(Text(in_use->program), text);
  compile(106);
  EXPECT_TRUE(passing.expired());
  const std::weak_ptr<const engine::Executable> returned = compile(105);
  compile(107);
  EXPECT_EQ(compile(105), returned.lock());
}

TEST(NewShapesTest, AnEnvelopeHoldsOnlyWhatLiesWithinIt) {
  using engine::Workload;
  const auto chain = [](int64_t bytes) {
    return Workload{{{"x", engine::BufferKind::kInput, bytes},
                     {"a", engine::BufferKind::kTemporary, bytes},
                     {"b", engine::BufferKind::kTemporary, bytes},
                     {"y", engine::BufferKind::kOutput, bytes}},
                    {{.reads = {{0, 0, bytes}}, .writes = {{1, 0, bytes}}},
                     {.reads = {{1, 0, bytes}}, .writes = {{2, 0, bytes}}, .in_place = {1}},
                     {.reads = {{2, 0, bytes}}, .writes = {{3, 0, bytes}}}}};
  };
  const auto device = Must(engine::LinkedBackends().front().open(0, {.threads = 1}));
  engine::Arrangement arrangement = Must(engine::Arrange(chain(1024), {.streams = 1}));
  const auto envelope = [&] {
    return engine::Envelope(chain(1024), std::make_shared<engine::Arrangement>(arrangement),
                            *device);
  };
  EXPECT_TRUE(envelope().Holds(chain(512)));
  EXPECT_FALSE(envelope().Holds(chain(1028)));
  const std::vector<std::function<void(Workload&)>> faults = {
      [](Workload& w) { w.tasks[0].writes[0].bytes = 256; },
      [](Workload& w) { w.tasks[1].in_place.clear(); },
      [](Workload& w) { w.tasks[1].reads[0] = {1, 4, 256}; },
      [](Workload& w) { w.tasks[2].reads[0].storage = 1; },
      [](Workload& w) { w.tasks[2].reads[0].offset = 4; },
      [](Workload& w) { w.tasks[2].reads.push_back({1, 0, 4}); },
  };
  for (const auto& spoil : faults) {
    Workload workload = chain(512);
    spoil(workload);
    EXPECT_FALSE(envelope().Holds(workload)) << &spoil - faults.data();
  }
  arrangement.schedule.streams.push_back(engine::Role::kCompute);
  arrangement.schedule.stream_of[2] = 1;
  EXPECT_FALSE(envelope().Holds(chain(512)));
}

}  // namespace
}  // namespace braid::test
