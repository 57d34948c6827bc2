// The MPI transport in programs that know nothing of MPI, some of whose processes die or stop.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <new>
#include <thread>

#include "comm/local/local.h"
#include "comm/mpi/world.h"
#include "tests/comm/job.h"
#include "tests/comm/suite.h"
#include "tests/support/helpers.h"

namespace {
thread_local int64_t allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  void* data = std::malloc(size > 0 ? size : 1);
  if (data == nullptr) throw std::bad_alloc();
  return data;
}
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, size_t /*size*/) noexcept { std::free(data); }

namespace braid::test {
namespace {

using engine::Collective;
using engine::Timeout;
using engine::World;
using Clock = std::chrono::steady_clock;

// Long enough for a healthy rank on a busy machine.
constexpr Timeout kTimeout(3);
constexpr int64_t kCount = 4 << 20;

struct Member {
  explicit Member(Timeout timeout) {
    // Brings the processes together, however unevenly they started.
    Must(mpi::Join(nullptr, kPatient));
    world = Must(mpi::Join(nullptr, timeout));
    rank = HostRank({world, &world->communicator()});
  }

  absl::Status AllReduce(Bytes& data) const {
    return Complete(*rank, {Collective::kAllReduce, kUInt8, std::ssize(data)}, data.data(),
                    data.data());
  }

  std::shared_ptr<World> world;
  std::unique_ptr<Rank> rank;
};

bool IsLoaded(const char* library) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(library) != std::string::npos) return true;
  }
  return false;
}

bool MpiIsLoaded() { return IsLoaded("/libmpi"); }

TEST(ProcessesTest, WithoutALauncherMpiIsNotLoaded) {
  EXPECT_EQ(Must(mpi::Join(nullptr, kPatient)), nullptr);
  EXPECT_FALSE(MpiIsLoaded());
}

TEST(ProcessesTest, TheFirstJoinLoadsOnlyTheLaunchersMpi) {
  if (RanInJob(2)) return;
  EXPECT_FALSE(MpiIsLoaded());
  EXPECT_EQ(Must(mpi::Join(nullptr, kPatient))->share().ranks, 2);
  EXPECT_EQ(IsLoaded("/libmpi.so.40"), UsesOpenMpi());
  EXPECT_EQ(IsLoaded("/libmpi.so.12"), !UsesOpenMpi());
}

// Without Open MPI's own variable, its launcher looks like srun --mpi=pmix.
TEST(ProcessesTest, AnyPmixOrPmiLauncherIsUnderstood) {
  if (RanInJob(2)) return;
  unsetenv("OMPI_COMM_WORLD_SIZE");
  EXPECT_EQ(Must(mpi::Join(nullptr, kPatient))->share().ranks, 2);
}

TEST(ProcessesTest, AMissingModuleIsNamed) {
  if (RanInJob(2)) return;
  setenv("BRAID_MPI_MODULE", "/absent/module.so", 1);
  EXPECT_TRUE(Fails(mpi::Join(nullptr, kPatient), StatusCode::kUnavailable, "/absent/module.so"));
}

TEST(ProcessesTest, AnotherMpiThanTheLaunchersIsAnError) {
  if (RanInJob(2)) return;
  const char* module = UsesOpenMpi() ? "comm/mpi/libbraid_mpi.so" : "comm/mpi/libbraid_openmpi.so";
  ASSERT_NE(dlopen(module, RTLD_NOW | RTLD_LOCAL), nullptr) << dlerror();
  EXPECT_TRUE(Fails(mpi::Join(nullptr, kPatient), StatusCode::kFailedPrecondition,
                    UsesOpenMpi() ? "an MPICH without PMIx" : "MPI sees only this process"));
}

TEST(ProcessesTest, TheCallersMpiMustBeRunningAndAllowThreads) {
  if (RanInJob(2)) return;
  const int64_t unread = 0;
  const auto refused = [](const void* communicator, const char* text) {
    return Fails(mpi::Join(communicator, kPatient), StatusCode::kFailedPrecondition, text);
  };
  EXPECT_TRUE(refused(&unread, "before MPI_Init_thread"));
  reinterpret_cast<int (*)(int*, char***)>(dlsym(RTLD_DEFAULT, "MPI_Init"))(nullptr, nullptr);
  EXPECT_TRUE(refused(nullptr, "MPI_THREAD_MULTIPLE"));
  reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPI_Finalize"))();
  EXPECT_TRUE(refused(nullptr, "finalized"));
}

// The victim gets the signal in the midst of traffic, and the others must end by themselves.
void Lose(int signal) {
  if (RanInJob(3, /*victim=*/1)) return;
  const Member member(kTimeout);
  Bytes data(kCount);
  ASSERT_TRUE(Succeeds(member.AllReduce(data)));
  std::jthread assassin;
  absl::Status status;
  for (int done = 0; status.ok(); ++done) {
    if (done == 2 && RankInJob() == 1) assassin = std::jthread([=] { std::raise(signal); });
    status = member.AllReduce(data);
  }
  EXPECT_TRUE(absl::IsDeadlineExceeded(status) ||
              (signal == SIGKILL && absl::IsUnavailable(status)))
      << status;
  EXPECT_EQ(member.AllReduce(data), status);
}

TEST(ProcessesTest, AKilledRankFailsTheOthers) { Lose(SIGKILL); }
TEST(ProcessesTest, AStoppedRankFailsTheOthers) { Lose(SIGSTOP); }

TEST(ProcessesTest, ARankThatStopsBeforeJoiningFailsTheOthers) {
  if (RanInJob(2, /*victim=*/1)) return;
  if (RankInJob() == 1) std::raise(SIGSTOP);
  EXPECT_TRUE(absl::IsDeadlineExceeded(mpi::Join(nullptr, Timeout(0.1)).status()));
}

