// Which attention reaches cuDNN, how often that compiles, and which rows come from it.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <vector>

#include "engine/device/cuda/cudnn/api.h"
#include "tests/conformance/attention.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/cuda/model/model.h"
#include "tests/cuda/products.h"

#if CUDNN_VERSION >= BRAID_CUDNN_WITH_SDPA
namespace braid::cuda::test {
namespace {

namespace attention = conformance::attention;

class CudnnAttentionTest : public CudaTest {
 protected:
  static constexpr int64_t kHeads = 3;
  static constexpr int64_t kSize = 16;

  static int64_t Launches() { return model::Calls("cuDNN attention engine"); }

  // An encoder's attention as exporters write it, on [batch, tokens, heads, size].
  static Session Encoder(bool masked) {
    GraphBuilder g;
    const auto heads = [&](const char* name, const std::vector<int64_t>& order) {
      return g.Transpose(g.Input(name, kFloat16, {"batch", "tokens", kHeads, kSize}), order);
    };
    const Value q = heads("q", {0, 2, 1, 3});
    const Value k = heads("k", {0, 2, 3, 1});
    Value scores = g.Div(g.MatMul(q, k), g.Cast(g.Scalar(4), kFloat16));
    if (masked) scores = g.Add(scores, g.Input("mask", kFloat16, {"batch", 1, 1, "tokens"}));
    g.Output("y", g.MatMul(g.Softmax(scores), heads("v", {0, 2, 1, 3})));
    return OnCuda(g.Build().value(), 1);
  }

  static Tensor TensorOf(const Array& array, const Shape& order) {
    std::vector<int64_t> shape;
    for (const int64_t axis : order) shape.push_back(array.shape[axis]);
    Tensor tensor = Tensor::Allocate(array.dtype, shape).value();
    auto* element = static_cast<std::byte*>(tensor.data());
    conformance::ForEachIndex({shape.begin(), shape.end()}, [&](const Shape& at) {
      Shape index = at;
      for (size_t i = 0; i < at.size(); ++i) index[order[i]] = at[i];
      conformance::Encode(array.dtype, array[index], element);
      element += DTypeSize(array.dtype);
    });
    return tensor;
  }

  // The stand-in negates its result, so a row that was computed again would fail.
  void ExpectFromCudnn(const Session& encoder, bool masked, int64_t batch, int64_t tokens) {
    SCOPED_TRACE(absl::StrCat(batch, " x ", tokens));
    const auto values = [&](int64_t rows, int64_t columns) {
      return random_.Independent(kFloat16, {batch, kHeads, rows, columns}, -1, 1);
    };
    const Array q = values(tokens, kSize);
    const Array k = values(kSize, tokens);
    const Array v = values(tokens, kSize);
    Call call =
        attention::AttentionCall(Input::RowMajor(q), Input::RowMajor(k), Input::RowMajor(v));
    TensorMap inputs = {{"q", TensorOf(q, {0, 2, 1, 3})},
                        {"k", TensorOf(k, {0, 3, 1, 2})},
                        {"v", TensorOf(v, {0, 2, 1, 3})}};
    if (masked) {
      const Array mask = Array::Generate(kFloat16, {batch, 1, 1, tokens}, [&](const Shape& at) {
        return at[3] <= tokens / (at[0] + 1) ? 0 : -65504;
      });
      call.inputs[attention::kMask] = Input::RowMajor(mask);
      inputs.Set("mask", TensorOf(mask, {0, 1, 2, 3}));
    }
    model::NegateCudnnAttention();
    const Tensor y = encoder.Run(inputs).value()["y"];
    const Array expected = attention::Attended(call, {batch, kHeads});
    ASSERT_EQ(y.size(), std::ssize(expected.values));
    for (int64_t i = 0; i < y.size(); ++i) {
      const Real actual =
          conformance::Decode(kFloat16, static_cast<const std::byte*>(y.data()) + 2 * i);
      ASSERT_LE(std::abs(actual + expected.values[i]), conformance::Epsilon(kFloat16)) << i;
    }
  }

