// Runs the manual's code. Each test supplies a block's variables, and checks what it did.

#include <array>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "braid/dlpack.h"
#include "braid/eigen.h"
#include "gmock/gmock.h"
#include "tests/generation/language_model.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;

Graph Parse(std::string_view text) { return Must(ParseOnnx(fixtures::ModelBytes(text))); }
Session OnCpu(const Graph& graph) { return Must(Session::Create(graph, {.devices = "cpu"})); }

// Blocks return a Status, and write to the current folder.
template <class Block>
void InNewFolder(const Block& block) {
  const fs::path before = fs::current_path();
  fs::current_path(fixtures::NewFolder());
  EXPECT_TRUE(Succeeds(block()));
  fs::current_path(before);
}

TEST(ApiPage, Graph) {
  InNewFolder([]() -> Status {
#include "tests/docs/graph.inc"
    const Tensor zeros = Floats({1, 2, 64}, std::vector<float>(128));
    EXPECT_THAT(ToVector(Must(OnCpu(graph).Run({{"x", zeros}}))["y"]), Each(FloatEq(1.0F / 64)));
    return {};
  });
}

TEST(ApiPage, Stop) {
  const Session session = OnCpu(Parse("(float[1] x) => (y) { y = Neg(x) }"));
  const TensorMap inputs = {{"x", Floats({1}, {2})}};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::hours(1);
#include "tests/docs/stop.inc"
  EXPECT_THAT(run.Wait().status().code(), testing::AnyOf(StatusCode::kOk, StatusCode::kCancelled));
}

TEST(ApiPage, Adapters) {
  InNewFolder([]() -> Status {
    const Session session =
        OnCpu(Parse("(float[1, 2] x, float[2, 2] w) => (y) { y = MatMul(x, w) }"));
    DLManagedTensorVersioned* theirs = Must(ToDlPack(Floats({1, 2}, {1, 10})));
    const Eigen::Matrix2f matrix{{1, 2}, {3, 4}};
#include "tests/docs/adapters.inc"
    EXPECT_EQ(y, Eigen::RowVector2f(31, 42));
    EXPECT_EQ(ours->dl_tensor.data, y.data());
    ours->deleter(ours);
    return {};
  });
}

TEST(ApiPage, State) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {1});
  const Tensor zeros = Floats({1}, {0});
#include "tests/docs/state.inc"
  g.Output("before", total);
  const Session session = OnCpu(Must(g.Build()));
  for (float sum : {0, 3, 6}) {
    EXPECT_THAT(ToVector(Must(session.Run({{"x", Floats({1}, {3})}}))[0]), ElementsAre(sum));
  }
}

TEST(ControlFlowPage, Loop) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2});
  const Value flag = g.Input("flag", kBool, {});
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "tests/docs/loop.inc"
#pragma GCC diagnostic pop
  g.Output("y", y);
  g.Output("sums", out[1]);
  const Tensor yes = Must(Tensor::FromValues<bool>({}, {true}));
  const TensorMap outputs =
      Must(OnCpu(Must(g.Build())).Run({{"x", Floats({2}, {2, 6})}, {"flag", yes}}));
  EXPECT_THAT(ToVector(outputs["y"]), ElementsAre(0.25, 0.75));
  EXPECT_THAT(ToVector(outputs["sums"]), ElementsAre(4, 2, 1));
}

TEST(GenerationPage, Generate) {
  InNewFolder([]() -> Status {
    const Graph graph = LanguageModel().Build();
    const std::vector<int64_t> ids = {4, 20, 7};
#include "tests/docs/generate.inc"
    EXPECT_EQ(generation.tokens.size(), 32);
    return {};
  });
}

