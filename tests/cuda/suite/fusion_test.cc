// Fused kernels against references in long double, alone and in whole graphs.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <numbers>
#include <span>
#include <string>
#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/support/has_kernel.h"

namespace braid::cuda::test {
namespace {

using conformance::BoundCall;
using conformance::Round;
using engine::ChainStep;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// No test of this binary reads or fills the user's cache of kernels.
[[maybe_unused]] const int kCacheOff = setenv("BRAID_KERNEL_CACHE", "off", /*replace=*/1);

class FusionTest : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (!IsSkipped() && !braid::test::HasKernel(device(), engine::kFusedPointwiseOp)) {
      GTEST_SKIP() << "needs NVRTC";
    }
  }

  static Call ChainCall(const std::vector<Input>& inputs, const std::vector<ChainStep>& steps,
                        const Shape& shape) {
    return {std::string(engine::kFusedPointwiseOp),
            {inputs.begin(), inputs.end()},
            engine::EncodeChain(steps),
            {engine::TensorDesc::RowMajor(steps.back().dtype, shape)}};
  }

  static Input Row(DType dtype, const std::vector<Real>& values) {
    return Input::RowMajor(Array::Of(dtype, {std::ssize(values)}, values));
  }

  std::vector<Real> Values(const std::vector<Input>& inputs, const std::vector<ChainStep>& steps) {
    return Must(Compute(ChainCall(inputs, steps, inputs[0].array.shape))).values;
  }
};

struct Operator {
  std::string op;
  int arity = 1;
  std::function<Real(Real a, Real b)> reference;
  Real ulps = 0;
  std::optional<DType> result = {};  // If it is not the operands' type.
};

Real CastTo(DType to, DType from, Real x) {
  if (!engine::IsFloat(from) || !engine::IsInteger(to)) return Round(to, x);
  if (std::isnan(x)) return 0;
  return Round(to, std::clamp(x, conformance::Lowest(to), conformance::Highest(to)));
}

std::vector<Operator> OperatorsOn(DType dtype) {
  std::vector<Operator> all = {{"Equal", 2, std::equal_to(), 0, kBool}};
  const auto add = [&](std::initializer_list<Operator> more) { all.insert(all.end(), more); };
  for (DType to : conformance::kAllTypes) {
    add({{"Cast", 1, [=](Real a, Real) { return CastTo(to, dtype, a); }, 0, to}});
  }
  if (dtype == kBool) {
    add({{"Not", 1, [](Real a, Real) { return 1 - a; }},
         {"And", 2, std::multiplies()},
         {"Or", 2, [](Real a, Real b) { return std::max(a, b); }},
         {"Xor", 2, std::not_equal_to()}});
    return all;
  }
  // Rounding a double's result twice, first to Real, can change its last bit.
  const Real twice = dtype == kFloat64 ? 1 : 0;
  add({{"Abs", 1, [](Real a, Real) { return std::abs(a); }},
       {"Neg", 1, [](Real a, Real) { return -a; }},
       {"Relu", 1, [](Real a, Real) { return a < 0 ? 0 : a; }},
       {"Add", 2, std::plus(), twice},
       {"Sub", 2, std::minus(), twice},
       {"Mul", 2, std::multiplies(), twice},
       {"Div", 2, std::divides(), twice},
       {"Min", 2, [](Real a, Real b) { return std::min(a, b); }},
       {"Max", 2, [](Real a, Real b) { return std::max(a, b); }},
       {"Pow", 2, [](Real a, Real b) { return std::pow(a, b); }, 4},
       {"Less", 2, std::less(), 0, kBool},
       {"Greater", 2, std::greater(), 0, kBool},
       {"LessOrEqual", 2, std::less_equal(), 0, kBool},
       {"GreaterOrEqual", 2, std::greater_equal(), 0, kBool}});
  if (!engine::IsFloat(dtype)) return all;
  const auto gelu_tanh = [](Real a, Real) {
    const Real inner = std::sqrt(2 / std::numbers::pi_v<Real>) * (a + 0.044715L * a * a * a);
    return a / 2 * (1 + std::tanh(inner));
  };
  add({{"LeakyRelu", 1, [](Real a, Real) { return a < 0 ? a / 4 : a; }},
       {"Elu", 1, [](Real a, Real) { return a < 0 ? std::expm1(a) / 4 : a; }, 4},
       {"Softplus", 1, [](Real a, Real) { return std::log1p(std::exp(a)); }, 4},
       {"Round", 1, [](Real a, Real) { return a - std::remainder(a, 1.0L); }},
       {"Tan", 1, [](Real a, Real) { return std::tan(a); }, 4},
       {"Asin", 1, [](Real a, Real) { return std::asin(a); }, 4},
       {"Acos", 1, [](Real a, Real) { return std::acos(a); }, 4},
       {"Atan", 1, [](Real a, Real) { return std::atan(a); }, 4},
       {"Sinh", 1, [](Real a, Real) { return std::sinh(a); }, 4},
       {"Cosh", 1, [](Real a, Real) { return std::cosh(a); }, 4},
       {"Asinh", 1, [](Real a, Real) { return std::asinh(a); }, 4},
       {"Acosh", 1, [](Real a, Real) { return std::acosh(a); }, 4},
       {"Atanh", 1, [](Real a, Real) { return std::atanh(a); }, 4},
       {"Floor", 1, [](Real a, Real) { return std::floor(a); }},
       {"Ceil", 1, [](Real a, Real) { return std::ceil(a); }},
       {"Sqrt", 1, [](Real a, Real) { return std::sqrt(a); }, 1},
       {"Reciprocal", 1, [](Real a, Real) { return 1 / a; }, 1},
       {"Softsign", 1, [](Real a, Real) { return a / (1 + std::abs(a)); }, 2},
       {"Sigmoid", 1, [](Real a, Real) { return 1 / (1 + std::exp(-a)); }, 4},
       {"Tanh", 1, [](Real a, Real) { return std::tanh(a); }, 4},
       {"Erf", 1, [](Real a, Real) { return std::erf(a); }, 4},
       {"Exp", 1, [](Real a, Real) { return std::exp(a); }, 4},
       {"Log", 1, [](Real a, Real) { return std::log(a); }, 4},
       {"Sin", 1, [](Real a, Real) { return std::sin(a); }, 4},
       {"Cos", 1, [](Real a, Real) { return std::cos(a); }, 4},
       {"Gelu", 1, [](Real a, Real) { return a / 2 * (1 + std::erf(a / std::sqrt(2.0L))); }, 4},
       {"GeluTanh", 1, gelu_tanh, 4},
       {"IsNaN", 1, [](Real a, Real) { return std::isnan(a); }, 0, kBool}});
  return all;
}

