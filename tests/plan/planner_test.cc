#include "engine/plan/planner.h"

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "engine/plan/verifier.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Arrangement;
using engine::BufferKind;
using engine::Role;
using engine::Workload;

constexpr engine::DeviceRates kRates = {.lanes = 4,
                                        .flops_per_ns = 1,
                                        .bytes_per_ns = 1,
                                        .grain_ns = 10'000,
                                        .launch_ns = 100,
                                        .fork_ns = 3000,
                                        .wait_ns = 1000,
                                        .max_auto_streams = 4};

int AddStorage(Workload& workload, int64_t bytes, BufferKind kind = BufferKind::kTemporary) {
  workload.storages.push_back({"v" + std::to_string(workload.storages.size()), kind, bytes});
  return static_cast<int>(workload.storages.size()) - 1;
}

// Returns the storage that the task writes.
int AddTask(Workload& workload, const std::vector<int>& reads, int64_t bytes, double flops) {
  engine::Task& task = workload.tasks.emplace_back();
  task.flops = flops;
  for (int storage : reads) task.reads.push_back({storage, 0, workload.storages[storage].bytes});
  task.writes.push_back({AddStorage(workload, bytes), 0, bytes});
  return task.writes[0].storage;
}

// Chains of three tasks, which one last task joins.
Workload Towers(int count, double flops) {
  Workload workload;
  const int input = AddStorage(workload, 1024, BufferKind::kInput);
  std::vector<int> tops(count, input);
  for (int& top : tops) {
    for (int64_t bytes : {4096, 4096, 256}) top = AddTask(workload, {top}, bytes, flops);
  }
  AddTask(workload, tops, 256, flops);
  return workload;
}

