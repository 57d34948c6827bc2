// Gelu(x) = x * 0.5 * (1 + Erf(x / sqrt(2))), with the three factors grouped in any way.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "engine/passes/match.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

// Exporters print the square root to seven digits or more.
constexpr double kRootTolerance = 1e-6;

bool IsOverRootTwo(const GraphIndex& index, ValueId id, ValueId x) {
  const auto near = [&](ValueId constant, double wanted) {
    const std::optional<float> value = ScalarBeside(index.graph(), constant, x);
    return value && std::abs(*value - wanted) <= kRootTolerance * wanted;
  };
  if (const Node* quotient = index.Producer(id, "Div")) {
    return quotient->inputs[0] == x && near(quotient->inputs[1], std::numbers::sqrt2);
  }
  const Node* product = index.Producer(id, "Mul");
  return product != nullptr && std::ranges::any_of(EitherOrder(*product), [&](const auto& pair) {
           return pair.first == x && near(pair.second, 1 / std::numbers::sqrt2);
         });
}

bool IsOnePlusErf(const GraphIndex& index, ValueId id, ValueId x) {
  const Node* sum = index.Producer(id, "Add");
  return sum != nullptr && std::ranges::any_of(EitherOrder(*sum), [&](const auto& pair) {
           const Node* erf = index.Producer(pair.first, "Erf");
           return erf != nullptr && ScalarBeside(index.graph(), pair.second, x) == 1.0F &&
                  IsOverRootTwo(index, erf->inputs[0], x);
         });
}

// The x of which `product` is the Gelu, or kNoValue.
ValueId MatchGelu(const GraphIndex& index, const Node& product) {
  for (const auto& [group, third] : EitherOrder(product)) {
    const Node* inner = index.Producer(group, "Mul");
    if (inner == nullptr) continue;
    std::array factors = {inner->inputs[0], inner->inputs[1], third};
    std::ranges::sort(factors);
    do {
      const auto [x, half, rest] = factors;
      if (ScalarBeside(index.graph(), half, x) == 0.5F && IsOnePlusErf(index, rest, x)) return x;
    } while (std::ranges::next_permutation(factors).found);
  }
  return kNoValue;
}

}  // namespace

void FuseGelu(Graph& graph) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    const ValueId x = node.op == "Mul" ? MatchGelu(index, node) : kNoValue;
    if (x != kNoValue) node = {node.name, "Gelu", {x}, node.outputs, {{"approximate", "none"}}};
  }
}

}  // namespace braid::engine
