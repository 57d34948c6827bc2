#include "tests/comm/job.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace braid::test {
namespace {

// Runs a rank, and leaves its process id, output and exit status in the folder $0. The launcher
// announces a death with SIGUSR1. MPICH's can crash if it does so to a host that is just leaving,
// and then kills the rest, so ranks on hosts of their own leave only when all have a status.
constexpr const char* kWrapper = R"(
  unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE TESTBRIDGE_TEST_ONLY GTEST_TOTAL_SHARDS GTEST_SHARD_INDEX
  trap : USR1
  export JOB_RANK=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}
  file=$0/$JOB_RANK
  sh -c 'echo $$ >"$0"; exec "$@"' "$file.pid" "$@" >"$file.output" 2>&1
  echo $? >"$file.status"
  ranks=${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}
  while [ -n "$TEST_HOSTS_SHELL" ] && [ -d "$0" ] && [ $(ls "$0" | grep -c status) -lt $ranks ]; do
    sleep 0.05
  done
)";

template <class Test>
bool Eventually(const Test& test) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(120);
  while (!test()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

std::string Contents(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

}  // namespace

Job::Job(int ranks, const std::vector<std::string>& command) : ranks_(ranks) {
  std::string folder = testing::TempDir() + "job.XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot create " + folder);
  folder_ = folder;
  std::vector<std::string> words = Mpiexec(ranks, /*survives=*/true);
  words.insert(words.end(), {"sh", "-c", kWrapper, folder});
  words.insert(words.end(), command.begin(), command.end());
  const std::vector<char*> arguments = ArgumentsOf(words);
  if (posix_spawn(&launcher_, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) {
    throw std::runtime_error("cannot start mpiexec");
  }
}

Job::~Job() {
  const bool ended = Eventually([&] {
    for (int rank = 0; rank < ranks_; ++rank) {
      pid_t pid = 0;
      std::ifstream(File(rank, "pid")) >> pid;
      if (pid > 0 && !std::filesystem::exists(File(rank, "status"))) kill(pid, SIGKILL);
    }
    return waitpid(launcher_, nullptr, WNOHANG) != 0;
  });
  if (!ended) {
    ADD_FAILURE() << "mpiexec outlived its ranks";
    kill(launcher_, SIGKILL);
    waitpid(launcher_, nullptr, 0);
  }
  std::filesystem::remove_all(folder_);
}

std::filesystem::path Job::File(int rank, const char* kind) const {
  return folder_ / absl::StrCat(rank, ".", kind);
}

int Job::ReadNumber(int rank, const char* kind) const {
  if (!Eventually([&] { return Contents(File(rank, kind)).ends_with('\n'); })) {
    throw std::runtime_error(
        absl::StrCat("rank ", rank, " left no ", kind, ":\n", Contents(File(rank, "output"))));
  }
  return std::stoi(Contents(File(rank, kind)));
}

Job::Ending Job::Wait(int rank) const {
  return {ReadNumber(rank, "status"), Contents(File(rank, "output"))};
}

pid_t Job::Pid(int rank) const { return ReadNumber(rank, "pid"); }

bool RanInJob(int ranks, int victim, const std::function<void()>& afterwards) {
  if (RankInJob() >= 0) return false;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const Job job(ranks, {std::filesystem::read_symlink("/proc/self/exe"),
                        absl::StrCat("--gtest_filter=", test.test_suite_name(), ".", test.name())});
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank == victim) continue;
    const Job::Ending ending = job.Wait(rank);
    EXPECT_TRUE(ending.status == 0 && ending.output.find("PASSED  ] 1 test") != std::string::npos)
        << "rank " << rank << " ended with status " << ending.status << ":\n"
        << ending.output;
  }
  afterwards();
  return true;
}

}  // namespace braid::test
