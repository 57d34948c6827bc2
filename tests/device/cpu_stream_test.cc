#include <atomic>
#include <chrono>
#include <ctime>
#include <deque>
#include <functional>
#include <latch>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "engine/device/context_pool.h"
#include "engine/device/cpu/cpu_device.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Context;
using engine::CpuContext;
using engine::Role;

class FunctionKernel final : public engine::Kernel {
 public:
  using Body = std::function<absl::Status(CpuContext&)>;

  explicit FunctionKernel(Body body) : body_(std::move(body)) {}

  absl::Status Launch(Context& context, const engine::LaunchArgs& /*args*/) const override {
    return body_(CpuContext::Of(context));
  }

 private:
  const Body body_;
};

std::unique_ptr<engine::Device> CpuDevice(int threads, int index = 0) {
  return Must(engine::CreateCpuDevice(index, threads, nullptr));
}

// A context, with the kernels and the error word of what is queued on it.
class Stream {
 public:
  explicit Stream(engine::Device& device, Role role = Role::kCompute)
      : context_(Must(device.CreateContext(role))) {}

  Context* get() const { return context_.get(); }

  void Try(FunctionKernel::Body body) {
    EXPECT_TRUE(Succeeds(context_->Launch(kernels_.emplace_back(std::move(body)), args_)));
  }

  void Do(const std::function<void(CpuContext&)>& body) {
    Try([body](CpuContext& context) {
      body(context);
      return absl::OkStatus();
    });
  }

  void Do(const std::function<void()>& body) {
    Do([body](CpuContext& /*context*/) { body(); });
  }

  void Record(engine::Event& event) { EXPECT_TRUE(Succeeds(context_->Record(event))); }
  void Wait(engine::Event& event) { EXPECT_TRUE(Succeeds(context_->Wait(event))); }
  void ClearFault() { error_word_ = 0; }

 private:
  const std::unique_ptr<Context> context_;
  std::deque<FunctionKernel> kernels_;
  uint32_t error_word_ = 0;
  const engine::LaunchArgs args_{{}, {}, {}, {&error_word_, 0}};
};

absl::Status Drain(engine::Device& device, std::vector<Context*> contexts) {
  return device.Synchronize(contexts);
}

TEST(CpuStreamTest, RunsInOrderAndWithoutItsCaller) {
  const auto device = CpuDevice(2);
  Stream stream(*device);
  std::vector<int> order;
  std::latch done(1);
  for (int i = 0; i < 100; ++i) {
    stream.Do([&order, i] { order.push_back(i); });
    if (i % 7 == 0) stream.get()->Flush();
  }
  stream.Do([&] { done.count_down(); });
  stream.get()->Flush();
  done.wait();
  std::vector<int> expected(100);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
  EXPECT_TRUE(Succeeds(Drain(*device, {stream.get()})));
}

TEST(CpuStreamTest, StreamsRunAtTheSameTime) {
  const auto device = CpuDevice(3);
  std::deque<Stream> streams;
  std::vector<Context*> contexts;
  std::latch all_running(3);
  for (int i = 0; i < 3; ++i) {
    streams.emplace_back(*device).Do([&] { all_running.arrive_and_wait(); });
    contexts.push_back(streams.back().get());
  }
  EXPECT_TRUE(Succeeds(Drain(*device, contexts)));
  EXPECT_TRUE(all_running.try_wait());
}

// With one slot, a stream that held it while waiting would never let the other one run.
TEST(CpuStreamTest, AWaitingStreamHoldsNoSlot) {
  const auto device = CpuDevice(1);
  Stream ping(*device);
  Stream pong(*device);
  std::vector<std::unique_ptr<engine::Event>> events;
  int turn = 0;
  for (int i = 0; i < 200; ++i) {
    Stream& stream = i % 2 == 0 ? ping : pong;
    if (i > 0) stream.Wait(*events.back());
    stream.Do([&turn, i] { EXPECT_EQ(turn++, i); });
    stream.Record(*events.emplace_back(Must(device->CreateEvent(false))));
  }
  EXPECT_TRUE(Succeeds(Drain(*device, {pong.get(), ping.get()})));
  EXPECT_EQ(turn, 200);
}

TEST(CpuStreamTest, AWaitIgnoresARecordThatComesLater) {
  const auto device = CpuDevice(2);
  Stream first(*device);
  Stream second(*device);
  const auto event = Must(device->CreateEvent(false));
  std::latch passed(1);
  first.Wait(*event);
  first.Do([&] { passed.count_down(); });
  second.Do([&] { passed.wait(); });
  second.Record(*event);
  EXPECT_TRUE(Succeeds(Drain(*device, {first.get(), second.get()})));
}

TEST(CpuStreamTest, CommunicationTakesNoComputeSlot) {
  const auto device = CpuDevice(1);
  Stream compute(*device);
  Stream link(*device, Role::kCommunication);
  const auto arrived = Must(device->CreateEvent(false));
  std::latch both_running(2);
  int message = 0;
  link.Do([&] {
    both_running.arrive_and_wait();
    message = 42;
  });
  link.Record(*arrived);
  compute.Do([&] { both_running.arrive_and_wait(); });
  compute.Wait(*arrived);
  compute.Do([&] { EXPECT_EQ(message, 42); });
  EXPECT_TRUE(Succeeds(Drain(*device, {compute.get(), link.get()})));
}

