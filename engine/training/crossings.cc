#include "engine/training/crossings.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <string_view>
#include <utility>

#include "engine/core/dtype.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/ops/sharding.h"
#include "engine/passes/passes.h"
#include "engine/training/dataflow.h"

namespace braid::engine {
namespace {

// Follows a symbolic batch through the shapes.
class SymbolicBatch {
 public:
  SymbolicBatch(const Graph& graph, ValueId loss, Dim batch, const std::set<std::string>& per_rank)
      : graph_(graph),
        batch_(std::move(batch)),
        per_rank_(per_rank),
        needed_(FindNeeded(graph, loss, /*only_floats=*/false)),
        settles_a_shape_(FindShapeSources(graph)),
        has_rows_(graph.values.size()),
        counts_rows_(graph.values.size()),
        lists_rows_(graph.values.size()) {}

  absl::StatusOr<Crossings> Run() && {
    for (ValueId id : graph_.inputs) has_rows_[id] = !BatchAxes(id).empty();
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      Mark(node);
      if (!AnyMarked(node.outputs, needed_)) continue;
      BRAID_ASSIGN_OR_RETURN(std::optional<Crossing> crossing, Examine(node));
      if (!crossing) continue;
      has_rows_[node.outputs[0]] = counts_rows_[node.outputs[0]] = false;
      if (crossing->kind != Crossing::kReduction || !per_rank_.contains(node.name)) {
        crossings_[index] = *std::move(crossing);
      }
    }
    MarkThoseThatMeetRows(graph_, needed_, has_rows_, crossings_);
    return std::move(crossings_);
  }

 private:
  using Verdict = absl::StatusOr<std::optional<Crossing>>;

  bool HasBatch(const Dim& dim) const {
    bool found = false;
    dim.Substitute([&](const Dim& variable) {
      found |= variable == batch_;
      return variable;
    });
    return found;
  }

  // c, if `dim` is a * batch + c for a number c. Tried on some sizes, since exporters' extents have
  // quotients and bounds that no algebra removes.
  std::optional<int64_t> OffsetOf(const Dim& dim) const {
    constexpr int64_t kOtherExtents = 1024;
    constexpr int64_t kManyRows = 1001;
    const auto at = [&](int64_t rows) {
      return dim.Substitute([&](const Dim& v) { return v == batch_ ? rows : kOtherExtents; });
    };
    const Dim slope = at(3) - at(2);
    const Dim offset = at(2) - slope * 2;
    if (!offset.is_number() || at(kManyRows) != slope * kManyRows + offset) return std::nullopt;
    return offset.number();
  }

  std::vector<int64_t> AxesWhere(ValueId id, const auto& holds) const {
    std::vector<int64_t> axes;
    const Dims dims = graph_.facts(id).shape.value_or(Dims());
    for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      if (holds(dims[axis])) axes.push_back(axis);
    }
    return axes;
  }

  std::vector<int64_t> BatchAxes(ValueId id) const {
    return AxesWhere(id, [&](const Dim& dim) { return HasBatch(dim); });
  }

  // Where inference has lost the batch, the rows may be on any axis that it does not know.
  std::vector<int64_t> RowAxes(ValueId id) const {
    std::vector<int64_t> axes = BatchAxes(id);
    return axes.empty() ? AxesWhere(id, [](const Dim& dim) { return dim.HasUnknown(); }) : axes;
  }

  void Mark(const Node& node) {
    const Schema& schema = SchemaOf(node);
    const bool reads_rows = AnyMarked(node.inputs, has_rows_);
    const bool knows_batch = reads_rows || AnyMarked(node.inputs, counts_rows_);
    std::vector<ValueId> sources = ElementInputs(node);
    if (schema.picks_elements) sources = {node.inputs[0]};
    const bool counts = schema.kind == Schema::kShapeOnly || node.op == "Range"
                            ? knows_batch
                            : AnyMarked(sources, counts_rows_);
    const auto may_count = [&](const Dim& dim) { return HasBatch(dim) || dim.HasUnknown(); };
    for (ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      const Facts& facts = graph_.facts(id);
      has_rows_[id] =
          !BatchAxes(id).empty() || (knows_batch && (!facts.shape || !RowAxes(id).empty()));
      counts_rows_[id] = counts && facts.dtype != kBool &&
                         (!facts.elements || std::ranges::any_of(*facts.elements, may_count));
    }
    const ValueId result = node.outputs[0];
    lists_rows_[result] =
        node.op == "Range"
            ? !BatchAxes(result).empty() && StepOf(node) == 1
            : (schema.kind == Schema::kView || node.op == "Cast") && lists_rows_[node.inputs[0]];
  }

