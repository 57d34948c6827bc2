// Processes that a launcher started, where MPI cannot or need not connect them.

#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "braid/braid.h"
#include "tests/processes/child.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

using Environment = std::map<std::string, std::string>;

Graph SumOverRanks() {
  GraphBuilder g;
  g.Output("y", g.AllReduce(g.Input("x", kFloat32, {1})));
  return Must(g.Build());
}

// In a child, since MPI cannot be unloaded.
testing::AssertionResult PassesWith(const Environment& environment,
                                    const std::function<void()>& body) {
  testing::AssertionResult result = PassesInChild([&] {
    setenv("HOME", "/absent", 1);  // Open MPI needs one, and would read its settings.
    for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
    body();
  });
  return result << " with " << testing::PrintToString(environment);
}

void ExpectRunsAlone() {
  const Session session = Must(Session::Create(SumOverRanks(), {.devices = "cpu:0,cpu:1"}));
  EXPECT_EQ(ToVector(Must(session.Run({{"x", Floats({1}, {3})}}))["y"])[0], 6);
  EXPECT_EQ(Must(Trainer::Create(Classifier(), {.session = {.devices = "cpu"}})).ranks(), 1);
}

TEST(LauncherTest, ProcessesThatWouldEachWorkAloneAreRefused) {
  const std::pair<Environment, const char*> cases[] = {
      {{{"SLURM_JOB_ID", "9"},
        {"SLURM_NTASKS", "4"},
        {"SLURM_PROCID", "0"},
        {"SLURM_STEP_ID", "0"},
        {"SLURM_STEP_NUM_TASKS", "4"}},
       "SLURM_STEP_NUM_TASKS=4"},
      {{{"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "0"}, {"SLURM_STEPID", "2"}}, "SLURM_NTASKS=4"},
      {{{"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "3"}}, "SLURM_NTASKS=4"},
      {{{"WORLD_SIZE", "2"}, {"RANK", "0"}, {"LOCAL_RANK", "0"}}, "WORLD_SIZE=2"},
      {{{"WORLD_SIZE", "8"}, {"RANK", "1"}, {"PMI_SIZE", "1"}, {"PMI_RANK", "0"}}, "WORLD_SIZE=8"},
      {{{"FLUX_JOB_SIZE", "2"}, {"FLUX_TASK_RANK", "1"}}, "FLUX_JOB_SIZE=2"},
      {{{"PMIX_RANK", "0"}}, "PMIx"},
      {{{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}}, "PMI_SIZE=2"},
      {{{"OMPI_COMM_WORLD_SIZE", "4"}, {"PMI_SIZE", "1"}}, "OMPI_COMM_WORLD_SIZE=4"},
      {{{"PMIX_RANK", "0"}, {"PMIX_NAMESPACE", "job"}}, "PMIx"},
      {{{"PMIX_RANK", "0"}, {"PMIX_NAMESPACE", "job"}, {"OMPI_COMM_WORLD_SIZE", "2"}}, "PMIx"},
  };
  for (const auto& [environment, cause] : cases) {
    EXPECT_TRUE(PassesWith(environment, [&] {
      const auto refused = [&](const auto& result) {
        EXPECT_TRUE(Fails(result, StatusCode::kFailedPrecondition, cause));
        EXPECT_TRUE(Fails(result, StatusCode::kFailedPrecondition, "BRAID_INDEPENDENT=1"));
      };
      refused(Trainer::Create(Classifier(), {.session = {.devices = "cpu"}}));
      refused(Session::Create(SumOverRanks(), {.devices = "cpu"}));
      refused(
          Session::Create(Classifier(), {.devices = "cpu:0,cpu:1", .parallel = Parallel::kData}));
      EXPECT_TRUE(
          Succeeds(Must(Session::Create(Classifier(), {.devices = "cpu"})).Run(Batch(2, 0))));
      setenv("BRAID_INDEPENDENT", "1", 1);
      ExpectRunsAlone();
    }));
  }
}

TEST(LauncherTest, ALoneProcessKeepsItsDevices) {
  const Environment batch = {{"SLURM_JOB_ID", "9"}, {"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "0"}};
  const Environment cases[] = {
      {},
      {{"SLURM_STEP_ID", "4294967290"}, {"SLURM_STEP_NUM_TASKS", "4"}},  // salloc's shell.
      {{"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_PTY_PORT", "1"}},
      {{"SLURM_STEP_ID", "1"}, {"SLURM_STEP_NUM_TASKS", "1"}},
      {{"SLURM_STEP_NUM_TASKS", "1"}, {"PMIX_RANK", "0"}, {"PMIX_NAMESPACE", "job"}},
      {{"OMPI_COMM_WORLD_SIZE", "1"}, {"PMIX_RANK", "0"}, {"PMIX_NAMESPACE", "job"}},
      {{"WORLD_SIZE", "1"}, {"RANK", "0"}},
      {{"WORLD_SIZE", "4"}},  // Exported for a launcher that is yet to be called.
  };
  for (Environment environment : cases) {
    environment.insert(batch.begin(), batch.end());
    EXPECT_TRUE(PassesWith(environment, ExpectRunsAlone));
  }
}

TEST(LauncherTest, AnUnclearWishToRunAloneIsAnError) {
  EXPECT_TRUE(PassesWith({{"BRAID_INDEPENDENT", "yes"}}, [] {
    EXPECT_TRUE(Fails(Session::Create(SumOverRanks(), {.devices = "cpu"}),
                      StatusCode::kInvalidArgument, "must be 0 or 1"));
  }));
}

}  // namespace
}  // namespace braid::test
