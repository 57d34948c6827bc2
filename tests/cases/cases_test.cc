#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tools/cli/check.h"

namespace braid {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kFolder = "tests/cases/";

// The cases with control flow, and an operator that the refusal must name.
struct Refusal {
  std::string_view name;
  std::string_view op;
};
constexpr Refusal kRefusals[] = {
    {"if_branches_differ_in_rank", "If"},
    {"loop_carried_tensor_grows", "Loop"},
    {"loop_that_never_runs", "Loop"},
    {"nested_subgraphs_read_outer_values", "If"},
};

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

TEST_P(CaseTest, MatchesOrIsRefused) {
  const auto& [name, streams] = GetParam();
  const Status status =
      cli::CheckFolder(std::string(kFolder) + name, {.devices = "cpu", .streams = streams}, {})
          .status;
  const Refusal* refusal = std::ranges::find(kRefusals, name, &Refusal::name);
  if (refusal == std::end(kRefusals)) {
    EXPECT_TRUE(status.ok()) << status;
    return;
  }
  EXPECT_EQ(status.code(), StatusCode::kUnimplemented);
  EXPECT_THAT(status.message(), HasSubstr("unsupported operator"));
  EXPECT_THAT(status.message(), HasSubstr(std::string(refusal->op) + " (node"));
}

INSTANTIATE_TEST_SUITE_P(Streams, CaseTest,
                         testing::Combine(testing::ValuesIn(CaseNames()), testing::Range(1, 5)),
                         [](const testing::TestParamInfo<CaseTest::ParamType>& info) {
                           return std::get<0>(info.param) + "_on_" +
                                  std::to_string(std::get<1>(info.param));
                         });

}  // namespace
}  // namespace braid
