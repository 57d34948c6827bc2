#include <atomic>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <random>
#include <stop_token>
#include <thread>
#include <vector>

#include "tests/session/graphs.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

constexpr int kThreads = 8;
constexpr int kRounds = 4;
constexpr int kRuns = kSanitized ? 1'600 : 100'000;

struct Request {
  TensorMap inputs;
  TensorMap expected;
};

// One run in eight is cancelled, at any time from before its start to after its end.
StatusOr<TensorMap> RunSomehow(const Session& session, const TensorMap& inputs, int way) {
  if (way == 0) {
    const std::stop_source source;
    const PendingRun run = session.RunAsync(inputs, {.stop = source.get_token()});
    source.request_stop();
    return run.Wait();
  }
  if (way == 1) {
    const auto soon = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
    return session.Run(inputs, {.deadline = soon});
  }
  return way < 6 ? session.RunAsync(inputs).Wait() : session.Run(inputs);
}

TEST(SoakTest, EightThreadsWithChangingShapesAndCancellations) {
  const Graph graph = Heads();
  // More than the session keeps plans for, so that it never stops making and dropping them.
  std::vector<Request> requests;
  {
    const Session serial = CpuSession(graph, {.streams = 1});
    for (int i = 0; i < 150; ++i) {
      const TensorMap inputs = HeadsInput(1 + i % 3, 1 + i / 3, i);
      requests.push_back({inputs, Must(serial.Run(inputs))});
    }
  }
  const Session session = CpuSession(graph, {.streams = 3});
  std::atomic<int> right = 0;
  std::atomic<int> ended = 0;
  std::vector<int64_t> resident;
  resident.reserve(kRounds);
  std::barrier round(kThreads, [&]() noexcept { resident.push_back(ResidentBytes()); });
  const auto call = [&](int caller) {
    std::mt19937 random(caller);
    for (int run = 1; run <= kRuns / kThreads; ++run) {
      const Request& request = requests[random() % requests.size()];
      const int way = static_cast<int>(random() % 16);
      const StatusOr<TensorMap> outputs = RunSomehow(session, request.inputs, way);
      const StatusCode early = way == 0 ? StatusCode::kCancelled : StatusCode::kDeadlineExceeded;
      if (way < 2 && outputs.status().code() == early) {
        ++ended;
      } else if (outputs.ok() && SameBits(*outputs, request.expected)) {
        ++right;
      }
      if (run % (kRuns / kThreads / kRounds) == 0) round.arrive_and_wait();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int caller = 0; caller < kThreads; ++caller) threads.emplace_back(call, caller);
  }
  std::printf("%d right, %d ended early; resident KiB by quarter: %ld %ld %ld %ld\n", right.load(),
              ended.load(), resident[0] >> 10, resident[1] >> 10, resident[2] >> 10,
              resident[3] >> 10);
  EXPECT_EQ(right + ended, kRuns);
  EXPECT_GT(ended, 0);
  // Sanitizers hold on to freed memory. Otherwise this is 100 bytes for each of the later runs.
  if (!kSanitized) {
    EXPECT_LT(resident.back() - resident[1], 100 * kRuns / 2);
  }
}

}  // namespace
}  // namespace braid::test
