// Views are checked by the elements that they pick, so that equivalent strides all pass.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "braid/onnx.h"
#include "engine/api/access.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/onnx/fixtures.h"

namespace braid::engine {
namespace {

using ::testing::ElementsAre;
using ::testing::Optional;

// Where in x's memory each element of the node's last output lies, in row-major sequence. x has
// shape [2, 3] and these strides. Nothing if strides cannot express the output.
std::optional<std::vector<int64_t>> Addresses(const Shape& strides, const std::string& constants,
                                              const std::string& node) {
  const std::string initializers = constants.empty() ? "" : "<" + constants + ">";
  Graph graph = Access::Source(*ParseOnnx(
      fixtures::ModelBytes("(float[2, 3] x) => (y) " + initializers + "{" + node + "}")));
  EXPECT_TRUE(InferGraph(graph).ok());
  const Node& last = graph.nodes.back();
  const std::optional<View> view = FindSchema(last.op)->view(
      graph, last, static_cast<int>(last.outputs.size()) - 1, {kFloat32, {2, 3}, strides});
  if (!view) return std::nullopt;
  EXPECT_EQ(view->desc.shape, ConcreteShape(graph, last.outputs.back()));
  std::vector<int64_t> addresses(view->desc.size(), view->offset);
  for (int64_t index = 0; index < view->desc.size(); ++index) {
    int64_t rest = index;
    for (int axis = view->desc.rank(); axis-- > 0;) {
      addresses[index] += rest % view->desc.shape[axis] * view->desc.strides[axis];
      rest /= view->desc.shape[axis];
    }
  }
  return addresses;
}

const Shape kRowMajor = {3, 1};
const Shape kColumnMajor = {1, 2};

TEST(ViewTest, TransposePermutesTheStrides) {
  EXPECT_THAT(Addresses(kRowMajor, "", "y = Transpose(x)"),
              Optional(ElementsAre(0, 3, 1, 4, 2, 5)));
  EXPECT_THAT(Addresses(kColumnMajor, "", "y = Transpose(x)"),
              Optional(ElementsAre(0, 1, 2, 3, 4, 5)));
}

TEST(ViewTest, SliceWalksInEitherDirection) {
  const auto columns = [](const Shape& strides, const std::string& start, const std::string& end,
                          const std::string& step) {
    return Addresses(strides,
                     "int64[1] a = {" + start + "}, int64[1] b = {" + end +
                         "}, int64[1] axis = {-1}, int64[1] c = {" + step + "}",
                     "y = Slice(x, a, b, axis, c)");
  };
  EXPECT_THAT(columns(kRowMajor, "1", "9", "1"), Optional(ElementsAre(1, 2, 4, 5)));
  EXPECT_THAT(columns(kRowMajor, "-1", "-9", "-2"), Optional(ElementsAre(2, 0, 5, 3)));
  EXPECT_THAT(columns(kColumnMajor, "-1", "0", "-1"), Optional(ElementsAre(4, 2, 5, 3)));
  EXPECT_THAT(columns(kColumnMajor, "1", "9", "9223372036854775807"), Optional(ElementsAre(2, 3)));
}

TEST(ViewTest, SplitStartsAfterTheEarlierParts) {
  const std::string sizes = "int64[2] s = {1, 2}";
  const std::string split = "a, y = Split<axis = 1>(x, s)";
  EXPECT_THAT(Addresses(kRowMajor, sizes, split), Optional(ElementsAre(1, 2, 4, 5)));
  EXPECT_THAT(Addresses(kColumnMajor, sizes, split), Optional(ElementsAre(2, 4, 3, 5)));
}

TEST(ViewTest, ExpandRepeatsInPlace) {
  EXPECT_THAT(Addresses(kRowMajor, "int64[3] s = {2, 1, 1}", "y = Expand(x, s)"),
              Optional(ElementsAre(0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5)));
}

TEST(ViewTest, ReshapeMergesOnlyAxesThatAreAdjacentInMemory) {
  const std::string flat = "int64[1] s = {-1}";
  EXPECT_THAT(Addresses(kRowMajor, flat, "y = Reshape(x, s)"),
              Optional(ElementsAre(0, 1, 2, 3, 4, 5)));
  EXPECT_EQ(Addresses(kColumnMajor, flat, "y = Reshape(x, s)"), std::nullopt);
  EXPECT_THAT(Addresses(kColumnMajor, flat, "y = Unsqueeze(x, s)"),
              Optional(ElementsAre(0, 2, 4, 1, 3, 5)));
}

}  // namespace
}  // namespace braid::engine
