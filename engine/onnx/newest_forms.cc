#include "engine/onnx/newest_forms.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "engine/core/dtype.h"

namespace braid::engine {

bool NeedsNewestOpset(const Graph& facts, const Node& node) {
  // With no attribute, the operator itself is new.
  static constexpr std::pair<std::string_view, std::string_view> kAdditions[] = {
      {"Attention", "left_window_size"},
      {"Attention", "right_window_size"},
      {"CausalConvWithState", "dilation"},
      {"DequantizePacked", ""},
      {"Expm1", ""},
      {"GeGLU", ""},
      {"GroupedMatMul", ""},
      {"HammingWindow", "alpha"},
      {"HammingWindow", "beta"},
      {"LinearAttention", "v_num_heads"},
      {"Log1p", ""},
      {"LogCumSumExp", ""},
      {"MeanVarianceNormalization", "epsilon"},
      {"Pack", ""},
      {"SpaceToDepth", "mode"},
      {"SwiGLU", ""},
      {"Unpack", ""},
  };
  if (node.custom != nullptr || !node.HasInput(0)) return false;
  for (const auto& [op, attribute] : kAdditions) {
    if (node.op == op && (attribute.empty() || node.Has(attribute))) return true;
  }
  const auto is_any = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::count(ops, node.op) > 0;
  };
  const Facts& first = facts.facts(node.inputs[0]);
  if (is_any({"GatherND", "ScatterND"}) && facts.facts(node.inputs[1]).dtype == kInt32) return true;
  if (is_any({"ScatterElements", "ScatterND"})) {
    return node.Has("reduction") && node.String("reduction") == "mean";
  }
  if (is_any({"Compress", "Einsum", "OneHot", "ReverseSequence", "Unique"})) {
    return facts.facts(node.outputs[0]).dtype == kBFloat16;
  }
  if (node.op == "BitShift") {
    return first.dtype == kInt8 || first.dtype == kInt16 || IsIndex(first.dtype);
  }
  if (node.op == "Mod") return IsFloat(first.dtype) && (!node.Has("fmod") || node.Int("fmod") == 0);
  if (node.op == "Celu") return first.dtype != kFloat32;
  if (node.op == "Gemm") return first.shape && first.shape->size() != 2;
  return node.op == "LinearAttention" && node.outputs.size() > 2;
}

}  // namespace braid::engine
