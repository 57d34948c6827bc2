#include "engine/passes/partition/segments.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/core/list_type.h"
#include "engine/graph/bodies.h"
#include "engine/ops/communication.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/precision/widen_halves.h"

namespace braid::engine {
namespace {

// What settles a value's elements while its segment is planned.
enum class Source {
  kShapes,
  kKeys,  // Also the elements of small inputs, each set of which then gets a plan.
  kData,  // Nothing: only the run computes them.
};

// Puts each node in the earliest segment that can plan it.
class Levels {
 public:
  // `from_shapes` marks the inputs of a branch that its surroundings work out from shapes.
  Levels(const Graph& graph, bool is_body, const std::vector<bool>& from_shapes = {})
      : graph_(graph),
        values_(graph.values.size()),
        is_body_(is_body),
        is_branch_(!from_shapes.empty()) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      values_[graph.inputs[i]] = {
          .source = is_branch_ && from_shapes[i + 1] ? Source::kShapes : Source::kData,
          .from_outside = !is_branch_};
    }
    for (const Node& node : graph.nodes) Place(node);
  }

  struct Placed {
    int level = 0;
    bool on_host = false;  // It runs after the segment of its level.
  };

  const std::vector<Placed>& nodes() const { return nodes_; }
  int last() const { return last_; }

 private:
  struct Origin {
    int level = 0;
    Source source = Source::kData;
    bool from_outside = false;  // It is an input even of the segment of its level.
  };

  bool IsInput(ValueId id, int level) const {
    return values_[id].from_outside || values_[id].level < level;
  }

  Source SourceOf(ValueId id, int level) const {
    if (id == kNoValue || graph_.IsConstant(id)) return Source::kShapes;
    if (!IsInput(id, level)) return values_[id].source;
    const Facts& facts = graph_.facts(id);
    return !is_branch_ && IsIndex(facts.dtype) && IsSmall(facts) ? Source::kKeys : Source::kData;
  }

  // Whether both branches could be part of the segment, were the condition known.
  bool HasPlainBranches(const Node& node, int level) const {
    const auto is_list = [&](ValueId id) { return IsList(graph_.facts(id).dtype); };
    if (node.op != "If" || std::ranges::any_of(node.inputs, is_list)) return false;
    std::vector<bool> from_shapes;
    from_shapes.reserve(node.inputs.size());
    for (ValueId id : node.inputs) from_shapes.push_back(SourceOf(id, level) == Source::kShapes);
    return std::ranges::all_of(node.bodies, [&](const auto& body) {
      return Levels(*body, /*is_body=*/true, from_shapes).last() == 0;
    });
  }

  // Whether shapes pick the branch, which then becomes part of the segment.
  bool IsInlined(const Node& node, int level) const {
    return node.op == "If" && SourceOf(node.inputs[0], level) == Source::kShapes &&
           HasPlainBranches(node, level);
  }

  // The condition of an If that ends a model selects the plan of the last segment, so that the
  // branch writes the outputs itself.
  bool EndsTheModel(const Node& node, int level) const {
    return !is_body_ && &node == &graph_.nodes.back() && HasPlainBranches(node, level + 1);
  }

  // Whether the host takes a Slice as a view, so that its start selects no plan. That is not worth
  // a cut in a model that would otherwise be one segment.
  bool IsSlicedOnHost(const Node& node, int level) const {
    if (node.op != "Slice") return false;
    const Source start = SourceOf(node.inputs[1], level);
    if (start == Source::kShapes) return false;
    const bool is_cut =
        is_body_ || level > 0 || (start == Source::kData && !IsInput(node.inputs[1], level));
    const auto is_one = [](const Dim& step) { return step == 1; };
    const auto steps = node.HasInput(4) ? graph_.facts(node.inputs[4]).elements : Dims();
    return is_cut && steps && std::ranges::all_of(*steps, is_one) &&
           (!node.HasInput(3) || graph_.IsConstant(node.inputs[3]));
  }

  Source SourceOfOutputs(const Node& node, int level) const {
    if (SchemaOf(node).kind == Schema::kShapeOnly) return Source::kShapes;
    if (node.custom != nullptr) return Source::kData;
    Source source = Source::kShapes;
    for (ValueId id : node.inputs) source = std::max(source, SourceOf(id, level));
    const auto small = [&](ValueId id) { return id == kNoValue || IsSmall(graph_.facts(id)); };
    const bool cheap = node.bodies.empty() && std::ranges::all_of(node.outputs, small);
    return source == Source::kKeys && !cheap ? Source::kData : source;
  }