TEST(CpuStreamTest, ALoneLoopGetsEverySlot) {
  const auto device = CpuDevice(4);
  Stream stream(*device);
  std::latch all_running(4);
  stream.Do([&](CpuContext& context) {
    EXPECT_FALSE(CpuContext::InChunk());
    context.ParallelFor(4, [&](int64_t /*chunk*/) {
      EXPECT_TRUE(CpuContext::InChunk());
      all_running.arrive_and_wait();
    });
  });
  EXPECT_TRUE(Succeeds(Drain(*device, {stream.get()})));
}

TEST(CpuStreamTest, CallersStreamsAndLoopsTogetherNeverExceedTheSlots) {
  constexpr int kSlots = 3;
  const auto device = CpuDevice(kSlots);
  std::atomic<int> busy = 0;
  const auto count_visits = [&](CpuContext& context) {
    std::vector<int> visits(9);
    context.ParallelFor(std::ssize(visits), [&](int64_t chunk) {
      EXPECT_LE(++busy, kSlots);
      context.ParallelFor(2, [&](int64_t /*inner*/) { ++visits[chunk]; });
      std::this_thread::yield();
      --busy;
    });
    EXPECT_EQ(visits, std::vector(9, 2));
  };
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      Stream a(*device);
      Stream b(*device);
      for (int run = 0; run < 100; ++run) {
        a.Do(count_visits);
        b.Do(count_visits);
        EXPECT_TRUE(Succeeds(Drain(*device, {a.get(), b.get()})));
      }
    });
  }
}

// Each loop reuses the place of the one before, which helpers may still be looking at.
TEST(CpuStreamTest, ShortLoopsInQuickSuccessionRunEachChunkOnce) {
  const auto device = CpuDevice(4);
  Stream a(*device);
  Stream b(*device);
  const auto loops = [](CpuContext& context) {
    for (int loop = 0; loop < 20'000; ++loop) {
      std::vector<int> visits(loop % 7);
      context.ParallelFor(std::ssize(visits), [&](int64_t chunk) { visits[chunk] += loop; });
      ASSERT_EQ(visits, std::vector(loop % 7, loop));
    }
  };
  a.Do(loops);
  b.Do(loops);
  EXPECT_TRUE(Succeeds(Drain(*device, {a.get(), b.get()})));
}

TEST(CpuStreamTest, ALoopWakesWorkersWheneverTheyFellAsleep) {
  const auto device = CpuDevice(3);
  Stream stream(*device);
  stream.Do([](CpuContext& context) {
    for (int pause = 0; pause < 1000; pause += 5) {
      std::latch all_running(3);
      context.ParallelFor(3, [&](int64_t /*chunk*/) { all_running.arrive_and_wait(); });
      EXPECT_TRUE(all_running.try_wait());
      std::this_thread::sleep_for(std::chrono::microseconds(pause));
    }
  });
  EXPECT_TRUE(Succeeds(Drain(*device, {stream.get()})));
}

TEST(CpuStreamTest, TheCallerRunsItsFirstStream) {
  const auto device = CpuDevice(2);
  Stream a(*device);
  Stream b(*device);
  for (int run = 0; run < 200; ++run) {
    a.Do([caller = std::this_thread::get_id()] { EXPECT_EQ(std::this_thread::get_id(), caller); });
    b.Do([] {});
    EXPECT_TRUE(Succeeds(Drain(*device, {a.get(), b.get()})));
  }
}

TEST(CpuStreamTest, AnIdleDeviceUsesNoCpu) {
  const auto device = CpuDevice(4);
  Stream compute(*device);
  Stream link(*device, Role::kCommunication);
  std::latch all_running(4);
  compute.Do([&](CpuContext& context) {
    context.ParallelFor(4, [&](int64_t /*chunk*/) { all_running.arrive_and_wait(); });
  });
  link.Do([] {});
  EXPECT_TRUE(Succeeds(Drain(*device, {compute.get(), link.get()})));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 200);
}

TEST(CpuStreamTest, AFailedLaunchSkipsLaterStepsButCompletesEvents) {
  const auto device = CpuDevice(2);
  Stream failing(*device);
  Stream waiting(*device);
  const auto event = Must(device->CreateEvent(false));
  failing.Try([](CpuContext& /*context*/) { return absl::InternalError("no luck"); });
  failing.Do([] { ADD_FAILURE() << "a step ran after its run had failed"; });
  failing.Record(*event);
  waiting.Wait(*event);
  EXPECT_TRUE(
      Fails(Drain(*device, {failing.get(), waiting.get()}), StatusCode::kInternal, "no luck"));

  bool ran = false;
  failing.ClearFault();
  failing.Do([&] { ran = true; });
  EXPECT_TRUE(Succeeds(Drain(*device, {failing.get()})));
  EXPECT_TRUE(ran);
}

TEST(ContextPoolTest, HasOneContextForEachPlaceRoleAndIndex) {
  const auto first = CpuDevice(1, 0);
  const auto second = CpuDevice(1, 1);
  engine::ContextPool pool;
  const Context* context = Must(pool.Get(*first, Role::kCompute, 0));
  EXPECT_EQ(Must(pool.Get(*first, Role::kCompute, 0)), context);
  EXPECT_NE(Must(pool.Get(*first, Role::kCompute, 1)), context);
  EXPECT_NE(Must(pool.Get(*first, Role::kCommunication, 0)), context);
  EXPECT_NE(Must(pool.Get(*second, Role::kCompute, 0)), context);
}

}  // namespace
}  // namespace braid::test
