#include <thread>
#include <vector>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/session/graphs.h"
#include "tests/support/helpers.h"
#include "tests/support/hostile_device.h"

namespace braid::test {
namespace {

// Adds the elements of "x" that "pick" names to a total, and returns the total before and after.
Graph Accumulator() {
  GraphBuilder g;
  const Value total = g.State("total", Floats({1}, {0}));
  const Value x = g.Input("x", kFloat32, {"n"});
  const Value next = g.Add(total, g.Gather(x, g.Input("pick", kInt64, {1})));
  g.Assign(total, next);
  g.Output("before", total);
  g.Output("after", next);
  return Must(g.Build());
}

TensorMap Adding(const std::vector<float>& x, int64_t pick = 0) {
  return {{"x", Floats({std::ssize(x)}, x)}, {"pick", Int64s({1}, {pick})}};
}

float Before(const StatusOr<TensorMap>& outputs) { return ToVector(Must(outputs)["before"]).at(0); }

TEST(StateTest, OutlivesRunsAndPlansButNotSessions) {
  const Graph graph = Accumulator();
  const Session session = CpuSession(graph);
  EXPECT_EQ(Before(session.Run(Adding({2}))), 0);
  EXPECT_EQ(Before(session.Run(Adding({0, 0, 3}, 2))), 2);
  EXPECT_EQ(Before(session.Run(Adding({0}))), 5);
  EXPECT_EQ(Before(CpuSession(graph).Run(Adding({0}))), 0);
}

TEST(StateTest, AFailedRunChangesNothing) {
  const Session session = CpuSession(Accumulator(), {.streams = 2});
  EXPECT_EQ(Before(session.Run(Adding({2}))), 0);
  EXPECT_TRUE(Fails(session.Run(Adding({7}, 9)), StatusCode::kOutOfRange, "Gather"));
  EXPECT_EQ(Before(session.Run(Adding({0}))), 2);
}

TEST(StateTest, ConcurrentRunsTakeTurns) {
  const Session session = CpuSession(Accumulator());
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 50; ++i) EXPECT_TRUE(Succeeds(session.Run(Adding({1}))));
      });
    }
  }
  EXPECT_EQ(Before(session.Run(Adding({0}))), 200);
}

TEST(StateTest, AsyncRunsHappenInTheOrderQueued) {
  const Session session = CpuSession(Accumulator());
  std::vector<PendingRun> runs;
  runs.reserve(50);
  for (int i = 0; i < 50; ++i) runs.push_back(session.RunAsync(Adding({1})));
  for (int i = 0; i < 50; ++i) EXPECT_EQ(Before(runs[i].Wait()), static_cast<float>(i));
}

TEST(StateTest, StatesMayTradeValuesInAnyOrderOfSteps) {
  GraphBuilder g;
  const Value a = g.State("a", Floats({2, 2}, {1, 2, 3, 4}));
  const Value b = g.State("b", Floats({2, 2}, {5, 6, 7, 8}));
  g.Assign(a, g.Transpose(b, {1, 0}));
  g.Assign(b, a);
  g.Output("difference", g.Op("Neg", {g.Sub(a, g.Add(b, b))}));
  const Graph graph = Must(g.Build());
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const auto session =
        Must(engine::RankSession::Create(engine::Access::Source(graph), {.streams = 3},
                                         engine::LinkedBackends(), CreateHostileDevice(seed)));
    EXPECT_EQ(ToVector(Must(session->Run({}))[0]), (std::vector<float>{9, 10, 11, 12}));
    EXPECT_EQ(ToVector(Must(session->Run({}))[0]), (std::vector<float>{-3, -3, 0, 0}));
    EXPECT_EQ(ToVector(Must(session->Run({}))[0]), (std::vector<float>{9, 11, 10, 12}));
  }
}

}  // namespace
}  // namespace braid::test
