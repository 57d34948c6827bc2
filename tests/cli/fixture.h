// Runs the real binary, as a script would.

#ifndef BRAID_TESTS_CLI_FIXTURE_H_
#define BRAID_TESTS_CLI_FIXTURE_H_

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tests/onnx/fixtures.h"
#include "tools/cli/npy.h"

namespace braid::fixtures {

namespace fs = std::filesystem;
using Json = nlohmann::json;

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

// Each test has a folder with two models and an input.
class CommandTest : public testing::Test {
 protected:
  CommandTest() {
    Put(folder_ / "small.onnx", small_);
    Put(folder_ / "forked.onnx", ModelBytes(R"((float[256, 256] x) => (y) {
        a = MatMul(x, x) b = Softmax(a) c = MatMul(b, x)
        d = Tanh(x) e = MatMul(d, x) f = Softmax(e)
        y = MatMul(c, f)
      })"));
    Save("x.npy", *Tensor::FromValues<float>({1, 2}, {1, -5}));
  }

  void Save(const std::string& name, const Tensor& tensor) const {
    EXPECT_TRUE(cli::SaveNpy(folder_ / name, tensor).ok());
  }

  std::vector<float> Floats(const std::string& name) const {
    return Elements<float>(*cli::ParseNpy(Contents(folder_ / name)));
  }

  size_t TracedLanes(const std::string& name) const {
    const Json trace = Json::parse(Contents(folder_ / name));
    std::set<int> lanes;
    for (const Json& event : trace.at("traceEvents")) {
      if (event.at("ph") == "X") lanes.insert(event.at("tid").get<int>());
    }
    return lanes.size();
  }

  // As under `bazel run`, the process starts somewhere else than the user's folder. The shell
  // runs `before` first.
  Outcome Braid(const std::string& arguments, const std::string& before = "") const {
    const std::string line = before + "BUILD_WORKING_DIRECTORY='" + folder_.string() +
                             "' tools/braid >'" + (logs_ / "out").string() + "' 2>'" +
                             (logs_ / "err").string() + "' " + arguments;
    const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, Contents(logs_ / "out"),
            Contents(logs_ / "err")};
  }

  std::string Output(const std::string& arguments) const {
    const Outcome outcome = Braid(arguments);
    EXPECT_EQ(outcome.status, 0) << arguments << ": " << outcome.err;
    return outcome.out;
  }

  Json JsonOutput(const std::string& arguments) const {
    return Json::parse(Output(arguments + " --json"));
  }

  void ExpectError(int status, const std::string& arguments, std::string_view message) const {
    SCOPED_TRACE(arguments);
    const Outcome outcome = Braid(arguments);
    EXPECT_EQ(outcome.status, status);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, testing::HasSubstr(message));
  }

  // Adds a data set for the small model to a folder that `check` reads.
  void AddDataSet(const std::string& name, int number, const std::string& x,
                  const std::string& y) const {
    Put(folder_ / name / "model.onnx", small_);
    const fs::path data_set = folder_ / name / ("test_data_set_" + std::to_string(number));
    Put(data_set / "input_0.pb", TensorBytes(x));
    Put(data_set / "output_0.pb", TensorBytes(y));
  }

  const std::string small_ = ModelBytes(R"((float[batch, 2] x, float[2] w = {10, 1}) => (y) {
      sum = Add(x, w)
      y = LeakyRelu<alpha = 0.5>(sum)
    })");
  const fs::path folder_ = NewFolder();
  const fs::path logs_ = NewFolder();
};

}  // namespace braid::fixtures

#endif  // BRAID_TESTS_CLI_FIXTURE_H_
