#include "engine/passes/shapes/shape_tracer.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <unordered_map>
#include <utility>

#include "engine/passes/pipeline.h"

namespace braid::engine {

bool ShapeTracer::Suits(const Graph& graph) {
  return std::ranges::all_of(graph.nodes, [](const Node& node) { return node.bodies.empty(); });
}

ShapeTracer::ShapeTracer(const Graph& graph, InferenceMemo& memo, const Evaluator* evaluate,
                         const Target* target)
    : graph_(graph),
      memo_(memo),
      evaluate_(evaluate),
      budget_(graph),
      first_reader_(graph.values.size() + 1),
      facts_(graph.values.size()),
      settled_(graph.nodes.size()),
      stale_(graph.nodes.size(), 1) {
  std::vector<bool> computed(graph.values.size());
  const std::vector<bool> sources = FindShapeSources(graph);
  for (const Node& node : graph.nodes) {
    entries_.push_back({memo.KindOf(graph, node), static_cast<int>(operands_.size()),
                        static_cast<int>(node.inputs.size()),
                        target != nullptr && MustFold(graph, node, sources, *target),
                        graph.IsConstant(node.outputs[0])});
    operands_.insert(operands_.end(), node.inputs.begin(), node.inputs.end());
    operands_.insert(operands_.end(), node.outputs.begin(), node.outputs.end());
    for (ValueId id : node.inputs) {
      if (id != kNoValue) ++first_reader_[id];
    }
    for (ValueId id : node.outputs) {
      if (id != kNoValue) computed[id] = true;
    }
  }
  std::partial_sum(first_reader_.begin(), first_reader_.end(), first_reader_.begin());
  readers_.resize(first_reader_.back());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (ValueId id : graph.nodes[index].inputs) {
      if (id != kNoValue) readers_[--first_reader_[id]] = index;
    }
  }
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (!computed[id]) facts_[id] = memo.Intern(graph.facts(id));
  }
  std::unordered_map<std::string, int> symbols;
  for (ValueId id : graph.inputs) {
    for (const Dim& dim : graph.facts(id).shape.value_or(Dims())) {
      Extent& extent = extents_.emplace_back();
      if (dim.is_number()) extent.number = dim.number();
      if (!dim.is_variable()) continue;
      extent.symbol = symbols.try_emplace(dim.ToString(), symbols.size()).first->second;
    }
  }
  symbols_ = symbols.size();
}

const Attributes& ShapeTracer::attributes(size_t node) const {
  return settled_[node] != nullptr ? settled_[node]->attributes : graph_.nodes[node].attributes;
}

void ShapeTracer::Set(ValueId id, const SharedFacts& facts) {
  if (SameFacts(facts_[id], facts)) return;
  for (int i = first_reader_[id]; i < first_reader_[id + 1]; ++i) stale_[readers_[i]] = 1;
  facts_[id] = facts;
}

bool ShapeTracer::Bind(std::span<const InputShape> inputs) {
  std::vector<int64_t> symbols(symbols_, -1);
  const Extent* declared = extents_.data();
  SharedFacts facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [shape, elements] = inputs[i];
    const Facts& input = graph_.facts(graph_.inputs[i]);
    if (input.shape && input.shape->size() != shape.size()) return false;
    for (size_t axis = 0; input.shape && axis < shape.size(); ++axis, ++declared) {
      const int64_t wanted = declared->symbol < 0
                                 ? declared->number
                                 : std::exchange(symbols[declared->symbol], shape[axis]);
      if (wanted >= 0 && wanted != shape[axis]) return false;
    }
    if (elements.has_value()) {
      facts = memo_.Intern(Facts::Of(elements));
    } else if (facts == nullptr || facts->shape != shape || facts->facts.dtype != input.dtype ||
               facts->facts.constant.has_value()) {
      if (!CheckedBytes(input.dtype, shape).ok()) return false;
      facts = memo_.Intern({input.dtype, ToDims(shape)});
    }
    Set(graph_.inputs[i], facts);
  }
  return true;
}

bool ShapeTracer::ShouldFold(const Entry& entry, InferenceMemo::Inputs inputs,
                             const InferenceMemo::Outcome& outcome) const {
  const auto known = [](const SharedFacts& value) {
    return value == nullptr || value->facts.constant.has_value();
  };
  const auto is_known = [&](ValueId id) { return id == kNoValue || known(facts_[id]); };
  const auto small = [](const SharedFacts& value) {
    return value != nullptr && IsWorthFolding(value->shape);
  };
  return evaluate_ != nullptr && std::ranges::all_of(inputs.ids, is_known) &&
         !std::ranges::all_of(outcome.outputs, known) &&
         (entry.must_fold || std::ranges::any_of(outcome.outputs, small));
}

bool ShapeTracer::Visit(size_t index, FoldingBudget& budget) {
  const Entry& entry = entries_[index];
  const InferenceMemo::Inputs inputs{std::span(operands_).subspan(entry.first, entry.inputs),
                                     facts_};
  const ValueId* operand = &operands_[entry.first + entry.inputs];
  const InferenceMemo::Outcome* outcome = memo_.Infer(*entry.kind, inputs);
  if (outcome != nullptr && ShouldFold(entry, inputs, *outcome)) {
    using Results = absl::StatusOr<std::vector<Tensor>>;
    outcome = memo_.Fold(*entry.kind, inputs, [&](const Graph& alone, const Node& node) -> Results {
      BRAID_RETURN_IF_ERROR(budget.Take(alone, node));
      return (*evaluate_)(alone, node);
    });
  }
  if (outcome == nullptr) return false;
  // See ShapeCheck::Run.
  if (entry.was_constant &&
      outcome->outputs[0]->facts.elements != graph_.facts(*operand).elements) {
    return false;
  }
  for (const SharedFacts& output : outcome->outputs) {
    if (const ValueId id = *operand++; id != kNoValue) Set(id, output);
  }
  auto& settled = settled_[index];
  if (settled != outcome->settled && (settled == nullptr || outcome->settled == nullptr ||
                                      settled->key != outcome->settled->key)) {
    settled = outcome->settled;
    ++attributes_version_;
  }
  return true;
}

// A node stays stale until it has passed, so a trace that fails or throws spoils no later one.
bool ShapeTracer::Trace(std::span<const InputShape> inputs) {
  if (!Bind(inputs)) return false;
  FoldingBudget budget = budget_;
  for (size_t index = 0; index < stale_.size(); ++index) {
    if (stale_[index] == 0) continue;
    if (!Visit(index, budget)) return false;
    stale_[index] = 0;
  }
  return std::ranges::all_of(graph_.states, [&](const Graph::State& state) {
    return state.next == kNoValue ||
           (facts_[state.value] != nullptr && facts_[state.next] != nullptr &&
            facts_[state.value]->shape == facts_[state.next]->shape);
  });
}

}  // namespace braid::engine