// One kernel for all operators, since compiling is what takes the time. Its inputs are a, b and the
// bits of a row's number, by which a tree of Where gives row i the result of operator i.
constexpr int kRowBits = 6;

std::vector<ChainStep> ChainOfAll(std::span<const Operator> operators, DType dtype) {
  std::vector<ChainStep> steps;
  const auto append = [&](ChainStep step) {
    steps.push_back(std::move(step));
    return 1 + kRowBits + static_cast<int>(steps.size());
  };
  std::vector<int> rows;
  for (const Operator& test : operators) {
    std::vector<int> operands = {0, 1};
    operands.resize(test.arity);
    rows.push_back(append({test.op, test.result.value_or(dtype), operands, 0.25F}));
    if (test.result) rows.back() = append({"Cast", dtype, {rows.back()}});
  }
  for (int bit = 0; rows.size() > 1; ++bit) {
    std::vector<int> merged;
    for (size_t i = 0; i < rows.size(); i += 2) {
      merged.push_back(i + 1 < rows.size()
                           ? append({"Where", dtype, {2 + bit, rows[i + 1], rows[i]}})
                           : rows[i]);
    }
    rows = merged;
  }
  return steps;
}

bool IsRight(const Operator& test, DType dtype, Real a, Real b, Real actual) {
  const DType result = test.result.value_or(dtype);
  const Real expected = CastTo(dtype, result, Round(result, test.reference(a, b)));
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return true;
  // 1 + erf and 1 + tanh cancel in the negative tail.
  const Real floor = test.op.starts_with("Gelu") ? 0.25 : conformance::LeastNormal(dtype);
  return std::abs(actual - expected) <=
         test.ulps * conformance::Epsilon(dtype) * std::max(std::abs(expected), floor);
}

