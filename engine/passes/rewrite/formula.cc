#include "engine/passes/rewrite/formula.h"

#include <cmath>
#include <utility>

#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

constexpr std::string_view kAnyOperator = "*";

bool StandsFor(float constant, double number) {
  // Exporters print constants to seven digits or more.
  constexpr double kTolerance = 1e-6;
  const bool is_exact = static_cast<float>(number) == number;
  return std::abs(constant - number) <= (is_exact ? 0 : kTolerance * std::abs(number));
}

}  // namespace

Formula Formula::Variable(int index) { return Formula().As(index); }

Formula Formula::Scalar(int index) {
  Formula formula = Variable(index);
  formula.is_scalar_ = true;
  return formula;
}

Formula::Formula(std::string_view op, std::vector<Formula> operands)
    : op_(op), operands_(std::move(operands)) {}

Formula Formula::AnyNode(Condition condition, std::vector<Formula> operands) {
  return Formula(kAnyOperator, std::move(operands)).If(std::move(condition));
}

Formula Formula::AnyOf(std::vector<Formula> forms) {
  return {std::string_view(), std::move(forms)};
}

Formula Formula::As(int variable) const {
  Formula named = *this;
  named.variable_ = variable;
  return named;
}

Formula Formula::If(Condition condition) const {
  Formula narrower = *this;
  narrower.condition_ = std::move(condition);
  return narrower;
}

Formula Formula::Private() const {
  Formula narrower = *this;
  narrower.is_private_ = true;
  return narrower;
}

Formula Formula::Behind(std::function<ValueId(ValueId)> skip) const {
  Formula wider = AnyOf({*this});
  wider.skip_ = std::move(skip);
  return wider;
}

bool Formula::Match(const GraphIndex& index, ValueId id, Rest accept) const {
  Values values;
  values.fill(kNoValue);
  return Match(index, id, id, values, accept);
}

// `rest` matches what remains of the whole formula, so that a failure there tries the next choice.
bool Formula::Match(const GraphIndex& index, ValueId id, ValueId beside, Values values,
                    Rest rest) const {
  if (id == kNoValue) return false;
  if (variable_ >= 0) {
    if (values[variable_] != kNoValue && values[variable_] != id) return false;
    values[variable_] = id;
  }
  if (is_scalar_) {
    const std::optional<float> constant = ScalarBeside(index.graph(), id, beside);
    return constant && (!number_ || StandsFor(*constant, *number_)) && rest(values);
  }
  if (op_.empty()) {
    if (skip_) id = skip_(id);
    for (const Formula& form : operands_) {
      if (form.Match(index, id, beside, values, rest)) return true;
    }
    return operands_.empty() && rest(values);
  }
  const Node* node = index.Producer(id);
  if (node == nullptr || (node->op != op_ && op_ != kAnyOperator) ||
      (is_private_ && !index.IsPrivate(*node)) || node->custom != nullptr ||
      node->inputs.size() < operands_.size() || (condition_ && !condition_(index, *node))) {
    return false;
  }
  if (!HasTrait(*node, Schema::kCommutative))
    return MatchOperands(index, *node, false, 0, values, rest);
  return node->inputs.size() == 2 && (MatchOperands(index, *node, false, 0, values, rest) ||
                                      MatchOperands(index, *node, true, 0, values, rest));
}

bool Formula::MatchOperands(const GraphIndex& index, const Node& node, bool swapped, size_t first,
                            const Values& values, Rest rest) const {
  if (first == operands_.size()) return rest(values);
  const size_t input = swapped ? 1 - first : first;
  const ValueId beside = node.inputs[input == 0 && node.HasInput(1) ? 1 : 0];
  return operands_[first].Match(index, node.inputs[input], beside, values, [&](const Values& more) {
    return MatchOperands(index, node, swapped, first + 1, more, rest);
  });
}

void ReplaceMatches(
    Graph& graph, const Formula& formula, const NodePredicate& wanted,
    absl::FunctionRef<std::optional<Node>(const GraphIndex&, const Formula::Values&)> make) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    std::optional<Node> whole;
    const auto accept = [&](const Formula::Values& values) {
      whole = make(index, values);
      if (!whole) return false;
      whole->name = node.name;
      whole->outputs = node.outputs;
      whole->place = node.place;
      return wanted(graph, *whole);
    };
    if (formula.Match(index, node.outputs[0], accept) && whole) node = *std::move(whole);
  }
}

}  // namespace braid::engine
