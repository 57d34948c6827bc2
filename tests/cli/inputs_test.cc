// --dim, --inputs and --output.

#include <set>
#include <string>

#include "absl/strings/escaping.h"
#include "tests/cli/fixture.h"
#include "tools/cli/dims.h"

namespace braid::fixtures {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// What numpy.savez and numpy.savez_compressed write for x = [[1, -5]] and w = [2, 3] in float32.
constexpr std::string_view kStoredNpz =
    "504b03042d0000000000000021007879faa9ffffffffffffffff05001400782e6e70790100100088000000000000"
    "008800000000000000934e554d5059010076007b276465736372273a20273c6634272c2027666f727472616e5f6f"
    "72646572273a2046616c73652c20277368617065273a2028312c2032292c207d2020202020202020202020202020"
    "20202020202020202020202020202020202020202020202020202020202020202020202020202020202020200a00"
    "00803f0000a0c0504b03042d00000000000000210059e6e072ffffffffffffffff05001400772e6e707901001000"
    "88000000000000008800000000000000934e554d5059010076007b276465736372273a20273c6634272c2027666f"
    "727472616e5f6f72646572273a2046616c73652c20277368617065273a2028322c292c207d202020202020202020"
    "20202020202020202020202020202020202020202020202020202020202020202020202020202020202020202020"
    "20202020200a0000004000004040504b01022d032d0000000000000021007879faa9880000008800000005000000"
    "0000000000000000800100000000782e6e7079504b01022d032d00000000000000210059e6e07288000000880000"
    "000500000000000000000000008001bf000000772e6e7079504b05060000000002000200660000007e0100000000";
constexpr std::string_view kDeflatedNpz =
    "504b03042d0000000800000021007879faa9ffffffffffffffff05001400782e6e70790100100088000000000000"
    "004e000000000000009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a06e9366a2aea3a09e965f54529498179f"
    "5f94920a12774bcc294e058a17672416a402f91a863a0a469a3a0ab50a64032e0686067b0686050700504b03042d"
    "00000008000000210059e6e072ffffffffffffffff05001400772e6e70790100100088000000000000004b000000"
    "000000009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a06e9366a2aea3a09e965f54529498179f5f94920a12"
    "774bcc294e058a17672416a402f91a463a9a3a0ab50a14002e0606060720720000504b01022d032d000000080000"
    "0021007879faa94e00000088000000050000000000000000000000800100000000782e6e7079504b01022d032d00"
    "000008000000210059e6e0724b00000088000000050000000000000000000000800185000000772e6e7079504b05"
    "06000000000200020066000000070100000000";

std::string FromHex(std::string_view hex) {
  std::string bytes;
  EXPECT_TRUE(absl::HexStringToBytes(hex, &bytes));
  return bytes;
}

constexpr std::string_view kDecoderLike = R"(
    (float[batch, seq] x, float[batch, past] kv, float[batch, "past + seq"] mask) => (y) {
      all = Concat<axis = 1>(kv, x)
      y = Mul(all, mask)
    })";

TEST_F(CommandTest, InputsComeFromAnArchive) {
  for (const std::string_view hex : {kStoredNpz, kDeflatedNpz}) {
    Put(folder_ / "in.npz", FromHex(hex));
    Output("run small.onnx --inputs in.npz --out r");
    EXPECT_THAT(Floats("r/output_0.npy"), ElementsAre(3, -1));
  }
  Save("w.npy", *Tensor::FromValues<float>({2}, {0, 1}));
  Output("run small.onnx --inputs in.npz --input w=w.npy --out r");
  EXPECT_THAT(Floats("r/output_0.npy"), ElementsAre(1, -2));
  EXPECT_THAT(Output("infer small.onnx --inputs in.npz"), HasSubstr("[1, 2]"));
  EXPECT_THAT(Output("plan small.onnx --inputs in.npz"), HasSubstr("input 16 B"));
}

TEST_F(CommandTest, InputsComeFromAFolder) {
  Put(folder_ / "m.onnx", ModelBytes(R"((float[n] "a/b", float[n] mask) => (y) {
      y = Sub("a/b", mask) })"));
  fs::create_directories(folder_ / "in/a");
  Save("in/a/b.npy", *Tensor::FromValues<float>({2}, {5, 7}));
  Save("in/maks.npy", *Tensor::FromValues<float>({2}, {1, 2}));
  ExpectError(1, "run m.onnx --inputs in", R"(no input "maks"; did you mean "mask"?)");
  fs::rename(folder_ / "in/maks.npy", folder_ / "in/mask.npy");
  Output("run m.onnx --inputs in --out r");
  EXPECT_THAT(Floats("r/output_0.npy"), ElementsAre(4, 5));
}

TEST_F(CommandTest, ABadArchiveIsNamed) {
  const std::string whole = FromHex(kDeflatedNpz);
  ExpectError(1, "run small.onnx --inputs none.npz", "none.npz: no such file or folder");
  ExpectError(1, "run small.onnx --inputs x.npy", "x.npy: this is neither a folder nor an .npz");
  Put(folder_ / "cut.npz", whole.substr(0, whole.size() / 2));
  ExpectError(1, "run small.onnx --inputs cut.npz", "cut.npz: this is neither");
  std::string flipped = whole;
  flipped[80] ^= 1;
  Put(folder_ / "flipped.npz", flipped);
  ExpectError(1, "run small.onnx --inputs flipped.npz", "flipped.npz:x.npy: cannot unzip it");
  fs::create_directories(folder_ / "empty");
  ExpectError(1, "run small.onnx --inputs empty", "has no array with the name of an input");
}