  // Of a Range that counts from 0.
  std::optional<int64_t> StepOf(const Node& range) const {
    const std::optional<Dims>& step = graph_.facts(range.inputs[2]).elements;
    const bool from_zero = graph_.facts(range.inputs[0]).elements == Dims{0};
    if (!from_zero || !step) return std::nullopt;
    // An extent is a stride too.
    return step->front().is_number() ? step->front().number() : 2;
  }

  // Whether the node turns each row's position into another row's, as in rolling the batch.
  bool MovesPositions(const Node& node) const {
    const ValueId result = node.outputs[0];
    if (node.op == "Range") return !BatchAxes(result).empty() && !StepOf(node);
    if (node.op == "Mod") return has_rows_[result] && counts_rows_[node.inputs[1]];
    if (node.op != "Add" && node.op != "Sub" && node.op != "Neg") return false;
    // Exporters add the extent to an index, in case it is negative.
    const auto is_batch = [&](ValueId id) { return graph_.facts(id).elements == Dims{batch_}; };
    return AnyMarked(node.inputs, lists_rows_) &&
           !(node.op == "Add" && std::ranges::any_of(node.inputs, is_batch));
  }

  Verdict Examine(const Node& node) const {
    const ValueId result = node.outputs[0];
    if (counts_rows_[result] && IsFloat(graph_.facts(result).dtype)) return ExamineExtent(node);
    if (MovesPositions(node)) return CannotCombine(node, "it computes with positions in the batch");
    const std::vector<ValueId> operands = ElementInputs(node);
    const bool reads_rows = AnyMarked(operands, has_rows_);
    if (reads_rows && !RanksAreKnown(graph_, node)) {
      return CannotCombine(node, "the rank of one of its values is not known");
    }
    if (reads_rows && IsSumOrExtreme(node) && node.Has("axes")) return ExamineReduction(node);
    if (reads_rows && SumsProductsOfRows(node)) return Crossing{Crossing::kProduct};
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (std::ranges::count(operands, node.inputs[input]) > 0 && MixesRows(node, input)) {
        return CannotCombine(node, "it works across the rows of the batch");
      }
    }
    for (ValueId id : node.outputs) {
      if (id == kNoValue || !needed_[id]) continue;
      const std::vector<int64_t> axes = BatchAxes(id);
      if (axes.size() > 1) return CannotCombine(node, "it pairs each row of the batch with others");
      if ((reads_rows && !has_rows_[id]) ||
          (!axes.empty() && OffsetOf(DimsOf(graph_, id)[axes[0]]) != 0)) {
        return CannotCombine(node, "it does not keep each row of the batch apart");
      }
    }
    return std::nullopt;
  }

  Verdict ExamineExtent(const Node& node) const {
    const auto refuse = [&] {
      return CannotCombine(node, "it computes with the size of the batch, or a position in it");
    };
    const std::optional<Dims>& elements = graph_.facts(node.inputs[0]).elements;
    if (node.op != "Cast" || !elements || settles_a_shape_[node.outputs[0]]) return refuse();
    Crossing crossing{Crossing::kExtent};
    for (const Dim& element : *elements) {
      const bool grows = HasBatch(element);
      const std::optional<int64_t> offset = grows ? OffsetOf(element) : 0;
      if (!offset || (!grows && element.HasUnknown())) return refuse();
      crossing.grows.push_back(grows ? 1 : 0);
      crossing.offsets.push_back(*offset);
    }
    return crossing;
  }

  Verdict ExamineReduction(const Node& node) const {
    const std::vector<int64_t>& axes = node.Ints("axes");
    const std::vector<int64_t> rows = RowAxes(node.inputs[0]);
    const auto is_reduced = [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; };
    if (std::ranges::none_of(rows, is_reduced)) return std::nullopt;
    if (std::ranges::all_of(rows, is_reduced)) return Crossing{Crossing::kReduction, axes};
    return CannotCombine(node, "the shapes do not show whether it reduces the batch");
  }

  bool SumsProductsOfRows(const Node& node) const {
    if (node.op != "MatMul" || !has_rows_[node.inputs[0]] || !has_rows_[node.inputs[1]]) {
      return false;
    }
    const auto lies_on = [&](int input, int64_t from_back) {
      const int64_t rank = std::ssize(DimsOf(graph_, node.inputs[input]));
      return BatchAxes(node.inputs[input]) == std::vector{std::max<int64_t>(rank - from_back, 0)};
    };
    return lies_on(0, 1) && lies_on(1, 2);
  }

  // For an operator with no sharding rule, and an axis of its first input.
  bool WorksAlong(const Node& node, int64_t axis) const {
    if (node.op == "GatherND") return axis == node.Int("batch_dims");
    if (node.op == "ScatterND") return axis == 0;
    if (node.op == "Trilu") return axis + 2 >= std::ssize(DimsOf(graph_, node.inputs[0]));
    if (node.op == "ReverseSequence") return axis == node.Int("time_axis");
    return SchemaOf(node).kind != Schema::kView && node.Has("axis") && axis == node.Int("axis");
  }

  bool MixesRows(const Node& node, int input) const {
    const ValueId id = node.inputs[input];
    const std::vector<int64_t> axes = BatchAxes(id);
    if (!has_rows_[id] || axes.empty()) return false;
    const int axis = static_cast<int>(axes[0]);
    const std::optional<ShardingRule> rule = FindShardingRule(graph_, node);
    const auto keeps = [&](const ShardedAxis& sharded) {
      return sharded.inputs[input] == axis && sharded.output != kNoAxis;
    };
    const bool may_mix = rule ? std::ranges::none_of(rule->found, keeps) &&
                                    std::ranges::count(rule->undecided, std::pair(input, axis)) == 0
                              : input == 0 && WorksAlong(node, axis);
    if (!may_mix) return false;
    // Indices that are computed from the rank's own extents address its own rows.
    if (node.op.starts_with("Gather") || node.op.starts_with("Scatter")) {
      return !counts_rows_[node.inputs[1]];
    }
    // Joining batches and parting them again leaves each row as it is.
    return node.op != "Concat" && node.op != "Split";
  }

  const Graph& graph_;
  const Dim batch_;
  const std::set<std::string>& per_rank_;
  const std::vector<bool> needed_;
  const std::vector<bool> settles_a_shape_;
  std::vector<bool> has_rows_;
  std::vector<bool> counts_rows_;  // The size of the rank's batch, or positions in it.
  std::vector<bool> lists_rows_;   // Each row's own position.
  Crossings crossings_;
};

