#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/partition/shard.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

// Adds the inputs whose first extent is open, and turns out to be that of the batch.
std::vector<int> WithLookalikes(std::vector<int> batched, const Graph& model,
                                ShapeProgram& shapes) {
  const std::vector<bool> settles_a_shape = FindShapeSources(model);
  const Dim& batch = shapes.input_shape(batched[0])[0];
  for (int i = 0; i < std::ssize(model.inputs); ++i) {
    const std::optional<Dims>& declared = model.facts(model.inputs[i]).shape;
    const Dims& shape = shapes.input_shape(i);
    if (shape.empty() || settles_a_shape[model.inputs[i]]) continue;
    if ((!declared || !declared->front().is_number()) && std::ranges::count(batched, i) == 0 &&
        shapes.guards().Equal(shape[0], batch)) {
      batched.push_back(i);
    }
  }
  return batched;
}

// Where the rows of the batch lie in each value, and how they pass through each node. Values that
// have no cut are computed whole by every rank.
class Rows {
 public:
  explicit Rows(const Graph& graph)
      : graph_(graph),
        cuts_(graph.values.size()),
        bookkeeping_(graph.values.size()),
        passages_(graph.nodes.size()),
        gathers_(graph.nodes.size()) {}

  // Where shapes are not numbers, it lets pass what they leave in doubt.
  absl::Status Follow(const std::vector<int>& batched) {
    for (int position : batched) {
      const ValueId id = graph_.inputs[position];
      const Facts& facts = graph_.facts(id);
      if (!facts.shape || facts.shape->empty()) continue;
      batch_ = facts.shape->front();
      cuts_[id] = Sharding{0, {batch_}};
      bookkeeping_[id] = !IsFloat(facts.dtype);
    }
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      BRAID_RETURN_IF_ERROR(Visit(index));
    }
    return CheckStates();
  }

  // Whether Follow has let something pass that numbers might have settled.
  bool has_doubts() const { return has_doubts_; }
  const Dim& batch() const { return batch_; }
  const std::optional<Sharding>& cut(ValueId id) const { return cuts_[id]; }
  const std::optional<Passage>& passage(size_t node) const { return passages_[node]; }
  // Whether the node needs all the rows, though nothing shows that it mixes them.
  bool gathers(size_t node) const { return gathers_[node]; }

 private:
  static absl::Status Refuse(const std::string& label, std::string_view why) {
    return Invalid(label, ": cannot split the batch, whose rows must be independent: ", why);
  }

  absl::StatusOr<Passage> Pass(const Node& node, int first, const Sharding& cut) const {
    BRAID_ASSIGN_OR_RETURN(Passage passage, Forward(graph_, node, first, cut));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.HasInput(i)) continue;
      const std::optional<Sharding>& held = cuts_[node.inputs[i]];
      if (held && held != passage.inputs[i]) return Invalid("it combines each with the others");
    }
    if (!Quotient(passage.outputs[0].value().period(), batch_)) {
      return absl::UnknownError("it does not keep them along one axis");
    }
    return passage;
  }

  bool IsCertain(const Node& node, const absl::Status& failure) const {
    if (!absl::IsUnknown(failure)) return true;
    const auto numbers = [&](ValueId id) {
      return id == kNoValue || (graph_.facts(id).shape && ToNumbers(DimsOf(graph_, id)));
    };
    return batch_ != 1 && !NeedsDecompositionToShard(graph_, node) &&
           std::ranges::all_of(node.inputs, numbers) && std::ranges::all_of(node.outputs, numbers);
  }

  absl::Status Visit(size_t index) {
    const Node& node = graph_.nodes[index];
    const Schema& schema = SchemaOf(node);
    const auto is_cut = [&](ValueId id) { return id != kNoValue && cuts_[id]; };
    const auto first = std::ranges::find_if(node.inputs, is_cut);
    if (first == node.inputs.end() || schema.kind == Schema::kShapeOnly) return absl::OkStatus();
    const bool bookkeeping = std::ranges::all_of(
        node.inputs, [&](ValueId id) { return !is_cut(id) || bookkeeping_[id]; });
    absl::StatusOr<Passage> passage =
        Pass(node, static_cast<int>(first - node.inputs.begin()), cuts_[*first].value());
    if (!passage.ok()) {
      // Exporters move masks and indices about in ways that only seem to mix rows.
      const bool computes = schema.kind == Schema::kKernel && !schema.picks_elements;
      if (bookkeeping && !(computes && absl::IsInvalidArgument(passage.status()))) {
        return absl::OkStatus();
      }
      // With indices of its own, each row may well pick from itself, as in pooling its last token.
      if (absl::IsUnimplemented(passage.status()) ||
          (schema.picks_elements && node.inputs.size() > 1 && is_cut(node.inputs[1]))) {
        gathers_[index] = true;
        return absl::OkStatus();
      }
      if (IsCertain(node, passage.status()))
        return Refuse(node.Label(), passage.status().message());
      has_doubts_ = true;
      return absl::OkStatus();
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.HasOutput(i)) continue;
      cuts_[node.outputs[i]] = passage->outputs[i];
      bookkeeping_[node.outputs[i]] = bookkeeping && !IsFloat(graph_.facts(node.outputs[i]).dtype);
    }
    passages_[index] = *std::move(passage);
    return absl::OkStatus();
  }

  absl::Status CheckStates() const {
    for (const Graph::State& state : graph_.states) {
      if (state.next == kNoValue || !cuts_[state.next]) continue;
      std::string label = absl::StrCat("input \"", graph_.values[state.next].name, "\"");
      for (const Node& node : graph_.nodes) {
        if (std::ranges::count(node.outputs, state.next) > 0) label = node.Label();
      }
      return Refuse(label, absl::StrCat("they are assigned to state \"",
                                        graph_.values[state.value].name, "\""));
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  Dim batch_ = 0;
  Shardings cuts_;
  // Integers and bools that come from the inputs with no floating-point step between.
  std::vector<bool> bookkeeping_;
  std::vector<std::optional<Passage>> passages_;
  std::vector<bool> gathers_;
  bool has_doubts_ = false;
};

// One row shows nothing of how rows meet, so this asks what two would do. It pins the other extents
// only if their symbols leave a doubt.
absl::Status CheckTwoRows(const Graph& graph, const Graph& model, const std::vector<int>& batched,
                          Guards& guards) {
  for (const bool pins : {false, true}) {
    Graph two = model;
    for (int i = 0; i < std::ssize(graph.inputs); ++i) {
      Dims shape = DimsOf(graph, graph.inputs[i]);
      if (pins) shape = ToDims(guards.Pin(shape));
      std::optional<Dims>& declared = two.values[two.inputs[i]].facts.shape;
      if (std::ranges::count(batched, i) > 0 && !shape.empty()) {
        // If the model takes no more rows than one, there is none to keep apart.
        if (declared && declared->front().is_number()) return absl::OkStatus();
        shape[0] = 2;
      }
      declared = std::move(shape);
    }
    if (!InferGraph(two).ok()) break;
    Rows rows(two);
    if (absl::Status status = rows.Follow(batched); pins || (status.ok() && !rows.has_doubts())) {
      return status;
    }
  }
  return absl::OkStatus();
}

// A value with no element has no rows to follow.
absl::Status FoldEmptyValues(Graph& graph, Guards& guards) {
  for (const Node& node : graph.nodes) {
    const ValueId id = node.outputs[0];
    if (node.outputs.size() > 1 || !guards.IsEmpty(DimsOf(graph, id))) continue;
    BRAID_ASSIGN_OR_RETURN(const Tensor empty,
                           AllocateTensor(graph.facts(id).dtype, guards.Pin(DimsOf(graph, id))));
    graph.values[id].facts = Facts::Of(empty);
  }
  RemoveDead(graph);
  return absl::OkStatus();
}

// The whole of a value, from the ranks' shards.
absl::StatusOr<ValueId> WriteGather(NodeWriter& writer, ShardWriter& shard, ValueId id,
                                    const Sharding& cut, const Units& units, int ranks) {
  const std::string stem = writer.graph().values[id].name;
  const Dims whole = DimsOf(writer.graph(), id);
  const Dim period = cut.period();
  const bool repeats = period != whole[cut.axis];
  const auto reshaped = [&](ValueId value, const Dims& shape) {
    if (!repeats) return value;
    return writer.Op(stem, "Reshape", {value, writer.Ints(stem, shape)},
                     {{"allowzero", int64_t{1}}});
  };
  Dims shape = whole;
  shape[cut.axis] = units.Of(period);
  if (repeats) shape.insert(shape.begin() + cut.axis, Dim::FloorDiv(whole[cut.axis], period));
  ValueId own = kNoValue;
  if (units.count == 0) {
    const std::optional<Shape> numbers = ToNumbers(shape);
    BRAID_ASSIGN_OR_RETURN(
        own, writer.Zeros(stem, writer.graph().facts(id).dtype, numbers.value_or(Shape())));
    if (!numbers) own = writer.Op(stem, "Expand", {own, writer.Ints(stem, shape)});
  } else {
    BRAID_ASSIGN_OR_RETURN(own, shard.Of(id, cut));
    own = reshaped(own, shape);
  }
  const int axis = cut.axis + (repeats ? 1 : 0);
  return reshaped(writer.AllGather(stem, own, axis, period, units.total.number(), ranks), whole);
}

}  // namespace

