#include "engine/passes/shapes/fact_classes.h"

#include <algorithm>
#include <functional>
#include <type_traits>
#include <utility>
#include <variant>

#include "engine/core/deferred.h"
#include "engine/ops/infer.h"

namespace braid::engine {
namespace {

// A larger constant is known by its address.
constexpr int64_t kMaxComparedBytes = kMaxFollowedElements * sizeof(int64_t);

template <class T>
  requires std::is_scalar_v<T>
void Encode(T value, std::string& key) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

template <class List>
  requires requires(const List& list) { list.begin(); }
void Encode(const List& list, std::string& key) {
  Encode(list.size(), key);
  key.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(*list.data()));
}

void Encode(const Tensor& tensor, std::string& key) {
  Encode(tensor.dtype(), key);
  Encode(tensor.shape(), key);
  if (tensor.bytes() > kMaxComparedBytes || !tensor.is_row_major()) {
    Encode(reinterpret_cast<uintptr_t>(IdentityOf(tensor)), key);
  } else if (tensor.bytes() > 0) {
    key.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  }
}

bool AreNumbers(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_number); }

}  // namespace

FactClasses::Id FactClasses::Of(const Facts& facts) {
  Class fresh{.numbers = facts, .slot = facts.slot, .is_fixed = AreFixed(facts)};
  for (const Dim& extent : facts.shape.value()) fresh.extents.push_back(symbols_.Intern(extent));
  if (facts.elements && !fresh.is_fixed) {
    for (const Dim& element : *facts.elements) fresh.elements.push_back(symbols_.Intern(element));
  }
  std::string key;
  Encode(facts.dtype, key);
  Encode(facts.slot.value_or(-1), key);
  Encode(fresh.extents, key);
  Encode(fresh.elements, key);
  if (facts.constant.has_value()) Encode(facts.constant, key);
  const auto [known, is_new] = by_key_.try_emplace(std::move(key), classes_.size());
  if (is_new) classes_.push_back(std::move(fresh));
  return known->second;
}

bool FactClasses::Evaluate(Id id) {
  Class& own = classes_[id];
  if (own.is_fixed || own.evaluated == epoch_) return true;
  if (own.slot) {
    const Tensor& constant = symbols_.constant(*own.slot);
    const auto evaluate = [&](Symbols::Expression extent) { return symbols_.Evaluate(extent); };
    if (!std::ranges::equal(own.extents, constant.shape(), std::equal_to<>(), evaluate))
      return false;
    if (!SameContents(constant, own.numbers.constant)) {
      own.changed = epoch_;
      own.numbers = Facts::Of(constant);
    }
  } else {
    const bool is_list = !own.elements.empty();
    const std::vector<Symbols::Expression>& expressions = is_list ? own.elements : own.extents;
    Dims& dims = (is_list ? own.numbers.elements : own.numbers.shape).value();
    for (size_t i = 0; i < dims.size(); ++i) {
      const std::optional<int64_t> value = symbols_.Evaluate(expressions[i]);
      if (!value) return false;
      if (dims[i] == *value) continue;
      own.changed = epoch_;
      own.numbers.constant = {};
      dims[i] = *value;
    }
    if (is_list && !own.numbers.constant.has_value()) MaterializeElements(own.numbers);
  }
  own.evaluated = epoch_;
  return true;
}

bool AreFixed(const Facts& facts) {
  return facts.shape && AreNumbers(*facts.shape) && !facts.slot &&
         (!facts.elements || AreNumbers(*facts.elements));
}

void AppendKey(const Attributes& attributes, std::string& key) {
  for (const auto& [name, attribute] : attributes) {
    Encode(name, key);
    Encode(attribute.index(), key);
    std::visit([&](const auto& value) { Encode(value, key); }, attribute);
  }
}

}  // namespace braid::engine
