#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance {
namespace {

// NumPy's matmul, not rounded.
Array Product(Array a, Array b) {
  const bool row = a.shape.size() == 1;
  const bool column = b.shape.size() == 1;
  if (column) b.shape.push_back(1);
  const size_t rank = std::max({a.shape.size(), b.shape.size(), size_t{2}});
  a.shape.insert(a.shape.begin(), rank - a.shape.size(), 1);
  b.shape.insert(b.shape.begin(), rank - b.shape.size(), 1);
  const int64_t m = a.shape[rank - 2];
  const int64_t depth = a.shape[rank - 1];
  const int64_t n = b.shape[rank - 1];
  Array c{a.dtype};
  for (size_t axis = 0; axis + 2 < rank; ++axis) {
    c.shape.push_back(std::max(a.shape[axis], b.shape[axis]));
  }
  ForEachIndex(c.shape, [&](const Shape& batch) {
    int64_t left = 0;
    int64_t right = 0;
    for (size_t axis = 0; axis < batch.size(); ++axis) {
      left = left * a.shape[axis] + batch[axis] % a.shape[axis];
      right = right * b.shape[axis] + batch[axis] % b.shape[axis];
    }
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        Real sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          sum += a.values[(left * m + i) * depth + k] * b.values[(right * depth + k) * n + j];
        }
        c.values.push_back(sum);
      }
    }
  });
  if (!row) c.shape.push_back(m);
  if (!column) c.shape.push_back(n);
  return c;
}

Array Rounded(const Array& x) { return Array::Of(x.dtype, x.shape, x.values); }

Real Activate(const std::string& activation, Real x) {
  if (activation == "Relu") return x < 0 ? 0 : x;
  if (activation == "Gelu") return x / 2 * (1 + std::erf(x / std::sqrt(2.0L)));
  if (activation == "GeluTanh") {
    return x / 2 *
           (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x)));
  }
  if (activation == "Tanh") return std::tanh(x);
  return activation == "Sigmoid" ? 1 / (1 + std::exp(-x)) : x;
}

// For factors within 1. Each of the `depth` additions rounds a sum of about sqrt(depth) / 3.
Tolerance SumTolerance(int64_t depth) { return {2, 2 + static_cast<Real>(depth) / 4}; }

// Only one may repeat its values, since the rounding errors of equal terms do not cancel.
std::pair<Array, Array> Factors(Random& random, DType dtype, const Shape& left,
                                const Shape& right) {
  const Real bound = engine::IsFloat(dtype) ? 1 : 1e6;
  if (random.OneIn(2)) {
    return {random.Values(dtype, left, -bound, bound),
            random.Independent(dtype, right, -bound, bound)};
  }
  return {random.Independent(dtype, left, -bound, bound),
          random.Values(dtype, right, -bound, bound)};
}

// Two shapes that NumPy can multiply: any ranks, with batch axes missing or 1 on either side.
std::pair<Shape, Shape> RandomShapes(Random& random, int64_t most) {
  const auto extent = [&] { return random.Int(1, random.OneIn(3) ? 3 : most); };
  Shape batch(random.Int(0, 3));
  for (int64_t& count : batch) count = random.Int(1, 3);
  Shape a = random.Narrowed(batch);
  Shape b = random.OneIn(4) ? Shape() : random.Narrowed(batch);
  const int64_t depth = random.OneIn(15) ? 0 : extent();
  a.insert(a.end(), {extent(), depth});
  b.insert(b.end(), {depth, extent()});
  if (random.OneIn(8)) a = {depth};
  if (random.OneIn(8)) b = {depth};
  return {a, b};
}

TEST_P(Conformance, MatMulFollowsNumPysRules) {
  for (int round = 0; round < 400; ++round) {
    const auto [left, right] = RandomShapes(random_, round % 4 == 0 ? 80 : 20);
    const auto [a, b] = Factors(random_, kFloat32, left, right);
    EXPECT_TRUE(Computes({"MatMul", {Anyhow(a), random_.OneIn(3) ? Input::Constant(b) : Anyhow(b)}},
                         {Rounded(Product(a, b))}, SumTolerance(left.back())));
  }
}

TEST_P(Conformance, MatMulOnEveryType) {
  for (DType dtype : kNumberTypes) {
    for (int round = 0; round < 8; ++round) {
      auto [left, right] = RandomShapes(random_, 12);
      if (round == 0) std::tie(left, right) = std::pair(Shape{9, 11}, Shape{11, 300});
      if (round == 1) std::tie(left, right) = std::pair(Shape{150, 3}, Shape{3, 70});
      if (round == 2) std::tie(left, right) = std::pair(Shape{7, 300}, Shape{300, 35});
      const auto [a, b] = Factors(random_, dtype, left, right);
      EXPECT_TRUE(Computes({"MatMul", {Anyhow(a), Anyhow(b)}}, {Rounded(Product(a, b))},
                           SumTolerance(left.back())));
    }
  }
}

TEST_P(Conformance, MatMulInManyBlocks) {
  const std::pair<Shape, Shape> shapes[] = {
      {{29, 1100}, {1100, 133}},    {{700, 40}, {40, 70}}, {{2, 300, 9}, {9, 257}},
      {{1, 700}, {700, 500}},       {{300, 600}, {600}},   {{500, 8, 8}, {500, 8, 8}},
      {{3, 1, 32, 64}, {4, 64, 32}}};
  for (const auto& [left, right] : shapes) {
    const auto [a, b] = Factors(random_, kFloat32, left, right);
    const Array c = Rounded(Product(a, b));
    Shape transposed = engine::RowMajorOrder(static_cast<int>(right.size()));
    if (right.size() > 1) std::swap(transposed[right.size() - 2], transposed.back());
    for (const Input& input :
         {Input::Constant(b), Input::RowMajor(b), Input::Ordered(b, transposed)}) {
      EXPECT_TRUE(
          Computes({"MatMul", {Input::RowMajor(a), input}}, {c}, SumTolerance(left.back())));
    }
  }
}

