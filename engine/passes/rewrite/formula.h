// Patterns that read like the arithmetic that they match: `x * Apply("Exp", x * -0.5)`.

#ifndef BRAID_ENGINE_PASSES_REWRITE_FORMULA_H_
#define BRAID_ENGINE_PASSES_REWRITE_FORMULA_H_

#include <array>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/target.h"

namespace braid::engine {

class Formula {
 public:
  static constexpr int kVariables = 12;
  // The value that each variable stands for, or kNoValue.
  using Values = std::array<ValueId, kVariables>;
  using Condition = std::function<bool(const GraphIndex&, const Node&)>;

  // Any value, but the same one wherever it appears.
  static Formula Variable(int index);
  // The same for a float32 constant with one element, which does not widen the operand beside it.
  static Formula Scalar(int index);
  // Such a constant, which is this number. If float32 cannot hold it, seven digits must agree.
  Formula(double number) : is_scalar_(true), number_(number) {}  // NOLINT(google-explicit-*)
  // Output 0 of an `op` whose first inputs match. Those of a commutative one match in either order.
  Formula(std::string_view op, std::vector<Formula> operands);
  // The same for any operator whose node meets the condition.
  static Formula AnyNode(Condition condition, std::vector<Formula> operands = {});
  // Whichever of these matches, the earlier first.
  static Formula AnyOf(std::vector<Formula> forms);

  // The same formula, whose result a variable stands for.
  Formula As(int variable) const;
  // The same operator, if its node also meets the condition.
  Formula If(Condition condition) const;
  // The same operator, if the match is all that needs its node.
  Formula Private() const;
  // Any value from which `skip` leads back to one that matches this.
  Formula Behind(std::function<ValueId(ValueId)> skip) const;

  // Tries each way in which `id` matches, until `accept` takes one, and says whether it did.
  bool Match(const GraphIndex& index, ValueId id,
             absl::FunctionRef<bool(const Values&)> accept) const;

 private:
  using Rest = absl::FunctionRef<bool(const Values&)>;

  Formula() = default;

  bool Match(const GraphIndex& index, ValueId id, ValueId beside, Values values, Rest rest) const;
  bool MatchOperands(const GraphIndex& index, const Node& node, bool swapped, size_t first,
                     const Values& values, Rest rest) const;

  std::string_view op_;
  std::vector<Formula> operands_;  // Without an operator, the forms of AnyOf.
  Condition condition_;
  std::function<ValueId(ValueId)> skip_;
  bool is_private_ = false;
  int variable_ = -1;
  bool is_scalar_ = false;
  std::optional<double> number_;
};

inline Formula Apply(std::string_view op, const Formula& x) { return {op, {x}}; }
inline Formula operator+(const Formula& a, const Formula& b) { return {"Add", {a, b}}; }
inline Formula operator-(const Formula& a, const Formula& b) { return {"Sub", {a, b}}; }
inline Formula operator*(const Formula& a, const Formula& b) { return {"Mul", {a, b}}; }
inline Formula operator/(const Formula& a, const Formula& b) { return {"Div", {a, b}}; }

// Replaces each node whose result matches by the one that `make` gives, if that is `wanted`. The
// new node takes the old one's name and outputs. The rest of the match is left to RemoveDead.
void ReplaceMatches(
    Graph& graph, const Formula& formula, const NodePredicate& wanted,
    absl::FunctionRef<std::optional<Node>(const GraphIndex&, const Formula::Values&)> make);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_FORMULA_H_
