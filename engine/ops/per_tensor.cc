#include "engine/ops/per_tensor.h"

#include <cstdint>

namespace braid::engine {

bool HasOneElement(const Facts& facts) { return facts.shape && Product(*facts.shape) == 1; }

std::optional<PerTensor> PerTensor::Of(const Graph& graph, const Node& node) {
  const bool quantizes = node.op == "QuantizeLinear";
  if (node.custom != nullptr || (!quantizes && node.op != "DequantizeLinear")) return std::nullopt;
  const PerTensor found{graph.facts(quantizes ? node.outputs[0] : node.inputs[0]).dtype,
                        node.inputs[1], node.HasInput(2) ? node.inputs[2] : kNoValue};
  const bool suits = (found.type == kInt8 || found.type == kUInt8) &&
                     graph.facts(quantizes ? node.inputs[0] : node.outputs[0]).dtype == kFloat32 &&
                     (!quantizes || node.Int("precision") == kFloat32) &&
                     graph.facts(found.scale).dtype == kFloat32 &&
                     HasOneElement(graph.facts(found.scale)) &&
                     (found.zero == kNoValue || HasOneElement(graph.facts(found.zero)));
  return suits ? std::optional(found) : std::nullopt;
}

bool PerTensor::Undoes(const Graph& graph, const PerTensor& other) const {
  for (const ValueId id : {scale, zero, other.scale, other.zero}) {
    if (id != kNoValue && !graph.IsConstant(id)) return false;
  }
  const auto step = [&](ValueId id) { return graph.facts(id).constant.values<float>()[0]; };
  const auto byte = [&](ValueId id) {
    return id != kNoValue ? *static_cast<const uint8_t*>(graph.facts(id).constant.data()) : 0;
  };
  return type == other.type && byte(zero) == byte(other.zero) && step(scale) == step(other.scale) &&
         step(scale) > 0x1p-100F && step(scale) < 0x1p100F;
}

ValueId PerTensor::ExplicitZero(Graph& graph) const {
  if (zero != kNoValue) return zero;
  return graph.AddConstant(
      graph.values[scale].name + "/zero",
      type == kInt8 ? *Tensor::FromValues<int8_t>({}, {0}) : *Tensor::FromValues<uint8_t>({}, {0}));
}

}  // namespace braid::engine