// The batch is the first extent that most
// inputs have, where any symbol goes before any number.
std::vector<int> FindBatched(const Graph& model) {
  const std::vector<bool> settles_a_shape = FindShapeSources(model);
  std::vector<std::pair<int, Dim>> firsts;
  for (int i = 0; i < std::ssize(model.inputs); ++i) {
    const std::optional<Dims>& shape = model.facts(model.inputs[i]).shape;
    if (settles_a_shape[model.inputs[i]] || (shape && shape->empty())) continue;
    firsts.emplace_back(i, shape ? shape->front() : Dim::Unknown(-1 - i));
  }
  std::vector<int> best;
  bool best_is_open = false;
  for (const auto& candidate : firsts) {
    std::vector<int> sharing;
    for (const auto& [position, extent] : firsts) {
      if (extent == candidate.second) sharing.push_back(position);
    }
    const bool is_open = !candidate.second.is_number();
    if (std::pair(is_open, sharing.size()) <= std::pair(best_is_open, best.size())) continue;
    best = std::move(sharing);
    best_is_open = is_open;
  }
  return best;
}

absl::Status CheckBatch(const Graph& graph) {
  const std::vector<int> batched = FindBatched(graph);
  if (batched.empty()) return Invalid("cannot split the batch: no input has a first axis to split");
  Rows rows(graph);
  const absl::Status status = rows.Follow(batched);
  // A model for just one row has none to keep apart.
  return rows.batch() == 1 ? absl::OkStatus() : status;
}

