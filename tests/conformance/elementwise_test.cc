#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <span>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance {
namespace {

using Types = std::span<const DType>;

constexpr DType kBoolType[] = {kBool};
constexpr DType kIntegerTypes[] = {kInt8,  kUInt8,  kInt16, kUInt16,
                                   kInt32, kUInt32, kInt64, kUInt64};
constexpr DType kUnsignedTypes[] = {kUInt8, kUInt16, kUInt32, kUInt64};

struct UnaryCase {
  std::string op;
  Types types;
  Real (*reference)(Real);
  Tolerance tolerance = {};
  Attributes attributes = {};
};

Real GeluTanh(Real x) {
  const Real inner = std::sqrt(2 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x);
  return x / 2 * (1 + std::tanh(inner));
}

Real Gelu(Real x) { return x / 2 * (1 + std::erf(x / std::sqrt(2.0L))); }

std::vector<UnaryCase> UnaryCases() {
  return {
      {"Abs", kNumberTypes, [](Real x) { return std::abs(x); }},
      {"Neg", kNumberTypes, [](Real x) { return -x; }},
      {"Relu", kNumberTypes, [](Real x) { return x < 0 ? 0 : x; }},
      {"LeakyRelu", kFloatTypes, [](Real x) { return x < 0 ? x / 4 : x; }, {}, {{"alpha", 0.25F}}},
      {"Floor", kFloatTypes, [](Real x) { return std::floor(x); }},
      {"Ceil", kFloatTypes, [](Real x) { return std::ceil(x); }},
      {"Sqrt", kFloatTypes, [](Real x) { return std::sqrt(x); }, {1}},
      {"Reciprocal", kFloatTypes, [](Real x) { return 1 / x; }, {1}},
      {"Softsign", kFloatTypes, [](Real x) { return x / (1 + std::abs(x)); }, {2}},
      {"Sigmoid", kFloatTypes, [](Real x) { return 1 / (1 + std::exp(-x)); }, {4}},
      {"Tanh", kFloatTypes, [](Real x) { return std::tanh(x); }, {4}},
      {"Erf", kFloatTypes, [](Real x) { return std::erf(x); }, {4}},
      {"Exp", kFloatTypes, [](Real x) { return std::exp(x); }, {4}},
      {"Log", kFloatTypes, [](Real x) { return std::log(x); }, {4}},
      {"Sin", kFloatTypes, [](Real x) { return std::sin(x); }, {4}},
      {"Cos", kFloatTypes, [](Real x) { return std::cos(x); }, {4}},
      {"Tan", kFloatTypes, [](Real x) { return std::tan(x); }, {4}},
      {"Asin", kFloatTypes, [](Real x) { return std::asin(x); }, {4}},
      {"Acos", kFloatTypes, [](Real x) { return std::acos(x); }, {4}},
      {"Atan", kFloatTypes, [](Real x) { return std::atan(x); }, {4}},
      {"Sinh", kFloatTypes, [](Real x) { return std::sinh(x); }, {4}},
      {"Cosh", kFloatTypes, [](Real x) { return std::cosh(x); }, {4}},
      {"Asinh", kFloatTypes, [](Real x) { return std::asinh(x); }, {4}},
      {"Acosh", kFloatTypes, [](Real x) { return std::acosh(x); }, {4}},
      {"Atanh", kFloatTypes, [](Real x) { return std::atanh(x); }, {4}},
      {"Round", kFloatTypes,
       [](Real x) { return std::isinf(x) ? x : x - std::remainder(x, 1.0L); }},
      {"Softplus", kFloatTypes, [](Real x) { return x > 1000 ? x : std::log1p(std::exp(x)); }, {4}},
      {"Elu",
       kFloatTypes,
       [](Real x) { return x < 0 ? std::expm1(x) / 4 : x; },
       {4},
       {{"alpha", 0.25F}}},
      // 1 + erf and 1 + tanh cancel in the negative tail.
      {"Gelu", kFloatTypes, Gelu, {4, 0.25}, {{"approximate", "none"}}},
      {"Gelu", kFloatTypes, GeluTanh, {4, 0.25}, {{"approximate", "tanh"}}},
      {"Not", kBoolType, [](Real x) { return 1 - x; }},
      {"IsNaN", kFloatTypes, [](Real x) { return std::isnan(x) ? 1.0L : 0.0L; }},
  };
}

struct BinaryCase {
  std::string op;
  Types types;
  Real (*reference)(Real, Real);
  bool compares = false;
  Attributes attributes = {};

