#include <algorithm>
#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

using engine::ChainStep;

// Sums and products of small integers, which are exact. Steps read any earlier value, so that a
// kernel must keep several alive.
TEST_P(Conformance, ChainsOfAnyShapeAndLayouts) {
  if (!device_->traits().interprets_chains) GTEST_SKIP() << "chains are compiled";
  constexpr const char* kOps[] = {"Add", "Sub", "Max", "Min", "Neg", "Relu"};
  for (int round = 0; round < 150; ++round) {
    const DType dtype = round % 3 == 0 ? kInt64 : kFloat32;
    const Shape shape =
        round < 4 ? Shape{23, 1300} : random_.SmallShape(static_cast<int>(random_.Int(0, 4)));
    Call call{"FusedPointwise"};
    for (int64_t i = random_.Int(1, engine::kMaxChainInputs); i > 0; --i) {
      Array x = random_.Values(kInt8, i == 1 ? shape : random_.Narrowed(shape), -9, 9);
      x.dtype = dtype;
      call.inputs.emplace_back(Anyhow(x));
    }
    std::vector<ChainStep> steps(random_.Int(2, 12));
    int values = static_cast<int>(call.inputs.size());
    for (ChainStep& step : steps) {
      const int64_t op = random_.Int(0, 5);
      step = {kOps[op], dtype, {values - 1}};
      if (op < 4) step.operands.push_back(static_cast<int>(random_.Int(0, values - 1)));
      ++values;
    }
    call.attributes = engine::EncodeChain(steps);
    const Array y = Array::Generate(dtype, shape, [&](const Shape& at) {
      std::vector<Real> known;
      known.reserve(values);
      for (const auto& input : call.inputs) known.push_back(input->array[at]);
      for (const ChainStep& step : steps) {
        const Real a = known[step.operands.front()];
        const Real b = known[step.operands.back()];
        const Real results[] = {a + b, a - b, std::max(a, b), std::min(a, b), -a, a > 0 ? a : 0};
        known.push_back(results[std::ranges::find(kOps, step.op) - kOps]);
      }
      return known.back();
    });
    EXPECT_TRUE(Computes(call, {y}));
  }
}

TEST_P(Conformance, AChainRoundsEachStepToItsTypeAndReportsADivisionByZero) {
  if (!device_->traits().interprets_chains) GTEST_SKIP() << "chains are compiled";
  const Input x = Input::RowMajor(Array::Of(kFloat32, {4}, {2049, -1, 7.5, 2051}));
  const Input limit = Input::Constant(Array::Of(kFloat32, {}, {5}));
  const ChainStep mixed[] = {{"Cast", kFloat16, {0}},
                             {"Cast", kFloat32, {2}},
                             {"Greater", kBool, {3, 1}},
                             {"Where", kFloat32, {4, 3, 1}},
                             {"Cast", kInt64, {5}}};
  EXPECT_TRUE(Computes({"FusedPointwise", {x, limit}, engine::EncodeChain(mixed)},
                       {Array::Of(kInt64, {4}, {2048, 5, 7, 2052})}));
  const ChainStep divide[] = {
      {"Sub", kInt32, {0, 0}}, {"Div", kInt32, {0, 1}}, {"Min", kInt32, {1, 1}}};
  EXPECT_TRUE(Computes({"FusedPointwise",
                        {Input::RowMajor(Array::Of(kInt32, {2}, {3, 4}))},
                        engine::EncodeChain(divide)},
                       {Array::Of(kInt32, {2}, {0, 0})}, {}, engine::Fault::kDivisionByZero));
}

}  // namespace
}  // namespace braid::conformance
