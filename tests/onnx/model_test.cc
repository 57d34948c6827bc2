#include <sys/stat.h>

#include <random>
#include <string>
#include <utility>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/onnx/first_output.h"
#include "tests/onnx/fixtures.h"

namespace braid::fixtures {
namespace {

using ::testing::ElementsAre;

constexpr char kSmallModel[] = R"(
    (float[batch, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 4}, int64[1] s = {-1}> {
      c = Constant<value = float[2] {10, 20}>()
      p = MatMul(x, w)
      q = Add(p, c)
      t = Transpose<perm = [1, 0]>(q)
      y = Reshape(t, s)
    })";

StatusOr<Graph> Parse(std::string_view graph) { return ParseOnnx(ModelBytes(graph)); }

TEST(ModelTest, FileAndBytesGiveTheSameRunnableGraph) {
  const StatusOr<Graph> loaded = LoadOnnx(Put(NewFolder() / "m.onnx", ModelBytes(kSmallModel)));
  const StatusOr<Graph> parsed = Parse(kSmallModel);
  const TensorMap inputs = {{"x", *Tensor::FromValues<float>({2, 2}, {1, 0, 0, 1})}};
  EXPECT_THAT(Elements<float>(FirstOutput(loaded, inputs)), ElementsAre(11, 13, 22, 24));
  EXPECT_THAT(Elements<float>(FirstOutput(parsed, inputs)), ElementsAre(11, 13, 22, 24));
}

TEST(ModelTest, InputsKeepTheirSymbols) {
  const auto graph = Parse("(int64[batch, 3, ?] a, bool[] b, double c) => (a, b, c) {}");
  ASSERT_TRUE(graph.ok()) << graph.status();
  std::vector<std::string> inputs;
  for (const ValueInfo& input : graph->inputs()) {
    inputs.push_back(std::string(DTypeName(input.dtype)) + input.ShapeText());
  }
  EXPECT_THAT(inputs, ElementsAre("int64[batch, 3, ?]", "bool[...]", "float64[]"));
}

TEST(ModelTest, UnnamedDimensionsAreIndependent) {
  const auto graph = Parse("(float[?] a, float[?] b) => (y) { y = Concat<axis = 0>(a, b) }");
  const TensorMap inputs = {{"a", *Tensor::FromValues<float>({1}, {1})},
                            {"b", *Tensor::FromValues<float>({2}, {2, 3})}};
  EXPECT_THAT(Elements<float>(FirstOutput(graph, inputs)), ElementsAre(1, 2, 3));
}

TEST(ModelTest, AnInitializerListedAsAnInputIsADefault) {
  const auto graph = Parse("(float[1] x, float[1] w = {5}) => (y) { y = Add(x, w) }");
  ASSERT_TRUE(graph.ok()) << graph.status();
  EXPECT_THAT(graph->inputs(), ElementsAre(testing::Field(&ValueInfo::name, "x")));
  EXPECT_THAT(graph->defaulted_inputs(), ElementsAre(testing::Field(&ValueInfo::name, "w")));
  const Tensor one = *Tensor::FromValues<float>({1}, {1});
  EXPECT_THAT(Elements<float>(FirstOutput(graph, {{"x", one}})), ElementsAre(6));
}

TEST(ModelTest, EveryFormOfConstantLeavesNoNode) {
  const auto graph = Parse(R"(() => (a, b, c, d) {
      a = Constant<value_int = 7>()
      b = Constant<value_ints = [1, 2]>()
      c = Constant<value_float = 0.5>()
      d = Constant<value_floats = [1.5, 2.5, 3.5]>()
    })");
  ASSERT_TRUE(graph.ok()) << graph.status();
  EXPECT_TRUE(graph->Infer()->nodes.empty());
  const TensorMap outputs = *Session::Create(*graph, {.devices = "cpu"})->Run({});
  EXPECT_THAT(Extents(outputs["a"]), ElementsAre());
  EXPECT_THAT(Elements<int64_t>(outputs["a"]), ElementsAre(7));
  EXPECT_THAT(Elements<int64_t>(outputs["b"]), ElementsAre(1, 2));
  EXPECT_THAT(Elements<float>(outputs["c"]), ElementsAre(0.5));
  EXPECT_THAT(Elements<float>(outputs["d"]), ElementsAre(1.5, 2.5, 3.5));
}

TEST(ModelTest, UnsortedNodesAndStaleAnnotationsAreHarmless) {
  const auto graph = Parse(R"((float[2] x) => (int32[9, 9] y) <float[7] t> {
      y = Add(t, c)
      t = Neg(x)
      c = Constant<value_float = 1.0>()
    })");
  const Tensor y = FirstOutput(graph, {{"x", *Tensor::FromValues<float>({2}, {3, 4})}});
  EXPECT_THAT(Elements<float>(y), ElementsAre(-2, -3));
}