TEST(ProcessesTest, WaitingOnAStoppedRankTakesUnderFivePercentOfACore) {
  if (RanInJob(2, /*victim=*/1)) return;
  const Member member(kTimeout);
  if (RankInJob() == 1) std::raise(SIGSTOP);
  Bytes data(kCount);
  const std::clock_t used_before = std::clock();
  const Clock::time_point start = Clock::now();
  const absl::Status status = member.AllReduce(data);
  const Timeout waited = Clock::now() - start;
  const Timeout used(static_cast<double>(std::clock() - used_before) / CLOCKS_PER_SEC);
  EXPECT_EQ(status, absl::DeadlineExceededError("timed out after 3 s waiting for rank 1"));
  EXPECT_GE(waited, kTimeout);
  EXPECT_LT(used / waited, 0.05);
  std::printf("Used %.2f%% of a core\n", 100 * used / waited);
}

// Rank 1 gives up a Recv, and only then does rank 0 send, while both keep MPI moving.
TEST(ProcessesTest, ALateMessageLeavesTheCallersBufferAlone) {
  if (RanInJob(2)) return;
  const Member late(kPatient);
  const Member other(kPatient);
  const bool sends = RankInJob() == 0;
  Bytes data(kCount, sends ? std::byte{1} : std::byte{0});
  Bytes token(1);
  const Collective transfer = {sends ? Collective::kSend : Collective::kRecv, kUInt8, kCount,
                               Reduction::kSum, sends ? 1 : 0};
  if (!sends) {
    std::jthread aborter([&] {
      EXPECT_TRUE(Succeeds(other.AllReduce(token)));
      late.world->communicator().Abort(absl::InternalError("gave up"));
    });
    EXPECT_FALSE(Complete(*late.rank, transfer, nullptr, data.data()).ok());
  } else {
    EXPECT_TRUE(Succeeds(other.AllReduce(token)));
  }
  EXPECT_TRUE(Succeeds(other.AllReduce(token)));
  if (sends) {
    EXPECT_TRUE(Fails(Complete(*late.rank, transfer, data.data(), nullptr), StatusCode::kInternal,
                      "rank 1: gave up"));
  }
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(Succeeds(other.AllReduce(token)));
  EXPECT_TRUE(sends || data == Bytes(kCount));
}

TEST(ProcessesTest, CountsMayPassTwoToThe31) {
  if (RanInJob(2)) return;
  const Member member(kPatient);
  constexpr int64_t kWindow = 1 << 20;
  constexpr int64_t kHuge = (int64_t{1} << 31) + 3;
  constexpr int64_t kMarks[] = {0, kHuge - 4, kHuge - 3, kHuge - 1};
  // All but the two ends is one window over and over, so this takes little memory.
  auto* data = static_cast<std::byte*>(mmap(nullptr, kHuge, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  const int window = memfd_create("window", 0);
  ASSERT_TRUE(data != MAP_FAILED && ftruncate(window, kWindow) == 0);
  for (int64_t at = kWindow; at + 2 * kWindow < kHuge; at += kWindow) {
    ASSERT_NE(mmap(data + at, kWindow, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED | MAP_POPULATE, window, 0),
              MAP_FAILED);
  }
  const auto mark = [](int64_t at) { return static_cast<std::byte>(at % 255 + 1); };
  if (RankInJob() == 0) {
    for (int64_t at : kMarks) data[at] = mark(at);
  }
  ASSERT_TRUE(
      Succeeds(Complete(*member.rank, {Collective::kBroadcast, kUInt8, kHuge}, data, data)));
  for (int64_t at : kMarks) EXPECT_EQ(data[at], mark(at));
}

void ExpectNoAllocation(Rank& rank, engine::Share share) {
  const Bytes in(kCount);
  Bytes out(kCount);
  const int64_t count = kCount / 4 / share.ranks;
  std::vector<Collective> collectives = {{Collective::kAllReduce, kFloat32, 1},
                                         {Collective::kAllReduce, kFloat32, count},
                                         {Collective::kReduceScatter, kFloat32, count},
                                         {Collective::kAllToAll, kFloat32, count},
                                         {Collective::kBroadcast, kFloat32, count},
                                         {.kind = Collective::kAllGather,
                                          .count = count * share.ranks,
                                          .counts = std::vector(share.ranks, count)}};
  if (share.rank < 2) {
    collectives.push_back({.kind = share.rank == 0 ? Collective::kSend : Collective::kRecv,
                           .count = count,
                           .peer = 1 - share.rank});
  }
  const int64_t before = allocations;
  for (const Collective& collective : collectives) {
    ASSERT_TRUE(Complete(rank, collective, in.data(), out.data()).ok());
  }
  EXPECT_EQ(allocations, before);
}

TEST(ProcessesTest, CollectivesAndShortExchangesAllocateNothing) {
  if (RanInJob(3)) return;
  const Member member(kPatient);
  ExpectNoAllocation(*member.rank, member.world->share());
  std::vector<std::string> all;
  const std::string longest(64, 'x');
  ASSERT_TRUE(Succeeds(member.world->Exchange("", all)));
  const int64_t before = allocations;
  ASSERT_TRUE(member.world->Exchange(longest, all).ok());
  EXPECT_EQ(allocations, before);
}

TEST(ProcessesTest, LocalCollectivesAllocateNothing) {
  Group group;
  for (auto& communicator : Must(engine::CreateLocalGroup(3, kPatient))) {
    group.push_back(HostRank(std::move(communicator)));
  }
  OnEveryRank(group, ExpectNoAllocation);
}

}  // namespace
}  // namespace braid::test