  void Place(const Node& node) {
    int level = 0;
    for (ValueId id : node.inputs) {
      if (id != kNoValue) level = std::max(level, values_[id].level);
    }
    const Schema& schema = SchemaOf(node);
    bool on_host =
        schema.kind == Schema::kControl ? !IsInlined(node, level) : IsSlicedOnHost(node, level);
    const auto comes_too_late = [&](int index) {
      return node.HasInput(index) && !IsInput(node.inputs[index], level) &&
             SourceOf(node.inputs[index], level) == Source::kData;
    };
    if (!on_host && std::ranges::any_of(schema.shape_inputs, comes_too_late)) ++level;
    if (on_host && EndsTheModel(node, level)) {
      on_host = false;
      level = std::max(level + 1, last_);
    }
    nodes_.push_back({level, on_host});
    const Origin origin = on_host ? Origin{level + 1, Source::kData, true}
                                  : Origin{level, SourceOfOutputs(node, level)};
    for (ValueId id : node.outputs) {
      if (id != kNoValue) values_[id] = origin;
    }
    last_ = std::max(last_, origin.level);
  }

  const Graph& graph_;
  std::vector<Origin> values_;
  std::vector<Placed> nodes_;
  const bool is_body_;
  const bool is_branch_;
  int last_ = 0;
};

// The shapes of a segment with more independent sizes than this would never come again.
constexpr int kMostSizes = 8;

// Tells apart the sizes that data settles: a small integer may be one, and so is an open extent.
// Empty for a value that has none.
std::string SizeOf(const Graph& graph, ValueId id) {
  const Facts& facts = graph.facts(id);
  if (graph.IsConstant(id)) return "";
  if (!facts.shape || (IsIndex(facts.dtype) && IsSmall(facts))) return absl::StrCat(id);
  Dims open = *facts.shape;
  std::erase_if(open, [](const Dim& dim) { return !dim.HasUnknown(); });
  return absl::StrJoin(open, ",", [](std::string* out, const Dim& dim) { *out += dim.ToString(); });
}

// A detector filters each class's boxes by a count of its own. The nodes that depend on only one
// such size become a segment, whose shapes soon repeat. Those that depend on none come first, and
// those that depend on several last.
std::vector<Draft> SeparateSizes(const Graph& graph, Draft whole) {
  constexpr int kNone = 0;
  constexpr int kSeveral = -1;
  std::unordered_map<std::string, int> sizes = {{"", kNone}};
  std::unordered_map<ValueId, int> part_of = {{kNoValue, kNone}};
  // The extents of the graph's own inputs are not data.
  for (ValueId id : FreeValues({.inputs = graph.inputs, .nodes = whole.nodes})) {
    part_of[id] = sizes.try_emplace(SizeOf(graph, id), sizes.size()).first->second;
  }
  if (std::ssize(sizes) - 1 <= kMostSizes) return {std::move(whole)};
  std::vector<Draft> parts(sizes.size() + 1);
  const std::vector<bool> sources =
      FindShapeSources({.values = std::vector<Value>(graph.values.size()), .nodes = whole.nodes});
  for (const Node& node : whole.nodes) {
    int part = kNone;
    for (ValueId id : node.inputs) {
      const int own = part_of[id];
      if (own != kNone) part = part == kNone || part == own ? own : kSeveral;
    }
    for (ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      // Only a small value can select another segment's plan.
      if (sources[id] && !IsSmall(graph.facts(id))) return {std::move(whole)};
      part_of[id] = part;
    }
    (part == kSeveral ? parts.back() : parts[part]).nodes.push_back(node);
  }
  return parts;
}

// Tensors are bound by name.
void MakeNamesDistinct(Graph& segment) {
  std::unordered_set<std::string> taken;
  const auto claim = [&](std::string& name) {
    while (!taken.insert(name).second) name += "'";
  };
  for (ValueId id : segment.inputs) claim(segment.values[id].name);
  taken.clear();
  for (Graph::Output& output : segment.outputs) claim(output.name);
}

// The draft has the segment's nodes and outputs. Only one that `reads_states` has them in place.
Piece MakeSegment(const Graph& graph, Draft draft, bool reads_states) {
  Piece piece{.outputs = draft.outputs};
  const auto is_state = [&](ValueId id) {
    return reads_states && std::ranges::count(graph.states, id, &Graph::State::value) > 0;
  };
  for (ValueId id : FreeValues(draft)) {
    if (!graph.IsConstant(id) && !is_state(id)) piece.inputs.push_back(id);
  }
  draft.inputs = piece.inputs;
  const size_t states = reads_states ? graph.states.size() : 0;
  for (size_t i = 0; i < states; ++i) draft.inputs.push_back(graph.states[i].value);
  Graph& segment = piece.segment = Extract(graph, std::move(draft));
  for (size_t i = 0; i < states; ++i) {
    segment.states.push_back({segment.inputs[piece.inputs.size() + i], graph.states[i].initial});
  }
  segment.inputs.resize(piece.inputs.size());
  // Each plan is inferred from the extents that arrive, so nothing need be assumed of them.
  int64_t unknowns = 0;
  for (ValueId id : segment.inputs) {
    Facts& facts = segment.values[id].facts;
    facts.elements.reset();
    for (size_t axis = 0; facts.shape && axis < facts.shape->size(); ++axis) {
      Dim& dim = (*facts.shape)[axis];
      if (!dim.is_number()) dim = Dim::Unknown(unknowns++);
    }
  }
  MakeNamesDistinct(segment);
  return piece;
}