TEST(ModelTest, UnsupportedOperatorsAreListedAtOnceAndFirst) {
  // The string input and the undefined value would each be an error too.
  const auto graph = Parse(R"((string[1] x, bool c) => (y) {
      a = StringSplit(x)
      b = StringSplit(nowhere)
      d = com.example.Relu(a)
      y = If<then_branch = t () => (r) { r = Blur(a) }, else_branch = e () => (a) {}>(c)
    })");
  EXPECT_TRUE(IsUnsupported(graph, R"(unsupported operators: Blur (node "r"), )"
                                   R"(StringSplit (node "a" and 1 more), )"
                                   R"(com.example.Relu (node "d"))"));
}

TEST(ModelTest, UnsupportedTypesNameTheirValue) {
  EXPECT_TRUE(IsUnsupported(Parse("(string[1] x) => (x) {}"),
                            "input \"x\": strings are not supported yet"));
  EXPECT_TRUE(IsUnsupported(Parse("(seq(float[1]) x) => (x) {}"), "input \"x\": sequences"));
  EXPECT_TRUE(IsUnsupported(Parse("() => (w) <string[1] w = {\"a\"}> {}"), "initializer \"w\""));
}

TEST(ModelTest, MalformedGraphsNameTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"(float x) => (y) { a = Add(x, y) y = Neg(a) }", "cycle"},
      {"(float x) => (y) { y = Add(x, y) }", "cycle"},
      {"(float x) => (y) { y = Neg(z) }", "input \"z\" is not defined"},
      {"(float x) => (z) { y = Neg(x) }", "output \"z\" is not produced"},
      {"(float x) => () { y = Neg(x) }", "no outputs"},
      {"(float x) => (y) { y = Neg(x) y = Abs(x) }", "\"y\" is already defined"},
      {"(float x) => (x) { x = Constant<value_int = 1>() }", "\"x\" is already defined"},
      {"() => (w) <float w = {1}, float w = {2}> {}", "\"w\" is already defined"},
      {"(float x, float x) => (x) {}", "input \"x\": it is listed twice"},
      {"(x) => (x) {}", "input \"x\": the type is missing"},
      {"() => (y) { y = Constant() }", "node \"y\" (Constant): needs one attribute"},
      {"(float[2] x) => (y) { y = Softmax<axis = 0, axis = 0>(x) }", "\"axis\": it is given twice"},
  };
  for (const auto& [graph, cause] : cases) EXPECT_TRUE(IsInvalid(Parse(graph), cause)) << graph;
}

TEST(ModelTest, APathThatIsNoFileIsNamed) {
  const std::filesystem::path folder = NewFolder();
  EXPECT_TRUE(Fails(LoadOnnx(folder / "m.onnx"), StatusCode::kNotFound, "m.onnx: no such file"));
  EXPECT_TRUE(IsInvalid(LoadOnnx(folder), "a folder"));
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(IsInvalid(LoadOnnx(folder / "pipe"), "not a regular file"));
  EXPECT_TRUE(IsInvalid(LoadOnnx(Put(folder / "empty", "")), "empty"));
}

TEST(ModelTest, OtherKindsOfFileAreNamedForWhatTheyAre) {
  EXPECT_TRUE(IsInvalid(ParseOnnx("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"));
  EXPECT_TRUE(IsInvalid(ParseOnnx("\n<!DOCTYPE html><html></html>"), "a web page"));
  EXPECT_TRUE(IsInvalid(ParseOnnx("PK\x03\x04 archive/data.pkl"), "PyTorch checkpoint"));
  EXPECT_TRUE(IsInvalid(ParseOnnx("hello"), "not an ONNX model"));
}

TEST(ModelTest, EveryTruncationIsRefused) {
  const std::string bytes = ModelBytes(kSmallModel);
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_TRUE(IsInvalid(ParseOnnx(bytes.substr(0, size)), "truncated")) << size;
  }
}

TEST(ModelTest, DamagedBytesGiveAGraphOrAReason) {
  const std::string intact = ModelBytes(kSmallModel);
  int refused = 0;
  for (int seed = 0; seed < 5000; ++seed) {
    std::mt19937 random(seed);
    std::string bytes = intact;
    for (int i = 0; i <= seed % 3; ++i) {
      char& byte = bytes[random() % bytes.size()];
      byte = static_cast<char>(random());
    }
    const Status status = ParseOnnx(bytes).status();
    ASSERT_NE(status.code(), StatusCode::kInternal) << "seed " << seed << ": " << status;
    ASSERT_EQ(status.ok(), status.message().empty()) << "seed " << seed;
    refused += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 2500);
}

}  // namespace
}  // namespace braid::fixtures
