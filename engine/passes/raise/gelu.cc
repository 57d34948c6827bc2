// Gelu(x) = x * 0.5 * (1 + Erf(x / sqrt(2))), with the three factors grouped in any way. Its
// approximation has Tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) in place of the Erf.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <string_view>

#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

// Exporters print the constants to seven digits or more.
constexpr double kTolerance = 1e-6;

bool IsNear(const GraphIndex& index, ValueId constant, ValueId x, double wanted) {
  const std::optional<float> value = ScalarBeside(index.graph(), constant, x);
  return value && std::abs(*value - wanted) <= kTolerance * wanted;
}

// Whether `id` is an `op` whose operands, in some order, satisfy `matches`.
template <class Predicate>
bool IsOf(const GraphIndex& index, ValueId id, std::string_view op, Predicate matches) {
  const Node* node = index.Producer(id, op);
  return node != nullptr &&
         (matches(node->inputs[0], node->inputs[1]) || matches(node->inputs[1], node->inputs[0]));
}

bool IsOverRootTwo(const GraphIndex& index, ValueId id, ValueId x) {
  if (const Node* quotient = index.Producer(id, "Div")) {
    return quotient->inputs[0] == x && IsNear(index, quotient->inputs[1], x, std::numbers::sqrt2);
  }
  return IsOf(index, id, "Mul", [&](ValueId a, ValueId b) {
    return a == x && IsNear(index, b, x, 1 / std::numbers::sqrt2);
  });
}

bool IsCube(const GraphIndex& index, ValueId id, ValueId x) {
  if (const Node* power = index.Producer(id, "Pow")) {
    return power->inputs[0] == x && ScalarBeside(index.graph(), power->inputs[1], x) == 3.0F;
  }
  return IsOf(index, id, "Mul", [&](ValueId a, ValueId square) {
    return a == x &&
           IsOf(index, square, "Mul", [&](ValueId b, ValueId c) { return b == x && c == x; });
  });
}

bool IsScaledCubic(const GraphIndex& index, ValueId id, ValueId x) {
  const auto is_small_cube = [&](ValueId factor, ValueId cube) {
    return IsNear(index, factor, x, 0.044715) && IsCube(index, cube, x);
  };
  const auto is_cubic = [&](ValueId a, ValueId b) {
    return a == x && IsOf(index, b, "Mul", is_small_cube);
  };
  return IsOf(index, id, "Mul", [&](ValueId factor, ValueId cubic) {
    return IsNear(index, factor, x, std::sqrt(2 / std::numbers::pi)) &&
           IsOf(index, cubic, "Add", is_cubic);
  });
}

// Whether `id` is twice the share of x that passes.
bool IsGate(const GraphIndex& index, ValueId id, ValueId x, bool approximate) {
  return IsOf(index, id, "Add", [&](ValueId one, ValueId curve) {
    const Node* node = index.Producer(curve, approximate ? "Tanh" : "Erf");
    return node != nullptr && ScalarBeside(index.graph(), one, x) == 1.0F &&
           (approximate ? IsScaledCubic : IsOverRootTwo)(index, node->inputs[0], x);
  });
}

// The x of which `product` is the Gelu, or kNoValue.
ValueId MatchGelu(const GraphIndex& index, const Node& product, bool approximate) {
  for (const auto& [group, third] : EitherOrder(product)) {
    const Node* inner = index.Producer(group, "Mul");
    if (inner == nullptr) continue;
    std::array factors = {inner->inputs[0], inner->inputs[1], third};
    std::ranges::sort(factors);
    do {
      const auto [x, half, rest] = factors;
      if (ScalarBeside(index.graph(), half, x) == 0.5F && IsGate(index, rest, x, approximate)) {
        return x;
      }
    } while (std::ranges::next_permutation(factors).found);
  }
  return kNoValue;
}

}  // namespace

void FuseGelu(Graph& graph, const NodePredicate& wanted) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    for (bool approximate : {false, true}) {
      const ValueId x = node.op == "Mul" ? MatchGelu(index, node, approximate) : kNoValue;
      if (x == kNoValue) continue;
      Node gelu = {
          node.name, "Gelu", {x}, node.outputs, {{"approximate", approximate ? "tanh" : "none"}}};
      if (wanted(graph, gelu)) node = std::move(gelu);
    }
  }
}

}  // namespace braid::engine
