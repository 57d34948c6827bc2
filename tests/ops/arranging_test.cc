// Operators that pad, index, resize or draw, through the public API.

#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "braid/braid.h"
#include "gtest/gtest.h"
#include "tests/onnx/fixtures.h"

namespace braid::fixtures {
namespace {

using Floats = std::vector<float>;

StatusOr<TensorMap> RunModel(const std::string& graph, const TensorMap& inputs = {},
                             int opset = 21) {
  BRAID_ASSIGN_OR_RETURN(const Graph parsed, ParseOnnx(ModelBytes(graph, opset)));
  BRAID_ASSIGN_OR_RETURN(const Session session,
                         Session::Create(parsed, {.devices = "cpu", .seed = 1}));
  return session.Run(inputs);
}

// `nodes` compute y from x, which is an input, and `constants`.
Floats Apply(const std::string& constants, const std::string& nodes,
             const std::vector<int64_t>& shape, const Floats& x, int opset = 21) {
  std::string dims = "d";
  for (size_t axis = 1; axis < shape.size(); ++axis) absl::StrAppend(&dims, ", d", axis);
  const StatusOr<TensorMap> outputs =
      RunModel(absl::StrCat("(float[", dims, "] x) => (y) <", constants, "> {", nodes, "}"),
               {{"x", *Tensor::FromValues(shape, x)}}, opset);
  EXPECT_TRUE(outputs.ok()) << nodes << ": " << outputs.status().message();
  return outputs.ok() ? Elements<float>((*outputs)["y"]) : Floats();
}

// The shape of y, or the error.
std::string Inferred(const std::string& inputs, const std::string& constants,
                     const std::string& nodes) {
  const StatusOr<Graph> graph =
      ParseOnnx(ModelBytes(absl::StrCat("(", inputs, ") => (y) <", constants, "> {", nodes, "}")));
  if (!graph.ok()) return graph.status().message();
  const StatusOr<Inference> inference = graph->Infer({});
  for (const ValueInfo& value : inference->values) {
    if (value.name == "y") return value.ShapeText();
  }
  return "no such value";
}

struct Case {
  const char* inputs;
  const char* constants;
  const char* nodes;
  const char* expected;
};

TEST(ArrangingTest, ShapesStaySymbolic) {
  const Case cases[] = {
      {"float[n, s] x", "int64[4] p = {0, 1, 0, 2}", "y = Pad(x, p)", "[n, s + 3]"},
      // As PyTorch exports pad(x, (0, s)).
      {"float[n, s] x",
       "int64[1] z = {0}, int64[1] m = {-1}, int64[1] e = {-9}, int64[2] r = {2, 2}",
       "k = Shape<start = 1>(x) c = Concat<axis = 0>(z, k, z, z) a = Reshape(c, r) "
       "b = Slice(a, m, e, z, m) t = Transpose(b) p = Reshape(t, m) y = Pad(x, p)",
       "[n, 2*s]"},
      {"float[n, s] x", "int64[2] r = {1, 3}", "y = Tile(x, r)", "[n, 3*s]"},
      {"float[n, s] x", "int64[1] k = {4}", "v, y = TopK(x, k)", "[n, 4]"},
      {"float[n, s, 7] x, int64[n, m, 1] i", "", "y = GatherND<batch_dims = 1>(x, i)", "[n, m, 7]"},
      {"float[n, 8, h, w] x", "", "y = DepthToSpace<blocksize = 2>(x)", "[n, 2, 2*h, 2*w]"},
      {"float[n, s] x", "float[2] f = {1, 2}", "y = Resize(x, , f)", "[n, 2*s]"},
      {"float[n, 4, s] x, float[4, 3, 16] w", "",
       "y = ConvTranspose<strides = [8], pads = [4, 4]>(x, w)", "[n, 3, 8*s]"},
      {"int64[n] x, float[2] v", "float d = {5}", "y = OneHot<axis = 0>(x, d, v)", "[5, n]"},
      {"float[n, c, h, w] x, float[n, a, b, 2] g", "", "y = GridSample(x, g)", "[n, c, a, b]"},
  };
  for (const auto& [inputs, constants, nodes, expected] : cases) {
    EXPECT_EQ(Inferred(inputs, constants, nodes), expected) << nodes;
  }
}

TEST(ArrangingTest, BadOperandsAreNamed) {
  const Case cases[] = {
      {"float[2] x", "int64[2] p = {-2, -1}", "y = Pad(x, p)", "remove more than axis 0"},
      {"float[2] x", "int64[2] p = {9223372036854775807, 1}", "y = Pad(x, p)", "out of range"},
      {"float[2] x", "int64[1] p = {1}", "y = Pad(x, p)", "1 pads for 1 axes"},
      {"float[2] x", "int64[1] r = {-1}", "y = Tile(x, r)", "holds -1"},
      {"float[2] x", "int64[1] k = {3}", "y, i = TopK(x, k)", "k is 3"},
      {"float[2, 2] x, int64[1, 3] i", "", "y = GatherElements(x, i)", "reach beyond"},
      {"float[2] x, int64[1, 2] i", "", "y = GatherND(x, i)", "do not suit"},
      {"float[2, 3] x, int64[1, 1] i", "", "y = ScatterND(x, i, x)", "must be [1, 3]"},
      {"float[2] x", "int64 a = {1}", "y = CumSum(x, a)", "axis 1 is out of range"},
      {"float[2, 3] x", "", "y = Det(x)", "square"},
      {"float[2] x", "", "y = BitCast<to = 7>(x)", "differ in size"},
      {"float[1, 3, 2, 2] x", "", "y = DepthToSpace<blocksize = 2>(x)", "not a multiple of 4"},
      {"float[2] x", "float[1] f = {0}", "y = Resize(x, , f)", "a scale of 0"},
      {"float[2] x", "", "y = Resize(x)", "either scales or sizes"},
      {"float[0] x", "int64[1] s = {2}", "y = Resize(x, , , s)", "empty axis"},
      {"float[1, 2, 3] x, float[3, 1, 1] w", "", "y = ConvTranspose(x, w)", "channels differ"},
      {"float[1, 1, 1] x", "", "y = ConvTranspose<pads = [1, 0]>(x, x)", "nothing is left"},
      {"float[1, 2, 9] x", "int64[1] i = {4}, int64[1] b = {2}", "y = Col2Im(x, i, b)",
       "does not hold"},
      {"float[1, 1, 2, 2] x", "", "y = DeformConv(x, x, x)", "must be [1, 8, 1, 1]"},
      {"float[1, 1, 2, 2] x", "", "y = GridSample<mode = \"area\">(x, x)", "but must be one of"},
      {"float[1, 0] x", "", "y = Multinomial(x)", "no class"},
  };
  for (const auto& [inputs, constants, nodes, expected] : cases) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, expected, Inferred(inputs, constants, nodes));
  }
  EXPECT_TRUE(IsInvalid(RunModel(R"(() => (y) <float[1] x = {1}, int64[2] p = {-1, 1}> {
                                      y = Pad<mode = "edge">(x, p) })"),
                        "no element to pad with"));
}

