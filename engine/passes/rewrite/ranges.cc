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
  const Schema& schema = SchemaOf(node);
  return (schema.kind == Schema::kView && !schema.Is(Schema::kKeepsTypes)) ||
         schema.Is(Schema::kMoves);
}

size_t FactorCount(const Node& node) {
  const Schema& schema = SchemaOf(node);
  if (schema.Is(Schema::kKeepsTypes)) return 0;
  if (schema.Is(Schema::kAttention)) return 3;
  return schema.Is(Schema::kMatMul | Schema::kConv) ? 2 : 0;
}

bool Normalizes(const Node& node) { return HasTrait(node, Schema::kNormalizes); }

bool IsSafe(const Node& node) { return OnlyMoves(node) || HasTrait(node, Schema::kSafeIn16Bits); }

bool Magnifies(const Graph& graph, const Node& node) {
  if (node.op == "Pow") {
    // Exporters spell a root, and its reciprocal, as a power.
    const Tensor& exponent = graph.facts(node.inputs[1]).constant;
    return !exponent.has_value() || exponent.size() != 1 || !IsFloat(exponent.dtype()) ||
           std::abs(FirstReal(exponent)) >= 1;
  }
  return HasTrait(node, Schema::kMagnifies) ||
         (node.op == "Mul" && node.inputs[0] == node.inputs[1]);
}

std::span<const ValueId> RangeSources(const Node& node) {
  // A divisor's size is not the quotient's.
  if (node.op == "Div") return std::span(node.inputs).first(1);
  const bool keeps = IsSafe(node) || HasTrait(node, Schema::kKeepsRange) || node.Has("implicit");
  return keeps && !Normalizes(node) ? node.inputs : std::span<const ValueId>();
}

}  // namespace braid::engine
