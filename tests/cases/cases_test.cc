#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <vector>

#include "braid/braid.h"
#include "gtest/gtest.h"
#include "tools/cli/check.h"

namespace braid {
namespace {

constexpr std::string_view kFolder = "tests/cases/";

// Without the data there are no cases, which GoogleTest reports as a failure.
std::vector<std::string> CaseNames() {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(kFolder, ignored)) {
    if (exists(entry.path() / "model.onnx")) names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

using CaseTest = testing::TestWithParam<std::tuple<std::string, int>>;

TEST_P(CaseTest, Matches) {
  const auto& [name, streams] = GetParam();
  const Status status =
      cli::CheckFolder(std::string(kFolder) + name, {.devices = "cpu", .streams = streams}, {})
          .status;
  EXPECT_TRUE(status.ok()) << status;
}

INSTANTIATE_TEST_SUITE_P(Streams, CaseTest,
                         testing::Combine(testing::ValuesIn(CaseNames()), testing::Range(1, 5)),
                         [](const testing::TestParamInfo<CaseTest::ParamType>& info) {
                           return std::get<0>(info.param) + "_on_" +
                                  std::to_string(std::get<1>(info.param));
                         });

}  // namespace
}  // namespace braid
