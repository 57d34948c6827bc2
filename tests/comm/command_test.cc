// The real binary under mpiexec.

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "tests/comm/job.h"
#include "tests/onnx/fixtures.h"

namespace braid::test {
namespace {

using ::testing::HasSubstr;

constexpr const char* kRows = "(float[n, 4] x) => (y) { y = Tanh(x) }";

class CommandJobTest : public testing::Test {
 protected:
  void PutModel(const std::string& name, std::string_view graph) const {
    fixtures::Put(folder_ / name, fixtures::ModelBytes(graph));
  }

  // A shell expands the arguments, so $JOB_RANK can set the ranks apart.
  std::vector<std::string> Braid(std::string_view arguments) const {
    return {"env", "BUILD_WORKING_DIRECTORY=" + folder_.string(), "sh", "-c",
            absl::StrCat("exec tools/braid ", arguments, " --device cpu --parallel data")};
  }

  void ExpectAllFail(std::string_view arguments, const std::vector<std::string>& texts) const {
    const Job job(static_cast<int>(texts.size()), Braid(arguments));
    for (int rank = 0; rank < std::ssize(texts); ++rank) ExpectFails(job, rank, texts[rank]);
  }

  static void ExpectFails(const Job& job, int rank, const std::string& text) {
    const Job::Ending ending = job.Wait(rank);
    EXPECT_EQ(ending.status, 1) << "rank " << rank;
    EXPECT_THAT(ending.output, HasSubstr(text)) << "rank " << rank;
  }

  void Lose(int signal) const {
    PutModel("m.onnx", kRows);
    const Job job(3, Braid("bench m.onnx --shape x=100000x4 --runs 10000000 --timeout 5"));
    // Starting takes a fraction of a second of processor time, so after this the runs are going.
    clockid_t clock = 0;
    ASSERT_EQ(clock_getcpuclockid(job.Pid(1), &clock), 0);
    for (timespec used = {}; used.tv_sec < 1;) {
      ASSERT_EQ(clock_gettime(clock, &used), 0) << job.Wait(1).output;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    kill(job.Pid(1), signal);
    for (int rank : {0, 2}) ExpectFails(job, rank, "AllGather");
  }

  const std::filesystem::path folder_ = fixtures::NewFolder();
};

TEST_F(CommandJobTest, OnlyRankZeroPrints) {
  PutModel("m.onnx", kRows);
  const Job job(3, Braid("run m.onnx --shape x=7x4"));
  for (int rank = 0; rank < 3; ++rank) {
    const Job::Ending ending = job.Wait(rank);
    EXPECT_EQ(ending.status, 0) << ending.output;
    EXPECT_EQ(ending.output.empty(), rank > 0) << ending.output;
  }
  EXPECT_THAT(job.Wait(0).output, HasSubstr("[7, 4]"));
}

// Otherwise the launcher takes the first exit for a crash, and kills the ranks that are left. Open
// MPI's then fails, and MPICH's shows it only in its log.
TEST_F(CommandJobTest, EveryRankTakesLeaveOfTheLauncher) {
  PutModel("m.onnx", kRows);
  const std::string log = folder_ / "log";
  const std::string line = absl::StrCat(
      absl::StrJoin(Mpiexec(3, /*survives=*/false), " "), UsesOpenMpi() ? "" : " -verbose",
      " tools/braid run '", (folder_ / "m.onnx").string(),
      "' --shape x=7x4 --device cpu --parallel data >'", log, "' 2>&1");
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  ASSERT_EQ(status, 0) << fixtures::Contents(log);
  const std::vector<std::string> between =
      absl::StrSplit(fixtures::Contents(log), "cmd=finalize_ack");
  EXPECT_EQ(between.size(), UsesOpenMpi() ? 1 : 4);
}

TEST_F(CommandJobTest, AKilledRankFailsTheOthers) { Lose(SIGKILL); }
TEST_F(CommandJobTest, AStoppedRankFailsTheOthers) { Lose(SIGSTOP); }

TEST_F(CommandJobTest, EveryRankReportsDifferentModels) {
  PutModel("0.onnx", kRows);
  PutModel("1.onnx", "(float[n, 4] x) => (y) { y = Sigmoid(x) }");
  ExpectAllFail("run $JOB_RANK.onnx --shape x=6x4", {"different models", "different models"});
}

TEST_F(CommandJobTest, EveryRankReportsDifferentShapes) {
  PutModel("m.onnx", kRows);
  ExpectAllFail("run m.onnx --shape x=1${JOB_RANK}x4", {"different shapes", "different shapes"});
}

TEST_F(CommandJobTest, AFileThatOneRankLacksFailsAll) {
  PutModel("0.onnx", kRows);
  ExpectAllFail("run $JOB_RANK.onnx --shape x=6x4", {"rank 1 failed", "1.onnx"});
}

TEST_F(CommandJobTest, AStepThatFailsOnOneRankFailsAll) {
  PutModel("m.onnx", "(int64[n] i) => (y) <float[2] t = {1, 2}> { y = Gather(t, i) }");
  fixtures::Put(folder_ / "i.pb", fixtures::TensorBytes("int64[4] {0, 1, 0, 9}"));
  ExpectAllFail("run m.onnx --input i=i.pb", {"rank 1 failed", "out of range"});
}

}  // namespace
}  // namespace braid::test
