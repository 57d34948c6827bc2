// Training whose ranks are processes.

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>

#include "braid/braid.h"
#include "tests/comm/job.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

// The same in the test and in its ranks.
std::string SharedPath() {
  return fs::path(testing::TempDir()) /
         testing::UnitTest::GetInstance()->current_test_info()->name();
}

Trainer Open(const std::string& devices = "cpu", const std::string& resume_from = "") {
  return Must(Trainer::Create(
      Classifier({.width = 512}),
      {.resume_from = resume_from,
       .session = {.devices = devices, .threads = 1, .timeout = std::chrono::seconds(5)}}));
}

void TrainTo(Trainer& trainer, int64_t steps) {
  while (trainer.steps() < steps) Must(trainer.Step(Batch(9, trainer.steps())));
}

// The checkpoint must be that of the third step, as two ranks of one process make it.
void ExpectTheThirdStep() {
  Trainer expected = Open("cpu:0,cpu:1");
  TrainTo(expected, 3);
  const Trainer resumed = Open("cpu", SharedPath());
  EXPECT_EQ(resumed.steps(), 3);
  EXPECT_TRUE(SameBits(WeightsNow(resumed), WeightsNow(expected)));
}

TEST(TrainingJobTest, ProcessesTrainAndSaveAsDevicesDo) {
  if (RanInJob(2)) return ExpectTheThirdStep();
  Trainer trainer = Open();
  ASSERT_EQ(trainer.ranks(), 2);
  TrainTo(trainer, 3);
  EXPECT_TRUE(
      Fails(trainer.Save("/absent/run.ckpt"), StatusCode::kInvalidArgument, "cannot write"));
  ASSERT_TRUE(Succeeds(trainer.Save(SharedPath())));
  EXPECT_TRUE(SameBits(WeightsNow(Open("cpu", SharedPath())), WeightsNow(trainer)));
}

TEST(TrainingJobTest, WhatOneProcessGetsWrongNeitherStallsNorPartsThem) {
  if (RanInJob(2)) return;
  const bool errs = RankInJob() == 1;
  EXPECT_TRUE(Fails(Trainer::Create(Classifier(), {.resume_from = errs ? "absent.ckpt" : "",
                                                   .session = {.devices = "cpu"}}),
                    StatusCode::kNotFound, "absent.ckpt"));
  Trainer trainer = Open();
  EXPECT_TRUE(Fails(trainer.Step(Batch(errs ? 0 : 9, 0)), StatusCode::kInvalidArgument,
                    "the batch is empty"));
  if (errs) {
    ASSERT_TRUE(Succeeds(trainer.SetLearningRate(1)));
  }
  TrainTo(trainer, 2);
  ASSERT_TRUE(Succeeds(trainer.Save(SharedPath())));
  EXPECT_TRUE(SameBits(WeightsNow(Open("cpu", SharedPath())), WeightsNow(trainer)));
}

TEST(TrainingJobTest, ARankKilledInAStepLeavesTheCheckpointWhole) {
  if (RanInJob(2, /*victim=*/1)) return ExpectTheThirdStep();
  Trainer trainer = Open();
  TrainTo(trainer, 3);
  ASSERT_TRUE(Succeeds(trainer.Save(SharedPath())));
  std::jthread assassin;
  Status status;
  while (status.ok()) {
    if (trainer.steps() == 5 && trainer.rank() == 1)
      assassin = std::jthread([] { std::raise(SIGKILL); });
    status = trainer.Step(Batch(2000, 0)).status();
  }
  EXPECT_TRUE(Fails(status, status.code(), "node \"step\""));
}

TEST(TrainingJobTest, ARankKilledInASaveLeavesTheCheckpointWhole) {
  if (RanInJob(2, /*victim=*/0)) return ExpectTheThirdStep();
  Trainer trainer = Open();
  TrainTo(trainer, 3);
  ASSERT_TRUE(Succeeds(trainer.Save(SharedPath())));
  TrainTo(trainer, 4);
  // The writer dies once half of the new file is written.
  const rlimit half = {fs::file_size(SharedPath()) / 2, RLIM_INFINITY};
  std::signal(SIGXFSZ, [](int /*signal*/) { std::raise(SIGKILL); });
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &half), 0);
  EXPECT_FALSE(trainer.Save(SharedPath()).ok());
}

}  // namespace
}  // namespace braid::test
