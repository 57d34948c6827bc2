// Shapes that reach the paths of Braid's own kernels which the conformance cases seldom do.

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/suite.h"
#include "tests/cuda/target.h"

namespace braid::conformance {
namespace {

using Axes = std::vector<int64_t>;

class KernelTest : public Conformance {
 protected:
  void SetUp() override {
    Conformance::SetUp();
    cuda::test::SeedTarget(GTEST_FLAG_GET(random_seed));
  }

  void TearDown() override {
    if (device_ == nullptr) return;
    launcher_ = {};
    device_.reset();
    cuda::test::ExpectTargetClean();
  }

  // A matrix with rows that are contiguous, and the same with columns that are.
  static std::vector<Input> BothLayouts(const Array& x) {
    return {Input::RowMajor(x), Input::Ordered(x, {1, 0})};
  }
};

// Eigen's launcher has a stand-in, so only a GPU runs what these test.
class CompiledOnlyEigenTest : public KernelTest {};

INSTANTIATE_TEST_SUITE_P(, KernelTest, testing::ValuesIn(Subjects()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, CompiledOnlyEigenTest, testing::ValuesIn(Subjects()),
                         testing::PrintToStringParamName());

// `of_row(values)` for each row of a matrix, end to end.
template <class Function>
std::vector<Real> MapRows(const Array& x, Function of_row) {
  std::vector<Real> all;
  for (auto row = x.values.begin(); row != x.values.end(); row += x.shape[1]) {
    for (Real value : of_row(std::vector<Real>(row, row + x.shape[1]))) all.push_back(value);
  }
  return all;
}

Real Sum(const std::vector<Real>& values) {
  Real sum = 0;
  for (Real value : values) sum += value;
  return sum;
}

Array ReducedRows(const std::string& op, const Array& x) {
  return Array::Of(x.dtype, {x.shape[0]}, MapRows(x, [&](const std::vector<Real>& row) {
                     if (op == "ReduceMax") return std::vector{std::ranges::max(row)};
                     if (op == "ReduceMin") return std::vector{std::ranges::min(row)};
                     return std::vector{Sum(row) / (op == "ReduceMean" ? row.size() : 1)};
                   }));
}

// Computes runs each of these aligned, in packs, and again unaligned, by single elements.
TEST_P(KernelTest, PacksWithBroadcastsAndTails) {
  const std::pair<Shape, Shape> shapes[] = {
      {{40003}, {40003}}, {{1030}, {}}, {{9, 64}, {64}},     {{9, 64}, {9, 1}},
      {{9, 6}, {6}},      {{3}, {3}},   {{3, 5, 8}, {5, 1}}, {{3, 5, 8}, {3, 1, 8}}};
  for (const auto& [shape, narrow] : shapes) {
    for (DType dtype : {kFloat32, kFloat16, kBFloat16, kInt8, kInt64}) {
      const Array a = random_.Independent(dtype, shape, -99, 99);
      const Array b = random_.Independent(dtype, narrow, -99, 99);
      const Array less = Array::Generate(kBool, shape, [&](const Shape& i) { return a[i] < b[i]; });
      const Array least =
          Array::Generate(dtype, shape, [&](const Shape& i) { return std::min(a[i], b[i]); });
      const Input wide = Input::RowMajor(a);
      const Input repeated = Input::RowMajor(b);
      EXPECT_TRUE(Computes({"Less", {wide, repeated}}, {less}));
      EXPECT_TRUE(Computes({"Min", {repeated, wide}}, {least}));
      EXPECT_TRUE(Computes({"Where", {Input::RowMajor(less), wide, repeated}}, {least}));
    }
  }
}

TEST_P(KernelTest, PacksOnlyWhereEveryRowIsAligned) {
  const Array x = random_.Independent(kFloat32, {5, 8}, -9, 9);
  for (int64_t pitch : {9, 10, 12, -12, -13}) {
    EXPECT_TRUE(Computes({"Copy", {Input{x, {pitch, 1}}}}, {x}));
    EXPECT_TRUE(
        Computes({"Copy", {Input::RowMajor(x)}, {}, {{kFloat32, x.shape, {pitch, 1}}}}, {x}));
  }
}

TEST_P(KernelTest, FewLongReductionsAreCutIntoParts) {
  for (const Shape& shape : {Shape{1, 70001}, Shape{3, 9000}}) {
    for (DType dtype : {kFloat32, kFloat16, kInt16, kUInt64, kBool}) {
      const Array x =
          random_.Independent(dtype, shape, dtype == kBool ? 0 : -9, dtype == kBool ? 1 : 9);
      for (const std::string op : {"ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean"}) {
        if (dtype == kBool && op == "ReduceSum") break;
        const Array y = ReducedRows(op, x);
        for (const Input& input : BothLayouts(x)) {
          const Call call{op,
                          {input},
                          {{"axes", Axes{1}}, {"keepdims", 0}},
                          {engine::TensorDesc::RowMajor(dtype, y.shape)}};
          EXPECT_GT(Prepare(*device_, call).value().scratch_bytes, 0);
          EXPECT_TRUE(Computes(call, {y}, {1}));
        }
      }
    }
  }
}

// From one thread a row to a block, and with more rows than the stand-in's launches have teams.
const Shape kMatrices[] = {{9000, 2}, {70, 13}, {300, 100}, {37, 300}, {3, 700}, {2, 20000}};

TEST_P(KernelTest, SoftmaxByTeamsOfEverySize) {
  for (const Shape& shape : kMatrices) {
    const Array x = random_.Independent(kFloat32, shape, -2, 2);
    const Array y = Array::Of(kFloat32, shape, MapRows(x, [](std::vector<Real> row) {
                                for (Real& value : row) value = std::exp(value);
                                const Real sum = Sum(row);
                                for (Real& value : row) value /= sum;
                                return row;
                              }));
    for (const Input& input : BothLayouts(x)) {
      EXPECT_TRUE(Computes({"Softmax", {input}, {{"axis", 1}}}, {y}, {8}));
    }
  }
}

TEST_P(KernelTest, LayerNormalizationByTeamsOfEverySize) {
  constexpr float kEpsilon = 1e-5F;
  for (const Shape& shape : kMatrices) {
    const Array x = random_.Independent(kFloat32, shape, -2, 3);
    const Array y = Array::Of(kFloat32, shape, MapRows(x, [](std::vector<Real> row) {
                                const Real mean = Sum(row) / row.size();
                                Real squares = 0;
                                for (Real value : row) squares += (value - mean) * (value - mean);
                                const Real deviation = std::sqrt(squares / row.size() + kEpsilon);
                                for (Real& value : row) value = (value - mean) / deviation;
                                return row;
                              }));
    const Array means = Array::Of(kFloat32, {shape[0], 1}, ReducedRows("ReduceMean", x).values);
    for (const Input& input : BothLayouts(x)) {
      EXPECT_TRUE(Computes({"LayerNormalization",
                            {input, Input::RowMajor(Array::Of(kFloat32, {}, {1}))},
                            {{"axis", 1}, {"epsilon", kEpsilon}}},
                           {y, means}, {4, 2}));
    }
  }
}

TEST_P(KernelTest, RowsInRegistersAreNormalizedByTeamsOfEverySize) {
  constexpr float kEpsilon = 1e-5F;
  int round = 0;
  // The last is too long for registers.
  for (const Shape& shape : {Shape{70, 4}, Shape{9, 36}, Shape{5, 388}, Shape{3, 1540},
                             Shape{2, 8192}, Shape{1, 8196}}) {
    for (bool centres : {true, false}) {
      const DType dtype = std::array{kFloat32, kFloat16, kBFloat16}[round++ % 3];
      const Array x = random_.Independent(dtype, shape, -2, 3);
      const Array scale = random_.Independent(dtype, {shape[1]}, -1, 1);
      const Array bias = random_.Independent(dtype, {shape[1]}, -1, 1);
      const Array y = Array::Of(dtype, shape, MapRows(x, [&](std::vector<Real> row) {
                                  const Real mean = centres ? Sum(row) / row.size() : 0;
                                  Real squares = 0;
                                  for (Real value : row) squares += (value - mean) * (value - mean);
                                  const Real deviation = std::sqrt(squares / row.size() + kEpsilon);
                                  for (size_t i = 0; i < row.size(); ++i) {
                                    row[i] = (row[i] - mean) / deviation * scale.values[i] +
                                             (centres ? bias.values[i] : 0);
                                  }
                                  return row;
                                }));
      Call call = {centres ? "LayerNormalization" : "RMSNormalization",
                   {Input::RowMajor(x), Input::RowMajor(scale)},
                   {{"axis", 1}, {"epsilon", kEpsilon}}};
      if (centres) call.inputs.emplace_back(Input::RowMajor(bias));
      EXPECT_TRUE(Computes(call, {y}, {4, 2}));
    }
  }
}

TEST_P(CompiledOnlyEigenTest, NormalizesResponsesOfEveryType) {
  for (DType dtype : kFloatTypes) {
    // The first has more elements than Eigen starts threads on a large GPU.
    const Shape shape = dtype == kFloat32 ? Shape{2, 33, 70, 71} : Shape{2, 7, 3, 5};
    const Array x = random_.Independent(dtype, shape, -9, 9);
    const Array y = Array::Generate(dtype, shape, [&](const Shape& at) {
      Real squares = 0;
      Shape other = at;
      for (other[1] = at[1] - 1; other[1] <= at[1] + 2; ++other[1]) {
        if (other[1] >= 0 && other[1] < shape[1]) squares += x[other] * x[other];
      }
      return x[at] / std::pow(2 + squares / 8, 0.75L);
    });
    EXPECT_TRUE(Computes({"LRN",
                          {Input::ChannelsLast(x)},
                          {{"size", 4}, {"alpha", 0.5F}, {"beta", 0.75F}, {"bias", 2.0F}}},
                         {y}, {16}));
  }
}

TEST_P(CompiledOnlyEigenTest, CountsInEveryType) {
  for (DType dtype : {kFloat32, kFloat64, kInt16, kInt32, kInt64}) {
    const int64_t count = dtype == kInt32 ? 300001 : 1025;
    const auto scalar = [&](Real x) { return Input::Constant(Array::Of(dtype, {}, {x})); };
    const Array y = Array::Generate(dtype, {count}, [](const Shape& i) { return 5 - 3 * i[0]; });
    EXPECT_TRUE(Computes({"Range", {scalar(5), scalar(5 - 3 * count), scalar(-3)}}, {y}));
  }
}

}  // namespace
}  // namespace braid::conformance
