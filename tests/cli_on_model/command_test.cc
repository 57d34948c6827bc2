#include "tests/cli_on_model/command.h"

#include <cuda_runtime_api.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/onnx/fixtures.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::ExitedWithCode;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;

constexpr char kReal[] = "tools/braid";
constexpr char kModelled[] = "tests/braid_on_cuda_model";
constexpr char kModel[] = "tests/cases/conv_batchnorm_shared_weights/model.onnx";
// No plan of theirs has a step between the upload and the download, and so anything to capture.
constexpr std::string_view kOnlyCopy[] = {"loop_that_never_runs",
                                          "reshape_chain_zero_copies_middle_dim"};

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

Outcome Execute(const std::string& program, const std::string& arguments) {
  const fs::path logs = fixtures::NewFolder();
  const std::string line = program + " " + arguments + " >'" + (logs / "out").string() + "' 2>'" +
                           (logs / "err").string() + "'";
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, fixtures::Contents(logs / "out"),
          fixtures::Contents(logs / "err")};
}

TEST(OnModelTest, DevicesSaysWhichAreModelled) {
  const std::string listed = Execute(kModelled, "devices").out;
  EXPECT_THAT(listed, ContainsRegex("cuda:0 +modelled: .*cuda:1 +modelled: "));
  EXPECT_THAT(listed, Not(ContainsRegex("cpu:0 +modelled")));
  EXPECT_THAT(Execute(kReal, "devices").out, Not(HasSubstr("modelled")));
}

TEST(OnModelTest, BenchTimesOnlyTheCpu) {
  const std::string model = kModel;
  for (const std::string& arguments : {std::string(), model, model + " --device cuda:1 --json"}) {
    const Outcome outcome = Execute(kModelled, "bench " + arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, ContainsRegex("refusing to time cuda:[01]: it is modelled"));
  }
  EXPECT_THAT(Execute(kModelled, "bench --device cpu --runs 2 " + model).out,
              HasSubstr("2 runs on cpu:0"));
}

// Ends the process as `braid devices` would, after whatever the test has done to the model.
void ListDevicesAndExit() {
  char program[] = "braid";
  char command[] = "devices";
  char* argv[] = {program, command};
  std::_Exit(MainOnModel(2, argv));
}

TEST(OnModelDeathTest, ABrokenRuleOrALeakFailsACommandThatSucceeded) {
  EXPECT_EXIT(ListDevicesAndExit(), ExitedWithCode(0), "^$");
  EXPECT_EXIT((cudaEventDestroy(nullptr), ListDevicesAndExit()), ExitedWithCode(1),
              "broken rule: no such event");
  void* memory = nullptr;
  EXPECT_EXIT((cudaMalloc(&memory, 4), ListDevicesAndExit()), ExitedWithCode(1),
              "never released: 1");
}

// Without the data there are no cases, which GoogleTest reports as a failure.
std::vector<std::string> CaseNames() {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator("tests/cases", ignored)) {
    if (exists(entry.path() / "model.onnx")) names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

using CaseOnModelTest = testing::TestWithParam<std::string>;

TEST_P(CaseOnModelTest, CheckSaysWhatItSaysOnTheCpu) {
  const std::string check = "check tests/cases/" + GetParam();
  const Outcome cpu = Execute(kReal, check + " --device cpu");
  ASSERT_THAT(cpu.out, ContainsRegex("^PASS"));
  for (int streams = 1; streams <= 4; ++streams) {
    for (const bool capture : {false, true}) {
      const std::string arguments = check + " --device cuda:0 --no-fallback --streams " +
                                    std::to_string(streams) + (capture ? "" : " --no-capture");
      SCOPED_TRACE(arguments);
      const Outcome modelled = Execute(kModelled, arguments);
      EXPECT_EQ(modelled.status, cpu.status);
      EXPECT_EQ(modelled.out, cpu.out);
      const bool replays = capture && std::ranges::count(kOnlyCopy, GetParam()) == 0;
      EXPECT_THAT(
          modelled.err,
          MatchesRegex(replays ? "CUDA model: [1-9][0-9]* graph launches, 0 failed captures\n"
                               : "^$"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CaseOnModelTest, testing::ValuesIn(CaseNames()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace braid::cli