Workload RandomWorkload(int seed) {
  std::mt19937 random(seed);
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  Workload workload;
  std::vector<int> values = {AddStorage(workload, 100, BufferKind::kInput)};
  for (int i = 2 + below(seed % 20 == 0 ? 400 : 40); i > 0; --i) {
    std::vector<int> reads(1 + below(3));
    for (int& read : reads) read = values.end()[-1 - below(std::min<size_t>(values.size(), 12))];
    values.push_back(AddTask(workload, reads, 1 + below(5000), below(20'000)));
    engine::Task& task = workload.tasks.back();
    if (below(3) == 0) task.in_place = {reads[0]};
    if (below(3) == 0) task.writes.push_back({AddStorage(workload, 700), 0, 700});
    if (below(8) == 0) task.role = below(2) == 0 ? Role::kCopy : Role::kCommunication;
  }
  return workload;
}

engine::Plan Planned(const Workload& workload, int streams, std::optional<int64_t> limit = {}) {
  const Arrangement arrangement = Must(engine::Arrange(workload, {streams, limit, kRates}));
  for (size_t task = 0; task < workload.tasks.size(); ++task) {
    EXPECT_EQ(arrangement.schedule.streams[arrangement.schedule.stream_of[task]],
              workload.tasks[task].role);
  }
  engine::Plan plan = engine::DescribePlan(workload, arrangement, {}, kRates);
  EXPECT_TRUE(Succeeds(engine::Verify(plan)));
  return plan;
}

TEST(SchedulerTest, MoreStreamsMustPay) {
  EXPECT_EQ(Planned(Towers(4, 5000), 0).ComputeStreams(), 4);
  // The waits would cost more than these tasks, and these fill every lane by themselves.
  EXPECT_EQ(Planned(Towers(4, 1), 0).ComputeStreams(), 1);
  EXPECT_EQ(Planned(Towers(4, 1e8), 0).ComputeStreams(), 1);
}

TEST(SchedulerTest, UsesTheStreamsAskedForWhereTheGraphAllows) {
  EXPECT_EQ(Planned(Towers(4, 1), 3).ComputeStreams(), 3);
  EXPECT_EQ(Planned(Towers(2, 1), 4).ComputeStreams(), 2);
  EXPECT_EQ(Planned(Towers(1, 1), 4).ComputeStreams(), 1);
}

TEST(MemoryPlannerTest, OneStreamReusesBytesAndWorksInPlace) {
  Workload chain;
  int last = AddStorage(chain, 1024, BufferKind::kInput);
  for (int i = 0; i < 10; ++i) last = AddTask(chain, {last}, 1024, 1);
  EXPECT_EQ(Planned(chain, 1).ArenaBytes(), 2048);
  for (engine::Task& task : chain.tasks) task.in_place = {task.reads[0].storage};
  EXPECT_EQ(Planned(chain, 1).ArenaBytes(), 1024);
}

TEST(MemoryPlannerTest, ATighterLimitAddsWaitsBeforeItDropsStreams) {
  const Workload workload = Towers(8, 5000);
  const engine::Plan free = Planned(workload, 4);
  const engine::Plan tight = Planned(workload, 4, free.ArenaBytes() - 1);
  EXPECT_GT(tight.ComputeStreams(), 1);
  EXPECT_LT(tight.ArenaBytes(), free.ArenaBytes());
}

TEST(MemoryPlannerTest, ThousandsOfValuesMayBeAliveAtOnce) {
  Workload fan;
  const int input = AddStorage(fan, 256, BufferKind::kInput);
  std::vector<int> parts(2500);
  for (int& part : parts) part = AddTask(fan, {input}, 256, 1);
  AddTask(fan, parts, 256, 1);
  EXPECT_EQ(Planned(fan, 2).ArenaBytes(), 2501 * 256);
}

// Thousands of values of many sizes are alive throughout, and come and go in no order.
TEST(MemoryPlannerTest, ACrowdStillReusesBytes) {
  constexpr int kAlive = 2000;
  std::mt19937 random(1);
  Workload workload;
  std::vector<int> alive(kAlive, AddStorage(workload, 256, BufferKind::kInput));
  int64_t bytes = 0;
  int64_t most = 0;
  for (int i = 0; i < 5 * kAlive; ++i) {
    int& value = alive[random() % kAlive];
    const int old = value;
    value = AddTask(workload, {old}, 256 * static_cast<int64_t>(1 + random() % 16), 1);
    bytes += workload.storages[value].bytes;
    most = std::max(most, bytes);
    if (old != 0) bytes -= workload.storages[old].bytes;
  }
  AddTask(workload, alive, 256, 1);
  EXPECT_LT(Planned(workload, 1).ArenaBytes(), most * 11 / 10);
  EXPECT_LT(Planned(workload, 4).ArenaBytes(), most * 3 / 2);
}

TEST(SchedulerTest, EveryHeuristicGivesASafePlan) {
  for (int seed = 0; seed < 40; ++seed) {
    const Workload workload = RandomWorkload(seed);
    for (size_t heuristic = 0; heuristic < engine::kHeuristicNames.size(); ++heuristic) {
      const Arrangement arrangement = Must(engine::Arrange(
          workload, {2 + seed % 5, {}, kRates, static_cast<engine::Heuristic>(heuristic)}));
      EXPECT_TRUE(Succeeds(engine::Verify(engine::DescribePlan(workload, arrangement, {}, kRates))))
          << "seed " << seed << ", " << engine::kHeuristicNames[heuristic];
    }
  }
}

TEST(PlannerTest, RandomWorkloadsAreSafeUnderEveryLimitDownToOneStreamsSize) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Workload workload = RandomWorkload(seed);
    const int64_t serial = Planned(workload, 1).ArenaBytes();
    const int streams = seed % 5;
    const int64_t free = std::max(Planned(workload, streams).ArenaBytes(), serial);
    for (int64_t limit : {serial, (serial + free) / 2}) {
      EXPECT_LE(Planned(workload, streams, limit).ArenaBytes(), limit);
    }
  }
}

TEST(PlannerTest, NoWaitCanBeSpared) {
  int waits = 0;
  for (int seed = 1; seed < 20; ++seed) {
    engine::Plan plan = Planned(RandomWorkload(seed), 4);
    for (engine::Plan::Step& step : plan.steps) {
      const std::vector<int> all = step.waits;
      for (int awaited : all) {
        std::erase(step.waits, awaited);
        EXPECT_FALSE(engine::Verify(plan).ok()) << "seed " << seed << ", step " << step.id;
        step.waits = all;
        ++waits;
      }
    }
  }
  EXPECT_GT(waits, 100);
}

TEST(PlannerTest, ABoundCoversOnlyTheSameTasksOnStoragesNoLarger) {
  const Workload bound = Towers(2, 1);
  Workload other = bound;
  other.storages[1].bytes -= 1;
  EXPECT_TRUE(engine::Covers(bound, other));
  EXPECT_FALSE(engine::Covers(other, bound));
  other.tasks[1].reads[0].storage = 0;
  EXPECT_FALSE(engine::Covers(bound, other));
}

}  // namespace
}  // namespace braid::test