void PinBatch(const Graph& model, ShapeProgram& shapes) {
  const std::vector<int> batched = FindBatched(model);
  if (shapes.input_shape(batched[0]).empty()) return;
  for (int input : WithLookalikes(batched, model, shapes)) {
    if (!shapes.input_shape(input).empty()) shapes.PinExtent(input, 0);
  }
}

absl::StatusOr<bool> SplitBatch(Graph& graph, const Graph& model, Share share,
                                ShapeProgram& shapes) {
  const std::vector<int> batched = FindBatched(model);
  const Dims first = shapes.input_shape(batched[0]);
  if (first.empty()) return true;
  if (first[0].number() < 2) {
    BRAID_RETURN_IF_ERROR(CheckTwoRows(graph, model, batched, shapes.guards()));
    return true;
  }

  BRAID_RETURN_IF_ERROR(FoldEmptyValues(graph, shapes.guards()));
  const std::vector<int> more = WithLookalikes(batched, model, shapes);
  Rows rows(graph);
  const absl::Status followed =
      rows.Follow(more != batched && Rows(graph).Follow(more).ok() ? more : batched);
  if ((!followed.ok() || rows.has_doubts()) && shapes.PinInputs()) return false;
  BRAID_RETURN_IF_ERROR(followed);
  const Units units = Units::Deal(rows.batch(), share.rank, share.ranks);
  NodeWriter writer(graph, &shapes);
  ShardWriter shard(writer, units, ShardWriter::kView, "/rows");
  const auto gather = [&](ValueId& id) -> absl::Status {
    if (id == kNoValue || std::ranges::count(graph.inputs, id) > 0) return absl::OkStatus();
    if (const std::optional<Sharding>& cut = rows.cut(id)) {
      BRAID_ASSIGN_OR_RETURN(id, WriteGather(writer, shard, id, *cut, units, share.ranks));
    }
    return absl::OkStatus();
  };
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    Node whole = graph.nodes[index];
    if (rows.gathers(index)) {
      for (ValueId& id : whole.inputs) BRAID_RETURN_IF_ERROR(gather(id));
    }
    // Where the node is cut, this stays only if bookkeeping reads it.
    writer.Add(std::move(whole));
    if (const std::optional<Passage>& passage = rows.passage(index); passage && units.count != 0) {
      BRAID_RETURN_IF_ERROR(shard.Write(graph.nodes[index], *passage).status());
    }
  }
  for (Graph::Output& output : graph.outputs) BRAID_RETURN_IF_ERROR(gather(output.value));
  BRAID_RETURN_IF_ERROR(writer.Finish());
  return true;
}

}  // namespace braid::engine