TEST_F(CommandTest, ADimensionIsSetInEveryGeneratedInput) {
  Put(folder_ / "m.onnx", ModelBytes(kDecoderLike));
  const auto shape = [&](const std::string& flags) {
    return JsonOutput("run m.onnx " + flags).at("outputs").at(0).at("shape");
  };
  EXPECT_EQ(shape("--dim batch=2 --dim seq=3 --dim past=4"), Json({2, 7}));
  EXPECT_EQ(shape("--dim batch=1 --dim past=0 --dim 'past + seq=2' --input x=x.npy"), Json({1, 2}));
  ExpectError(1, "run m.onnx --dim batch=2 --dim seq=3", "also pass --dim past=N");
  ExpectError(1, "run m.onnx --dim bacth=2", R"(did you mean "batch"?)");
  ExpectError(2, "run m.onnx --dim seq=1:4", "only bench takes a range");
  ExpectError(2, "run m.onnx --dim seq=1 --dim seq=2", "given twice");
  for (const std::string bad : {"seq", "=3", "seq=", "seq=-1", "seq=4:1", "seq=1:2:3", "seq=1:"}) {
    ExpectError(2, "bench m.onnx --dim " + bad, "as in seq=128 or seq=4:256");
  }
}

TEST_F(CommandTest, BenchDrawsADimensionForEachRun) {
  const auto bench = [&](const std::string& flags) {
    return JsonOutput("bench small.onnx --device cpu --runs 40 " + flags);
  };
  const Json fixed = bench("--dim batch=200");
  EXPECT_EQ(fixed.at("plans_built"), 1);
  EXPECT_GE(fixed.at("mean_ms"), fixed.at("min_ms"));
  EXPECT_TRUE(fixed.at("memory").contains("caches"));
  const Json drawn = bench("--dim batch=1:200");
  EXPECT_EQ(drawn.at("runs"), 40);
  EXPECT_GT(drawn.at("plans_built"), 1);
  EXPECT_EQ(bench("--dim batch=1:200").at("plans_built"), drawn.at("plans_built"));
  EXPECT_GT(bench("--dim batch=0:9 --concurrency 2 --profile").at("runs_per_second"), 0);
  ExpectError(1, "bench small.onnx --dim batch=1:9 --input x=x.npy", R"(cannot draw "batch")");
}

TEST(InputDrawsTest, CoverTheRangeAndFollowTheSeed) {
  const std::vector<ValueInfo> inputs = ParseOnnx(ModelBytes(kDecoderLike))->inputs();
  const cli::DimRanges dims = {{"batch", {2, 2}}, {"past", {5, 5}}, {"seq", {1, 3, true}}};
  const cli::InputDraws draws(dims, inputs, 7);
  std::set<int64_t> lengths;
  std::set<float> firsts;
  for (int run = 0; run < 30; ++run) {
    const TensorMap drawn = *draws.ForRun(run, {});
    const int64_t length = drawn["x"].shape()[1];
    lengths.insert(length);
    firsts.insert(Elements<float>(drawn["x"])[0]);
    EXPECT_THAT(Extents(drawn["mask"]), ElementsAre(2, 5 + length));
    EXPECT_FALSE(drawn["kv"].has_value());
    EXPECT_EQ(Elements<float>((*draws.ForRun(run, {}))["x"]), Elements<float>(drawn["x"]));
    EXPECT_NE(Elements<float>((*cli::InputDraws(dims, inputs, 8).ForRun(run, {}))["x"]),
              Elements<float>(drawn["x"]));
  }
  EXPECT_THAT(lengths, ElementsAre(1, 2, 3));
  EXPECT_EQ(firsts.size(), 30);
}

TEST_F(CommandTest, BenchTimesAModelWhoseOutputChangesItsSize) {
  Put(folder_ / "m.onnx", ModelBytes(R"((float[500] x) => (y) {
      r = RandomNormalLike(x) above = Greater(r, x) y = NonZero(above) })"));
  EXPECT_EQ(JsonOutput("bench m.onnx --device cpu --runs 5 --profile").at("runs"), 5);
}

TEST_F(CommandTest, OnlyTheNamedOutputsAreComputed) {
  Put(folder_ / "m.onnx", ModelBytes(R"((float[n, 2] x, float[m] other) => (a, b, c) {
      a = Neg(x) b = Exp(other) c = Abs(x) })"));
  Output("run m.onnx --input x=x.npy --output c --output a --out r");
  EXPECT_THAT(Floats("r/output_0.npy"), ElementsAre(1, 5));
  EXPECT_THAT(Floats("r/output_1.npy"), ElementsAre(-1, 5));
  EXPECT_FALSE(fs::exists(folder_ / "r/output_2.npy"));
  const std::string plan = Output("plan m.onnx --dim n=3 --dim m=2 --output b");
  EXPECT_THAT(plan, HasSubstr("Exp"));
  EXPECT_THAT(plan, testing::Not(HasSubstr("Neg")));
  ExpectError(1, "run m.onnx --input x=x.npy --output b", R"(input "other" is missing)");
  ExpectError(2, "run m.onnx --cache-limit lots", "is not a size");
}

}  // namespace
}  // namespace braid::fixtures