// Makes the last segment's results the graph's outputs and assignments.
void Close(const Graph& graph, Piece& piece) {
  Graph& segment = piece.segment;
  size_t result = 0;
  for (const Graph::Output& output : graph.outputs) segment.outputs[result++].name = output.name;
  for (const Graph::State& state : graph.states) {
    const Value& held = graph.values[state.value];
    segment.states.push_back({segment.AddValue(held.name, held.facts), state.initial,
                              state.next != kNoValue ? segment.outputs[result++].value : kNoValue});
  }
  segment.outputs.resize(graph.outputs.size());
  piece.outputs.clear();
}

// A float16 value that goes only from one segment to others travels in float32. `given_away` are
// those that leave the pieces.
void WidenAcrossCuts(const Graph& graph, const std::vector<ValueId>& given_away,
                     std::vector<Piece>& pieces) {
  std::vector<bool> must_round(graph.values.size());
  for (ValueId id : given_away) must_round[id] = true;
  for (const Piece& piece : pieces) {
    for (ValueId id : piece.inputs) {
      if (piece.on_host && id != kNoValue) must_round[id] = true;
    }
  }
  std::vector<bool> is_wide(graph.values.size());
  for (Piece& piece : pieces) {
    if (piece.on_host) continue;
    for (size_t i = 0; i < piece.inputs.size(); ++i) {
      if (is_wide[piece.inputs[i]]) WidenInput(piece.segment, i);
    }
    for (size_t i = 0; i < piece.outputs.size(); ++i) {
      const ValueId id = piece.outputs[i];
      is_wide[id] = graph.facts(id).dtype == kFloat16 && !must_round[id];
      if (is_wide[id]) WidenOutput(piece.segment, i);
    }
  }
}

}  // namespace

bool IsOneSegment(const Graph& graph) { return Levels(graph, /*is_body=*/false).last() == 0; }

std::vector<Piece> CutIntoPieces(const Graph& graph, bool closed) {
  const Levels levels(graph, /*is_body=*/!closed);
  std::vector<Draft> drafts(levels.last() + 1);
  std::vector<std::vector<const Node*>> host_nodes(drafts.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto [level, on_host] = levels.nodes()[i];
    if (on_host) {
      host_nodes[level].push_back(&graph.nodes[i]);
    } else {
      drafts[level].nodes.push_back(graph.nodes[i]);
    }
  }
  // From the last piece to the first, so that each knows what is wanted of it.
  std::vector<bool> wanted(graph.values.size());
  for (ValueId id : graph.Results()) wanted[id] = true;
  std::vector<Piece> pieces;
  const auto add = [&](Piece piece) {
    for (ValueId id : piece.inputs) {
      if (id != kNoValue) wanted[id] = true;
    }
    pieces.push_back(std::move(piece));
  };
  for (int level = levels.last(); level >= 0; --level) {
    for (const Node* node : host_nodes[level]) add({node->inputs, node->outputs, *node});
    std::vector<Draft> parts = {std::move(drafts[level])};
    const bool communicates = std::ranges::any_of(parts[0].nodes, Communicates);
    if (level > 0 && !communicates) parts = SeparateSizes(graph, std::move(parts[0]));
    for (Draft& draft : std::views::reverse(parts)) {
      const auto give = [&](ValueId id) {
        if (id != kNoValue && wanted[id] && !graph.IsConstant(id)) draft.outputs.push_back(id);
      };
      const bool closes = closed && level == levels.last() && &draft == &parts.back();
      if (closes) {
        draft.outputs = graph.Results();
      } else {
        for (const Node& node : draft.nodes) std::ranges::for_each(node.outputs, give);
        for (size_t i = 0; level == 0 && i < graph.states.size(); ++i) give(graph.states[i].value);
        if (draft.outputs.empty() && !communicates) continue;
      }
      add(MakeSegment(graph, std::move(draft), level == 0 && !closes));
      if (closes) Close(graph, pieces.back());
    }
  }
  std::ranges::reverse(pieces);
  WidenAcrossCuts(graph, closed ? std::vector<ValueId>() : graph.Results(), pieces);
  return pieces;
}

}  // namespace braid::engine
