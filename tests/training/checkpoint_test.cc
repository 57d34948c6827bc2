#include "engine/training/checkpoint.h"

#include <filesystem>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "braid/braid.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

using engine::ParseCheckpoint;
using fixtures::IsInvalid;

// Written from the format's description, and never to change.
constexpr const char* kFirstVersion = "tests/training/checkpoint_v1.bin";

Graph Line(int64_t width = 2, const std::string& name = "w") {
  GraphBuilder g;
  g.Output("loss", g.Op("ReduceSum", {g.Weight(name, RandomFloats({width}, 0))}));
  return Must(g.Build());
}

StatusOr<Trainer> Resume(const Graph& graph, const std::string& path,
                         Optimizer optimizer = Sgd{0.5}) {
  return Trainer::Create(
      graph, {.optimizer = optimizer, .resume_from = path, .session = {.devices = "cpu"}});
}

TEST(CheckpointTest, VersionOneOpensAndIsWhatIsWritten) {
  Trainer trainer = Must(Resume(Line(), kFirstVersion));
  EXPECT_EQ(trainer.steps(), 7);
  const std::string path = fixtures::NewFolder() / "again.ckpt";
  ASSERT_TRUE(Succeeds(trainer.Save(path)));
  EXPECT_EQ(fixtures::Contents(path), fixtures::Contents(kFirstVersion));
  // The weights are 1 and 2, their velocities 4 and 8, and the rate is a quarter.
  EXPECT_EQ(Must(trainer.Step({})).loss, 3);
  EXPECT_EQ(ToVector(WeightsNow(trainer)["w"]), (std::vector{0.25F, 0.75F}));
}

TEST(CheckpointTest, EveryCutAndEveryChangedByteIsRefused) {
  const std::string whole = fixtures::Contents(kFirstVersion);
  for (size_t i = 1; i < whole.size(); ++i) {
    EXPECT_TRUE(
        Fails(ParseCheckpoint(whole.substr(0, i)), StatusCode::kInvalidArgument, "cut short"));
    std::string changed = whole;
    changed[i] ^= 0x10;
    const absl::Status status = ParseCheckpoint(changed).status();
    const char* cause = i < 8    ? "not a checkpoint"
                        : i < 16 ? "has version"
                        : i < 24 ? " bytes of "
                                 : "checksum";
    EXPECT_NE(status.message().find(cause), std::string::npos) << i << status;
  }
  EXPECT_TRUE(Fails(ParseCheckpoint(whole + "x"), StatusCode::kInvalidArgument, "damaged"));
  EXPECT_TRUE(Fails(ParseCheckpoint(""), StatusCode::kInvalidArgument, "empty"));
}

TEST(CheckpointTest, HugeSizesUnderARightChecksumAllocateNothing) {
  const std::string whole = fixtures::Contents(kFirstVersion);
  for (size_t i = 24; i + 16 <= whole.size(); ++i) {
    std::string changed = whole.substr(0, whole.size() - 8);
    changed[i + 4] = 0x7f;
    const int64_t sum = static_cast<uint32_t>(absl::ComputeCrc32c(changed));
    changed.append(reinterpret_cast<const char*>(&sum), sizeof(sum));
    const auto parsed = ParseCheckpoint(changed);
    EXPECT_TRUE(parsed.ok() ? parsed->tensors.size() == 2
                            : absl::IsInvalidArgument(parsed.status()))
        << i;
  }
}

TEST(CheckpointTest, OneOfAnotherRunIsRefusedWithTheCause) {
  EXPECT_TRUE(
      IsInvalid(Resume(Line(), kFirstVersion, AdamW{}), "of SGD with momentum, not of AdamW"));
  EXPECT_TRUE(
      IsInvalid(Resume(Line(3), kFirstVersion), "float32 [2] in the checkpoint, but float32 [3]"));
  EXPECT_TRUE(IsInvalid(Resume(Line(2, "v"), kFirstVersion), "lacks \"v\""));
  EXPECT_TRUE(
      Fails(Resume(Line(), "absent.ckpt"), StatusCode::kNotFound, "absent.ckpt: no such file"));

  const std::filesystem::path folder = fixtures::NewFolder();
  const Trainer all = Must(Trainer::Create(Classifier(), {.session = {.devices = "cpu"}}));
  ASSERT_TRUE(Succeeds(all.Save(folder / "all.ckpt")));
  EXPECT_TRUE(IsInvalid(
      Trainer::Create(Classifier(), {.weights = {"bias"}, .resume_from = folder / "all.ckpt"}),
      "which is not trained here"));
  EXPECT_TRUE(IsInvalid(all.Save(folder), "not a regular file"));
}

}  // namespace
}  // namespace braid::test