TEST_F(FusionTest, EveryOperatorAndCastOnEveryType) {
  constexpr int64_t kColumns = 43;
  for (DType dtype : conformance::kAllTypes) {
    const std::vector<Operator> operators = OperatorsOn(dtype);
    const auto check = [&](const Array& a, const Array& b, std::string_view only) {
      std::vector<Input> inputs = {Input::RowMajor(a), Input::RowMajor(b)};
      Shape shape = a.shape;
      for (int bit = 0; bit < kRowBits; ++bit) {
        Shape selector(shape.size() + 1, 1);
        selector[0] = 2;
        inputs.push_back(Input::RowMajor(Array::Of(kBool, selector, {0, 1})));
        shape.insert(shape.begin(), 2);
      }
      const Array y = Must(Compute(ChainCall(inputs, ChainOfAll(operators, dtype), shape)));
      for (size_t row = 0; row < operators.size(); ++row) {
        const Operator& test = operators[row];
        for (size_t i = 0; test.op.starts_with(only) && i < a.values.size(); ++i) {
          const Real actual = y.values[row * a.values.size() + i];
          EXPECT_TRUE(IsRight(test, dtype, a.values[i], b.values[i], actual))
              << test.op << " to " << DTypeName(test.result.value_or(dtype)) << " of "
              << DTypeName(dtype) << " " << a.values[i] << ", " << b.values[i] << " is " << actual;
        }
      }
    };
    Array a = random_.Independent(dtype, {kColumns}, -6, 6);
    Array b = random_.Independent(dtype, {kColumns}, -6, 6);
    if (engine::IsInteger(dtype)) {
      std::ranges::replace(a.values, 0, 5);
      std::ranges::replace(b.values, 0, 3);
    }
    check(a, b, "");
    std::vector<Real> extremes = {
        0, 1, -1, 100, conformance::Lowest(dtype), conformance::Highest(dtype)};
    if (engine::IsFloat(dtype)) {
      extremes.insert(extremes.end(), {-2.5, 255.5, 1e-6, -1e-20, 1e-40, 65519, 65520, 3e9, -3e9,
                                       1e19, 3.4e38, -1e300, conformance::kNaN});
    }
    const Array x = Row(dtype, extremes).array;
    check(x, x, "Cast");
  }
}

TEST_F(FusionTest, RoundsAfterEveryStep) {
  // 2048 + 1 is a tie in float16, and 100 + 100 wraps around in int8.
  EXPECT_THAT(Values({Row(kFloat16, {1, 3}), Row(kFloat16, {2048})},
                     {{"Add", kFloat16, {0, 1}}, {"Sub", kFloat16, {2, 1}}}),
              testing::ElementsAre(0, 4));
  EXPECT_THAT(Values({Row(kInt8, {100})}, {{"Add", kInt8, {0, 0}}, {"Cast", kInt32, {1}}}),
              testing::ElementsAre(-56));
  // A fused multiply-add would keep the square's last term, 2^-26.
  EXPECT_THAT(Values({Row(kFloat32, {1 + 0x1p-13}), Row(kFloat32, {1 + 0x1p-12})},
                     {{"Mul", kFloat32, {0, 0}}, {"Sub", kFloat32, {2, 1}}}),
              testing::ElementsAre(0));
}

TEST_F(FusionTest, RoundsDoublesToSixteenBitsOnce) {
  for (DType dtype : {kFloat16, kBFloat16}) {
    // Either side of a tie, by less than float32 can tell.
    const Real step = conformance::Epsilon(dtype);
    EXPECT_THAT(Values({Row(kFloat64, {1 + step / 2 + 0x1p-40, 1 + 1.5 * step - 0x1p-40})},
                       {{"Neg", kFloat64, {0}}, {"Cast", dtype, {1}}}),
                testing::Each(-1 - step));
  }
}

TEST_F(FusionTest, PowTakesOperandsOfDifferentTypes) {
  EXPECT_THAT(Values({Row(kInt32, {9, 2}), Row(kFloat16, {0.5, 40}), Row(kUInt8, {2, 1})},
                     {{"Pow", kInt32, {0, 1}},
                      {"Pow", kInt32, {3, 2}},
                      {"Pow", kFloat16, {1, 2}},
                      {"Cast", kFloat64, {4}},
                      {"Cast", kFloat64, {5}},
                      {"Add", kFloat64, {6, 7}}}),
              testing::ElementsAre(9.25, 2147483647.0 + 40));
}

