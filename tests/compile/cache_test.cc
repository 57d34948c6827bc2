#include <gmock/gmock.h>

#include <memory>
#include <thread>
#include <vector>

#include "braid/braid.h"
#include "engine/compile/shape_cache.h"
#include "tests/passes/parallel/models.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

TensorMap Sequence(int64_t length) { return {{"x", RandomFloats({1, length, 8}, length)}}; }

TEST(ShapeCacheTest, DropsTheLeastRecentlyUsedOfWhatNothingHolds) {
  engine::ShapeCache cache(3500);
  const auto find = [&](int number) {
    return cache.Find<int>({&cache, 0}, [&](int item) { return item == number; });
  };
  const auto put = [&](int number) {
    cache.Put({&cache, 0}, std::make_shared<int>(number), {1000});
  };
  for (int number : {1, 2, 3}) put(number);
  const std::shared_ptr<int> held = find(1);
  find(3);
  find(2);
  put(4);
  EXPECT_EQ(find(3), nullptr);
  for (int number : {1, 2, 4}) EXPECT_NE(find(number), nullptr) << number;
  cache.RemoveAllOf(&cache);
  EXPECT_EQ(cache.bytes(), 0);
}

TEST(ShapeCacheTest, ItemsThatNeverComeAgainTakeLittleRoom) {
  engine::ShapeCache cache(320'000);
  const auto has = [&](size_t key) {
    return cache.Find<int>({&cache, key}, [](int /*item*/) { return true; }) != nullptr;
  };
  const auto put = [&](size_t key) {
    cache.Put({&cache, key}, std::make_shared<int>(), {1000}, /*on_trial=*/true);
  };
  put(1000);
  EXPECT_TRUE(has(1000));
  for (size_t key = 0; key < 100; ++key) put(key);
  EXPECT_LT(cache.bytes(), 12'000);
  // It was the last to be dropped, so no other has overwritten its ghost.
  size_t dropped = 99;
  while (has(dropped)) --dropped;
  put(dropped);
  for (size_t key = 100; key < 200; ++key) put(key);
  EXPECT_TRUE(has(1000));
  EXPECT_TRUE(has(dropped));
  EXPECT_FALSE(has(100));
}

TEST(ShapeCacheTest, ASessionStaysWithinItsLimitAndCountsWhatItKeeps) {
  const Graph graph = Mlp(MlpStyle::kGated, 8, 12);
  constexpr int64_t kLimit = 200'000;
  const Session roomy = Must(Session::Create(graph, {.devices = "cpu"}));
  const Session tight = Must(Session::Create(graph, {.devices = "cpu", .cache_limit = kLimit}));
  for (int64_t turn = 0; turn < 600; ++turn) {
    const int64_t length = 1 + turn / 2;
    ASSERT_TRUE(SameBits(Must(tight.Run(Sequence(length))), Must(roomy.Run(Sequence(length)))));
    ASSERT_LE(tight.memory().caches, kLimit);
  }
  EXPECT_GT(tight.memory().caches, kLimit / 2);
  EXPECT_GT(roomy.memory().caches, 4 * kLimit);
}

TEST(ShapeCacheTest, ThreadsShareASessionThatKeepsNothing) {
  const Graph graph = Mlp(MlpStyle::kGemm, 8, 12);
  const Session usual = Must(Session::Create(graph, {.devices = "cpu"}));
  const Session bare = Must(Session::Create(graph, {.devices = "cpu", .cache_limit = 0}));
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int64_t thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      for (int64_t turn = 0; turn < 40; ++turn) {
        const TensorMap inputs = Sequence(1 + (turn * 7 + thread) % 23);
        EXPECT_TRUE(SameBits(Must(bare.Run(inputs)), Must(usual.Run(inputs))));
      }
    });
  }
}

TEST(ShapeCacheTest, SizesThatAnInputSettlesShareAFewPlans) {
  Layers g;
  const Value x = g.Input("x", kFloat32, {1000, 4});
  const Value bag = g.Op("Slice", {x, g.Ints({0}), g.Input("end", kInt64, {1})});
  const Session session =
      Must(Session::Create(g.Finish(g.Softmax(g.Softmax(bag))), {.devices = "cpu"}));
  const Tensor table = RandomFloats({1000, 4}, 0);
  for (int64_t turn = 0; turn < 300; ++turn) {
    const int64_t end = 1 + turn * 37 % 999;
    EXPECT_EQ(Must(session.Run({{"x", table}, {"end", Int64s({1}, {end})}}))[0].shape()[0], end);
  }
  EXPECT_LE(session.plans_built(), 12);
}

TEST(ShapeCacheTest, OneLargeRequestLeavesSmallOnesTheirSmallPlan) {
  Layers g;
  const Value wide = g.Op("Expand", {g.Input("x", kFloat32, {1}), g.Input("count", kInt64, {1})});
  const Session session =
      Must(Session::Create(g.Finish(g.Op("ReduceSum", {g.Softmax(wide)})), {.devices = "cpu"}));
  const auto arena_for = [&](int64_t count) {
    return Must(session.PlanFor({{"x", Floats({1}, {1})}, {"count", Int64s({1}, {count})}}))
        .arena_bytes();
  };
  arena_for(10);
  constexpr int64_t kLarge = (int64_t{1} << 27) + 1;
  EXPECT_LT(arena_for(kLarge), 1.3 * 4 * kLarge);
  EXPECT_LT(arena_for(20), 1 << 20);
}

}  // namespace
}  // namespace braid::test
