#include "engine/passes/shapes/inference_memo.h"

#include <cstdint>
#include <optional>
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
void Encode(T value, std::string& text) {
  text.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

template <class List>
  requires requires(const List& list) { list.begin(); }
void Encode(const List& list, std::string& text) {
  Encode(list.size(), text);
  text.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(*list.data()));
}

void Encode(const Tensor& tensor, std::string& text) {
  Encode(tensor.dtype(), text);
  Encode(tensor.shape(), text);
  if (tensor.bytes() > kMaxComparedBytes || !tensor.is_row_major()) {
    Encode(reinterpret_cast<uintptr_t>(IdentityOf(tensor)), text);
  } else if (tensor.bytes() > 0) {
    text.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  }
}

void EncodeAttributes(const Attributes& attributes, std::string& text) {
  text.clear();
  for (const auto& [name, attribute] : attributes) {
    Encode(name, text);
    Encode(attribute.index(), text);
    std::visit([&](const auto& value) { Encode(value, text); }, attribute);
  }
}

}  // namespace

const InferenceMemo::Kind* InferenceMemo::KindOf(const Graph& graph, const Node& node) {
  EncodeAttributes(node.attributes, text_);
  const size_t attribute_bytes = text_.size();
  Encode(attribute_bytes, text_);
  Encode(node.op, text_);
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    Encode(ids->size(), text_);
    for (ValueId id : *ids) Encode(id == kNoValue, text_);
  }
  // A user's inference sees names.
  if (node.custom != nullptr) Encode(kinds_.size(), text_);
  if (const auto known = kinds_.find(text_); known != kinds_.end()) return &known->second;
  Kind kind{node, text_.substr(0, attribute_bytes), {}};
  for (auto* ids : {&kind.node.inputs, &kind.node.outputs}) {
    for (ValueId& id : *ids) {
      if (id == kNoValue) continue;
      kind.names.push_back(node.custom != nullptr ? graph.values[id].name : "");
      id = static_cast<ValueId>(kind.names.size()) - 1;
    }
  }
  return &kinds_.emplace(text_, std::move(kind)).first->second;
}

SharedFacts InferenceMemo::Intern(const Facts& facts) {
  std::optional<Shape> shape = facts.shape ? ToNumbers(*facts.shape) : std::nullopt;
  if (!shape || (facts.elements && !facts.constant.has_value())) return nullptr;
  text_.clear();
  Encode(facts.dtype, text_);
  Encode(*shape, text_);
  if (facts.constant.has_value()) Encode(facts.constant, text_);
  if (const auto known = facts_.find(text_); known != facts_.end()) return known->second;
  SharedFacts fresh = std::make_shared<Concrete>(facts, *std::move(shape), text_);
  facts_.emplace(fresh->key, fresh);
  return fresh;
}

const InferenceMemo::Outcome* InferenceMemo::Infer(const Kind& kind, Inputs inputs) {
  return Find(inferred_, kind, inputs, nullptr);
}

const InferenceMemo::Outcome* InferenceMemo::Fold(const Kind& kind, Inputs inputs,
                                                  const Evaluator& evaluate) {
  return Find(folded_, kind, inputs, &evaluate);
}

const InferenceMemo::Outcome* InferenceMemo::Find(Outcomes& outcomes, const Kind& kind,
                                                  Inputs inputs, const Evaluator* evaluate) {
  Key key = {&kind};
  for (ValueId id : inputs.ids) {
    if (id != kNoValue) key.push_back(inputs.facts[id].get());
  }
  if (const auto known = outcomes.find(key); known != outcomes.end()) return &known->second;

  alone_.nodes.resize(1);
  const Node& node = alone_.nodes[0] = kind.node;
  if (alone_.values.size() < kind.names.size()) alone_.values.resize(kind.names.size());
  for (size_t i = 0; i < kind.names.size(); ++i) alone_.values[i].name = kind.names[i];
  for (size_t i = 0; i < inputs.ids.size(); ++i) {
    if (!node.HasInput(i)) continue;
    const SharedFacts& input = keyed_.emplace_back(inputs.facts[inputs.ids[i]]);
    if (input == nullptr) return nullptr;
    alone_.values[node.inputs[i]].facts = input->facts;
  }
  const absl::Status status =
      evaluate != nullptr ? FoldConstants(alone_, *evaluate, [](const Node&) { return true; })
                          : InferGraph(alone_);
  if (!status.ok()) return nullptr;
  Outcome outcome;
  for (ValueId id : node.outputs) {
    outcome.outputs.push_back(id != kNoValue ? Intern(alone_.facts(id)) : nullptr);
    if (id != kNoValue && outcome.outputs.back() == nullptr) return nullptr;
  }
  EncodeAttributes(node.attributes, text_);
  if (text_ != kind.attributes) outcome.settled = std::make_shared<Settled>(node.attributes, text_);
  return &outcomes.emplace(std::move(key), std::move(outcome)).first->second;
}

void InferenceMemo::Forget() {
  inferred_.clear();
  folded_.clear();
  keyed_.clear();
  facts_.clear();
}

}  // namespace braid::engine
