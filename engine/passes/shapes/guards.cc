#include "engine/passes/shapes/guards.h"

#include <algorithm>

#include "engine/core/dtype.h"
#include "engine/core/first_real.h"
#include "engine/ops/infer.h"

namespace braid::engine {

std::optional<bool> Guards::Answer(const Question& question) const {
  const auto& [relation, left, right] = question;
  const std::optional<int64_t> a = symbols_.Evaluate(left);
  const std::optional<int64_t> b = symbols_.Evaluate(right);
  if (!a || !b) return std::nullopt;
  if (relation == kDivides) return *a > 0 && *b % *a == 0;
  return relation == kEqual ? *a == *b : *a >= *b;
}

bool Guards::Ask(Relation relation, const Dim& a, const Dim& b) {
  const Question question(relation, symbols_.Intern(a), symbols_.Intern(b));
  const bool answer = Answer(question).value();
  if (!a.is_number() || !b.is_number()) answers_.emplace(question, answer);
  return answer;
}

// One axis that differs is answer enough, and best one whose extents are numbers.
bool Guards::SameShape(std::span<const Dim> a, std::span<const Dim> b) {
  if (a.size() != b.size()) return false;
  std::optional<size_t> differs;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == b[axis]) continue;
    if (a[axis].is_number() && b[axis].is_number()) return false;
    if (symbols_.ValueOf(a[axis]) != symbols_.ValueOf(b[axis])) differs = axis;
  }
  if (differs) return Equal(a[*differs], b[*differs]);
  return std::ranges::equal(a, b, [&](const Dim& x, const Dim& y) { return Equal(x, y); });
}

bool Guards::IsEmpty(std::span<const Dim> shape) {
  return std::ranges::any_of(shape, [&](const Dim& extent) { return Equal(extent, 0); });
}

int64_t Guards::Pin(const Dim& dim) {
  const int64_t value = symbols_.ValueOf(dim).value();
  Equal(dim, value);
  return value;
}

Shape Guards::Pin(const Dims& shape) {
  Shape numbers;
  for (const Dim& extent : shape) numbers.push_back(Pin(extent));
  return numbers;
}

Tensor Guards::PinConstant(const Facts& facts) {
  if (facts.constant.has_value() || !IsKnownFromShapes(facts)) return facts.constant;
  if (facts.slot) return pinned_[*facts.slot] = symbols_.constant(*facts.slot);
  Facts numbers = facts;
  for (Dim& element : numbers.elements.value()) element = Pin(element);
  MaterializeElements(numbers);
  return numbers.constant;
}

bool Guards::Hold() const {
  return std::ranges::all_of(
             answers_, [&](const auto& asked) { return Answer(asked.first) == asked.second; }) &&
         std::ranges::all_of(pinned_, [&](const auto& pinned) {
           return SameContents(pinned.second, symbols_.constant(pinned.first));
         });
}

bool Guards::AreBroken() const {
  return std::ranges::any_of(
      answers_, [&](const auto& asked) { return Answer(asked.first) == !asked.second; });
}

std::optional<double> PinScalar(const Facts& facts, Guards& guards) {
  if (!IsFloat(facts.dtype) || !IsKnownFromShapes(facts) ||
      !std::ranges::all_of(facts.shape.value(), [](const Dim& extent) { return extent == 1; })) {
    return std::nullopt;
  }
  return FirstReal(guards.PinConstant(facts));
}

bool IsKnownFromShapes(const Facts& facts) {
  return facts.constant.has_value() || facts.slot ||
         (facts.elements && std::ranges::none_of(*facts.elements, &Dim::HasUnknown));
}

}  // namespace braid::engine
