// The proof that lets the runs of different callers be merged. Splitting a batch among ranks asks
// less, since each rank still sees the whole batch.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/ops/sharding.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/partition/rules.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/ranges.h"

namespace braid::engine {
namespace {

constexpr std::string_view kRowsSymbol = "$rows";

// An extent that inference cannot express might.
bool MentionsRows(const Dim& dim) {
  return dim.HasUnknown() || absl::StrContains(dim.ToString(), kRowsSymbol);
}

// Finds lists of evenly spaced integers, such as the offsets of bags that all have one size.
class Progressions {
 public:
  struct Progression {
    Dim first;
    Dim step;

    bool operator==(const Progression&) const = default;
  };

  explicit Progressions(const Graph& graph) : graph_(graph), index_(graph) {}

  // Of a column of EmbeddingBag's bounds.
  std::optional<Progression> OfColumn(ValueId bounds, int column) const {
    const Node* const joined = index_.Producer(bounds, "Concat");
    if (joined == nullptr || joined->inputs.size() != 2 || joined->Int("axis") == 0) return {};
    return Of(joined->inputs[column], 0);
  }

 private:
  std::optional<Dim> Only(const Node& node, int input, std::optional<Dim> absent = {}) const {
    if (!node.HasInput(input)) return absent;
    const std::optional<Dims>& elements = graph_.facts(node.inputs[input]).elements;
    return elements && elements->size() == 1 ? std::optional(elements->front()) : std::nullopt;
  }

  std::optional<Progression> Of(ValueId id, int depth) const {
    constexpr int kDeepest = 16;
    const Node* const node = index_.Producer(id);
    if (node == nullptr || depth > kDeepest || graph_.facts(id).dtype != kInt64) return {};
    if (node->op == "Range") {
      const std::optional<Dim> first = Only(*node, 0);
      const std::optional<Dim> step = Only(*node, 2);
      return first && step ? std::optional(Progression{*first, *step}) : std::nullopt;
    }
    std::optional<Progression> list = Of(node->inputs[0], depth + 1);
    if (!list || OnlyReshapes(*node)) return list;
    const std::optional<Dims>& shape = graph_.facts(node->inputs[0]).shape;
    if (!shape || shape->size() != 1 || node->inputs.size() < 2) return {};
    const auto at = [&](const Dim& position) { return list->first + list->step * position; };
    const std::optional<Dim> other = Only(*node, 1);
    if (node->op == "Concat" && node->inputs.size() == 2 && other == at(shape->front()))
      return list;
    if (node->op == "Add" && other) return Progression{list->first + *other, list->step};
    if (node->op == "Slice" && other && other->IsNonNegative() && Only(*node, 4, 1) == Dim(1)) {
      return Progression{at(*other), list->step};
    }
    if (node->op != "Gather") return {};
    const std::optional<Progression> picked = Of(node->inputs[1], depth + 1);
    if (!picked || !picked->first.IsNonNegative() || !picked->step.IsNonNegative()) return {};
    return Progression{at(picked->first), list->step * picked->step};
  }

  const Graph& graph_;
  const GraphIndex index_;
};

// A value has rows, or is `counted`: it depends on their number but holds none of their data. Any
// other is the same for every batch.
class RowProof {
 public:
  explicit RowProof(const Graph& graph)
      : graph_(graph), progressions_(graph), cuts_(graph.values.size()), counted_(cuts_.size()) {}

  absl::Status Run(const std::vector<int>& batched) {
    for (int position : batched) cuts_[graph_.inputs[position]] = whole_;
    for (const Node& node : graph_.nodes)
      BRAID_RETURN_IF_ERROR(Annotate(node.Label(), Visit(node)));
    for (const auto& [name, id] : graph_.outputs) {
      if (cuts_[id] != whole_ || DimsOf(graph_, id)[0] != rows_) {
        return Invalid("output \"", name, "\" does not have the rows along its first axis");
      }
    }
    return absl::OkStatus();
  }

 private:
  bool HasRows(ValueId id) const { return id != kNoValue && cuts_[id]; }
  bool IsCounted(ValueId id) const { return id != kNoValue && counted_[id]; }
  int64_t AxesWithRows(ValueId id) const {
    const std::optional<Dims>& shape = graph_.facts(id).shape;
    return shape ? std::ranges::count_if(*shape, MentionsRows) : 2;
  }

