#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <string>

#include "kernels/portable/functors.h"
#include "tests/cuda/fixture.h"

namespace braid::cuda::test {
namespace {

using engine::Fault;
using engine::FaultSink;

using Unary = Number (*)(Number x);
using Binary = Number (*)(Number a, Number b);

constexpr Number kInfinity = std::numeric_limits<Number>::infinity();
constexpr Number kNan = std::numeric_limits<Number>::quiet_NaN();

// The references for floats, by functor name.
std::map<std::string, Unary> UnaryReferences() {
  return {
      {"Abs", [](Number x) { return std::abs(x); }},
      {"Neg", [](Number x) { return -x; }},
      {"Relu", [](Number x) { return std::max(x, 0.0L); }},
      {"LeakyRelu", [](Number x) { return std::max(x, x / 4); }},
      {"Sigmoid", [](Number x) { return 1 / (1 + std::exp(-x)); }},
      {"Tanh", [](Number x) { return std::tanh(x); }},
      {"Erf", [](Number x) { return std::erf(x); }},
      {"Exp", [](Number x) { return std::exp(x); }},
      {"Log", [](Number x) { return std::log(x); }},
      {"Sqrt", [](Number x) { return std::sqrt(x); }},
      {"Reciprocal", [](Number x) { return 1 / x; }},
      {"Sin", [](Number x) { return std::sin(x); }},
      {"Cos", [](Number x) { return std::cos(x); }},
      {"Floor", [](Number x) { return std::floor(x); }},
      {"Ceil", [](Number x) { return std::ceil(x); }},
      {"Softsign", [](Number x) { return x / (1 + std::abs(x)); }},
      {"Gelu", [](Number x) { return x * (1 + std::erf(x / std::sqrt(2.0L))) / 2; }},
      {"GeluTanh",
       [](Number x) {
         const Number u = std::sqrt(2 / std::numbers::pi_v<Number>) * (x + 0.044715L * x * x * x);
         return x * (1 + std::tanh(u)) / 2;
       }},
  };
}

std::map<std::string, Binary> Arithmetic() {
  return {
      {"Add", [](Number a, Number b) { return a + b; }},
      {"Sub", [](Number a, Number b) { return a - b; }},
      {"Mul", [](Number a, Number b) { return a * b; }},
      {"Div", [](Number a, Number b) { return a / b; }},
      {"Min", [](Number a, Number b) { return std::isunordered(a, b) ? kNan : std::min(a, b); }},
      {"Max", [](Number a, Number b) { return std::isunordered(a, b) ? kNan : std::max(a, b); }},
  };
}

std::map<std::string, Binary> Comparisons() {
  return {
      {"Equal", [](Number a, Number b) -> Number { return a == b; }},
      {"Less", [](Number a, Number b) -> Number { return a < b; }},
      {"Greater", [](Number a, Number b) -> Number { return a > b; }},
      {"LessOrEqual", [](Number a, Number b) -> Number { return a <= b; }},
      {"GreaterOrEqual", [](Number a, Number b) -> Number { return a >= b; }},
  };
}

template <class Function>
Numbers Each(const Array& x, Function function) {
  Numbers values = x.Values();
  std::ranges::transform(values, values.begin(), function);
  return values;
}

template <class Function>
Numbers Each(const Array& a, const Array& b, Function function) {
  const Shape shape = BroadcastShapes(a.desc.shape, b.desc.shape);
  Numbers values = a.Expanded(shape).Values();
  std::ranges::transform(values, b.Expanded(shape).Values(), values.begin(), function);
  return values;
}

Call BinaryCall(const std::string& op, const Array& a, const Array& b, DType result) {
  return {op, {a, b}, {Desc(result, BroadcastShapes(a.desc.shape, b.desc.shape))}};
}

template <class... Functors>
std::vector<std::string> Names(portable::FunctorList<Functors...> /*list*/) {
  return {Functors::kName...};
}

class ElementwiseTest : public CudaTest {
 protected:
  // Of rank 0 to 4.
  Shape RandomShape() {
    Shape shape(Below(5));
    for (int64_t& extent : shape) extent = 1 + Below(6);
    return shape;
  }