TEST(KvCachePage, Cache) {
  InNewFolder([]() -> Status {
    const Session session = OnCpu(Parse(R"(
        (float[1, 2, past, 1] "past_key_values.0.key", float[1, 2, n, 1] key) => ("present.0.key") {
          "present.0.key" = Concat<axis = 2>("past_key_values.0.key", key)
        })"));
    const auto [heads, capacity, size, t, n] = std::array<int64_t, 5>{2, 8, 1, 0, 1};
    TensorMap inputs = {{"key", Floats({1, 2, 1, 1}, {5, 7})}};
    TensorMap outputs;
#include "tests/docs/cache.inc"
    EXPECT_EQ(cache.values<float>()[0], 5);
    EXPECT_EQ(cache.values<float>()[capacity], 7);
    return {};
  });
}

TEST(OnnxPage, Load) {
  InNewFolder([]() -> Status {
    fixtures::Put("./model.onnx", fixtures::ModelBytes("(float[n] x) => (y) { y = Neg(x) }"));
#include "tests/docs/load.inc"
    EXPECT_EQ(graph.outputs()[0].ShapeText(), "[n]");
    return {};
  });
}

TEST(RanksPage, Split) {
#include "tests/docs/split.inc"
  SessionOptions on_cpus = options;
  on_cpus.devices = "cpu:0,cpu:1";
  const Graph graph =
      Parse("(float[1, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }");
  const Session session = Must(Session::Create(graph, on_cpus));
  EXPECT_THAT(ToVector(Must(session.Run({{"x", Floats({1, 2}, {1, 10})}}))[0]),
              ElementsAre(31, 42));
}

TEST(ServingPage, Serve) {
  InNewFolder([]() -> Status {
    const Graph encoder =
        Parse("(float[b, s, 64] x) => (y) { t = Softmax(x) y = Softmax<axis = 1>(t) }");
    const Graph ranker = Parse("(float[n] x) => (y) { y = Neg(x) }");
    const TensorMap inputs = {{"x", RandomFloats({2, 10, 64}, 1)}};
    int messages = 0;
    const auto Record = [&](LogLevel /*level*/, std::string_view /*text*/) { ++messages; };
#include "tests/docs/serve.inc"
    EXPECT_EQ(messages, first.plans_built());
    EXPECT_EQ(second.memory().temporaries, memory.temporaries);
    EXPECT_EQ(profile.runs, 1);
    EXPECT_EQ(outputs["y"].size(), 2 * 10 * 64);
    return {};
  });
}

TEST(TrainingPage, Train) {
  InNewFolder([]() -> Status {
    const Tensor initial = Floats({64, 2}, std::vector<float>(128));
    const std::vector<TensorMap> batches(
        3, {{"x", RandomFloats({4, 64}, 1)}, {"label", Int64s({4}, {0, 1, 1, 0})}});
#include "tests/docs/train.inc"
    EXPECT_EQ(Must(Trainer::Create(graph, {.resume_from = "run.ckpt"})).steps(), 3);
    EXPECT_THAT(ToVector(Weights(Must(LoadOnnx("model.onnx")))["w"]), Each(testing::Ne(0)));
    return {};
  });
}

TEST(TrainingPage, Head) {
  const Graph backbone = Parse("(float[batch, 3] x) => (features) { features = Tanh(x) }");
  const Tensor initial = Floats({3, 2}, std::vector<float>(6));
#include "tests/docs/head.inc"
  const TensorMap batch = {{"x", RandomFloats({2, 3}, 1)}, {"label", Int64s({2}, {0, 1})}};
  EXPECT_NEAR(Must(Must(Trainer::Create(Must(g.Build()))).Step(batch)).loss, std::log(2), 1e-6);
}

// tools/package/try builds these.
TEST(InstallPage, ShowsTheProjectsWhole) {
  const std::string page = fixtures::Contents("docs/guide/install.md");
  for (const std::string file : {"CMakeLists.txt", "WORKSPACE.txt", "BUILD.txt"}) {
    const std::string text = fixtures::Contents("tools/package/consumer/" + file);
    EXPECT_THAT(page, testing::HasSubstr("\n" + text + "```\n"));
  }
}

}  // namespace
}  // namespace braid::test
