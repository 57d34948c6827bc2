// Finds the gradients of Softmax, Gelu and LayerNormalization as engine/training spells them.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/formula.h"

namespace braid::engine {
namespace {

enum GradientVariable { kGiven, kOperand, kNormScale, kNormEpsilon };
// The outputs that only LayerNormalization has.
enum ColumnSum { kOfScaled = 2, kOfGiven };

struct GradientFormulas {
  Formula scaled;  // Its sum is the gradient of LayerNormalization's scale.
  std::vector<std::pair<const char*, Formula>> by_operator;
};

GradientFormulas WriteFormulas() {
  const Formula g = Formula::Variable(kGiven);
  const Formula x = Formula::Variable(kOperand);
  const Formula softmax = x * (g - Apply("ReduceSum", g * x));

  const double density = 1 / std::sqrt(2 * std::numbers::pi);
  const Formula slope = Apply("Erf", x * (1 / std::numbers::sqrt2)) * 0.5 + 0.5 +
                        x * density * Apply("Exp", x * x * -0.5);
  constexpr double kCubic = 0.044715;
  const Formula curve = Apply("Tanh", x * (2 * density) * (x * x * kCubic + 1));
  const Formula tanh_slope =
      curve * 0.5 + 0.5 + x * density * (1 - curve * curve) * (x * x * (3 * kCubic) + 1);

  const auto mean = [](const Formula& of) { return Apply("ReduceMean", of); };
  const Formula centered = x - mean(x);
  const Formula variance = mean(centered * centered) + Formula::Variable(kNormEpsilon);
  const Formula inverse = Apply("Reciprocal", Apply("Sqrt", variance));
  const Formula normalized = centered * inverse;
  const Formula h = g * Formula::Variable(kNormScale);
  return {g * normalized,
          {{"Softmax", softmax},
           {"Gelu", g * slope},
           {"GeluTanh", g * tanh_slope},
           {"LayerNormalization", (h - mean(h) - normalized * mean(h * normalized)) * inverse}}};
}

class GradientFuser {
 public:
  explicit GradientFuser(Graph& graph)
      : graph_(graph), index_(graph), made_at_(graph.values.size(), -1) {
    for (int at = 0; at < std::ssize(graph.nodes); ++at) {
      for (ValueId id : graph.nodes[at].outputs) {
        if (id != kNoValue) made_at_[id] = at;
      }
      if (SumsColumns(graph.nodes[at])) NoteSum(at);
    }
  }

  bool Run() {
    std::vector<bool> replaced(graph_.nodes.size());
    std::unordered_map<int, Node> placed;
    for (int at = 0; at < std::ssize(graph_.nodes); ++at) {
      std::optional<Node> fused = Recognize(graph_.nodes[at]);
      if (!fused) continue;
      // It stands where the first of its results was computed, which must follow its inputs.
      int ready = -1;
      for (ValueId id : fused->inputs) ready = std::max(ready, made_at_[id]);
      int first = at;
      for (ValueId& id : fused->outputs) {
        if (id == kNoValue) continue;
        if (made_at_[id] <= ready || replaced[made_at_[id]]) {
          id = kNoValue;
          continue;
        }
        replaced[made_at_[id]] = true;
        first = std::min(first, made_at_[id]);
      }
      placed[first] = *std::move(fused);
    }
    if (placed.empty()) return false;
    std::vector<Node> nodes;
    for (int at = 0; at < std::ssize(graph_.nodes); ++at) {
      if (const auto fused = placed.find(at); fused != placed.end()) {
        nodes.push_back(std::move(fused->second));
      } else if (!replaced[at]) {
        nodes.push_back(std::move(graph_.nodes[at]));
      }
    }
    graph_.nodes = std::move(nodes);
    return true;
  }

 private:
  static const GradientFormulas& Formulas() {
    static const absl::NoDestructor<GradientFormulas> formulas(WriteFormulas());
    return *formulas;
  }

  bool SumsColumns(const Node& node) const {
    if (node.op != "ReduceSum" || node.custom != nullptr || node.Int("keepdims") != 0) return false;
    // The axes are sorted.
    const std::vector<int64_t>& axes = node.Ints("axes");
    return !axes.empty() && axes.back() + 1 == std::ssize(axes) &&
           axes.size() + 1 == graph_.facts(node.inputs[0]).shape.value().size();
  }

  void NoteSum(int at) {
    const Node& node = graph_.nodes[at];
    sums_[node.inputs[0]] = node.outputs[0];
    if (const auto values = Formulas().scaled.Match(index_, node.inputs[0])) {
      scaled_sums_.emplace(values->at(kGiven), ScaledSum{*values, node.outputs[0]});
    }
  }

  ValueId SumOf(ValueId id) const {
    const auto found = sums_.find(id);
    return found != sums_.end() ? found->second : kNoValue;
  }

  std::optional<Node> Recognize(const Node& node) const {
    const ValueId result = node.outputs[0];
    if (node.op != "Mul" || graph_.facts(result).dtype != kFloat32) return std::nullopt;
    for (const auto& [op, formula] : Formulas().by_operator) {
      const std::optional<Formula::Values> values = formula.Match(index_, result);
      if (!values) continue;
      const auto [g, x, scale, epsilon] = *values;
      const Dims shape = graph_.facts(result).shape.value();
      if (shape.empty() || graph_.facts(g).shape.value() != shape ||
          graph_.facts(x).shape.value() != shape) {
        return std::nullopt;
      }
      Node fused{node.name, "FusedGradient", {g, x}, {result, SumOf(result)}, {{"of", op}}};
      if (scale == kNoValue) return fused;
      const std::optional<float> number = ScalarBeside(graph_, epsilon, x);
      if (!number || graph_.facts(scale).shape.value() != Dims{shape.back()}) return std::nullopt;
      fused.inputs.push_back(scale);
      fused.attributes["epsilon"] = *number;
      fused.outputs.resize(kOfGiven + 1, kNoValue);
      fused.outputs[kOfGiven] = SumOf(g);
      for (auto [each, end] = scaled_sums_.equal_range(g); each != end; ++each) {
        const auto& [others, sum] = each->second;
        if (others[kOperand] == x && others[kNormEpsilon] == epsilon)
          fused.outputs[kOfScaled] = sum;
      }
      return fused;
    }
    return std::nullopt;
  }

  struct ScaledSum {
    Formula::Values values;
    ValueId sum;
  };

  Graph& graph_;
  const GraphIndex index_;
  std::vector<int> made_at_;                                 // By value.
  std::unordered_map<ValueId, ValueId> sums_;                // By what is summed.
  std::unordered_multimap<ValueId, ScaledSum> scaled_sums_;  // By the given gradient.
};

}  // namespace

bool FuseGradients(Graph& graph) { return GradientFuser(graph).Run(); }

}  // namespace braid::engine