  Shape BroadcastingTo(Shape shape) {
    shape.erase(shape.begin(), shape.begin() + Below(std::ssize(shape) + 1));
    for (int64_t& extent : shape) extent = Below(3) == 0 ? 1 : extent;
    return shape;
  }
};

TEST_F(ElementwiseTest, UnaryOnFloats) {
  const std::map<std::string, Unary> references = UnaryReferences();
  for (const std::string& name : Names(portable::UnaryFunctors{})) {
    if (name == "Not" || name == "IsNaN") continue;
    ASSERT_TRUE(references.contains(name)) << name << " has no reference";
    for (DType dtype : kFloatTypes) {
      const Array x = Random(dtype, {3, 67}, -6, 6);
      const bool tanh = name == "GeluTanh";
      const Attributes attributes = {{"alpha", 0.25F}, {"approximate", tanh ? "tanh" : "none"}};
      const Array y = Compute({tanh ? "Gelu" : name, {x}, {x.desc}, attributes});
      EXPECT_TRUE(Near(y, Each(x, references.at(name)))) << name;
    }
  }
}

TEST_F(ElementwiseTest, ExtremesAndNans) {
  for (DType dtype : kFloatTypes) {
    const Array x = Array::Of(dtype, {5}, {-kInfinity, -1024, 1024, kInfinity, kNan});
    EXPECT_TRUE(Equal(Compute({"Sigmoid", {x}, {x.desc}}), {0, 0, 1, 1, kNan}));
    EXPECT_TRUE(Equal(Compute({"Relu", {x}, {x.desc}}), {0, 0, 1024, kInfinity, kNan}));
    EXPECT_TRUE(Equal(Compute({"IsNaN", {x}, {Desc(kBool, {5})}}), {0, 0, 0, 0, 1}));
  }
}

TEST_F(ElementwiseTest, UnaryOnIntegersWraps) {
  for (DType dtype : kIntegerTypes) {
    const Array x = Random(dtype, {100});
    const auto negated = [&](Number value) { return Wrap(dtype, -Bits(value)); };
    EXPECT_TRUE(Equal(Compute({"Neg", {x}, {x.desc}}), Each(x, negated)));
    EXPECT_TRUE(Equal(Compute({"Abs", {x}, {x.desc}}),
                      Each(x, [&](Number value) { return value < 0 ? negated(value) : value; })));
    EXPECT_TRUE(Equal(Compute({"Relu", {x}, {x.desc}}), Each(x, UnaryReferences().at("Relu"))));
  }
}

TEST_F(ElementwiseTest, BinaryOnFloats) {
  for (DType dtype : kFloatTypes) {
    const Array a = Array::Of(dtype, {7, 1}, {-2.7, -1, 0, 0.3, 1, kInfinity, kNan});
    const Array b = Array::Of(dtype, {7}, {-kInfinity, -1, 0, 0.3, 1.9, 11, kNan});
    for (const auto& [op, reference] : Arithmetic()) {
      EXPECT_TRUE(Near(Compute(BinaryCall(op, a, b, dtype)), Each(a, b, reference))) << op;
    }
    for (const auto& [op, reference] : Comparisons()) {
      EXPECT_TRUE(Equal(Compute(BinaryCall(op, a, b, kBool)), Each(a, b, reference))) << op;
    }
  }
}

TEST_F(ElementwiseTest, BinaryOnIntegersWraps) {
  for (DType dtype : kIntegerTypes) {
    const Array a = Random(dtype, {40, 1});
    Array b = Random(dtype, {40});
    b.Assign(Each(b, [](Number value) { return value == 0 ? 5 : value; }));
    const auto expect = [&](const std::string& op, auto bits) {
      const auto reference = [&](Number x, Number y) { return Wrap(dtype, bits(x, y)); };
      EXPECT_TRUE(Equal(Compute(BinaryCall(op, a, b, dtype)), Each(a, b, reference))) << op;
    };
    expect("Add", [](Number x, Number y) { return Bits(x) + Bits(y); });
    expect("Sub", [](Number x, Number y) { return Bits(x) - Bits(y); });
    expect("Mul", [](Number x, Number y) { return Bits(x) * Bits(y); });
    expect("Div", [](Number x, Number y) { return Bits((x - std::fmod(x, y)) / y); });
    expect("Min", [](Number x, Number y) { return Bits(std::min(x, y)); });
    expect("Max", [](Number x, Number y) { return Bits(std::max(x, y)); });
    for (const auto& [op, reference] : Comparisons()) {
      EXPECT_TRUE(Equal(Compute(BinaryCall(op, a, b, kBool)), Each(a, b, reference))) << op;
    }
  }
}

TEST_F(ElementwiseTest, Logic) {
  const Array a = Array::Of(kBool, {2, 1}, {0, 1});
  const Array b = Array::Of(kBool, {2}, {0, 1});
  EXPECT_TRUE(Equal(Compute(BinaryCall("And", a, b, kBool)), {0, 0, 0, 1}));
  EXPECT_TRUE(Equal(Compute(BinaryCall("Or", a, b, kBool)), {0, 1, 1, 1}));
  EXPECT_TRUE(Equal(Compute(BinaryCall("Xor", a, b, kBool)), {0, 1, 1, 0}));
  EXPECT_TRUE(Equal(Compute(BinaryCall("Equal", a, b, kBool)), {1, 0, 0, 1}));
  EXPECT_TRUE(Equal(Compute({"Not", {b}, {b.desc}}), {1, 0}));
}

TEST_F(ElementwiseTest, PowTakesAnyTwoNumericTypes) {
  for (DType base_type : AllTypes()) {
    for (DType exponent_type : AllTypes()) {
      if (base_type == kBool || exponent_type == kBool) continue;
      // The truncation to an integer must not rest on the last bit of pow.
      const bool truncates = engine::IsInteger(base_type) && engine::IsFloat(exponent_type);
      const Array base = Array::Of(base_type, {3, 1}, {2, 3, 5});
      const Array exponent =
          Array::Of(exponent_type, {3}, truncates ? Numbers{0, 0.5, 2.5} : Numbers{0, 1, 3});
      const auto reference = [](Number x, Number y) { return std::trunc(std::pow(x, y)); };
      EXPECT_TRUE(Near(Compute(BinaryCall("Pow", base, exponent, base_type)),
                       Each(base, exponent, reference)))
          << "exponent " << DTypeName(exponent_type);
    }
  }
}

TEST_F(ElementwiseTest, DivisionByZeroSetsTheErrorWord) {
  const Array zero_last = Array::Of(kInt32, {3}, {2, 1, 0});
  const Array minus_six = Array::Of(kInt32, {}, {-6});
  const uint32_t code = FaultSink{.step = kStep}.Code(Fault::kDivisionByZero);
  const Outcome quotient =
      Must(Launch(Must(Prepare(BinaryCall("Div", minus_six, zero_last, kInt32)))));
  EXPECT_EQ(quotient.error_word, code);
  EXPECT_TRUE(Equal(quotient.outputs[0], {-3, -6, 0}));
  EXPECT_EQ(Must(Launch(Must(Prepare(BinaryCall("Pow", zero_last, minus_six, kInt32))))).error_word,
            code);
}

TEST_F(ElementwiseTest, CastsBetweenEveryPairOfTypes) {
  for (DType from : AllTypes()) {
    const Array x = engine::IsFloat(from) ? Array::Of(from, {12},
                                                      {0, 0.1, -0.9, 2.5, -127.7, 255.5, 4e4, -3e9,
                                                       1e19, kInfinity, -kInfinity, kNan})
                                          : Random(from, {64});
    for (DType to : AllTypes()) {
      const Numbers converted = Each(x, [&](Number value) -> Number {
        if (to == kBool) return value != 0;
        if (engine::IsFloat(to)) return value;
        if (!engine::IsFloat(from)) return Wrap(to, Bits(value));
        return std::isnan(value) ? 0 : std::clamp(std::trunc(value), Lowest(to), Highest(to));
      });
      const Array y = Compute({"Cast", {x}, {Desc(to, x.desc.shape)}, {{"to", int64_t{to}}}});
      EXPECT_TRUE(Equal(y, Array::Of(to, x.desc.shape, converted).Values()))
          << "from " << DTypeName(from);
    }
  }
}

TEST_F(ElementwiseTest, WhereBroadcastsAllThree) {
  for (DType dtype : AllTypes()) {
    const Shape shape = {3, 4, 5};
    const Array condition = RandomView(kBool, {3, 1, 5});
    const Array a = RandomView(dtype, {4, 1});
    const Array b = RandomView(dtype, shape);
    const Numbers chosen = condition.Expanded(shape).Values();
    const Numbers firsts = a.Expanded(shape).Values();
    Numbers expected = b.Values();
    for (size_t i = 0; i < expected.size(); ++i) {
      if (chosen[i] != 0) expected[i] = firsts[i];
    }
    EXPECT_TRUE(Equal(Compute({"Where", {condition, a, b}, {Desc(dtype, shape)}}), expected));
  }
}

TEST_F(ElementwiseTest, ReadsAnyLayoutWithoutACopy) {
  for (int round = 0; round < 200; ++round) {
    const Shape shape = RandomShape();
    const Array a = RandomView(kFloat32, Below(2) == 0 ? shape : BroadcastingTo(shape));
    const Array b = RandomView(kFloat32, BroadcastingTo(shape));
    const Prepared prepared = Must(Prepare(BinaryCall("Sub", a, b, kFloat32)));
    EXPECT_EQ(prepared.copies, 0);
    ASSERT_TRUE(Near(Must(Launch(prepared)).outputs[0], Each(a, b, Arithmetic().at("Sub"))))
        << "round " << round;
  }
}

TEST_F(ElementwiseTest, OverwritesATransposedInputInPlace) {
  const Array a = Random(kFloat32, {5, 70, 3}).Transposed({2, 0, 1});
  const Array b = Random(kFloat32, {5, 1});
  Call call = BinaryCall("Mul", a, b, kFloat32);
  call.in_place = true;
  EXPECT_TRUE(Near(Compute(call), Each(a, b, Arithmetic().at("Mul"))));
}

// The grid is capped at 8,192 threads a multiprocessor.
TEST_F(ElementwiseTest, CoversMoreElementsThanThreads) {
  const Array a = Random(kFloat32, {1201, 1});
  const Array b = Random(kFloat32, {1003});
  EXPECT_TRUE(Near(Compute(BinaryCall("Add", a, b, kFloat32)), Each(a, b, Arithmetic().at("Add"))));
}

TEST_F(ElementwiseTest, CopiesBetweenAnyLayouts) {
  for (DType dtype : AllTypes()) {
    for (int round = 0; round < 20; ++round) {
      const Shape shape = RandomShape();
      const Array x = RandomView(dtype, Below(2) == 0 ? shape : BroadcastingTo(shape));
      const Array source = x.Expanded(shape);
      ASSERT_TRUE(
          Equal(Compute({"Copy", {source}, {RandomView(dtype, shape).desc}}), source.Values()))
          << "round " << round;
    }
  }
}

TEST_F(ElementwiseTest, RefusesWhatItHasNoKernelFor) {
  const Array x = Random(kInt32, {4});
  EXPECT_FALSE(device().Implements("Conv"));
  EXPECT_EQ(Prepare({"Conv", {x}, {x.desc}}).status(),
            absl::UnimplementedError("CUDA has no kernel for Conv"));
  EXPECT_EQ(Prepare({"Exp", {x}, {x.desc}}).status(),
            absl::UnimplementedError("CUDA has no kernel for these types"));
}

}  // namespace
}  // namespace braid::cuda::test