TEST_F(FusionTest, BroadcastsOnAnyLayoutAndAlignmentAndInPlace) {
  const std::vector<ChainStep> steps = {
      {"Cast", kFloat32, {1}}, {"Mul", kFloat32, {0, 3}}, {"Where", kFloat32, {2, 4, 0}}};
  for (int round = 0; round < 200; ++round) {
    const Shape shape = random_.SmallShape(round % 6);
    const Array x = random_.Values(kFloat32, shape, -4, 4);
    const Array scale = random_.Values(kFloat16, random_.Narrowed(shape), -4, 4);
    const Array mask = random_.Values(kBool, random_.Narrowed(shape), 0, 2);
    const bool in_place = round % 5 == 0;
    const Call call = ChainCall({in_place ? Input::RowMajor(x) : Input::Anyhow(x, random_),
                                 Input::Anyhow(scale, random_), Input::Anyhow(mask, random_)},
                                steps, shape);
    const Array y = Must(Compute(call, {random_.Int(0, 2), in_place ? 0 : -1}));
    const Array expected = Array::Generate(
        kFloat32, shape, [&](const Shape& i) { return mask[i] != 0 ? x[i] * scale[i] : x[i]; });
    ASSERT_EQ(y.values, expected.values) << call.Describe();
  }
}

TEST_F(FusionTest, ReportsIntegerDivisionByZeroInAnInnerStep) {
  const auto fault = [&](const std::vector<Real>& divisors) {
    const Call call =
        ChainCall({Row(kInt32, {12}), Row(kInt32, divisors)},
                  {{"Div", kInt32, {0, 1}}, {"Neg", kInt32, {2}}}, {std::ssize(divisors)});
    const Preparation prepared = Must(Prepare(device(), call));
    const auto bound = Must(BoundCall::Bind(device(), call, prepared, {}));
    EXPECT_EQ(bound->Launch(), absl::OkStatus());
    return bound->fault();
  };
  // Five elements leave a vector's spare lanes, which must not count.
  EXPECT_EQ(fault({1, 2, 3, 4, 6}), std::nullopt);
  EXPECT_EQ(fault({1, 2, 3, 4, 0}), engine::Fault::kDivisionByZero);
  EXPECT_EQ(fault({1, 0, 3, 4, 6}), engine::Fault::kDivisionByZero);
}

TEST_F(FusionTest, AGraphGivesTheSameResultsFusedAndNot) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"rows", 12});
  const Value shifted = g.Add(g.Cast(g.Cast(x, kFloat16), kFloat32), g.Constant(Floats({12}, 1)));
  const Value gated = g.Mul(shifted, g.Sigmoid(shifted));
  g.Output("gated", gated);
  g.Output("y", g.Op("Gelu", {g.Op("LeakyRelu", {gated}, {{"alpha", 0.5F}})},
                     {{"approximate", "tanh"}}));
  const Graph graph = g.Build().value();
  const Session fused = OnCuda(graph, 2);
  const Session plain = Session::Create(graph, {.devices = "cuda:0", .fuse = false}).value();
  // Often enough for a plan to be captured.
  for (int64_t run = 0; run < 20; ++run) {
    const TensorMap inputs = {{"x", Floats({run < 3 ? 1 + run : 7, 12}, run)}};
    const TensorMap expected = OnCpu(graph, inputs);
    EXPECT_TRUE(Agree(fused.Run(inputs), expected, kClose));
    EXPECT_TRUE(Agree(plain.Run(inputs), expected, kClose));
    EXPECT_THAT(fused.PlanFor(inputs)->ToText(), HasSubstr("FusedPointwise"));
    EXPECT_THAT(plain.PlanFor(inputs)->ToText(), Not(HasSubstr("FusedPointwise")));
  }
}

TEST_F(FusionTest, AnyByteButZeroIsTrue) {
  GraphBuilder g;
  g.Output("y", g.Op("Neg", {g.Cast(g.Input("mask", kBool, {5}), kFloat32)}));
  const uint8_t bytes[] = {0, 1, 2, 128, 255};
  EXPECT_TRUE(
      Agree(OnCuda(g.Build().value(), 1).Run({{"mask", Tensor::Borrow(kBool, {5}, bytes).value()}}),
            {{"y", Tensor::FromValues<float>({5}, {0, -1, -1, -1, -1}).value()}}, kSame));
}

TEST_F(FusionTest, ADivisionByZeroFailsItsRunOnly) {
  GraphBuilder g;
  const Value x = g.Input("x", kInt32, {1});
  g.Output("y", g.Op("Neg", {g.Div(g.Add(x, x), x)}));
  const Session session = OnCuda(g.Build().value(), 1);
  const auto run = [&](int32_t value) {
    return session.Run({{"x", Tensor::FromValues<int32_t>({1}, {value}).value()}});
  };
  EXPECT_THAT(run(0).status().message(),
              AllOf(HasSubstr("Div"), HasSubstr("(FusedPointwise)"), HasSubstr("by zero")));
  EXPECT_EQ(run(7).value()["y"].values<int32_t>()[0], -2);
}

}  // namespace
}  // namespace braid::cuda::test
