// Matmuls, and the layers that carry a state.

#include <cmath>
#include <string>
#include <vector>

#include "braid/graph_builder.h"
#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

class LayersTest : public testing::Test {
 protected:
  Array Draw(const Shape& shape, DType dtype = kFloat32) {
    return random_.Independent(dtype, shape, -1, 1);
  }

  conformance::Random random_{29};
};

TEST_F(LayersTest, GemmTakesALeftOperandOfAnyRank) {
  for (const Shape& rows : {Shape{}, Shape{3}, Shape{2, 3}, Shape{2, 1, 3}, Shape{0, 3}}) {
    for (const bool turned : {false, true}) {
      // The shape of A, or an index into it.
      const auto of_a = [&](Shape list, int64_t inner) {
        list.insert(list.end() - (turned && !list.empty() ? 1 : 0), inner);
        return list;
      };
      const Array a = Draw(of_a(rows, 5));
      const Array b = Draw({4, 5});
      const Array c = Draw({4});
      Shape shape = rows;
      shape.push_back(4);
      const Array y = Array::Generate(kFloat32, shape, [&](const Shape& i) {
        Real sum = 0;
        for (int64_t k = 0; k < 5; ++k)
          sum += a[of_a({i.begin(), i.end() - 1}, k)] * b[{i.back(), k}];
        return 2 * sum + c[i];
      });
      EXPECT_TRUE(
          Gives({"Gemm", {a, b, c}, {{"alpha", 2.0F}, {"transA", int64_t{turned}}, {"transB", 1}}},
                {y}, 1e-5));
    }
  }
  EXPECT_TRUE(IsRefused({"Gemm", {Draw({2, 3}), Draw({1, 3, 2})}}, "B must be a matrix"));
  EXPECT_TRUE(IsRefused({"Gemm", {Draw({}), Draw({1, 1})}}, "A is a scalar"));
}

Array NaiveGrouped(const Array& x, const Array& weights, const Array& groups, bool turned,
                   const Array* bias) {
  const Shape shape = {groups.shape[0], groups.shape[1], weights.shape[turned ? 1 : 2]};
  return Array::Generate(x.dtype, shape, [&](const Shape& i) {
    const auto group = static_cast<int64_t>(groups[{i[0], i[1]}]);
    Real sum = bias != nullptr ? (*bias)[{group, i[2]}] : 0;
    for (int64_t k = 0; k < x.shape[1]; ++k) {
      sum += x[{i[0], k}] * weights[turned ? Shape{group, i[2], k} : Shape{group, k, i[2]}];
    }
    return sum;
  });
}

TEST_F(LayersTest, GroupedMatMulGivesEachSelectionItsOwnMatrix) {
  // Tokens, selections, groups, depth and columns.
  for (const Shape& sizes : {Shape{1, 2, 5, 7, 3},
                             {60, 3, 2, 19, 70},
                             {4, 1, 6, 33, 129},
                             {3, 2, 3, 0, 4},
                             {0, 2, 3, 4, 5},
                             {2, 0, 3, 4, 5}}) {
    for (const DType dtype : {kFloat32, kFloat64, kFloat16}) {
      for (const bool turned : {false, true}) {
        const Array x = Draw({sizes[0], sizes[3]}, dtype);
        const Array weights = Draw({sizes[2], sizes[turned ? 4 : 3], sizes[turned ? 3 : 4]}, dtype);
        const Array groups =
            Array::Generate(turned ? kInt32 : kInt64, {sizes[0], sizes[1]},
                            [&](const Shape&) { return random_.Int(0, sizes[2] - 1); });
        const Array bias = Draw({sizes[2], sizes[4]}, dtype);
        const bool biased = random_.OneIn(2);
        NodeCall call{"GroupedMatMul", {x, weights, groups}, {{"transB", int64_t{turned}}}};
        if (biased) call.inputs.emplace_back(bias);
        EXPECT_TRUE(Gives(call,
                          {NaiveGrouped(x, weights, groups, turned, biased ? &bias : nullptr)},
                          32 * conformance::Epsilon(dtype)));
      }
    }
  }
  for (const Real group : {-1, 2}) {
    EXPECT_TRUE(IsRefused(
        {"GroupedMatMul", {Draw({1, 3}), Draw({2, 3, 4}), Array::Of(kInt64, {1, 1}, {group})}},
        "out of range"));
  }
  EXPECT_TRUE(
      IsRefused({"GroupedMatMul", {Draw({1, 3}), Draw({2, 4, 3}), Array::Of(kInt64, {1, 1}, {0})}},
                "inner dimensions differ"));
}