TEST(ArrangingTest, PadCropsFirstAndMayGoRoundSeveralTimes) {
  const auto pad = [](const std::string& mode, const std::string& pads) {
    return Apply("int64[2] p = {" + pads + "}", "y = Pad<mode = \"" + mode + "\">(x, p)", {3},
                 {1, 2, 3});
  };
  EXPECT_EQ(pad("reflect", "5, 1"), (Floats{2, 1, 2, 3, 2, 1, 2, 3, 2}));
  EXPECT_EQ(pad("wrap", "4, -1"), (Floats{1, 2, 1, 2, 1, 2}));
  EXPECT_EQ(pad("edge", "-1, 2"), (Floats{2, 3, 3, 3}));
  EXPECT_EQ(pad("constant", "-4, 3"), (Floats{0, 0}));
}

TEST(ArrangingTest, OlderOpsetsKeepTheirMeaning) {
  const Floats x = {1, 2, 3, 4};
  EXPECT_EQ(Apply("", "y = Pad<pads = [1, 0], value = 7.0>(x)", {4}, x, 6),
            (Floats{7, 1, 2, 3, 4}));
  EXPECT_EQ(Apply("", "y, i = TopK<k = 2>(x)", {4}, x, 9), (Floats{4, 3}));
  EXPECT_EQ(Apply("", "y = Upsample<scales = [1.5]>(x)", {4}, x, 7), (Floats{1, 1, 2, 3, 3, 4}));
  EXPECT_EQ(Apply("float[1] f = {0.6}", "y = Resize(x, f)", {4}, x, 10), (Floats{1, 3}));
}

