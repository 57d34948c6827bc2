#include "tests/kernels/samples.h"

#include <algorithm>
#include <utility>

#include "engine/ops/pointwise_chain.h"

namespace braid::conformance {
namespace {

using engine::TensorDesc;
using Ints = std::vector<int64_t>;

Call Fused(Call call) {
  const TensorDesc& result = call.outputs[0];
  const bool convolves = call.op == "Conv";
  call.op = "Fused" + call.op;
  call.attributes["activation"] = convolves ? "Relu" : "Gelu";
  call.inputs.emplace_back(
      Input::Constant(Filled({convolves ? result.shape[1] : result.shape.back()})));
  call.inputs.emplace_back(Input{Filled(result.shape), result.strides});
  return call;
}

Call WithVariableWeights(Call call) {
  call.inputs[1]->constant = false;
  return call;
}

Call InFloat64(Call call) {
  for (std::optional<Input>& input : call.inputs) input->array.dtype = kFloat64;
  call.outputs[0].dtype = kFloat64;
  return call;
}

}  // namespace

Array Filled(const Shape& shape) { return Random(1).Independent(kFloat32, shape, -1, 1); }

Call MatMulCall(const Shape& a, const Shape& b, bool constant) {
  Shape c = a;
  for (size_t axis = 0; axis + 2 < c.size(); ++axis) c[axis] = std::max(a[axis], b[axis]);
  c.back() = b.back();
  Call call{"MatMul", {Input::RowMajor(Filled(a)), Input::RowMajor(Filled(b))}};
  call.inputs[1]->constant = constant;
  call.outputs = {TensorDesc::RowMajor(kFloat32, c)};
  return call;
}

Call WindowCall(const Layer& layer) {
  const bool pools = layer.filters == 0;
  Call call{pools ? "MaxPool" : "Conv",
            {Input::ChannelsLast(Filled({1, layer.channels, layer.edge, layer.edge}))},
            {{"kernel_shape", Ints(2, layer.kernel)},
             {"strides", Ints(2, layer.stride)},
             {"dilations", Ints(2, 1)},
             {"pads", Ints(4, layer.kernel / 2)}}};
  if (pools) {
    call.attributes["ceil_mode"] = 0;
  } else {
    call.attributes["group"] = 1;
    call.inputs.emplace_back(
        Input::Constant(Filled({layer.filters, layer.channels, layer.kernel, layer.kernel})));
  }
  const int64_t edge = (layer.edge - 1) / layer.stride + 1;
  call.outputs = {TensorDesc::Dense(kFloat32,
                                    {1, pools ? layer.channels : layer.filters, edge, edge},
                                    engine::ChannelsLastOrder(4))};
  return call;
}

std::vector<Sample> Samples() {
  const Input x = Input::ChannelsLast(Filled({2, 40, 20, 24}));
  const Input row = Input::Constant(Filled({24}));
  const Input indices = Input::RowMajor(Random(1).Independent(kInt64, {24}, 0, 23));
  const engine::ChainStep chain[] = {{"Add", kFloat32, {0, 1}}, {"Tanh", kFloat32, {2}}};
  const auto like_x = [&](std::string op, std::vector<std::optional<Input>> inputs,
                          Attributes attributes = {}) {
    return Call{std::move(op),
                std::move(inputs),
                std::move(attributes),
                {TensorDesc::RowMajor(kFloat32, x.array.shape)}};
  };
  const auto bytes = [](const Shape& shape) {
    return Random(2).Independent(kUInt8, shape, 0, 255);
  };
  const auto quantized = [&](Call call, int64_t groups) {
    Shape filters = call.inputs[1]->array.shape;
    filters[1] /= groups;
    call.op = "QuantizedConv";
    call.inputs = {Input::ChannelsLast(bytes(call.inputs[0]->array.shape)),
                   Input::Constant(bytes(filters))};
    call.attributes["group"] = groups;
    call.attributes["activation"] = "none";
    call.outputs[0].dtype = kInt32;
    return Sample{call};
  };
  const auto in_blocks = [&](int64_t rows, int rounds) {
    return Sample{{"FusedMatMulNBits",
                   {Input::RowMajor(Filled({rows, 256})), Input::Constant(bytes({200, 8, 16})),
                    std::nullopt, std::nullopt, Input::Constant(Filled({200, 8}))},
                   {{"K", 256},
                    {"bits", 4},
                    {"block_size", 32},
                    {"rounds_a", rounds},
                    {"activation", "none"}},
                   {TensorDesc::RowMajor(kFloat32, {rows, 200})}}};
  };
  return {
      quantized(WindowCall({20, 24, 40, 3, 1}), 1),
      quantized(WindowCall({20, 40, 40, 3, 1}), 40),
      in_blocks(1, 0),
      in_blocks(9, 0),
      in_blocks(9, 1),
      {like_x("Copy", {x})},
      {like_x("Tanh", {x})},
      {like_x("Add", {x, row})},
      {like_x("Gather", {x, indices}, {{"axis", 3}})},
      {like_x("Softmax", {x}, {{"axis", 1}})},
      {like_x("LayerNormalization", {x, row, row}, {{"axis", 3}, {"epsilon", 1e-5F}})},
      {like_x("RMSNormalization", {x, row}, {{"axis", 3}, {"epsilon", 1e-5F}})},
      {{"LayerNormalizationGrad",
        {x, x, row},
        {{"axis", 3}, {"epsilon", 1e-5F}},
        {TensorDesc::RowMajor(kFloat32, x.array.shape), TensorDesc::RowMajor(kFloat32, {24})}}},
      {like_x("FusedPointwise", {x, row}, engine::EncodeChain(chain))},
      {like_x("FusedAttention", {x, Input::RowMajor(Filled({2, 40, 24, 20})), x},
              {{"scale", 0.5F}, {"fill", 0.0F}, {"zero_nans", 0}})},
      {like_x("LRN", {x}, {{"size", 5}, {"alpha", 0.1F}, {"beta", 0.75F}, {"bias", 1.0F}})},
      {{"ReduceMean",
        {x},
        {{"axes", Ints{2, 3}}, {"keepdims", 0}},
        {TensorDesc::RowMajor(kFloat32, {2, 40})}}},
      {WindowCall({30, 40, 0, 3, 2})},
      {Fused(MatMulCall({50, 90}, {90, 140}, true))},
      {MatMulCall({3, 1, 40, 33}, {1, 2, 33, 70}, false)},
      {MatMulCall({900, 4, 5}, {900, 5, 6}, false)},
      {InFloat64(MatMulCall({20, 30}, {30, 40}, false))},
      {MatMulCall({512, 512}, {512, 512}, false), true},
      {Fused(WindowCall({20, 40, 70, 1, 1}))},
      {Fused(WindowCall({15, 24, 70, 3, 1}))},
      {InFloat64(WindowCall({8, 4, 5, 3, 1}))},
      {Fused(WindowCall({40, 8, 48, 3, 2}))},
      {Fused(WindowCall({40, 8, 4, 3, 2})), true},
      {WithVariableWeights(WindowCall({12, 20, 24, 3, 1})), true},
  };
}

}  // namespace braid::conformance