  bool divides() const { return op == "Div" || op == "Mod"; }
};

// On 128 bits, which hold both signed and unsigned operands.
template <class Operation>
Real Bitwise(Real a, Real b) {
  return static_cast<Real>(Operation()(static_cast<__int128_t>(a), static_cast<__int128_t>(b)));
}

Real FlooredRemainder(Real a, Real b) {
  const Real rest = std::fmod(a, b);
  return rest * b < 0 ? rest + b : rest;
}

Real ShiftLeft(Real a, Real b) { return b < 64 ? std::fmod(a * std::exp2(b), 0x1p64L) : 0; }
Real ShiftRight(Real a, Real b) { return b < 64 ? std::floor(a / std::exp2(b)) : 0; }

std::vector<BinaryCase> BinaryCases() {
  return {
      {"Add", kNumberTypes, [](Real a, Real b) { return a + b; }},
      {"Sub", kNumberTypes, [](Real a, Real b) { return a - b; }},
      {"Mul", kNumberTypes, [](Real a, Real b) { return a * b; }},
      {"Div", kNumberTypes, [](Real a, Real b) { return a / b; }},
      {"Min", kNumberTypes, [](Real a, Real b) { return std::isnan(b) ? b : std::min(a, b); }},
      {"Max", kNumberTypes, [](Real a, Real b) { return std::isnan(b) ? b : std::max(a, b); }},
      {"Mod", kIntegerTypes, FlooredRemainder, false, {{"fmod", 0}}},
      {"Mod", kNumberTypes, [](Real a, Real b) { return std::fmod(a, b); }, false, {{"fmod", 1}}},
      {"BitShift", kUnsignedTypes, ShiftLeft, false, {{"direction", "LEFT"}}},
      {"BitShift", kUnsignedTypes, ShiftRight, false, {{"direction", "RIGHT"}}},
      {"BitwiseAnd", kIntegerTypes, Bitwise<std::bit_and<>>},
      {"BitwiseOr", kIntegerTypes, Bitwise<std::bit_or<>>},
      {"BitwiseXor", kIntegerTypes, Bitwise<std::bit_xor<>>},
      {"And", kBoolType, [](Real a, Real b) { return a * b; }},
      {"Or", kBoolType, [](Real a, Real b) { return std::max(a, b); }},
      {"Xor", kBoolType, [](Real a, Real b) { return std::abs(a - b); }},
      {"Equal", kAllTypes, [](Real a, Real b) -> Real { return a == b; }, true},
      {"Less", kNumberTypes, [](Real a, Real b) -> Real { return a < b; }, true},
      {"Greater", kNumberTypes, [](Real a, Real b) -> Real { return a > b; }, true},
      {"LessOrEqual", kNumberTypes, [](Real a, Real b) -> Real { return a <= b; }, true},
      {"GreaterOrEqual", kNumberTypes, [](Real a, Real b) -> Real { return a >= b; }, true},
  };
}

Array Expected(const UnaryCase& test, const Array& x) {
  return Array::Generate(test.op == "IsNaN" ? kBool : x.dtype, x.shape,
                         [&](const Shape& i) { return test.reference(x[i]); });
}

Array Expected(const BinaryCase& test, const Shape& shape, const Array& a, const Array& b) {
  return Array::Generate(test.compares ? kBool : a.dtype, shape,
                         [&](const Shape& i) { return test.reference(a[i], b[i]); });
}

// Rounding a double's result twice, first to Real, can change its last bit.
Tolerance OneRounding(DType dtype) { return {dtype == kFloat64 ? 1.0L : 0.0L}; }

Array Row(DType dtype, const std::vector<Real>& values) {
  return Array::Of(dtype, {std::ssize(values)}, values);
}

Array Extremes(DType dtype) {
  if (!engine::IsFloat(dtype)) {
    return Row(dtype, {0, 1, -1, 2, 100, Lowest(dtype), Highest(dtype), Highest(dtype) - 1});
  }
  return Row(dtype, {0,     -0.0L, 1,    -1,    0.5,       -2.5,       255.5, 1e-6,  -1e-20,
                     1e-40, 20,    -20,  88,    -80,       100,        -120,  70000, 3e9,
                     -3e9,  1e19,  1e30, -1e30, kInfinity, -kInfinity, kNaN});
}

TEST_P(Conformance, UnaryOperatorsOnEveryTypeAndLayout) {
  for (const UnaryCase& test : UnaryCases()) {
    for (DType dtype : test.types) {
      for (int rank : {0, 1, 2, 4}) {
        const Array x = random_.Values(dtype, random_.SmallShape(rank), -6, 6);
        EXPECT_TRUE(
            Computes({test.op, {Anyhow(x)}, test.attributes}, {Expected(test, x)}, test.tolerance));
      }
    }
  }
}

TEST_P(Conformance, UnaryOperatorsOnExtremes) {
  for (const UnaryCase& test : UnaryCases()) {
    for (DType dtype : test.types) {
      const Array x = Extremes(dtype);
      EXPECT_TRUE(Computes({test.op, {Input::RowMajor(x)}, test.attributes}, {Expected(test, x)},
                           test.tolerance));
    }
  }
}

TEST_P(Conformance, Float32FunctionsAreAccurateAtEveryScale) {
  const Array x = Array::Generate(kFloat32, {20000}, [&](const Shape& /*index*/) {
    return std::ldexp(random_.Uniform(-1, 1), static_cast<int>(random_.Int(-12, 7)));
  });
  for (const UnaryCase& test : UnaryCases()) {
    if (test.tolerance.ulps == 0) continue;
    EXPECT_TRUE(Computes({test.op, {Input::RowMajor(x)}, test.attributes}, {Expected(test, x)},
                         test.tolerance));
  }
}

TEST_P(Conformance, BinaryOperatorsBroadcastOnEveryTypeAndLayout) {
  for (const BinaryCase& test : BinaryCases()) {
    for (DType dtype : test.types) {
      for (int rank = 0; rank < (dtype == kFloat32 ? 6 : 4); ++rank) {
        const Shape shape = random_.SmallShape(rank);
        const Real bound = test.compares ? 3 : 200;
        Array a = random_.Values(dtype, shape, -bound, bound);
        Array b = random_.Values(dtype, random_.Narrowed(shape), -bound, bound);
        if (random_.OneIn(2)) std::swap(a, b);
        for (Real& divisor : b.values) divisor += test.divides() && divisor == 0 ? 1 : 0;
        EXPECT_TRUE(Computes({test.op, {Anyhow(a), Anyhow(b)}, test.attributes},
                             {Expected(test, shape, a, b)}, OneRounding(dtype)));
      }
    }
  }
}

TEST_P(Conformance, BinaryOperatorsOnEveryPairOfExtremes) {
  for (const BinaryCase& test : BinaryCases()) {
    for (DType dtype : test.types) {
      const bool integer = !engine::IsFloat(dtype);
      // A Real cannot hold these integers' sums and products.
      if (integer && DTypeSize(dtype) == 8 && (test.op == "Add" || test.op == "Mul")) continue;
      Array a = Extremes(dtype);
      Array b = a;
      if (integer && test.divides()) std::ranges::replace(b.values, 0, 3);
      a.shape.push_back(1);
      EXPECT_TRUE(Computes({test.op, {Input::RowMajor(a), Input::RowMajor(b)}, test.attributes},
                           {Expected(test, {a.shape[0], b.shape[0]}, a, b)}, OneRounding(dtype)));
    }
  }
}

TEST_P(Conformance, WideIntegersWrapAround) {
  const Input highest = Input::RowMajor(Row(kInt64, {Highest(kInt64)}));
  EXPECT_TRUE(Computes({"Add", {highest, highest}}, {Row(kInt64, {-2})}));
  EXPECT_TRUE(Computes({"Mul", {highest, highest}}, {Row(kInt64, {1})}));
}

TEST_P(Conformance, LargeOperandsAreSharedAmongThreads) {
  const Shape shape = {3, 37, 29, 31};
  const Array x = random_.Values(kFloat32, shape, -1, 1);
  const Array scale = random_.Values(kFloat32, {37, 1, 1}, -1, 1);
  const Array product =
      Array::Generate(kFloat32, shape, [&](const Shape& i) { return x[i] * scale[i]; });
  for (const Input& input : {Input::RowMajor(x), Input::ChannelsLast(x), Anyhow(x)}) {
    EXPECT_TRUE(Computes({"Mul", {input, Input::Constant(scale)}}, {product}));
  }
}

TEST_P(Conformance, IntegerDivisionByZeroIsAFault) {
  const Input a = Input::RowMajor(Row(kInt32, {7, -7, 0}));
  EXPECT_TRUE(Computes({"Div", {a, Input::RowMajor(Row(kInt32, {0, 2, 1}))}},
                       {Row(kInt32, {0, -3, 0})}, {}, engine::Fault::kDivisionByZero));
  EXPECT_TRUE(Computes({"Pow", {a, Input::RowMajor(Row(kInt32, {-1}))}}, {Row(kInt32, {0, 0, 0})},
                       {}, engine::Fault::kDivisionByZero));
  for (int fmod : {0, 1}) {
    EXPECT_TRUE(Computes({"Mod", {a, Input::RowMajor(Row(kInt32, {4, 0, 1}))}, {{"fmod", fmod}}},
                         {Row(kInt32, {3, 0, 0})}, {}, engine::Fault::kDivisionByZero));
  }
}

TEST_P(Conformance, PowOnEveryPairOfTypes) {
  for (DType base_type : kNumberTypes) {
    for (DType exponent_type : kNumberTypes) {
      const Shape shape = random_.SmallShape(2);
      const Array base = random_.Values(base_type, shape, 0.5, 3);
      const Array exponent = random_.Values(exponent_type, random_.Narrowed(shape), -2, 4);
      const Array power = Array::Generate(
          base_type, shape, [&](const Shape& i) { return std::pow(base[i], exponent[i]); });
      EXPECT_TRUE(Computes({"Pow", {Anyhow(base), Anyhow(exponent)}}, {power}, {2}));
    }
  }
}

TEST_P(Conformance, PowWithOneExponent) {
  const Array base = Extremes(kFloat32);
  for (Real exponent : {0.0, 0.5, 1.0, 2.0, 3.0, -1.0}) {
    const Array power = Array::Generate(
        kFloat32, base.shape, [&](const Shape& i) { return std::pow(base[i], exponent); });
    EXPECT_TRUE(
        Computes({"Pow", {Input::RowMajor(base), Input::Constant(Row(kFloat32, {exponent}))}},
                 {power}, {2}));
  }
}

TEST_P(Conformance, WhereBroadcastsAllThreeInputs) {
  for (DType dtype : kAllTypes) {
    for (size_t full = 0; full < 3; ++full) {
      const Shape shape = random_.SmallShape(3);
      std::vector<Array> inputs;
      for (DType type : {kBool, dtype, dtype}) {
        inputs.push_back(
            random_.Values(type, inputs.size() == full ? shape : random_.Narrowed(shape), -99, 99));
      }
      const Array chosen = Array::Generate(
          dtype, shape, [&](const Shape& i) { return inputs[inputs[0][i] != 0 ? 1 : 2][i]; });
      EXPECT_TRUE(
          Computes({"Where", {Anyhow(inputs[0]), Anyhow(inputs[1]), Anyhow(inputs[2])}}, {chosen}));
    }
  }
}

TEST_P(Conformance, CastBetweenEveryPairOfTypes) {
  for (DType from : kAllTypes) {
    for (DType to : kAllTypes) {
      for (const Array& x :
           {Extremes(from), random_.Values(from, random_.SmallShape(2), -5e3, 5e3)}) {
        const bool saturates = engine::IsFloat(from) && engine::IsInteger(to);
        const Array y = Array::Generate(to, x.shape, [&](const Shape& i) {
          if (!saturates) return x[i];
          return std::isnan(x[i]) ? 0 : std::clamp(x[i], Lowest(to), Highest(to));
        });
        EXPECT_TRUE(Computes({"Cast", {Anyhow(x)}, {{"to", int64_t{to}}}}, {y}));
      }
    }
  }
}

TEST_P(Conformance, RefusalsNameTheCause) {
  const auto refusal = [&](const std::string& op, DType dtype) {
    const Call call{
        op, {Input::RowMajor(Row(dtype, {1}))}, {}, {engine::TensorDesc::RowMajor(dtype, {1})}};
    return Prepare(*device_, call).status().ToString();
  };
  EXPECT_THAT(refusal("Sigmoid", kInt32), testing::HasSubstr("int32"));
  EXPECT_FALSE(braid::test::HasKernel(*device_, "Frobnicate"));
  EXPECT_THAT(refusal("Frobnicate", kFloat32), testing::HasSubstr("Frobnicate"));
}

}  // namespace
}  // namespace braid::conformance