  absl::Status Visit(const Node& node) {
    const Schema& schema = SchemaOf(node);
    const auto first = std::ranges::find_if(node.inputs, [&](ValueId id) { return HasRows(id); });
    if (first == node.inputs.end() || schema.kind == Schema::kShapeOnly) {
      VisitWithoutRows(node);
      return absl::OkStatus();
    }
    if (HasEqualBags(node)) {
      cuts_[node.outputs[0]] = whole_;
      return absl::OkStatus();
    }
    if (!node.bodies.empty()) return Invalid("nothing shows what its branches do with the rows");
    BRAID_ASSIGN_OR_RETURN(const Passage passage,
                           Forward(graph_, node, static_cast<int>(first - node.inputs.begin()),
                                   cuts_[*first].value()));
    const size_t target = OnlyReshapes(node) || node.op == "Expand" ? 1
                          : node.op == "Resize"                     ? 3
                                                                    : 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (id != kNoValue && cuts_[id] != passage.inputs[i] && cuts_[id]) {
        return Invalid("it combines each with the others");
      }
      if (IsCounted(id) && (i != target || i == 0)) {
        return Invalid("it depends on their number or their positions, through \"",
                       graph_.values[id].name, "\"");
      }
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.HasOutput(i)) continue;
      const std::optional<Sharding>& cut = cuts_[node.outputs[i]] = passage.outputs[i];
      if (!cut || !Quotient(cut->period(), rows_) || AxesWithRows(node.outputs[i]) != 1) {
        return Invalid("it does not keep them along one axis");
      }
    }
    return absl::OkStatus();
  }

  void VisitWithoutRows(const Node& node) {
    const auto varies = [&](ValueId id) { return HasRows(id) || IsCounted(id); };
    if (std::ranges::none_of(node.inputs, varies)) return;
    for (ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      const std::optional<Dims>& elements = graph_.facts(id).elements;
      counted_[id] = !elements || std::ranges::any_of(*elements, MentionsRows);
    }
    // What is repeated for every row is as good as an input.
    const ValueId result = node.outputs[0];
    const bool repeats =
        node.op == "ConstantOfShape" || (node.op == "Expand" && !varies(node.inputs[0]));
    if (!repeats || AxesWithRows(result) != 1) return;
    const Dims& shape = DimsOf(graph_, result);
    if (const auto axis = std::ranges::find(shape, rows_); axis != shape.end()) {
      cuts_[result] = Sharding{static_cast<int>(axis - shape.begin()), {rows_}};
      counted_[result] = false;
    }
  }

  // An EmbeddingBag whose bags are the rows of a matrix of indices.
  bool HasEqualBags(const Node& node) const {
    if (node.op != "EmbeddingBag" || !node.HasInput(2) || HasRows(node.inputs[0]) ||
        IsCounted(node.inputs[0]) || !HasRows(node.inputs[2]) ||
        (node.HasInput(3) && cuts_[node.inputs[3]] != cuts_[node.inputs[2]]) ||
        !RanksAreKnown(graph_, node) || DimsOf(graph_, node.outputs[0])[0] != rows_) {
      return false;
    }
    const Dim& entries = DimsOf(graph_, node.inputs[2])[0];
    const std::optional<Dim> size = Quotient(entries, rows_);
    return size && cuts_[node.inputs[2]] == Sharding{0, {entries}} &&
           progressions_.OfColumn(node.inputs[1], 0) == Progressions::Progression{0, *size} &&
           progressions_.OfColumn(node.inputs[1], 1) == Progressions::Progression{*size, *size};
  }

  const Graph& graph_;
  const Progressions progressions_;
  const Dim rows_ = Dim::Symbol(std::string(kRowsSymbol));
  const Sharding whole_ = {0, {rows_}};
  Shardings cuts_;
  std::vector<bool> counted_;
};

}  // namespace

absl::StatusOr<std::vector<int>> ProveRowsIndependent(Graph graph) {
  std::vector<int> batched = FindBatched(graph);
  const auto shape_of = [&](int position) -> std::optional<Dims>& {
    return graph.values[graph.inputs[position]].facts.shape;
  };
  if (batched.empty() || !shape_of(batched[0]) || shape_of(batched[0]).value()[0].is_number()) {
    return Invalid("no input has an open first axis");
  }
  const Dim batch = shape_of(batched[0]).value()[0];
  for (int position = 0; position < std::ssize(graph.inputs); ++position) {
    std::optional<Dims>& shape = shape_of(position);
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      Dim& extent = (*shape)[axis];
      const bool is_batch = axis == 0 && std::ranges::count(batched, position) > 0;
      if (extent == batch && !is_batch) {
        return Invalid("input \"", graph.values[graph.inputs[position]].name,
                       "\" has the batch on axis ", axis);
      }
      if (is_batch) extent = Dim::Symbol(std::string(kRowsSymbol));
      if (extent.HasUnknown()) extent = Dim::Symbol(absl::StrCat("$", position, ".", axis));
    }
  }
  BRAID_RETURN_IF_ERROR(InferGraph(graph));
  BRAID_RETURN_IF_ERROR(RowProof(graph).Run(batched));
  return batched;
}

}  // namespace braid::engine
