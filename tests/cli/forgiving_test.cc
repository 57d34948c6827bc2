// What people type and save, as opposed to what the manual shows.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <limits>

#include "tests/cli/fixture.h"
#include "tools/cli/elements.h"

namespace braid::fixtures {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST_F(CommandTest, MistypedNamesSuggestTheNearest) {
  Put(folder_ / "m.onnx", ModelBytes("(float[2] input_ids, float[2] mask) => (y) { total = "
                                     "Add(input_ids, mask) y = Neg(total) }"));
  ExpectError(2, "bnech", R"(no command "bnech"; did you mean "bench"?)");
  ExpectError(2, "--verison", R"(did you mean "--version"?)");
  ExpectError(2, "run m.onnx --steams 2", R"(no flag "--steams"; did you mean "--streams"?)");
  ExpectError(2, "run --memory_limit=1MiB", R"(did you mean "--memory-limit"?)");
  ExpectError(1, "run m.onnx --shape input_id=2", R"(did you mean "input_ids"?)");
  ExpectError(1, "run m.onnx --keep totl", R"(did you mean "total"?)");
  ExpectError(1, "run m.onnx --device cdua:1", R"(did you mean "cuda:1"?)");
  ExpectError(1, "run m.onnx --device cuda0", R"(did you mean "cuda:0"?)");
  ExpectError(1, "run m.onnx --device gpu", R"(did you mean "cuda"?)");
  ExpectError(1, "run m.onnx --device CPU", R"(did you mean "cpu"?)");
  ExpectError(1, "run m.onnx --grad yy", R"(did you mean "y"?)");
  ExpectError(2, "run m.onnx --out-dir r", R"(did you mean "--out"?)");
  ExpectError(2, "run m.onnx --output-name y", R"(did you mean "--output"?)");
  ExpectError(1, "run m.onnx --output yy", R"(did you mean "y"?)");
  ExpectError(2, "help run", R"(did you mean "--help"?)");
  ExpectError(2, "version", R"(did you mean "--version"?)");
  ExpectError(2, "--device cpu run m.onnx", R"("--device" must follow the command)");
  for (const char* far : {"run m.onnx --shape pixels=2", "run m.onnx --quickly", "fly"}) {
    EXPECT_THAT(Braid(far).err, Not(HasSubstr("did you mean")));
  }
}

TEST_F(CommandTest, NoNameCanSteerTheTerminal) {
  // Clears the screen, sets the title, returns to the line's start, and reverses the text.
  const std::string name =
      "\033[2J\033]0;t\a\r\u009b\u202e\u00e9";  // NOLINT(misc-misleading-bidirectional)
  const std::string shown = "\\u001b[2J\\u001b]0;t\\u0007\\u000d\\u009b\\u202e\u00e9";
  GraphBuilder g;
  g.Output(name, g.Relu(g.Input(name + "x", kFloat32, {2})));
  ASSERT_TRUE(SaveOnnx(g.Build().value(), folder_ / "names.onnx").ok());
  for (const std::string command :
       {"run", "infer", "plan", "plan --dot", "plan --json", "run --json", "infer --json",
        "run --shape other=1", "run --keep other"}) {
    const Outcome outcome = Braid(command + " names.onnx");
    const std::string text = outcome.out + outcome.err;
    EXPECT_NE(text, "") << command;
    EXPECT_EQ(text.find_first_of("\033\a\r\x9b\xae"), std::string::npos) << command;
  }
  EXPECT_THAT(Output("run names.onnx"), testing::StartsWith(shown));
  EXPECT_EQ(JsonOutput("run names.onnx").at("outputs").at(0).at("name"), name);
}

TEST_F(CommandTest, ASeedRepeatsTheDraws) {
  Put(folder_ / "noise.onnx", ModelBytes("(float[4] x) => (y) { y = RandomNormalLike(x) }"));
  EXPECT_NE(Output("run noise.onnx"), Output("run noise.onnx"));
  EXPECT_EQ(Output("run noise.onnx --seed 0"), Output("run noise.onnx --seed 0"));
  EXPECT_NE(Output("run noise.onnx --seed 0"),
            Output("run noise.onnx --seed 18446744073709551615"));
  ExpectError(2, "run noise.onnx --seed -1", "expected a whole number");
}

TEST_F(CommandTest, VersionListsTheBackEnds) {
  const bool has_cuda = Output("devices").find("built without") == std::string::npos;
  EXPECT_EQ(Output("--version"), "braid " + std::string(Version()) + "\nback ends: cpu" +
                                     (has_cuda ? ", cuda\n" : "\n"));
}

TEST_F(CommandTest, PathsShapesAndDefaultTypesGiveTheCleanResult) {
  const std::string clean = Output("run small.onnx --input x=x.npy");
  Put(folder_ / "mes modèles" / "a=b é.onnx", small_);
  Save("mes modèles/x=1 é.npy", *Tensor::FromValues<double>({1, 2}, {1, -5}));
  const Outcome wide = Braid("run 'mes modèles/a=b é.onnx' --input 'x=mes modèles/x=1 é.npy'");
  EXPECT_EQ(wide.out, clean);
  EXPECT_EQ(wide.err,
            "braid: input \"x\": converted mes modèles/x=1 é.npy from float64 to float32\n");
  Save("ints.npy", *Tensor::FromValues<int64_t>({1, 2}, {1, -5}));
  EXPECT_EQ(Output("run small.onnx --input x=ints.npy"), clean);
  for (const std::string shape : {"3,2", "[3, 2]", "(3, 2)", "(3, 2,)"}) {
    EXPECT_EQ(Output("run small.onnx --shape 'x=" + shape + "'"),
              Output("run small.onnx --shape x=3x2"));
  }
  Put(folder_ / "m.onnx", ModelBytes("(int32[2] n) => (y) { y = Neg(n) }"));
  Save("n.npy", *Tensor::FromValues<int64_t>({2}, {7, int64_t{1} << 31}));
  ExpectError(1, "run m.onnx --input n=n.npy",
              "must be int32, but n.npy holds int64: element 1 is 2147483648, which does not fit");
}

TEST_F(CommandTest, OnlyATerminalGetsProgressAndItIsCleared) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  if (screen < 0) GTEST_SKIP() << "this machine has no pseudo-terminals";
  ASSERT_EQ(unlockpt(screen), 0);
  const std::string terminal = ptsname(screen);
  const std::string run = "run small.onnx --device cpu --input x=slow.npy";
  const std::string pipe = folder_ / "slow.npy";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  // The wait starts when the command opens its input.
  const std::string slowly =
      "(sleep 2; cat '" + (folder_ / "x.npy").string() + "') >'" + pipe + "' & TERM=xterm ";
  EXPECT_EQ(Braid(run + " 2>" + terminal, slowly).status, 0);
  std::string shown(4096, '\0');
  shown.resize(std::max<ssize_t>(read(screen, shown.data(), shown.size()), 0));
  close(screen);
  EXPECT_THAT(shown, HasSubstr(" s] loading small.onnx"));
  EXPECT_THAT(shown, testing::EndsWith("\r\033[K"));
  EXPECT_EQ(Braid(run, slowly).err, "");
}