TEST_F(LayersTest, ConstantGroupsServeAnyNumberOfTokens) {
  const auto floats = [](const Array& x) {
    return Floats({x.shape.begin(), x.shape.end()}, {x.values.begin(), x.values.end()});
  };
  for (const bool turned : {false, true}) {
    const Array weights = Draw({3, turned ? 70 : 9, turned ? 9 : 70});
    GraphBuilder g;
    g.Output("y", g.Op("GroupedMatMul",
                       {g.Input("x", kFloat32, {"tokens", 9}), g.Constant(floats(weights)),
                        g.Input("groups", kInt64, {"tokens", 2})},
                       {{"transB", int64_t{turned}}}));
    const Session session = Must(OpenSession(Must(g.Build())));
    for (const int64_t tokens : {1, 90, 7}) {
      const Array x = Draw({tokens, 9});
      const Array groups =
          Array::Generate(kInt64, {tokens, 2}, [&](const Shape&) { return random_.Int(0, 2); });
      const std::vector<float> y = ToVector(Must(session.Run(
          {{"x", floats(x)},
           {"groups", Int64s({tokens, 2}, {groups.values.begin(), groups.values.end()})}}))["y"]);
      EXPECT_TRUE(Matches(Array::Of(kFloat32, {tokens, 2, 70}, {y.begin(), y.end()}),
                          NaiveGrouped(x, weights, groups, turned, nullptr), 1e-5));
    }
  }
}

TEST_F(LayersTest, ADilatedCausalConvKeepsALongerHistory) {
  constexpr int64_t kTaps = 3;
  constexpr int64_t kDilation = 4;
  constexpr int64_t kHistory = (kTaps - 1) * kDilation;
  for (const int64_t length : {0, 1, 11}) {
    const Array x = Draw({2, 5, length});
    const Array w = Draw({5, 1, kTaps});
    const Array past = Draw({2, 5, kHistory});
    const auto sample = [&](const Shape& i, int64_t t) {
      return t < kHistory ? past[{i[0], i[1], t}] : x[{i[0], i[1], t - kHistory}];
    };
    const Array y = Array::Generate(kFloat32, x.shape, [&](const Shape& i) {
      Real sum = 0;
      for (int64_t j = 0; j < kTaps; ++j) sum += w[{i[1], 0, j}] * sample(i, i[2] + j * kDilation);
      return sum;
    });
    const Array present = Array::Generate(kFloat32, past.shape,
                                          [&](const Shape& i) { return sample(i, length + i[2]); });
    EXPECT_TRUE(Gives({"CausalConvWithState", {x, w, {}, past}, {{"dilation", kDilation}}},
                      {y, present}, 1e-5));
    EXPECT_TRUE(IsRefused({"CausalConvWithState", {x, w}, {{"dilation", 0}}}, "dilation"));
  }
}

TEST_F(LayersTest, LinearAttentionSharesKeysAmongValuesAndGivesEveryState) {
  // Two heads of keys of size 3, and six of values of size 2.
  for (const int64_t tokens : {0, 4}) {
    const Array q = Draw({1, tokens, 6});
    const Array k = Draw({1, tokens, 6});
    const Array v = Draw({1, tokens, 12});
    const Array decay = Draw({1, tokens, 6});
    const Array beta = Draw({1, tokens, 6});
    const Array past = Draw({1, 6, 3, 2});
    std::vector<Array> states = {past};
    for (int64_t t = 0; t < tokens; ++t) {
      states.push_back(Array::Generate(kFloat32, past.shape, [&](const Shape& i) {
        const int64_t head = i[1];
        const auto decayed = [&](int64_t row) {
          return std::exp(decay[{0, t, head}]) * states[t][{0, head, row, i[3]}];
        };
        const auto key = [&](int64_t row) { return k[{0, t, head / 3 * 3 + row}]; };
        Real error = v[{0, t, head * 2 + i[3]}];
        for (int64_t row = 0; row < 3; ++row) error -= decayed(row) * key(row);
        return decayed(i[2]) + key(i[2]) * beta[{0, t, head}] * error;
      }));
    }
    const Array y = Array::Generate(kFloat32, v.shape, [&](const Shape& i) {
      const int64_t head = i[2] / 2;
      Real sum = 0;
      for (int64_t row = 0; row < 3; ++row) {
        sum += q[{0, i[1], head / 3 * 3 + row}] * states[i[1] + 1][{0, head, row, i[2] % 2}];
      }
      return sum / std::sqrt(3.0L);
    });
    const Array all = Array::Generate(kFloat32, {1, tokens, 6, 3, 2}, [&](const Shape& i) {
      return states[i[1] + 1][{0, i[2], i[3], i[4]}];
    });
    NodeCall call{"LinearAttention",
                  {q, k, v, past, decay, beta},
                  {{"q_num_heads", 2}, {"kv_num_heads", 2}, {"v_num_heads", 6}}};
    EXPECT_TRUE(Gives(call, {y, states.back(), all}, 1e-4));
    for (const int heads : {-1, 3}) {
      call.attributes["v_num_heads"] = heads;
      EXPECT_TRUE(IsRefused(call, "v_num_heads"));
    }
  }
}

}  // namespace
}  // namespace braid::test
