#include "tests/inference/property.h"

#include <filesystem>

#include "braid/graph_builder.h"
#include "engine/api/access.h"
#include "engine/ops/infer.h"
#include "tests/support/helpers.h"
#include "tests/support/random_graph.h"

namespace braid::test {
namespace {

using engine::Dim;
using engine::Dims;

TEST(InferencePropertyTest, HoldsForEveryCase) {
  int64_t evaluated = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/cases")) {
    if (!entry.is_directory()) continue;
    const absl::StatusOr<int64_t> count = CheckInference(entry.path());
    EXPECT_TRUE(Succeeds(count)) << entry.path();
    evaluated += count.value_or(0);
  }
  EXPECT_GT(evaluated, 100);
}

TEST(InferencePropertyTest, HoldsForRandomGraphs) {
  int64_t evaluated = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const RandomGraph random = RandomGraph::Make(seed);
    const absl::StatusOr<int64_t> count = CheckInference(random.graph, random.inputs, seed);
    ASSERT_TRUE(Succeeds(count)) << random.graph.ToText();
    evaluated += *count;
  }
  EXPECT_GT(evaluated, 1000);
}

TEST(InferencePropertyTest, NoticesEachKindOfFalseClaim) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", Dimension()});
  g.Output("y", g.Op("Shape", {g.Concat({x, x}, 0)}));
  engine::Graph graph = engine::Access::Source(Must(g.Build()));
  const Truth truth = Must(Observe(graph, {{"x", RandomFloats({3, 5}, 0)}}));
  ASSERT_TRUE(Succeeds(engine::InferGraph(graph)));
  EXPECT_EQ(Must(Agrees(graph, truth)), 2);

  const auto agrees = [&](int node, const engine::Facts& facts) {
    engine::Graph changed = graph;
    changed.values[graph.nodes[node].outputs[0]].facts = facts;
    return Agrees(changed, truth).ok();
  };
  const Dim n = Dim::Symbol("n");
  const Dim fresh = Dim::Unknown(-9);
  EXPECT_TRUE(agrees(0, {kFloat32, Dims{n + 3, fresh}}));
  EXPECT_FALSE(agrees(0, {kFloat64}));
  EXPECT_FALSE(agrees(0, {kFloat32, Dims{6}}));
  EXPECT_FALSE(agrees(0, {kFloat32, Dims{6, 4}}));
  EXPECT_FALSE(agrees(0, {kFloat32, Dims{n + 2, 5}}));
  EXPECT_FALSE(agrees(0, {kFloat32, Dims{fresh, fresh}}));
  EXPECT_FALSE(agrees(1, {kInt64, Dims{2}, Dims{n, 5}}));
}

}  // namespace
}  // namespace braid::test
