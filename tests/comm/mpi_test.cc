// The suite on MPI, from a program that initializes MPI itself and passes its communicator.

#include <mpi.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "comm/mpi/world.h"
#include "tests/comm/mpiexec.h"
#include "tests/comm/suite.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Collective;
using engine::World;

engine::Share ShareOf(MPI_Comm comm) {
  engine::Share share;
  MPI_Comm_rank(comm, &share.rank);
  MPI_Comm_size(comm, &share.ranks);
  return share;
}

// A blocking call would spin, on cores that the other ranks need.
bool OnAllRanks(bool mine) {
  int all = mine;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request);
  for (int done = 0; done == 0; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  return all != 0;
}

std::shared_ptr<World> Join(MPI_Comm comm = MPI_COMM_WORLD) {
  return Must(mpi::Join(&comm, kPatient));
}

std::unique_ptr<Rank> RankOf(const std::shared_ptr<World>& world) {
  return HostRank({world, &world->communicator()});
}

Group Create(int /*ranks*/, engine::Timeout timeout) {
  // Joining is subject to the timeout too, and a brief one may be too brief on a busy machine.
  while (true) {
    MPI_Comm comm = MPI_COMM_WORLD;
    auto world = mpi::Join(&comm, timeout);
    if (!OnAllRanks(!absl::IsDeadlineExceeded(world.status()))) continue;
    Group group;
    group.push_back(RankOf(Must(std::move(world))));
    return group;
  }
}

int64_t Sum(const std::shared_ptr<World>& world, int64_t value) {
  auto* bytes = reinterpret_cast<std::byte*>(&value);
  EXPECT_TRUE(
      Succeeds(Complete(*RankOf(world), {Collective::kAllReduce, kInt64, 1}, bytes, bytes)));
  return value;
}

TEST(MpiTest, ExchangesMessagesOfAnyLength) {
  const auto world = Join();
  const auto [rank, ranks] = world->share();
  EXPECT_EQ(world->local_share().rank, UsesHosts() ? 0 : rank);
  EXPECT_EQ(world->local_share().ranks, UsesHosts() ? 1 : ranks);
  std::vector<std::string> all;
  for (int step : {0, 1, 32, 64, 65, 300'000, 7}) {
    const auto message = [&](int from) {
      std::string text(from * step, '\0');
      for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<char>(i % 251 + from);
      return text;
    };
    ASSERT_TRUE(Succeeds(world->Exchange(message(rank), all)));
    ASSERT_EQ(all.size(), ranks);
    for (int from = 0; from < ranks; ++from) EXPECT_TRUE(all[from] == message(from)) << step;
  }
  world->communicator().Abort(absl::InternalError("over"));
  EXPECT_TRUE(Fails(world->Exchange("", all), StatusCode::kInternal, "over"));
}

TEST(MpiTest, UsesTheCallersCommunicatorWithoutDisturbingIt) {
  const auto [rank, ranks] = ShareOf(MPI_COMM_WORLD);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  int stray = 0;
  MPI_Request anything = MPI_REQUEST_NULL;
  MPI_Irecv(&stray, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &anything);

  const auto world = Join(half);
  EXPECT_EQ(world->share().rank, ShareOf(half).rank);
  EXPECT_EQ(world->share().ranks, ShareOf(half).ranks);
  int64_t expected = 0;
  for (int other = rank % 2; other < ranks; other += 2) expected += 1 << other;
  EXPECT_EQ(Sum(world, 1 << rank), expected);

  const int own = 42;
  MPI_Send(&own, 1, MPI_INT, ShareOf(half).rank, 0, half);
  MPI_Wait(&anything, MPI_STATUS_IGNORE);
  EXPECT_EQ(stray, own);
  MPI_Comm_free(&half);
  EXPECT_EQ(Sum(world, 1 << rank), expected);
}

TEST(MpiTest, RefusesTheNullCommunicator) {
  MPI_Comm none = MPI_COMM_NULL;
  EXPECT_TRUE(Fails(mpi::Join(&none, kPatient), StatusCode::kFailedPrecondition, "MPI_COMM_NULL"));
}

TEST(MpiTest, WorldsOnSeveralThreadsKeepApart) {
  const std::shared_ptr<World> worlds[] = {Join(), Join(), Join()};
  std::vector<std::jthread> threads;
  threads.reserve(std::size(worlds));
  for (int64_t w = 0; w < std::ssize(worlds); ++w) {
    threads.emplace_back([&, w] {
      for (int64_t i = 0; i < 100; ++i) {
        ASSERT_EQ(Sum(worlds[w], 1000 * w + i), (1000 * w + i) * worlds[w]->share().ranks);
      }
    });
  }
}

TEST(MpiTest, JoiningTimesOutOnARankThatNeverComes) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  const engine::Timeout brief(0.1);
  const bool late = ShareOf(comm).rank == 0;
  if (!late) {
    EXPECT_TRUE(absl::IsDeadlineExceeded(mpi::Join(&comm, brief).status()));
  }
  OnAllRanks(true);
  // MPI cannot finalize with the duplication unfinished, and this finishes it.
  if (late) {
    EXPECT_TRUE(absl::IsDeadlineExceeded(mpi::Join(&comm, brief).status()));
  }
  OnAllRanks(true);
}

}  // namespace

Transport TransportUnderTest() {
  return {
      .sizes = {ShareOf(MPI_COMM_WORLD).ranks}, .create = Create, .meet = [] { OnAllRanks(true); }};
}

}  // namespace braid::test

int main(int argc, char** argv) {
  if (braid::test::RankInJob() < 0) {
    const char* ranks = std::getenv("RANKS");
    std::vector<std::string> words =
        braid::test::Mpiexec(ranks != nullptr ? std::stoi(ranks) : 2, /*survives=*/false);
    words.insert(words.end(), argv, argv + argc);
    execv(words[0].c_str(), braid::test::ArgumentsOf(words).data());
    return EXIT_FAILURE;
  }
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  // One rank reports. A failure on another shows in the log, and fails the whole job.
  if (braid::test::ShareOf(MPI_COMM_WORLD).rank > 0) {
    GTEST_FLAG_SET(output, "");
    GTEST_FLAG_SET(brief, true);
    unsetenv("TEST_PREMATURE_EXIT_FILE");
  }
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
