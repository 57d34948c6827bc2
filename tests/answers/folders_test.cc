#include <filesystem>

#include "tests/answers/fixture.h"
#include "tools/cli/check.h"

namespace braid::test {
namespace {

TEST_P(AnswerTest, EveryFolderMatchesOnOneToFourStreams) {
  int folders = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/answers")) {
    if (!exists(entry.path() / "model.onnx")) continue;
    ++folders;
    const bool is_half = entry.path().filename().string().starts_with("fp16_");
    const cli::Tolerance tolerance = {.relative = is_half ? 1e-2 : 1e-4,
                                      .absolute = is_half ? 1e-2 : 1e-5};
    for (int streams = 1; streams <= 4; ++streams) {
      const SessionOptions options = {.devices = Device(), .streams = streams, .fallback = false};
      EXPECT_TRUE(Succeeds(cli::CheckFolder(entry.path(), options, tolerance).status))
          << entry.path() << " on " << streams;
    }
  }
  EXPECT_GT(folders, 0);
}

INSTANTIATE_TEST_SUITE_P(Devices, AnswerTest, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace braid::test
