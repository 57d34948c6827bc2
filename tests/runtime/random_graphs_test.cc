#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "engine/api/access.h"
#include "engine/runtime/session.h"
#include "tests/runtime/graphs.h"
#include "tests/support/helpers.h"
#include "tests/support/hostile_device.h"
#include "tests/support/random_graph.h"

namespace braid::test {
namespace {

constexpr int kGraphsPerStreamCount = 500;

struct Outcome {
  TensorMap outputs;
  int64_t arena_bytes = 0;
  int streams = 0;
};

Outcome RunOnHostileDevice(const RandomGraph& random, uint64_t seed, int streams,
                           std::optional<int64_t> limit) {
  const auto session = Must(engine::Session::Create(
      engine::Access::Source(random.graph), {.streams = streams, .memory_limit = limit},
      engine::LinkedBackends(), CreateHostileDevice(seed)));
  const engine::Plan plan = Must(session->Compile(random.inputs))->Describe(session->device());
  Outcome outcome{Must(session->Run(random.inputs)), plan.ArenaBytes(), plan.ComputeStreams()};
  // Each run has an order of its own.
  EXPECT_TRUE(SameBits(Must(session->Run(random.inputs)), outcome.outputs));
  return outcome;
}

class HostileDeviceTest : public testing::TestWithParam<int> {};

TEST_P(HostileDeviceTest, RandomGraphsMatchASerialReference) {
  const int streams = GetParam();
  int used_all_streams = 0;
  int squeezed = 0;
  for (int i = 0; i < kGraphsPerStreamCount && !HasFailure(); ++i) {
    const uint64_t seed = 1000 * streams + i;
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RandomGraph random = RandomGraph::Make(seed);
    const Outcome free = RunOnHostileDevice(random, seed, streams, std::nullopt);
    EXPECT_TRUE(random.IsMatchedBy(free.outputs));

    const int64_t serial = RunOnHostileDevice(random, seed, 1, std::nullopt).arena_bytes;
    const int64_t limit = serial + std::max<int64_t>(free.arena_bytes - serial, 0) * (i % 3) / 3;
    const Outcome limited = RunOnHostileDevice(random, seed, streams, limit);
    EXPECT_LE(limited.arena_bytes, limit);
    EXPECT_TRUE(SameBits(limited.outputs, free.outputs));
    used_all_streams += free.streams == streams ? 1 : 0;
    squeezed += limited.arena_bytes < free.arena_bytes && limited.streams > 1 ? 1 : 0;
  }
  // The graphs must be wide enough, and the limits tight enough, for the test to mean something.
  EXPECT_GT(used_all_streams, kGraphsPerStreamCount / 2);
  EXPECT_GE(squeezed, streams > 1 ? kGraphsPerStreamCount / 10 : 0);
}

INSTANTIATE_TEST_SUITE_P(Streams, HostileDeviceTest, testing::Values(1, 2, 3, 4),
                         testing::PrintToStringParamName());

TEST(CpuStreamsTest, RandomGraphsMatchASerialReference) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RandomGraph random = RandomGraph::Make(seed);
    const Session session =
        CpuSession(random.graph, {.threads = 1 + seed % 3, .streams = seed % 5});
    const TensorMap outputs = Must(session.Run(random.inputs));
    EXPECT_TRUE(random.IsMatchedBy(outputs));
    EXPECT_TRUE(SameBits(Must(session.RunAsync(random.inputs).Wait()), outputs));
    EXPECT_TRUE(Succeeds(VerifyPlan(Must(session.PlanFor(random.inputs)).ToJson())));
  }
}

}  // namespace
}  // namespace braid::test
