// Control flow and pipelines on ranks that are processes. Each test runs as every rank.

#include <chrono>
#include <csignal>
#include <deque>

#include "tests/comm/job.h"
#include "tests/ranks/models.h"

namespace braid::test {
namespace {

Graph SixBlocks() {
  GraphBuilder g;
  g.Output("y", Blocks(g, g.Input("x", kFloat32, {"batch", kModelWidth}), 6));
  return Must(g.Build());
}

TEST(SplitJobTest, EverySplitMatchesOneDevice) {
  if (RanInJob(2)) return;
  ExpectSplitsMatchOneDevice({.devices = "cpu", .threads = 1});
}

TEST(SplitJobTest, ModelsThatDifferOnlyInABodyAreRefused) {
  if (RanInJob(2)) return;
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const auto scaled = [&] { return std::vector{g.Op(RankInJob() == 0 ? "Neg" : "Abs", {x})}; };
  const Value y = g.If(g.Input("c", kBool, {}), scaled, [&] { return std::vector{x}; })[0];
  g.Output("y", g.AllReduce(y));
  EXPECT_TRUE(Fails(Session::Create(Must(g.Build()), {.devices = "cpu"}),
                    StatusCode::kFailedPrecondition, "different models"));
}

TEST(PipelineJobTest, EveryRankGetsTheOutputsOfEachOverlappingRun) {
  if (RanInJob(3)) return;
  const Graph graph = SixBlocks();
  const Session whole = Must(Session::Create(graph, {.devices = "cpu", .threads = 1}));
  const Session split = Must(
      Session::Create(graph, {.devices = "cpu", .threads = 1, .parallel = Parallel::kPipeline}));
  constexpr int kDifferent = 9;
  const auto inputs = [](int i) { return RowsOfModel(1 + i % 4, i); };
  std::deque<PendingRun> runs;
  for (int i = 0; i < 24; ++i) {
    runs.push_back(split.RunAsync(inputs(i == kDifferent ? i + 4 * split.rank() : i)));
  }
  for (int i = 0; i < 24; ++i) {
    if (i == kDifferent) {
      EXPECT_TRUE(Fails(runs[i].Wait(), StatusCode::kFailedPrecondition, "different inputs"));
    } else {
      ExpectNearOutputs(Must(runs[i].Wait()), Must(whole.Run(inputs(i))));
    }
  }
}

TEST(PipelineJobTest, AKilledRankFailsTheRunsInFlight) {
  if (RanInJob(3, /*victim=*/1)) return;
  const Graph graph = SixBlocks();
  SessionOptions options{.devices = "cpu", .threads = 1, .parallel = Parallel::kPipeline};
  // Brings the processes together, however unevenly they started.
  Must(Session::Create(graph, options));
  options.timeout = std::chrono::seconds(3);
  const Session split = Must(Session::Create(graph, options));
  std::deque<PendingRun> runs;
  Status status;
  for (int i = 0; status.ok(); ++i) {
    runs.push_back(split.RunAsync(RowsOfModel(32, i)));
    if (i == 12 && split.rank() == 1) std::raise(SIGKILL);
    if (runs.size() < 4) continue;
    status = runs.front().Wait().status();
    runs.pop_front();
  }
  for (const PendingRun& run : runs) EXPECT_FALSE(run.Wait().ok());
  EXPECT_TRUE(Fails(split.Run(RowsOfModel(1, 0)), StatusCode::kUnavailable, "lost one another"));
}

}  // namespace
}  // namespace braid::test