void SubstituteInInputs(Graph& graph, const std::function<Dim(const Dim&)>& replace) {
  for (ValueId id : graph.inputs) {
    std::optional<Dims>& shape = graph.values[id].facts.shape;
    if (!shape) continue;
    for (Dim& dim : *shape) dim = dim.Substitute(replace);
  }
}

// An extent of the inputs that is broadcast against the batch, and so is the batch by another name.
std::optional<Dim> FindAlias(const Graph& graph, const Dim& batch) {
  for (ValueId id : graph.inputs) {
    for (const Dim& dim : graph.facts(id).shape.value_or(Dims())) {
      if (!dim.is_variable() || dim == batch) continue;
      const Dim both = Dim::Broadcast(batch, dim);
      const auto has_both = [&](const Value& value) {
        return value.facts.shape && std::ranges::count(*value.facts.shape, both) > 0;
      };
      if (std::ranges::any_of(graph.values, has_both)) return dim;
    }
  }
  return std::nullopt;
}

// Infers the graph with one symbol for the batch, and no unknown extent in its inputs.
absl::Status InferWithOneBatch(Graph& graph, std::span<const ValueId> batched) {
  int named = 0;
  std::vector<Dim> firsts;
  for (ValueId id : batched) firsts.push_back(DimsOf(graph, id)[0]);
  for (ValueId id : graph.inputs) {
    std::optional<Dims>& shape = graph.values[id].facts.shape;
    const bool is_batched = std::ranges::count(batched, id) > 0;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      Dim& dim = (*shape)[axis];
      const bool is_first = std::ranges::count(firsts, dim) > 0;
      if (dim.is_number()) continue;
      if (is_batched ? axis == 0 : is_first) {
        dim = Dim::Symbol("$batch");
      } else if (dim.HasUnknown()) {
        dim = Dim::Symbol(absl::StrCat("$extent", named++));
      }
    }
  }
  // Exporters write the number of elements as the product of a shape.
  const auto follow_product = [&](const Node& node) {
    Facts& result = graph.values[node.outputs[0]].facts;
    if (node.op == "ReduceProd" && IsOneNumber(result)) {
      if (const std::optional<Dims>& factors = graph.facts(node.inputs[0]).elements) {
        result.elements = Dims{Product(*factors)};
      }
    }
    return absl::OkStatus();
  };
  for (;;) {
    BRAID_RETURN_IF_ERROR(InferGraph(graph, follow_product));
    const Dim batch = DimsOf(graph, batched[0])[0];
    const std::optional<Dim> alias = batch.is_number() ? std::nullopt : FindAlias(graph, batch);
    if (!alias) return absl::OkStatus();
    SubstituteInInputs(graph, [&](const Dim& dim) { return dim == *alias ? batch : dim; });
  }
}

}  // namespace

