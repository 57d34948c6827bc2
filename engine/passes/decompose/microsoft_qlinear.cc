// ONNX Runtime's QLinear operators are ONNX's, between DequantizeLinear and QuantizeLinear.

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "engine/passes/decompose/byte_operands.h"
#include "engine/passes/decompose/families.h"

namespace braid::engine {
namespace {

// The name of the operator without its domain.
std::string PlainName(const Node& node) { return node.op.substr(node.op.rfind('.') + 1); }

// The operator that a QLinear one applies to floats.
std::string FloatName(const Node& node) {
  return PlainName(node).substr(std::string_view("QLinear").size());
}

absl::Status DecomposeAsOnnx(Decomposer& out) {
  out.Return(out.Op(PlainName(out.node()), out.node().inputs, out.node().attributes));
  return absl::OkStatus();
}

// An input that is followed by its scale and its zero point.
Term DequantizedInput(Decomposer& out, int index) {
  return DequantizePerTensor({out, index}, index + 1, index + 2);
}

// By this scale and the zero point at an input, to the type of the node's output.
Term QuantizedResult(const Term& x, const Term& scale, int zero) {
  Decomposer& out = x.decomposer();
  const DType type = out.output_facts().dtype;
  const Term point =
      out.node().HasInput(zero) ? OneElement(out, zero) : Term(out, out.Scalar(0, type), type);
  return {out, x.Op("QuantizeLinear", {scale, point}).id(), type};
}

Term QuantizedResult(const Term& x, int scale) {
  return QuantizedResult(x, OneElement(x.decomposer(), scale), scale + 1);
}

absl::Status DecomposeQLinearUnary(Decomposer& out) {
  const Term y = DequantizedInput(out, 0).Op(FloatName(out.node()), {}, out.node().attributes);
  return Return(QuantizedResult(y, 3));
}

absl::Status DecomposeQLinearBinary(Decomposer& out) {
  const Term a = DequantizedInput(out, 0);
  return Return(QuantizedResult(a.Op(FloatName(out.node()), {DequantizedInput(out, 3)}), 6));
}

absl::Status DecomposeQLinearSoftmax(Decomposer& out) {
  const Node& node = out.node();
  Attributes attributes = {{"axis", node.Int("axis")}};
  if (node.Int("opset") < 13) attributes["flatten"] = 1;
  // ONNX Runtime gives a probability of 1 a whole number of steps.
  const Term scale = 1 / (1 / OneElement(out, 3)).Op("Floor");
  return Return(QuantizedResult(DequantizedInput(out, 0).Op("Softmax", {}, attributes), scale, 4));
}

// Each part is requantized by itself, so that only bytes are moved.
Term InResultsScale(Decomposer& out, int index, int scale) {
  const bool has_it =
      out.input(index + 1) == out.input(scale) && out.input(index + 2) == out.input(scale + 1);
  return has_it ? Term(out, index) : QuantizedResult(DequantizedInput(out, index), scale);
}

absl::Status DecomposeQLinearWhere(Decomposer& out) {
  const Term chosen = InResultsScale(out, 1, 7);
  return Return(Where({out, 0}, chosen, InResultsScale(out, 4, 7)));
}

absl::Status DecomposeQLinearConcat(Decomposer& out) {
  std::vector<Term> parts;
  for (int index = 2; out.node().HasInput(index); index += 3) {
    parts.push_back(InResultsScale(out, index, 0));
  }
  return Return(Concat(parts, out.node().Int("axis")));
}

// Returns `apply(x, attributes)`, for which input 0 and the result have their channels first.
template <class Apply>
absl::Status ReturnImage(Decomposer& out, Apply apply) {
  Attributes attributes = out.node().attributes;
  const bool is_last =
      attributes.erase("channels_last") == 0 || out.node().Int("channels_last") != 0;
  if (!is_last) return Return(apply(Term(out, 0), attributes));
  std::vector<int64_t> first(out.rank(0).value());
  std::iota(first.begin(), first.end(), 0);
  std::vector<int64_t> last = first;
  std::rotate(first.begin() + 1, first.end() - 1, first.end());
  std::rotate(last.begin() + 1, last.begin() + 2, last.end());
  return Return(apply(Term(out, 0).Transpose(first), attributes).Transpose(last));
}

// With count_include_pad, ONNX Runtime also counts the part of a window that ceil_mode lets reach
// past the padding.
Term AverageWholeWindows(const Term& x, Attributes window) {
  const Node& node = x.decomposer().node();
  const std::vector<int64_t>& strides = node.Ints("strides");
  const int64_t rank = std::ssize(strides);
  std::vector<int64_t> pads = node.Has("pads") ? node.Ints("pads") : std::vector<int64_t>(2 * rank);
  for (int64_t i = 0; i < rank; ++i) pads[rank + i] += strides[i] - 1;
  window["pads"] = pads;
  window["ceil_mode"] = 0;
  Term y = x.Op("AveragePool", {}, window);
  // No window starts in the padding at the end.
  for (int64_t i = 0; i < rank; ++i) {
    y = y.Slice(2 + i, 0, (x.Extent(2 + i) + (pads[i] + strides[i] - 1)) / strides[i]);
  }
  return y;
}

absl::Status DecomposeQLinearPool(Decomposer& out) {
  const Node& node = out.node();
  const bool counts_overhang = node.Has("strides") && node.Int("ceil_mode") != 0 &&
                               node.Int("count_include_pad") != 0 &&
                               node.String("auto_pad") == "NOTSET";
  return ReturnImage(out, [&](const Term& image, const Attributes& window) {
    const Term x = DequantizePerTensor(image, 1, 2);
    return QuantizedResult(
        counts_overhang ? AverageWholeWindows(x, window) : x.Op(FloatName(node), {}, window), 3);
  });
}

absl::Status DecomposeNhwcMaxPool(Decomposer& out) {
  return ReturnImage(
      out, [](const Term& x, const Attributes& window) { return x.Op("MaxPool", {}, window); });
}

absl::Status DecomposeChannelsLastConv(Decomposer& out) {
  return ReturnImage(out, [&](const Term& x, const Attributes& window) {
    std::vector<ValueId> inputs = out.node().inputs;
    inputs[0] = x.id();
    return Term(out, out.Op("QLinearConv", inputs, window), out.output_facts().dtype);
  });
}

}  // namespace

std::vector<Decomposition> MicrosoftQLinearDecompositions() {
  return {
      {"com.microsoft.QuantizeLinear", Decomposition::kTypes, DecomposeAsOnnx},
      {"com.microsoft.DequantizeLinear", Decomposition::kTypes, DecomposeAsOnnx},
      {"com.microsoft.QLinearSigmoid", Decomposition::kTypes, DecomposeQLinearUnary},
      {"com.microsoft.QLinearLeakyRelu", Decomposition::kTypes, DecomposeQLinearUnary},
      {"com.microsoft.QLinearSoftmax", Decomposition::kTypes, DecomposeQLinearSoftmax},
      {"com.microsoft.QLinearAdd", Decomposition::kTypes, DecomposeQLinearBinary},
      {"com.microsoft.QLinearMul", Decomposition::kTypes, DecomposeQLinearBinary},
      {"com.microsoft.QLinearWhere", Decomposition::kTypes, DecomposeQLinearWhere},
      {"com.microsoft.QLinearConcat", Decomposition::kTypes, DecomposeQLinearConcat},
      {"com.microsoft.QLinearGlobalAveragePool", Decomposition::kRanks, DecomposeQLinearPool},
      {"com.microsoft.QLinearAveragePool", Decomposition::kRanks, DecomposeQLinearPool},
      {"com.microsoft.NhwcMaxPool", Decomposition::kRanks, DecomposeNhwcMaxPool},
      {"com.microsoft.QLinearConv", Decomposition::kRanks, DecomposeChannelsLastConv},
  };
}

}  // namespace braid::engine
