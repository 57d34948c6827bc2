#include "engine/passes/rewrite/ranges.h"

#include <algorithm>

#include "engine/core/dtype.h"
#include "engine/core/first_real.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {

bool IsAny(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.custom == nullptr && std::ranges::count(ops, node.op) > 0;
}

bool OnlyMoves(const Node& node) {
  return (SchemaOf(node).kind == Schema::kView && node.op != "BitCast") ||
         IsAny(node, {"Concat", "Gather"});
}

size_t FactorCount(const Node& node) {
  if (node.op == "FusedAttention") return 3;
  return IsAny(node, {"MatMul", "FusedMatMul", "Conv", "FusedConv"}) ? 2 : 0;
}

bool Normalizes(const Node& node) {
  return IsAny(node,
               {"LayerNormalization", "FusedRmsNorm", "Softmax", "Sigmoid", "Tanh", "Sin", "Cos"});
}

bool IsSafe(const Node& node) {
  return OnlyMoves(node) || IsAny(node, {"Add",          "Sub",
                                         "Max",          "Min",
                                         "Neg",          "Abs",
                                         "Relu",         "LeakyRelu",
                                         "Elu",          "Gelu",
                                         "Sigmoid",      "Tanh",
                                         "Softmax",      "LayerNormalization",
                                         "FusedRmsNorm", "MaxPool",
                                         "AveragePool",  "ReduceMean",
                                         "ReduceMax",    "ReduceMin"});
}

bool Magnifies(const Graph& graph, const Node& node) {
  if (node.op == "Pow") {
    // Exporters spell a root, and its reciprocal, as a power.
    const Tensor& exponent = graph.facts(node.inputs[1]).constant;
    return !exponent.has_value() || exponent.size() != 1 || !IsFloat(exponent.dtype()) ||
           std::abs(FirstReal(exponent)) >= 1;
  }
  return IsAny(node, {"Exp", "ReduceSum", "ReduceProd", "CumProd"}) ||
         (node.op == "Mul" && node.inputs[0] == node.inputs[1]);
}

std::span<const ValueId> RangeSources(const Node& node) {
  // A divisor's size is not the quotient's.
  if (node.op == "Div") return std::span(node.inputs).first(1);
  const bool keeps = IsSafe(node) ||
                     IsAny(node, {"Mul", "Where", "FusedRotaryEmbedding", "AppendToCache"}) ||
                     node.Has("implicit");
  return keeps && !Normalizes(node) ? node.inputs : std::span<const ValueId>();
}

}  // namespace braid::engine
