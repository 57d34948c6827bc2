// A float16 model does not overflow on the way to a result that fits.

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "tests/numerics/support.h"

namespace braid::test {
namespace {

// A few roundings of the result.
constexpr Real kHalfTolerance = 2e-3;

class Float16Test : public NumericsTest {
 protected:
  Array Halves(const Shape& shape, Real low, Real high) {
    return random_.Independent(kFloat16, shape, low, high);
  }
  Value Half(Real x) {
    return Constant(Array::Of(kFloat16, {}, {conformance::Round(kFloat16, x)}));
  }
  Value Reduce(const char* op, Value x, int64_t axis) { return g_.Op(op, {x, g_.Ints({axis})}); }
  Value Sqrt(Value x) { return g_.Op("Sqrt", {x}); }

  void Expect(Value y, const Array& expected, const SessionOptions& options = OnTestDevice()) {
    EXPECT_TRUE(Computes(y, expected, kHalfTolerance, options));
    Reset();
  }
};

// The mean of `term` over the elements of a matrix that lie along an axis from `at`.
Real MeanAlong(const Array& x, Shape at, int64_t axis, const std::function<Real(Real)>& term) {
  Real sum = 0;
  for (at[axis] = 0; at[axis] < x.shape[axis]; ++at[axis]) sum += term(x[at]);
  return sum / x.shape[axis];
}

// For [..., rows, depth] by [depth, columns].
Real Dot(const Array& a, const Array& b, Shape at) {
  const int64_t column = at.back();
  Real sum = 0;
  for (at.back() = 0; at.back() < b.shape[0]; ++at.back()) sum += a[at] * b[{at.back(), column}];
  return sum;
}

Array Attended(const Array& q, const Array& k, const Array& v, Real scale) {
  return Array::Generate(kFloat16, {q.shape[0], v.shape[1]}, [&](const Shape& at) {
    std::vector<Real> scores(k.shape[0]);
    conformance::ForEachIndex(
        k.shape, [&](const Shape& key) { scores[key[0]] += scale * q[{at[0], key[1]}] * k[key]; });
    Real sum = 0;
    Real total = 0;
    for (int64_t key = 0; key < k.shape[0]; ++key) {
      const Real weight = std::exp(scores[key] - std::ranges::max(scores));
      sum += weight * v[{key, at[1]}];
      total += weight;
    }
    return sum / total;
  });
}

TEST_F(Float16Test, EverySpellingOfANormalizationTakesAnOutlier) {
  Array x = Halves({6, 8}, -40, 40);
  x.values[11] = 3000;
  x.values[30] = -60000;
  for (int spelling = 0; spelling < 48; ++spelling) {
    SCOPED_TRACE(spelling);
    const int64_t axis = spelling % 2;
    const bool centers = spelling / 2 % 2 == 0;
    const int square = spelling / 4 % 4;
    const int quotient = spelling / 16;
    const Value input = Input(x);
    const Value d = centers ? g_.Sub(input, Reduce("ReduceMean", input, axis)) : input;
    const Value count = Half(x.shape[axis]);
    const Value variances[] = {
        Reduce("ReduceMean", g_.Pow(d, Half(2)), axis), Reduce("ReduceMean", g_.Mul(d, d), axis),
        g_.Div(Reduce("ReduceSumSquare", d, axis), count),
        g_.Div(Reduce("ReduceSum", g_.Op("Pow", {d, g_.Scalar(2)}), axis), count)};
    const Value variance = g_.Add(variances[square], Half(0x1p-10));
    const Value results[] = {g_.Div(d, Sqrt(variance)),
                             g_.Mul(d, g_.Op("Reciprocal", {Sqrt(variance)})),
                             g_.Mul(g_.Pow(variance, Half(-0.5)), d)};
    // Another reader gets the overflow, which is its own.
    if (spelling % 3 == 0) g_.Output("variance", variance);
    const Array scale = Halves({8}, 0.5, 1);
    Expect(g_.Mul(results[quotient], Constant(scale)),
           Array::Generate(kFloat16, x.shape, [&](const Shape& at) {
             const Real mean = centers ? MeanAlong(x, at, axis, std::identity()) : 0;
             const auto squared = [&](Real e) { return (e - mean) * (e - mean); };
             return (x[at] - mean) / std::sqrt(MeanAlong(x, at, axis, squared) + 0x1p-10L) *
                    scale[at];
           }));
  }
}

TEST_F(Float16Test, ExponentialsCubesAndConstantsMayOverflowOnTheWay) {
  const Array x = Halves({4, 8}, 5, 40);
  const Array v = Halves({8, 3}, -1, 1);
  const Array powers =
      Array::Generate(kFloat64, x.shape, [&](const Shape& at) { return std::exp(x[at]); });
  const Value e = g_.Op("Exp", {Input(x)});
  Expect(g_.Div(g_.MatMul(e, Constant(v)), Reduce("ReduceSum", e, 1)),
         Array::Generate(kFloat16, {4, 3}, [&](const Shape& at) {
           return Dot(powers, v, at) / 8 / MeanAlong(powers, at, 1, std::identity());
         }));

  const Array large = Halves({4, 8}, 50, 200);
  const Array cubes = Array::Generate(
      kFloat16, large.shape, [&](const Shape& at) { return std::pow(large[at], 3) / 1024; });
  Expect(g_.Div(g_.Pow(Input(large), Half(3)), Half(1024)), cubes);
  Expect(g_.Div(g_.Pow(Constant(large), Half(3)), Half(1024)), cubes);
  Expect(g_.Div(g_.Pow(Constant(large), Half(3)), Input(Array::Of(kFloat16, {1}, {1024}))), cubes);
}

TEST_F(Float16Test, AttentionScoresMayOverflow) {
  // Every score is near 80,000, and exact in float32.
  const auto near_100 = [&](const Shape& shape) {
    return Array::Generate(kFloat16, shape,
                           [&](const Shape& /*at*/) { return 100 + random_.Int(-2, 2) / Real{8}; });
  };
  const Array q = near_100({3, 8});
  const Array k = near_100({5, 8});
  const Array v = Halves({5, 8}, -1, 1);
  const Array expected = Attended(q, k, v, 0x1p-5);
  const auto rows = [](const Array& x, int64_t first, int64_t count) {
    return Array::Generate(kFloat16, {count, 8},
                           [&](const Shape& at) { return x[{first + at[0], at[1]}]; });
  };
  for (int spelling = 0; spelling < 8; ++spelling) {
    SCOPED_TRACE(spelling);
    const auto cached = [&](const Array& x, const char* name) {
      if (spelling % 2 == 0) return Input(x);
      const Value present = g_.Concat({Input(rows(x, 0, 4)), Input(rows(x, 4, 1))}, 0);
      g_.Output(name, present);
      return present;
    };
    const Value product = g_.MatMul(Input(q), g_.Transpose(cached(k, "keys"), {1, 0}));
    const Value scores =
        g_.Add(g_.Div(product, Half(32)), Input(Array::Of(kFloat16, {5}, {0, 0, 0, 0, 0})));
    const Value weights = spelling / 2 % 2 == 0
                              ? g_.Softmax(scores)
                              : g_.Cast(g_.Softmax(g_.Cast(scores, kFloat32)), kFloat16);
    if (spelling >= 4) g_.Output("weights", weights);
    Expect(g_.MatMul(weights, cached(v, "values")), expected);
  }
  const auto head = [&](const Array& x) { return g_.Reshape(Input(x), {1, 1, -1, 8}); };
  Expect(g_.Reshape(g_.Op("Attention", {head(q), head(k), head(v)}, {{"scale", 0x1p-5F}}), {3, 8}),
         expected);
}

TEST_F(Float16Test, AProductMayOverflowBeforeItsScaleOrAddend) {
  const Array a = Halves({2, 3, 8}, 90, 110);
  const Array b = Halves({8, 4}, 90, 110);
  const Array c = Halves({4}, -60000, -50000);
  const auto expected = [&](Real alpha, Real beta) {
    return Array::Generate(kFloat16, {2, 3, 4},
                           [&](const Shape& at) { return alpha * Dot(a, b, at) + beta * c[at]; });
  };
  for (const auto& [alpha, beta] : {std::pair(1.0F, 1.0F), std::pair(1.0F, 2.0F),
                                    std::pair(1e-7F, 0.0F), std::pair(0.25F, 1.0F)}) {
    const Value y = g_.Op("Gemm", {g_.Reshape(Input(a), {6, 8}), Constant(b), Constant(c)},
                          {{"alpha", alpha}, {"beta", beta}});
    Expect(g_.Reshape(y, {2, 3, 4}), expected(alpha, beta));
  }
  Expect(g_.Add(g_.MatMul(Input(a), Constant(b)), Constant(c)), expected(1, 1));
  Expect(g_.Op("com.microsoft.FusedMatMul", {Input(a), Input(b)}, {{"alpha", 1e-7F}}),
         expected(1e-7F, 0));
  // Batches that are no single GEMM as they lie.
  const Value repeated = g_.Op("Expand", {Input(b), g_.Ints({2, 8, 4})});
  Expect(g_.Add(g_.MatMul(Input(a), g_.Relu(repeated)), Input(c)), expected(1, 1));
  const Array turned = Array::Generate(kFloat16, {2, 8, 3},
                                       [&](const Shape& at) { return a[{at[0], at[2], at[1]}]; });
  Expect(g_.Add(g_.MatMul(g_.Transpose(Input(turned), {0, 2, 1}), Constant(b)), Constant(c)),
         expected(1, 1));
  // The same sums, as convolutions.
  for (const bool adds_later : {false, true}) {
    std::vector<Value> operands = {Input(turned),
                                   g_.Reshape(g_.Transpose(Constant(b), {1, 0}), {4, 8, 1})};
    if (!adds_later) operands.push_back(Constant(c));
    Value y = g_.Op("Conv", operands);
    if (adds_later) y = g_.Add(y, g_.Reshape(Constant(c), {4, 1}));
    Expect(g_.Transpose(y, {0, 2, 1}), expected(1, 1));
  }
}

TEST_F(Float16Test, AValueMayOverflowWhileItWaitsForAnotherSegment) {
  const Array x = Halves({4, 8}, 300, 900);
  const Value input = Input(x);
  const Value mean = Reduce("ReduceMean", g_.Mul(input, input), 1);
  const Value flag = Input(Array::Of(kBool, {}, {1}));
  const auto branch = [&] { return std::vector{g_.Op("Neg", {Half(1)})}; };
  const Value shift = g_.If(flag, branch, branch)[0];
  Expect(g_.Div(input, Sqrt(g_.Add(mean, shift))),
         Array::Generate(kFloat16, x.shape, [&](const Shape& at) {
           return x[at] / std::sqrt(MeanAlong(x, at, 1, [](Real e) { return e * e; }) - 1);
         }));
}

TEST_F(Float16Test, AConvolutionMayOverflowBeforeItsNormalization) {
  const Array x = Halves({6}, 300, 900);
  const Array w = Halves({4}, 300, 900);
  const Value y =
      g_.Op("Conv", {g_.Reshape(Input(x), {1, 1, 2, 3}), g_.Reshape(Constant(w), {4, 1, 1, 1})});
  Expect(g_.Reshape(g_.Div(y, Reduce("ReduceMean", y, 1)), {4, 6}),
         Array::Generate(kFloat16, {4, 6}, [&](const Shape& at) {
           return w[{at[0]}] / MeanAlong(w, {0}, 0, std::identity());
         }));
}

TEST_F(Float16Test, ARanksTermMayOverflow) {
  // The two halves of the hidden units nearly cancel.
  const Array x = Halves({4, 8}, 1, 2);
  const Array up = Array::Generate(kFloat16, {8, 16}, [](const Shape& /*at*/) { return 8; });
  const Array down = Array::Generate(
      kFloat16, {16, 8}, [](const Shape& at) -> Real { return at[0] < 8 ? 256 : -240 + at[1]; });
  const Array hidden =
      Array::Generate(kFloat16, {4, 16}, [&](const Shape& at) { return Dot(x, up, at); });
  const Array expected =
      Array::Generate(kFloat16, {4, 8}, [&](const Shape& at) { return Dot(hidden, down, at); });
  SessionOptions options = OnTestDevice(2);
  options.parallel = Parallel::kTensor;
  for (const DType dtype : {kFloat16, kFloat32}) {
    const auto as = [&](const Array& array) { return Array{dtype, array.shape, array.values}; };
    options.precision = dtype == kFloat32 ? Precision::kFloat16 : Precision::kFloat32;
    Expect(g_.MatMul(g_.Relu(g_.MatMul(Input(as(x)), Constant(as(up)))), Constant(as(down))),
           expected, options);
    const auto filters = [&](const Array& w) {
      return g_.Reshape(g_.Transpose(Constant(as(w)), {1, 0}), {w.shape[1], w.shape[0], 1});
    };
    const Value image = g_.Reshape(Input(as(x)), {4, 8, 1});
    const Value y = g_.Op("Conv", {g_.Relu(g_.Op("Conv", {image, filters(up)})), filters(down)});
    Expect(g_.Reshape(y, {4, 8}), expected, options);
  }
  // Written by hand: each rank takes its rows of the weights.
  const Value own = g_.Gather(g_.Reshape(Constant(down), {2, 8, 8}), g_.Rank());
  const Array half = Array::Generate(kFloat16, {4, 8}, [&](const Shape& at) { return hidden[at]; });
  Expect(g_.AllReduce(g_.MatMul(Input(half), own)), expected, OnTestDevice(2));
}

TEST_F(Float16Test, CastsAndResultsRound) {
  const Array x = Array::Of(kFloat32, {2}, {2049, 70000});
  const Value sum = g_.Add(g_.Cast(Input(x), kFloat16), Half(1));
  EXPECT_TRUE(Computes(g_.Cast(g_.Sub(sum, Half(2048)), kFloat32),
                       Array::Of(kFloat32, {2}, {1, conformance::kInfinity}), 0));
  EXPECT_TRUE(Computes(sum, Array::Of(kFloat16, {2}, {2048, conformance::kInfinity}), 0));
  Reset();
  // QuantizeLinear divides in its scale's type, which above 2,048 has only even numbers.
  const Array y = Array::Of(kFloat16, {1}, {1000});
  EXPECT_TRUE(
      Computes(g_.Op("QuantizeLinear", {Input(y), Half(0.3), Constant(Array::Of(kInt16, {}, {0}))}),
               Array::Of(kInt16, {1},
                         {conformance::Round(kFloat16, 1000 / conformance::Round(kFloat16, 0.3))}),
               0));
}

TEST_F(Float16Test, StepFunctionsSeeFloat16sDigitsAndFloat32sRange) {
  // Float16's tenth is a little less, and ten of them round to 1.
  const Value x = Input(Array::Of(kFloat16, {2}, {conformance::Round(kFloat16, 0.1), 10000}));
  const Value tenfold = g_.Mul(x, Half(10));
  EXPECT_TRUE(Computes(g_.Cast(tenfold, kInt32), Array::Of(kInt32, {2}, {1, 100000}), 0));
  EXPECT_TRUE(Computes(g_.Op("Equal", {tenfold, Half(1)}), Array::Of(kBool, {2}, {1, 0}), 0));
  EXPECT_TRUE(Computes(g_.Div(g_.Op("Floor", {tenfold}), Half(4)),
                       Array::Of(kFloat16, {2}, {0.25, 24992}), 0));
}

TEST_F(Float16Test, AGpuKeeps16BitFactors) {
  const auto dense = [&](Value x) {
    return g_.Add(g_.MatMul(x, Constant(Halves({8, 8}, -1, 1))), Constant(Halves({8}, -1, 1)));
  };
  g_.Output("y", g_.Softmax(dense(g_.Relu(dense(Input(Halves({4, 8}, -1, 1)))))));
  const Session session = Must(Session::Create(Must(g_.Build()), OnTestDevice()));
  const std::string plan = Must(session.PlanFor(inputs_)).ToJson();
  // Only the product that arithmetic follows has a float32 result.
  const std::vector<std::string> wide = absl::StrSplit(plan, R"("op": "WideMatMul")");
  const std::vector<std::string> fused = absl::StrSplit(plan, R"("op": "FusedMatMul")");
  const bool is_gpu = session.devices().starts_with("cuda");
  EXPECT_EQ(wide.size() - 1, is_gpu ? 1 : 0);
  EXPECT_EQ(fused.size() - 1, is_gpu ? 1 : 2);
}

TEST_F(Float16Test, NewShapesKeepTheirValuesWide) {
  const Array w = Halves({8, 8}, 90, 110);
  const Value x = g_.Input("x", kFloat32, {"n", 8});
  const Value h = g_.MatMul(g_.Cast(x, kFloat16), Constant(w));
  g_.Output("y", g_.Cast(g_.Div(h, Sqrt(Reduce("ReduceMean", g_.Mul(h, h), 1))), kFloat32));
  const Session session = Must(Session::Create(Must(g_.Build()), OnTestDevice()));
  const Array ones = Array::Generate(kFloat16, {1, 8}, [](const Shape& /*at*/) { return 1; });
  const Array sums =
      Array::Generate(kFloat64, {1, 8}, [&](const Shape& at) { return Dot(ones, w, at); });
  const Real size = std::sqrt(MeanAlong(sums, {0, 0}, 1, [](Real e) { return e * e; }));
  for (const int64_t rows : {2, 3, 5, 6, 1, 9}) {
    const Tensor input = Floats({rows, 8}, std::vector<float>(rows * 8, 100));
    const std::vector<float> y = ToVector(Must(session.Run({{"x", input}}))["y"]);
    ASSERT_EQ(y.size(), rows * 8);
    for (size_t i = 0; i < y.size(); ++i) EXPECT_NEAR(y[i], sums.values[i % 8] / size, 1e-5);
  }
}

}  // namespace
}  // namespace braid::test
