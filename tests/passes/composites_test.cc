// Operators that no kernel computes, against values worked out from their definitions.

#include <functional>
#include <vector>

#include "tests/passes/rewritten.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Values = std::vector<float>;

// With the parameter true, the input's rank is unknown until the run.
class CompositeTest : public testing::TestWithParam<bool> {
 protected:
  Value Input(const std::vector<int64_t>& shape, const Values& values) {
    inputs_.Set("x", Floats(shape, values));
    const Value x = g_.Input("x", kFloat32, {shape.begin(), shape.end()});
    if (!GetParam()) return x;
    inputs_.Set("shape", Int64s({std::ssize(shape)}, shape));
    return g_.Op("Reshape", {x, g_.Input("shape", kInt64, {"rank"})});
  }

  Value Constant(const std::vector<int64_t>& shape, const Values& values) {
    return g_.Constant(Floats(shape, values));
  }

  void Expect(Value y, const std::vector<int64_t>& shape, const Values& values) {
    const std::string name = "y" + std::to_string(outputs_++);
    g_.Output(name, y);
    const Tensor actual = Rewrite(g_, inputs_).outputs[name];
    EXPECT_EQ(std::vector(actual.shape().begin(), actual.shape().end()), shape) << name;
    EXPECT_EQ(ToVector(actual), values) << name;
  }

  GraphBuilder g_;
  TensorMap inputs_;
  int outputs_ = 0;
};

TEST_P(CompositeTest, Gemm) {
  const Value x = Input({2, 2}, {1, 2, 3, 4});
  const Value w = Constant({1, 2}, {10, 100});
  Expect(g_.Op("Gemm", {x, w, Constant({2, 1}, {1, 2})},
               {{"transA", 1}, {"transB", 1}, {"alpha", 0.5F}, {"beta", 2.0F}}),
         {2, 1}, {157, 214});
  Expect(g_.Op("Gemm", {w, x}), {1, 2}, {310, 420});
}

TEST_P(CompositeTest, BatchNormalization) {
  const Value x = Input({1, 2, 2}, {1, 3, 10, 14});
  Expect(g_.Op("BatchNormalization",
               {x, Constant({2}, {2, 3}), Constant({2}, {0, 1}), Constant({2}, {1, 10}),
                Constant({2}, {3, 15})},
               {{"epsilon", 1.0F}}),
         {1, 2, 2}, {0, 2, 1, 4});
}

TEST_P(CompositeTest, ChainsOfAnyLength) {
  const Value x = Input({3}, {1, 5, 9});
  Expect(g_.Op("Sum", {x}), {3}, {1, 5, 9});
  Expect(g_.Op("Sum", {x, x, Constant({1, 1}, {1})}), {1, 3}, {3, 11, 19});
  Expect(g_.Op("Min", {x, g_.Scalar(7), Constant({3}, {0, 8, 8})}), {3}, {0, 5, 7});
  Expect(g_.Op("Max", {x}), {3}, {1, 5, 9});
}

TEST_P(CompositeTest, LayersPadsAndResizesAreOneStepEach) {
  const Value x = Input({3, 1, 2}, {1, 2, 3, 4, 5, 6});
  const Value layer = g_.Op("LSTM", {x, g_.Constant(RandomFloats({1, 8, 2}, 1)),
                                     g_.Constant(RandomFloats({1, 8, 2}, 2))});
  const Value padded = g_.Op("Pad", {layer, g_.Ints({1, 0, 0, 1, 1, 0, 0, 1})});
  const Value same = g_.Op("Pad", {padded, g_.Ints({0, 0, 0, 0, 0, 0, 0, 0})});
  g_.Output("y", g_.Op("Resize", {same, Value(), Constant({4}, {2, 1, 1, 2})}));
  EXPECT_EQ(Rewrite(g_, inputs_).ops, "LSTM Pad Resize");
}

TEST_P(CompositeTest, Clip) {
  const Value x = Input({3}, {1, 5, 9});
  Expect(g_.Op("Clip", {x}), {3}, {1, 5, 9});
  Expect(g_.Op("Clip", {x, {}, Constant({1, 1}, {6})}), {3}, {1, 5, 6});
  Expect(g_.Op("Clip", {x, g_.Scalar(8), g_.Scalar(2)}), {3}, {2, 2, 2});
}

TEST_P(CompositeTest, DropoutKeepsEverything) {
  const std::vector<Value> both = g_.MultiOutputOp("Dropout", {Input({2}, {3, 4})}, 2);
  Expect(both[0], {2}, {3, 4});
  Expect(g_.Cast(both[1], kFloat32), {2}, {1, 1});
}

TEST_P(CompositeTest, GlobalPools) {
  const Value x = Input({1, 2, 2, 2}, {1, 2, 3, 6, 0, 0, -8, 0});
  Expect(g_.Op("GlobalAveragePool", {x}), {1, 2, 1, 1}, {3, -2});
  Expect(g_.Op("GlobalMaxPool", {x}), {1, 2, 1, 1}, {6, 0});
}

TEST_P(CompositeTest, ConstantOfShape) {
  const Value shape = g_.Op("Shape", {Input({2, 1}, {0, 0})});
  Expect(g_.Op("ConstantOfShape", {shape}), {2, 1}, {0, 0});
  Expect(g_.Op("ConstantOfShape", {shape}, {{"value", Floats({1}, {7})}}), {2, 1}, {7, 7});
}

TEST_P(CompositeTest, FlattenedSoftmax) {
  const Value x = Input({1, 2, 2}, {3, 3, 3, 3});
  Expect(g_.Op("Softmax", {x}, {{"axis", 1}, {"flatten", 1}}), {1, 2, 2}, Values(4, 0.25F));
  Expect(g_.Op("Softmax", {x}, {{"axis", -1}, {"flatten", 1}}), {1, 2, 2}, Values(4, 0.5F));
}

INSTANTIATE_TEST_SUITE_P(UnknownRank, CompositeTest, testing::Bool(),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace braid::test
