#include "engine/passes/shapes/specialization.h"

#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/ops/communication.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/pipeline.h"

namespace braid::engine {
namespace {

// Rewrites renumber values, and names need not be unique. So while they run, each value is called
// by its index among the sources, between two of these.
constexpr char kMark = '\x1f';

size_t IndexAt(std::string_view text) {
  size_t index = 0;
  std::from_chars(text.data(), text.data() + text.size(), index);
  return index;
}

// The source that has this very name.
std::optional<size_t> SourceNamed(std::string_view name) {
  if (!name.starts_with(kMark) || name.find(kMark, 1) != name.size() - 1) return std::nullopt;
  return IndexAt(name.substr(1));
}

// By value, how often nodes read it other than to settle a shape.
std::vector<int> CountReads(const Graph& graph) {
  std::vector<int> reads(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!node.HasInput(i) || !graph.IsConstant(node.inputs[i])) continue;
      if (std::ranges::count(SchemaOf(node).shape_inputs, i) == 0) ++reads[node.inputs[i]];
    }
  }
  return reads;
}

// What a Reshape from `from` to `to` makes of `input`, if its axes are grouped as before. Nothing
// if a group has changed that it splits.
std::optional<Shape> Regroup(const Shape& from, Shape to, const Shape& input) {
  if (ElementCount(from) == 0 || from.size() != input.size()) return std::nullopt;
  size_t axis = 0;
  for (size_t first = 0, end = 0; first < to.size(); first = end) {
    int64_t given = 1;
    int64_t taken = to[end++];
    int64_t now = 1;
    bool changed = false;
    while (given != taken) {
      if (given > taken) {
        taken *= to[end++];
        continue;
      }
      changed |= input[axis] != from[axis];
      now *= input[axis];
      given *= from[axis++];
    }
    if (changed && end > first + 1) return std::nullopt;
    if (changed) to[first] = now;
  }
  return ElementCount(to) == ElementCount(input) ? std::optional(to) : std::nullopt;
}

}  // namespace

std::unique_ptr<Specialization> Specialization::Make(const ShapeTracer& tracer, InferenceMemo& memo,
                                                     const Target& target) {
  std::unique_ptr<Specialization> result(new Specialization(tracer, memo));
  Graph& graph = result->graph_;
  if (!result->CopyLivePart()) return nullptr;
  if (FoldingBudget budget(graph);
      ExpandComposites(graph, budget, std::bind_front(&Target::Supports, &target)).value_or(true))
    return nullptr;
  const std::vector<int> reads = CountReads(graph);
  std::vector<int> reads_by_source(result->sources_.size());
  for (size_t id = 0; id < reads.size(); ++id) {
    reads_by_source[SourceNamed(graph.values[id].name).value()] = reads[id];
  }
  if (!RewriteOnNumbers(graph, target).ok()) return nullptr;
  result->FindSources(reads_by_source);
  if (!result->FindAdded()) return nullptr;
  return result;
}

// Most of an exported model is shape arithmetic, which is not worth copying to be removed.
bool Specialization::CopyLivePart() {
  const Graph& model = tracer_.graph();
  attributes_version_ = tracer_.attributes_version();
  std::vector<ValueId> own(model.values.size(), kNoValue);
  const auto adopt = [&](ValueId& id) {
    if (id == kNoValue) return;
    if (own[id] == kNoValue) {
      const SharedFacts& facts = tracer_.facts(id);
      own[id] = graph_.AddValue(kMark + std::to_string(sources_.size()) + kMark,
                                facts != nullptr ? facts->facts : model.facts(id));
      sources_.push_back({.id = id, .facts = facts});
    }
    id = own[id];
  };
  graph_.states = model.states;
  graph_.outputs = model.outputs;
  for (Graph::Output& output : graph_.outputs) adopt(output.value);
  for (Graph::State& state : graph_.states) adopt(state.next);
  const auto needs_computing = [&](ValueId id) {
    return id != kNoValue && own[id] != kNoValue && !graph_.IsConstant(own[id]);
  };
  for (size_t index = model.nodes.size(); index-- > 0;) {
    const Node& source = model.nodes[index];
    if (std::ranges::none_of(source.outputs, needs_computing) && !Communicates(source)) continue;
    if (source.name.find(kMark) != std::string::npos) return false;
    Node& node = graph_.nodes.emplace_back(source);
    node.attributes = tracer_.attributes(index);
    std::ranges::for_each(node.inputs, adopt);
    std::ranges::for_each(node.outputs, adopt);
  }
  std::ranges::reverse(graph_.nodes);
  graph_.inputs = model.inputs;
  std::ranges::for_each(graph_.inputs, adopt);
  for (Graph::State& state : graph_.states) adopt(state.value);
  for (const Source& source : sources_) {
    if (source.facts == nullptr) return false;
    for (int64_t extent : source.facts->shape) ++occurrences_[extent];
  }
  RemoveDead(graph_);
  return true;
}