absl::Status CannotCombine(const Node& node, std::string_view why) {
  return Unsupported(node.Label(), ": several ranks cannot give this loss as one rank would: ", why,
                     ". Train on one rank, or make the loss a sum of each rank's own terms and "
                     "name their number in TrainOptions::count");
}

bool IsSumOrExtreme(const Node& node) {
  return node.custom == nullptr && (node.op == "ReduceSum" || node.op == "ReduceMean" ||
                                    node.op == "ReduceMax" || node.op == "ReduceMin");
}

bool IsOneNumber(const Facts& facts) { return facts.shape && Product(*facts.shape) == 1; }

void MarkThoseThatMeetRows(const Graph& graph, const std::vector<bool>& needed,
                           const std::vector<bool>& own, Crossings& crossings) {
  std::vector<bool> meets(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!AnyMarked(node.outputs, needed)) continue;
    const std::vector<ValueId> operands = ElementInputs(node);
    if (AnyMarked(node.outputs, meets) || AnyMarked(node.outputs, own) ||
        AnyMarked(operands, own)) {
      for (ValueId id : operands) meets[id] = true;
    }
  }
  for (auto& [index, crossing] : crossings) {
    crossing.meets_rows = meets[graph.nodes[index].outputs[0]];
  }
}

absl::StatusOr<Crossings> FindCrossings(const Graph& graph, ValueId loss,
                                        std::span<const std::string> batched,
                                        const std::set<std::string>& per_rank) {
  std::vector<ValueId> inputs = graph.inputs;
  std::erase_if(
      inputs, [&](ValueId id) { return std::ranges::count(batched, graph.values[id].name) == 0; });
  if (inputs.empty()) return FindCrossingsOfFixedBatch(graph, loss, inputs, 1);
  Graph named = graph;
  BRAID_RETURN_IF_ERROR(InferWithOneBatch(named, inputs));
  const Dim batch = DimsOf(named, inputs[0])[0];
  if (batch.is_number()) return FindCrossingsOfFixedBatch(named, loss, inputs, batch.number());
  return SymbolicBatch(named, loss, batch, per_rank).Run();
}

}  // namespace braid::engine
