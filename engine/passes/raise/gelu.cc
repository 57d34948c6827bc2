// Gelu(x) = x * 0.5 * (1 + Erf(x / sqrt(2))), with the three factors grouped in any way. Its
// approximation has Tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) in place of the Erf.

#include <cmath>
#include <numbers>
#include <utility>

#include "engine/passes/passes.h"
#include "engine/passes/rewrite/formula.h"

namespace braid::engine {

void FuseGelu(Graph& graph, const NodePredicate& wanted) {
  constexpr double kRoot = std::numbers::sqrt2;
  const Formula x = Formula::Variable(0);
  const Formula cube = Formula::AnyOf({Formula("Pow", {x, 3}), x * x * x});
  const std::pair<const char*, Formula> curves[] = {
      {"none", Apply("Erf", Formula::AnyOf({x / kRoot, x * (1 / kRoot)}))},
      {"tanh", Apply("Tanh", std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * cube))}};
  for (const auto& [approximate, curve] : curves) {
    const Formula gate = 1 + curve;
    const Formula gelu = Formula::AnyOf({x * 0.5 * gate, x * gate * 0.5, gate * 0.5 * x});
    ReplaceMatches(graph, gelu, wanted, [&](const GraphIndex&, const Formula::Values& values) {
      return Node{{}, "Gelu", {values[0]}, {}, {{"approximate", approximate}}};
    });
  }
}

}  // namespace braid::engine