TEST_F(CommandTest, AnInputThatIsAGitLfsPointerIsNamed) {
  Put(folder_ / "large.npy", "version https://git-lfs.github.com/spec/v1\n");
  ExpectError(1, "run small.onnx --input x=large.npy", "a Git LFS pointer");
}

TEST_F(CommandTest, AFileThatIsReplacedKeepsItsPermissions) {
  const fs::path page = Put(folder_ / "plan.html", "");
  fs::permissions(page, fs::perms::owner_read | fs::perms::owner_write);
  Output("plan small.onnx --shape x=1x2 --html plan.html");
  EXPECT_THAT(Contents(page), HasSubstr("Braid plan"));
  EXPECT_EQ(fs::status(page).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

template <class T>
StatusOr<Tensor> Converted(T number, DType dtype) {
  return cli::Convert(*Tensor::FromValues<T>({}, {number}), dtype);
}

TEST(ConvertTest, OnlyFloatsRoundAndNothingOverflows) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_THAT(Elements<float>(*Converted(0.1, kFloat32)), ElementsAre(0.1F));
  EXPECT_THAT(Elements<int8_t>(*Converted<int64_t>(-128, kInt8)), ElementsAre(-128));
  EXPECT_THAT(Elements<int64_t>(*Converted(-0x1p63, kInt64)), ElementsAre(kLeast));
  EXPECT_THAT(Elements<bool>(*Converted(1.0, kBool)), ElementsAre(true));
  EXPECT_EQ(cli::ElementAt(*Converted(1 + 0x1.8p-8, kBFloat16), 0), 1 + 0x1p-7);
  EXPECT_EQ(cli::ElementAt(*Converted(1 + 0x1p-8, kBFloat16), 0), 1);
  EXPECT_EQ(cli::ElementAt(*Converted(-kInfinity, kFloat16), 0), -kInfinity);
  EXPECT_TRUE(std::isnan(cli::ElementAt(*Converted(std::nan(""), kBFloat16), 0)));
  for (const StatusOr<Tensor>& refused :
       {Converted<int64_t>(128, kInt8), Converted<int64_t>(-1, kUInt64),
        Converted<int64_t>(2, kBool), Converted<int64_t>((1 << 24) + 1, kFloat32),
        Converted(kLeast + 1, kFloat64), Converted(0.5, kInt64), Converted(0x1p63, kInt64),
        Converted(std::nan(""), kInt32), Converted(1e39, kFloat32), Converted(7e4, kFloat16)}) {
    EXPECT_TRUE(IsInvalid(refused, "does not fit"));
  }
}

}  // namespace
}  // namespace braid::fixtures
