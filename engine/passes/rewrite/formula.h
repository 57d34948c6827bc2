// Patterns that read like the arithmetic that they match: `x * Apply("Exp", x * -0.5)`.

#ifndef BRAID_ENGINE_PASSES_REWRITE_FORMULA_H_
#define BRAID_ENGINE_PASSES_REWRITE_FORMULA_H_

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/passes/rewrite/match.h"

namespace braid::engine {

// Operands match in the order in which they are written.
class Formula {
 public:
  static constexpr int kVariables = 4;
  // The value that each variable stands for, or kNoValue.
  using Values = std::array<ValueId, kVariables>;

  // Any value, but the same one wherever it appears.
  static Formula Variable(int index);
  // A float32 constant with one element, which is this number.
  Formula(double number) : number_(static_cast<float>(number)) {}  // NOLINT(google-explicit-*)
  // ReduceSum and ReduceMean match only along the last axis, which they keep.
  Formula(std::string_view op, std::vector<Formula> operands);

  std::optional<Values> Match(const GraphIndex& index, ValueId id) const;

 private:
  bool Match(const GraphIndex& index, ValueId id, Values& values) const;

  std::string_view op_;
  std::vector<Formula> operands_;
  int variable_ = -1;
  float number_ = 0;
};

inline Formula Apply(std::string_view op, const Formula& x) { return {op, {x}}; }
inline Formula operator+(const Formula& a, const Formula& b) { return {"Add", {a, b}}; }
inline Formula operator-(const Formula& a, const Formula& b) { return {"Sub", {a, b}}; }
inline Formula operator*(const Formula& a, const Formula& b) { return {"Mul", {a, b}}; }

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_FORMULA_H_
