#include <filesystem>
#include <iterator>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/compile/choices/tuning_file.h"
#include "tests/support/helpers.h"
#include "tests/tuning/files.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using engine::TuningEntries;

constexpr char kVersion1[] = "tests/tuning/tuning_v1.json";

absl::Status AddModel(const std::string& path, const std::string& model) {
  return engine::UpdateTuning(path, [&](TuningEntries& entries) {
    entries[{"CPU", 2, "fp32", model}].kernels["kernel"]["tile"] = 8;
  });
}

// Every later release must pass this, on the same file.
TEST(TuningFileTest, Version1Opens) {
  const TuningEntries entries = Must(engine::ReadTuning(kVersion1));
  ASSERT_EQ(entries.size(), 2);
  const auto& [subject, choices] = *entries.begin();
  EXPECT_EQ(subject.hardware, "Test CPU");
  EXPECT_EQ(subject.threads, 2);
  EXPECT_EQ(choices.kernels.at("Softmax float32[96,8] -> float32[96,8] axis=1"),
            (engine::KnobValues{{"algorithm", 1}, {"rows", 24}}));
  EXPECT_EQ(choices.plans.begin()->second, (engine::StreamChoice{2, engine::Heuristic::kSteps}));
  EXPECT_EQ(Must(engine::ParseTuning(engine::FormatTuning(entries))), entries);
  const std::string from_windows = absl::StrReplaceAll(Contents(kVersion1), {{"\n", "\r\n"}});
  EXPECT_EQ(Must(engine::ParseTuning("\xEF\xBB\xBF" + from_windows)), entries);
}

TEST(TuningFileTest, DamageIsNamed) {
  const std::string good = Contents(kVersion1);
  const auto with = [&](std::string_view from, std::string_view to) {
    return engine::ParseTuning(absl::StrReplaceAll(good, {{from, to}}));
  };
  const auto invalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(Fails(with("\"streams\": 2", "\"streams\": 65"), invalid, "must be 1 to 64"));
  EXPECT_TRUE(Fails(with("\"streams\": 2", "\"streams\": 0"), invalid, "must be 1 to 64"));
  EXPECT_TRUE(Fails(with("steps", "stairs"), invalid, "\"scheduler\""));
  for (const char* number : {"2.5", "\"24\"", "null", "18446744073709551615", "[24]"}) {
    EXPECT_TRUE(
        Fails(with("\"rows\": 24", absl::StrCat("\"rows\": ", number)), invalid, "\"rows\""));
  }
  EXPECT_TRUE(Fails(with("\"kernels\": {}", "\"kernels\": []"), invalid, "\"kernels\""));
  EXPECT_TRUE(Fails(with("braid-tuning", "other"), invalid, "not a tuning file"));
  EXPECT_TRUE(
      Fails(with("\"version\": 1", "\"version\": 2"), StatusCode::kUnimplemented, "version 2"));
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_TRUE(Fails(engine::ParseTuning(deep), invalid, "not a tuning file"));
  for (size_t size = 0; size + 1 < good.size(); ++size) {
    EXPECT_TRUE(Fails(engine::ParseTuning(good.substr(0, size)), invalid, "damaged")) << size;
  }
}

TEST(TuningFileTest, UpdatesAtOnceLoseNoEntryAndReadersSeeWholeFiles) {
  const std::string path = NewPath();
  Put(path, Contents(kVersion1));
  {
    std::vector<std::jthread> writers(4);
    for (size_t i = 0; i < writers.size(); ++i) {
      writers[i] = std::jthread([&, i] {
        for (int n = 0; n < 3; ++n) {
          EXPECT_TRUE(Succeeds(AddModel(path, absl::StrCat(i, ".", n))));
          EXPECT_TRUE(Succeeds(engine::ReadTuning(path)));
        }
      });
    }
  }
  EXPECT_EQ(Must(engine::ReadTuning(path)).size(), 2 + 12);
  EXPECT_EQ(std::distance(fs::directory_iterator(fs::path(path).parent_path()), {}), 1);
}

TEST(TuningFileTest, AnUpdateStartsAnEmptyFileAndFollowsALink) {
  const std::string path = NewPath();
  Put(path, "");
  fs::create_symlink(path, path + ".link");
  EXPECT_TRUE(Succeeds(AddModel(path + ".link", "a")));
  EXPECT_TRUE(fs::is_symlink(path + ".link"));
  EXPECT_EQ(Must(engine::ReadTuning(path)).size(), 1);
}

TEST(TuningFileTest, AnUpdateLeavesWhatItCannotRead) {
  const std::string path = NewPath();
  for (const std::string text :
       {"precious", R"({"format": "braid-tuning", "version": 2})", R"({"version": 1})"}) {
    Put(path, text);
    EXPECT_FALSE(AddModel(path, "a").ok());
    EXPECT_EQ(Contents(path), text);
  }
  const auto invalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(Fails(AddModel(fs::path(path).parent_path(), "a"), invalid, "not a regular file"));
  EXPECT_TRUE(Fails(AddModel(path + "/below", "a"), invalid, "cannot write"));
}

}  // namespace
}  // namespace braid::test