  // Every value is 1, and every product 8.
  static Call Ones(DType dtype, int64_t queries, int64_t keys) {
    Call call = attention::AttentionCall(Filled(dtype, {queries, 8}, 1),
                                         Filled(dtype, {8, keys}, 1), Filled(dtype, {keys, 8}, 1));
    call.outputs = {engine::TensorDesc::RowMajor(dtype, {queries, 8})};
    return call;
  }
};

TEST_F(CudnnAttentionTest, BertsMaskedAttentionIsCompiledOnceForEachBucket) {
  const Session encoder = Encoder(/*masked=*/true);
  for (const int64_t tokens : {5, 16, 37, 64, 65, 128}) {
    ExpectFromCudnn(encoder, /*masked=*/true, tokens % 2 == 0 ? 4 : 3, tokens);
  }
  EXPECT_EQ(Launches(), 6);
  EXPECT_EQ(model::Calls("cuDNN compilation"), 2);
}

TEST_F(CudnnAttentionTest, VitsAttentionIsCompiledOnceForEachBucket) {
  const Session encoder = Encoder(/*masked=*/false);
  for (const int64_t tokens : {197, 145}) ExpectFromCudnn(encoder, /*masked=*/false, 1, tokens);
  EXPECT_EQ(Launches(), 2);
  EXPECT_EQ(model::Calls("cuDNN compilation"), 1);
}

TEST_F(CudnnAttentionTest, OnlyRowsThatABiasCannotExpressAreComputedAgain) {
  constexpr Real kLowest = std::numeric_limits<float>::lowest();
  // By row: no mask; half hidden, in three ways; a fill that counts; all hidden, in three ways.
  const Real masks[][2] = {{0, 0},       {kLowest, 0}, {0, -conformance::kInfinity},
                           {0, 0},       {-1e4, 0},    {kLowest, kLowest},
                           {-1e4, -1e4}, {0, 0}};
  const Real keeps[][2] = {{1, 1}, {1, 1}, {1, 1}, {1, 0}, {1, 0}, {1, 1}, {1, 1}, {0, 0}};
  Call call = Ones(kFloat16, 8, 8);
  call.attributes["fill"] = -1e4F;
  call.inputs[attention::kMask] = Input::RowMajor(
      Array::Generate(kFloat32, {8, 8}, [&](const Shape& at) { return masks[at[0]][at[1] / 4]; }));
  call.inputs[attention::kKeep] = Input::RowMajor(
      Array::Generate(kBool, {8, 8}, [&](const Shape& at) { return keeps[at[0]][at[1] / 4]; }));
  model::NegateCudnnAttention();
  const Array y = Must(Compute(call));
  for (int64_t i = 0; i < 64; ++i) EXPECT_EQ(y.values[i], i / 8 < 4 ? -1 : 1) << "row " << i / 8;
}

TEST_F(CudnnAttentionTest, APromptGoesThereButNotFloat32OrADecodersStep) {
  const auto launches = [&](DType dtype, int64_t queries) {
    model::Reset(0);
    Call call = Ones(dtype, queries, 100);
    call.attributes["is_causal"] = 1;
    for (const Real y : Must(Compute(call)).values) EXPECT_LE(std::abs(y - 1), 1e-6);
    return Launches();
  };
  EXPECT_EQ(launches(kBFloat16, 16), 1);
  EXPECT_EQ(launches(kBFloat16, 1), 0);
  EXPECT_EQ(launches(kFloat32, 100), 0);
}

TEST_F(CudnnAttentionTest, WithoutAnEngineItIsAskedOnce) {
  model::WithholdCompiledEngines();
  Call call = Ones(kFloat16, 8, 8);
  call.inputs[attention::kMask] = Filled(kFloat16, {8}, 0);
  EXPECT_THAT(Must(Compute(call)).values, testing::Each(1));
  const int64_t attempts = model::Calls("cuDNN compilation");
  EXPECT_GT(attempts, 0);
  EXPECT_THAT(Must(Compute(call)).values, testing::Each(1));
  EXPECT_EQ(model::Calls("cuDNN compilation"), attempts);
  EXPECT_EQ(Launches(), 0);
}

}  // namespace
}  // namespace braid::cuda::test
#endif
