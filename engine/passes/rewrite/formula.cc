#include "engine/passes/rewrite/formula.h"

#include <utility>

namespace braid::engine {

Formula Formula::Variable(int index) {
  Formula formula(0);
  formula.variable_ = index;
  return formula;
}

Formula::Formula(std::string_view op, std::vector<Formula> operands)
    : op_(op), operands_(std::move(operands)) {}

std::optional<Formula::Values> Formula::Match(const GraphIndex& index, ValueId id) const {
  Values values;
  values.fill(kNoValue);
  return Match(index, id, values) ? std::optional(values) : std::nullopt;
}

bool Formula::Match(const GraphIndex& index, ValueId id, Values& values) const {
  if (variable_ >= 0) {
    if (values[variable_] == kNoValue) values[variable_] = id;
    return values[variable_] == id;
  }
  if (op_.empty()) return ScalarBeside(index.graph(), id, id) == number_;
  const Node* node = index.Producer(id, op_);
  if (node == nullptr || node->custom != nullptr) return false;
  if (op_.starts_with("Reduce")) {
    const std::optional<Dims>& shape = index.graph().facts(id).shape;
    if (!shape || !node->Has("axes") || node->Int("keepdims") == 0 ||
        node->Ints("axes") != std::vector<int64_t>{std::ssize(*shape) - 1}) {
      return false;
    }
  }
  for (size_t i = 0; i < operands_.size(); ++i) {
    if (!operands_[i].Match(index, node->inputs[i], values)) return false;
  }
  return true;
}

}  // namespace braid::engine