void Specialization::FindSources(const std::vector<int>& reads_before) {
  facts_.resize(graph_.values.size());
  for (ValueId own = 0; own < std::ssize(graph_.values); ++own) {
    const std::optional<size_t> index = SourceNamed(graph_.values[own].name);
    const Facts& facts = graph_.facts(own);
    if (!index) continue;
    Source& source = sources_[*index];
    if (source.own != kNoValue || facts.shape != source.facts->facts.shape ||
        IdentityOf(facts.constant) != IdentityOf(source.facts->facts.constant)) {
      continue;
    }
    source.own = own;
    facts_[own] = source.facts;
  }
  const std::vector<int> reads = CountReads(graph_);
  for (size_t index = 0; index < sources_.size(); ++index) {
    Source& source = sources_[index];
    // Rewrites look at scales and exponents, even where they leave them.
    const bool is_scalar =
        IsFloat(source.facts->facts.dtype) && ElementCount(source.facts->shape) == 1;
    source.is_read =
        is_scalar || reads_before[index] != (source.own != kNoValue ? reads[source.own] : 0);
  }
  const auto restore = [&](std::string& name) {
    for (size_t begin = name.find(kMark); begin != std::string::npos;) {
      const ValueId id = sources_[IndexAt(std::string_view(name).substr(begin + 1))].id;
      const std::string& original = tracer_.graph().values[id].name;
      name.replace(begin, name.find(kMark, begin + 1) + 1 - begin, original);
      begin = name.find(kMark, begin + original.size());
    }
  };
  for (Value& value : graph_.values) restore(value.name);
  for (Node& node : graph_.nodes) restore(node.name);
}

bool Specialization::FindAdded() {
  std::vector<bool> is_added(facts_.size());
  for (ValueId own = 0; own < std::ssize(facts_); ++own) {
    is_added[own] = facts_[own] == nullptr;
    if (is_added[own]) facts_[own] = memo_.Intern(graph_.facts(own));
    if (facts_[own] == nullptr) return false;
  }
  const auto added = [&](ValueId id) { return id != kNoValue && is_added[id]; };
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    Node& node = graph_.nodes[index];
    if (node.op == "Reshape" && added(node.inputs[1])) {
      node.inputs.pop_back();
      if (added(node.outputs[0])) added_.push_back({index, nullptr, facts_[node.inputs[0]]});
      continue;
    }
    is_regrouped_ |= node.op == "FusedAttention" &&
                     (added(node.outputs[0]) || std::ranges::any_of(node.inputs, added));
    // Such a list may hold extents, and nothing says how it changes with them.
    for (int input : SchemaOf(node).shape_inputs) {
      can_follow_ &= !node.HasInput(input) || !added(node.inputs[input]);
    }
    if (std::ranges::any_of(node.outputs, added)) {
      added_.push_back({index, memo_.KindOf(graph_, node)});
    }
  }
  return true;
}

// Each extent must go to one other wherever it occurs, and no two may meet.
bool Specialization::KeepsDecisions() {
  struct Move {
    int64_t from = 0;
    int64_t to = 0;
    int64_t count = 0;
  };
  std::vector<Move> moves;
  for (Source& source : sources_) {
    const SharedFacts& now = tracer_.facts(source.id);
    if (SameFacts(source.facts, now)) continue;
    const Shape& before = source.facts->shape;
    const bool is_constant = now->facts.constant.has_value();
    if (is_constant != source.facts->facts.constant.has_value() ||
        (is_constant && source.is_read) || now->facts.dtype != source.facts->facts.dtype ||
        now->shape.size() != before.size()) {
      return false;
    }
    for (size_t axis = 0; axis < before.size(); ++axis) {
      if (now->shape[axis] == before[axis]) continue;
      if (is_regrouped_ && source.own == kNoValue && axis + 2 < before.size()) return false;
      auto move = std::ranges::find(moves, before[axis], &Move::from);
      if (move == moves.end()) move = moves.insert(move, {before[axis], now->shape[axis]});
      if (move->to != now->shape[axis]) return false;
      ++move->count;
    }
    source.facts = now;
    if (source.own != kNoValue) Set(source.own, now);
  }
  for (const auto& [from, to, count] : moves) {
    if (from <= 1 || to <= 1 || occurrences_[from] != count) return false;
    occurrences_.erase(from);
  }
  return std::ranges::all_of(
      moves, [&](const Move& move) { return occurrences_.emplace(move.to, move.count).second; });
}

bool Specialization::Follow(Added& added) {
  const Node& node = graph_.nodes[added.node];
  if (added.kind == nullptr) {
    const SharedFacts& input = facts_[node.inputs[0]];
    if (input == added.input) return true;
    const std::optional<Shape> shape =
        Regroup(added.input->shape, facts_[node.outputs[0]]->shape, input->shape);
    if (!shape) return false;
    added.input = input;
    Set(node.outputs[0], memo_.Intern({input->facts.dtype, ToDims(*shape)}));
    return true;
  }
  const InferenceMemo::Outcome* outcome = memo_.Infer(*added.kind, {node.inputs, facts_});
  if (outcome == nullptr) return false;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.HasOutput(i)) continue;
    if (outcome->outputs[i]->facts.constant.has_value()) return false;
    Set(node.outputs[i], outcome->outputs[i]);
  }
  return true;
}

void Specialization::Set(ValueId own, const SharedFacts& facts) {
  if (SameFacts(facts_[own], facts)) return;
  facts_[own] = facts;
  graph_.values[own].facts = facts->facts;
  changed_.push_back(own);
}

std::optional<std::vector<ValueId>> Specialization::Follow() {
  if (!can_follow_ || attributes_version_ != tracer_.attributes_version() || !KeepsDecisions()) {
    return std::nullopt;
  }
  for (Added& added : added_) {
    if (!Follow(added)) return std::nullopt;
  }
  return std::exchange(changed_, {});
}

}  // namespace braid::engine
