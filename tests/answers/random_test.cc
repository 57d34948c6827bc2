// Random operators draw anew for each run, iteration, node and rank, and a seed repeats it all.

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "tests/answers/fixture.h"

namespace braid::test {
namespace {

using Draws = std::vector<float>;

// Each gives 64 draws from "x", which is [8, 8].
constexpr const char* kRandomNodes[] = {
    "y = RandomNormal<shape = [8, 8]>()",
    "y = RandomUniform<shape = [8, 8]>()",
    "y = RandomNormalLike(x)",
    "y = RandomUniformLike(x)",
    "y = Bernoulli(x)",
    "c = Multinomial<sample_size = 8>(x) y = Cast<to = 1>(c)",
    "y = Dropout(x, half, yes)",
    "y = Dropout(x, half, on)",
};

std::string ModelOf(const std::string& nodes) {
  return "(float[n, 8] x, bool on) => (y) <float half = {0.5}, bool yes = {1}, int64 three = {3}> "
         "{" +
         nodes + "}";
}

TensorMap Halves(int64_t rows = 8) {
  return {{"x", Floats({rows, 8}, Draws(rows * 8, 0.5F))},
          {"on", Must(Tensor::FromValues<bool>({}, {true}))}};
}

// Four runs, so that a GPU captures the plan and replays it.
std::vector<Draws> SequenceOf(const Session& session) {
  std::vector<Draws> runs(4);
  for (Draws& run : runs) run = ToVector(Must(session.Run(Halves()))["y"]);
  return runs;
}

// How many different groups of 64 there are.
size_t DistinctGroups(const std::vector<Draws>& runs) {
  std::set<Draws> groups;
  for (const Draws& run : runs) {
    for (auto first = run.begin(); first != run.end(); first += 64)
      groups.emplace(first, first + 64);
  }
  return groups.size();
}

TEST_P(AnswerTest, EachRunDrawsAnewAndASeedRepeatsTheSequence) {
  for (const std::string nodes : kRandomNodes) {
    SCOPED_TRACE(nodes);
    const Graph graph = Load(ModelOf(nodes));
    const std::vector<Draws> seeded = SequenceOf(Open(graph, {.seed = 7}));
    EXPECT_EQ(DistinctGroups(seeded), 4);
    EXPECT_EQ(SequenceOf(Open(graph, {.streams = 3, .seed = 7})), seeded);
    EXPECT_NE(SequenceOf(Open(graph, {.seed = 8}))[0], seeded[0]);
    EXPECT_NE(SequenceOf(Open(graph))[0], SequenceOf(Open(graph))[0]);
    EXPECT_EQ(Open(graph).inputs().size(), 2);
  }
}

TEST_P(AnswerTest, EachIterationOfNestedBodiesDrawsAnew) {
  for (const std::string nodes : kRandomNodes) {
    SCOPED_TRACE(nodes);
    std::string inner = nodes;
    inner.replace(inner.rfind("y ="), 1, "drawn");
    const Graph graph = Load(ModelOf(R"(
      y = Loop(three, "") <body = a (i, c) => (c, rows) {
        rows = Scan(x) <num_scan_inputs = 1, body = b (row) => (chosen) {
          chosen = If(on) <then_branch = t () => (drawn) { )" +
                                     inner + R"( },
                           else_branch = e () => (x) {}> }> }>)"));
    const std::vector<Draws> runs = SequenceOf(Open(graph, {.seed = 1}));
    EXPECT_EQ(DistinctGroups(runs), 4 * 3 * 8);
    EXPECT_EQ(SequenceOf(Open(graph, {.seed = 1})), runs);
  }
}

TEST_P(AnswerTest, ANodesOwnSeedRepeatsItsSequenceInEverySession) {
  const Graph graph = Load(ModelOf(R"(a = RandomNormalLike<seed = 3.0>(x)
      b = RandomNormalLike<seed = 3.0>(x) c = Dropout<seed = 3>(x, half, yes)
      y = Concat<axis = 0>(a, b, c))"));
  const std::vector<Draws> runs = SequenceOf(Open(graph));
  EXPECT_EQ(DistinctGroups(runs), 4 * 3);
  EXPECT_EQ(SequenceOf(Open(graph)), runs);
  EXPECT_NE(SequenceOf(Open(graph, {.seed = 1})), runs);
}

TEST_P(AnswerTest, OverlappingRunsDrawInTheOrderOfTheirCalls) {
  const Graph graph = Load(ModelOf("y = RandomNormalLike(x)"));
  const Session serial = Open(graph, {.seed = 5});
  const Session overlapping = Open(graph, {.seed = 5});
  std::vector<PendingRun> runs;
  runs.reserve(24);
  for (int i = 0; i < 24; ++i) runs.push_back(overlapping.RunAsync(Halves(1 + i % 5)));
  for (int i = 0; i < 24; ++i) {
    EXPECT_TRUE(SameBits(Must(runs[i].Wait()), Must(serial.Run(Halves(1 + i % 5))))) << i;
  }
}

TEST_P(AnswerTest, ADrawMaySettleASize) {
  const Session session = Open(Load(R"((float[n, 8] x, bool on) => (y) <int64[1] zero = {0}> {
    r = RandomUniform<shape = [1], low = 1.0, high = 9.0>() count = Cast<to = 7>(r)
    y = Slice(x, zero, count) })"),
                               {.seed = 1});
  std::set<int64_t> sizes;
  for (int i = 0; i < 100; ++i) sizes.insert(Must(session.Run(Halves()))["y"].shape()[0]);
  EXPECT_THAT(sizes, testing::ElementsAre(1, 2, 3, 4, 5, 6, 7, 8));
}

TEST_P(AnswerTest, AUniformDrawNeverRoundsUpToItsBound) {
  for (const std::string type : {"10", "16"}) {
    for (const auto& [range, high] : {std::pair{"", 1.0F}, {"low = -3.0, high = -2.0,", -2.0F}}) {
      const Graph graph =
          Load(ModelOf("h = RandomUniform<" + std::string(range) + "dtype = " + type +
                       ", shape = [30000]>() y = Cast<to = 1>(h)"));
      const float most = std::ranges::max(ToVector(Must(Open(graph).Run(Halves()))["y"]));
      EXPECT_LT(most, high) << type;
      EXPECT_GT(most, high - 0.02) << type;
    }
  }
}

TEST_P(AnswerTest, ASplitModelDrawsAsOneDeviceDoesAndReplicasDrawApart) {
  if (GetParam() != "cpu" && !Has(Device(1))) GTEST_SKIP() << "there is one GPU";
  const std::string both = Device(0) + "," + Device(1);
  const Graph noisy = Load(ModelOf("r = RandomNormalLike(x) y = Add(x, r)"));
  const Session split = Open(noisy, {.devices = both, .parallel = Parallel::kData, .seed = 2});
  EXPECT_EQ(SequenceOf(split), SequenceOf(Open(noisy, {.seed = 2})));

  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", 8});
  g.Input("on", kBool, {});
  g.Output("y", g.AllGather(g.Dropout(x, 0.5F), 0));
  EXPECT_EQ(DistinctGroups(SequenceOf(Open(Must(g.Build()), {.devices = both}))), 4 * 2);
}

}  // namespace
}  // namespace braid::test
