#include "engine/passes/shapes/symbols.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace braid::engine {
namespace {

size_t IndexOfSymbol(const Dim& symbol) {
  const std::string name = symbol.ToString();
  size_t index = 0;
  std::from_chars(name.data() + 1, name.data() + name.size(), index);
  return index;
}

}  // namespace

Symbols::Extent Symbols::AddExtent(int64_t value) {
  const int index = static_cast<int>(extents_.size());
  extents_.push_back({value, epoch_});
  return {index, Dim::Symbol(absl::StrCat("s", index))};
}

Dim Symbols::Define(const Dim& dim) {
  if (dim.is_number() || dim.is_variable()) return dim;
  const Expression expression = Intern(dim);
  const auto [known, is_new] = defined_.try_emplace(expression);
  if (is_new) {
    known->second = AddExtent(0).symbol;
    extents_.back().definition = expression;
  }
  return known->second;
}

int Symbols::AddConstant(Tensor value) {
  constants_.push_back(std::move(value));
  return static_cast<int>(constants_.size()) - 1;
}

bool Symbols::BindExtent(int index, int64_t value) {
  Variable& extent = extents_[index];
  if (extent.epoch == epoch_) return extent.value == value;
  extent = {value, epoch_};
  return true;
}

Symbols::Expression Symbols::Intern(const Dim& dim) {
  const auto [known, is_new] = by_text_.try_emplace(dim.ToString(), expressions_.size());
  if (is_new) expressions_.push_back({dim});
  return known->second;
}

std::optional<int64_t> Symbols::Evaluate(Expression expression) {
  Interned& interned = expressions_[expression];
  if (interned.dim.is_number()) return interned.dim.number();
  if (interned.epoch == epoch_) return interned.value;
  if (interned.dim.HasUnknown()) return std::nullopt;
  bool is_bound = true;
  const Dim result = interned.dim.Substitute([&](const Dim& symbol) -> Dim {
    const Variable& extent = extents_[IndexOfSymbol(symbol)];
    std::optional<int64_t> value;
    if (extent.definition) {
      value = Evaluate(*extent.definition);
    } else if (extent.epoch == epoch_) {
      value = extent.value;
    }
    is_bound &= value.has_value();
    return value.value_or(1);
  });
  if (!is_bound || !result.is_number()) return std::nullopt;
  interned.epoch = epoch_;
  return interned.value = result.number();
}

bool SameContents(const Tensor& a, const Tensor& b) {
  return a.has_value() && b.has_value() && std::ranges::equal(a.shape(), b.shape()) &&
         (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

}  // namespace braid::engine