TEST(ArrangingTest, ResizeRoundsIntegersOnceAndSaturates) {
  EXPECT_EQ(Apply("int64[1] s = {4}",
                  "b = Cast<to = 2>(x) r = Resize<mode = \"cubic\">(b, , , s) y = Cast<to = 1>(r)",
                  {2}, {0, 255}),
            (Floats{0, 58, 197, 255}));
}

TEST(ArrangingTest, ConvTransposeSpreadsEachPixelOverItsTaps) {
  std::mt19937 random(7);
  const auto draw = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  for (int round = 0; round < 40; ++round) {
    const int groups = draw(1, 2);
    const int length = draw(3, 6);
    const int kernel = draw(1, 5);
    const int stride = draw(1, 4);
    const int dilation = draw(1, 2);
    const int before = draw(0, 1);
    const int after = draw(0, 1);
    const int extra = draw(0, stride - 1);
    const int extent = (length - 1) * stride + (kernel - 1) * dilation + 1 - before - after + extra;
    Floats x(size_t{2} * groups * length);
    for (float& value : x) value = static_cast<float>(draw(-9, 9));
    Floats y(size_t{2} * groups * extent);
    std::string weights;
    for (int i = 0; i < 4 * groups * kernel; ++i) {
      const int channel = i / kernel / 2;
      const int filter = channel / 2 * 2 + i / kernel % 2;
      const int weight = draw(-9, 9);
      absl::StrAppend(&weights, i > 0 ? "," : "", weight);
      for (int pixel = 0; pixel < length; ++pixel) {
        const int place = pixel * stride + i % kernel * dilation - before;
        if (place < 0 || place >= extent) continue;
        y[filter * extent + place] += x[channel * length + pixel] * static_cast<float>(weight);
      }
    }
    const std::string node = absl::StrCat(
        "y = ConvTranspose<group = ", groups, ", strides = [", stride, "], dilations = [", dilation,
        "], pads = [", before, ",", after, "], output_padding = [", extra, "]>(x, w)");
    EXPECT_EQ(Apply(absl::StrCat("float[", 2 * groups, ", 2, ", kernel, "] w = {", weights, "}"),
                    node, {1, int64_t{2} * groups, length}, x),
              y)
        << node;
  }
}

TEST(ArrangingTest, DrawsHaveTheirMomentsAndFollowTheSeed) {
  constexpr int kCount = 20000;
  const Floats x(kCount, 0.25F);
  const auto moments = [&](const std::string& nodes, double mean, double variance) {
    double sum = 0;
    double squares = 0;
    for (float value : Apply("int64[2] s = {1, 2}, float[2] p = {1, 3}", nodes, {kCount}, x)) {
      sum += value;
      squares += (value - mean) * (value - mean);
    }
    EXPECT_NEAR(sum / kCount, mean, 4 * std::sqrt(variance / kCount)) << nodes;
    EXPECT_NEAR(squares / kCount, variance, variance / 20) << nodes;
  };
  moments("y = RandomNormalLike<mean = 3.0, scale = 2.0, seed = 1.0>(x)", 3, 4);
  moments("y = RandomUniform<low = 1.0, high = 7.0, shape = [20000]>()", 4, 3);
  moments("y = Bernoulli(x)", 0.25, 0.1875);
  moments(
      "l = Log(p) r = Reshape(l, s) c = Multinomial<sample_size = 20000>(r) y = Cast<to = 1>(c)",
      0.75, 0.1875);
  // Two nodes with no seed are independent.
  moments("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)", 0, 2);

  const auto seeded = [&](const std::string& seed) {
    return Apply("", "y = RandomUniformLike<seed = " + seed + ">(x)", {2}, {0, 0});
  };
  EXPECT_EQ(seeded("1.0"), seeded("1.0"));
  EXPECT_NE(seeded("1.0"), seeded("2.0"));
}

}  // namespace
}  // namespace braid::fixtures