TEST_P(Conformance, MatMulOfBatchesOfEveryTinyWidth) {
  for (int64_t columns = 1; columns <= 17; ++columns) {
    for (int64_t rows : {1, 2, 3, 4, 7, 16}) {
      const int64_t count = random_.Int(2, 20);
      const int64_t depth = random_.Int(1, 16);
      const auto [a, b] = Factors(random_, kFloat32, {count, rows, depth}, {count, depth, columns});
      EXPECT_TRUE(Computes({"MatMul", {Anyhow(a), Input::RowMajor(b)}}, {Rounded(Product(a, b))},
                           SumTolerance(depth)));
    }
  }
}

// As in a weight's gradient.
TEST_P(Conformance, MatMulOfManyRowsThatLieByColumns) {
  const Array a = random_.Independent(kFloat32, {2, 1100, 19}, -1, 1);
  const Array b = random_.Independent(kFloat32, {2, 19, 437}, -1, 1);
  const Array c = Rounded(Product(a, b));
  for (const Input& right : {Input::RowMajor(b), Input::Ordered(b, {0, 2, 1})}) {
    EXPECT_TRUE(Computes({"MatMul", {Input::Ordered(a, {0, 2, 1}), right}}, {c}, SumTolerance(19)));
  }
}

TEST_P(Conformance, MatMulOfLargeVariables) {
  // Small integers, so that any order of summing is exact and one row stands for its multiples.
  constexpr int64_t kRows = 515;
  const Array row = random_.Independent(kInt8, {2, 1, 520}, -3, 3);
  Array b = random_.Independent(kInt8, {520, 530}, -3, 3);
  b.dtype = kFloat32;
  const auto multiples = [](const Array& x) {
    return Array::Generate(kFloat32, {2, kRows, x.shape.back()},
                           [&](const Shape& i) { return x[i] * (i[1] + 1); });
  };
  const Array a = multiples(row);
  const Array c = multiples(Product(row, b));
  EXPECT_TRUE(Computes({"MatMul", {Input::RowMajor(a), Input::RowMajor(b)}}, {c}));
  EXPECT_TRUE(Computes({"MatMul", {Input::Ordered(a, {0, 2, 1}), Input::Ordered(b, {1, 0})}}, {c}));
}

TEST_P(Conformance, MatMulOfAttentionHeadsWhereTheyLie) {
  const Shape heads = {0, 2, 1, 3};
  const Array queries = random_.Independent(kFloat32, {2, 3, 45, 32}, -1, 1);
  const Array keys = random_.Values(kFloat32, {2, 3, 32, 45}, -1, 1);
  const Array weights = random_.Values(kFloat32, {2, 3, 45, 45}, -1, 1);
  EXPECT_TRUE(
      Computes({"MatMul", {Input::Ordered(queries, heads), Input::Ordered(keys, {0, 3, 1, 2})}},
               {Rounded(Product(queries, keys))}, SumTolerance(32)));
  EXPECT_TRUE(Computes({"MatMul", {Input::RowMajor(weights), Input::Ordered(queries, heads)}},
                       {Rounded(Product(weights, queries))}, SumTolerance(45)));
}

TEST_P(Conformance, FusedMatMulWithEveryEpilogue) {
  if (!braid::test::HasKernel(*device_, "FusedMatMul")) GTEST_SKIP() << "the device does not fuse";
  std::vector<std::string> activations = {"none", "Relu", "Gelu", "Tanh", "Sigmoid"};
  activations.emplace_back("GeluTanh");
  for (int round = 0; round < 200; ++round) {
    auto [left, right] = RandomShapes(random_, round % 4 == 0 ? 80 : 20);
    // Deep enough for the epilogue to meet partial sums.
    if (round < 20) std::tie(left, right) = std::pair(Shape{7, 1100}, Shape{1100, 70});
    if (right.size() == 1) right.push_back(1);
    auto [a, b] = Factors(random_, kFloat32, left, right);
    if (!a.values.empty() && random_.OneIn(5)) a.values[0] = kNaN;
    const Array product = Product(a, b);
    const std::string& activation = activations[round % activations.size()];
    Call call{"FusedMatMul",
              {Anyhow(a), random_.OneIn(2) ? Input::Constant(b) : Anyhow(b), {}, {}},
              {{"activation", activation}}};
    if (!random_.OneIn(3)) call.inputs[2] = Anyhow(random_.Values(kFloat32, {right.back()}, -1, 1));
    if (random_.OneIn(2)) call.inputs[3] = Anyhow(random_.Values(kFloat32, product.shape, -1, 1));
    const Array c = Array::Generate(kFloat32, product.shape, [&](const Shape& i) {
      Real sum = product[i];
      for (int addend : {2, 3}) sum += call.inputs[addend] ? call.inputs[addend]->array[i] : 0;
      return Activate(activation, sum);
    });
    EXPECT_TRUE(Computes(call, {c}, SumTolerance(left.back())));
  }
}

}  // namespace
}  // namespace braid::conformance
