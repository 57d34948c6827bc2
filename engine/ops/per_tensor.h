#ifndef BRAID_ENGINE_OPS_PER_TENSOR_H_
#define BRAID_ENGINE_OPS_PER_TENSOR_H_

#include <optional>

#include "engine/graph/graph.h"

namespace braid::engine {

// One float32 scale and one zero point for a whole 8-bit tensor.
struct PerTensor {
  // Of a QuantizeLinear or a DequantizeLinear between 8 bits and float32, if it has such.
  static std::optional<PerTensor> Of(const Graph& graph, const Node& node);

  // Whether both are constants with the same values, and the scale is an ordinary positive number.
  // Quantizing by one then undoes dequantizing by the other.
  bool Undoes(const Graph& graph, const PerTensor& other) const;
  // The zero point, which this adds to the graph if the node had none.
  ValueId ExplicitZero(Graph& graph) const;

  DType type = kUInt8;
  ValueId scale = kNoValue;
  ValueId zero = kNoValue;
};

bool HasOneElement(const Facts& facts);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_PER_TENSOR_H_
