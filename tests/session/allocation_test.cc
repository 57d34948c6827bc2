#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <latch>
#include <new>
#include <optional>
#include <vector>

#include "tests/session/graphs.h"
#include "tests/support/helpers.h"

namespace {

std::atomic<int64_t> allocations = 0;
std::atomic<int64_t> live_blocks = 0;  // From operator new.
// This thread's allocation of that number from now fails, once.
thread_local int64_t doomed = -1;

bool MayAllocate() {
  ++allocations;
  if (doomed < 0) return true;
  return doomed-- > 0;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" int __real_posix_memalign(void** data, size_t alignment, size_t size);
extern "C" int __wrap_posix_memalign(void** data, size_t alignment, size_t size) {
  return MayAllocate() ? __real_posix_memalign(data, alignment, size) : ENOMEM;
}
extern "C" void* __real_mmap(void* at, size_t size, int access, int flags, int file, off_t offset);
extern "C" void* __wrap_mmap(void* at, size_t size, int access, int flags, int file, off_t offset) {
  return MayAllocate() ? __real_mmap(at, size, access, flags, file, offset) : MAP_FAILED;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

[[gnu::noinline]] void* operator new(size_t size) {
  void* data = MayAllocate() ? std::malloc(size > 0 ? size : 1) : nullptr;
  if (data == nullptr) throw std::bad_alloc();
  ++live_blocks;
  return data;
}
[[gnu::noinline]] void operator delete(void* data) noexcept {
  if (data != nullptr) --live_blocks;
  std::free(data);
}
[[gnu::noinline]] void operator delete(void* data, size_t /*size*/) noexcept {
  operator delete(data);
}

namespace braid::test {
namespace {

// A session makes its threads as it needs them, up to a bound. This takes it there.
void UseEveryThread(const Session& session, const TensorMap& inputs) {
  const int threads = SessionOptions().max_concurrent_runs;
  std::latch together(threads);
  const auto meet = [&](const StatusOr<TensorMap>& /*outputs*/) { together.arrive_and_wait(); };
  std::vector<PendingRun> runs;
  runs.reserve(threads);
  for (int i = 0; i < threads; ++i) runs.push_back(session.RunAsync(inputs, {.on_done = meet}));
  for (const PendingRun& run : runs) EXPECT_EQ(run.Wait().ok(), inputs.size() > 0);
}

TEST(AllocationTest, AWarmRunIntoTheCallersBuffersAllocatesNothing) {
  for (int streams : {1, 4}) {
    const Session session = CpuSession(Heads(), {.streams = streams});
    // One of them needs a stand-in.
    const Tensor row = RandomFloats({16}, 1);
    const TensorMap small = {
        {"x", Must(Tensor::Borrow(kFloat32, {1, 8, 16}, row.data(), {0, 0, 1}))}};
    const TensorMap large = HeadsInput(4, 128);
    const int64_t cold = allocations;
    const TensorMap small_outputs = Must(session.Run(small));
    const TensorMap large_outputs = Must(session.Run(large));
    const int64_t warm = allocations;
    int failures = 0;
    for (int i = 0; i < 50; ++i) {
      failures += session.RunInto(small, small_outputs).ok() ? 0 : 1;
      failures += session.RunInto(large, large_outputs).ok() ? 0 : 1;
    }
    EXPECT_EQ(allocations - warm, 0) << streams << " streams";
    EXPECT_GT(warm, cold);
    EXPECT_EQ(failures, 0);
  }
}

TEST(AllocationTest, NorDoesOneThatDraws) {
  GraphBuilder g;
  g.Output("y", g.Dropout(g.Input("x", kFloat32, {8}), 0.5F));
  const Session session = CpuSession(Must(g.Build()), {});
  const TensorMap inputs = {{"x", RandomFloats({8}, 1)}};
  const TensorMap outputs = Must(session.Run(inputs));
  const int64_t warm = allocations;
  const bool ran = session.RunInto(inputs, outputs).ok();
  EXPECT_EQ(allocations - warm, 0);
  EXPECT_TRUE(ran);
}

TEST(AllocationTest, NorDoesOneOnSeveralRanksWithATimeout) {
  const Session session = Must(Session::Create(
      Heads(),
      {.devices = "cpu:0,cpu:1", .parallel = Parallel::kData, .timeout = std::chrono::hours(1)}));
  const TensorMap inputs = HeadsInput(3, 8);
  const TensorMap outputs = Must(session.Run(inputs));

  const int64_t warm = allocations;
  int failures = 0;
  for (int i = 0; i < 50; ++i) failures += session.RunInto(inputs, outputs).ok() ? 0 : 1;
  EXPECT_EQ(allocations - warm, 0);
  EXPECT_EQ(failures, 0);
}

TEST(AllocationTest, TenThousandRunsLeaveResidentMemoryFlat) {
  const Session session = CpuSession(Heads(), {.streams = 3});
  const std::vector<TensorMap> inputs = {HeadsInput(1, 8), HeadsInput(2, 20), {}};
  const auto run = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const TensorMap& given = inputs[i % 3];
      const bool ok = (i % 2 == 0 ? session.Run(given) : session.RunAsync(given).Wait()).ok();
      ASSERT_EQ(ok, given.size() > 0);
    }
  };
  for (int i = 0; i < 30; ++i) UseEveryThread(session, inputs[i % 3]);
  run(600);
  const int64_t before = ResidentBytes();
  run(15'000);
  ASSERT_GT(before, 0);
  // A leak of one smallest block in each run would be twice this.
  EXPECT_LT(ResidentBytes() - before, 240'000);
}

// Makes the `nth` allocation of `work` fail. Returns nothing if there are fewer.
template <class Work>
auto Sabotage(int64_t nth, const Work& work) -> std::optional<decltype(work())> {
  doomed = nth;
  auto result = work();
  if (std::exchange(doomed, -1) >= 0) return std::nullopt;
  EXPECT_TRUE(result.ok() || Fails(result, StatusCode::kResourceExhausted, "memory"))
      << "allocation " << nth << ": " << result.status();
  return result;
}

TEST(AllocationTest, AnyAllocationOfARunMayFail) {
  const Graph graph = Must(SmallGraph().Build());
  const TensorMap inputs = {{"x", RandomFloats({30, 4}, 2)}};
  const TensorMap expected = Must(CpuSession(graph).Run(inputs));
  int64_t nth = 0;
  const int64_t live = live_blocks;
  for (; !HasFailure(); ++nth) {
    EXPECT_EQ(live_blocks, live) << "allocation " << nth - 1;
    const Session session = CpuSession(graph, {.streams = 2});
    const auto outputs = Sabotage(nth, [&] { return session.Run(inputs); });
    if (!outputs) break;
    EXPECT_TRUE(!outputs->ok() || SameBits(**outputs, expected)) << "allocation " << nth;
    EXPECT_TRUE(SameBits(Must(session.Run(inputs)), expected)) << "allocation " << nth;
  }
  EXPECT_GT(nth, 100);
}

TEST(AllocationTest, AnyAllocationOfBuildOrCreateMayFail) {
  const GraphBuilder builder = SmallGraph();
  const Graph graph = Must(builder.Build());
  const SessionOptions options = {.devices = "cpu", .threads = 2};
  Must(Session::Create(graph, options));  // Makes what lasts as long as the process.
  const int64_t live = live_blocks;
  int64_t nth = 0;
  while (Sabotage(nth, [&] { return builder.Build(); })) ++nth;
  EXPECT_GT(nth, 50);
  nth = 0;
  while (Sabotage(nth, [&] { return Session::Create(graph, options); })) ++nth;
  EXPECT_GT(nth, 100);
  EXPECT_EQ(live_blocks, live);
}

TEST(AllocationTest, MemoryThatCannotBeHadIsNamed) {
  GraphBuilder g;
  const Value column = g.Input("column", kFloat32, {"n", 1});
  const Value table = g.Add(column, g.Transpose(column, {1, 0}));
  g.Output("y", g.Op("ReduceSum", {table}));
  const Graph graph = Must(g.Build());
  const TensorMap huge = {{"column", RandomFloats({2'000'000, 1}, 1)}};
  const TensorMap tiny = {{"column", Floats({2, 1}, {1, 2})}};

  const Session session = CpuSession(graph);
  EXPECT_TRUE(Fails(session.Run(huge), StatusCode::kResourceExhausted,
                    "(Add) on [2000000, 1], [1, 2000000] needs the most: out of host memory"));
  EXPECT_EQ(ToVector(Must(session.Run(tiny))["y"]), std::vector<float>{12});
  EXPECT_TRUE(Fails(CpuSession(graph, {.keep = {"Add_1"}}).Run(huge),
                    StatusCode::kResourceExhausted, R"(output "Add_1": out of host memory)"));
}

}  // namespace
}  // namespace braid::test
