#include "engine/generation/decoder.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "engine/core/dtype.h"
#include "engine/graph/bodies.h"
#include "engine/graph/print.h"
#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/pipeline.h"
#include "engine/passes/simplify/draw_counter.h"

namespace braid::engine {
namespace {

Dim PastSymbol() { return Dim::Symbol("past"); }
Dim CountSymbol() { return Dim::Symbol("tokens"); }

bool IsBranchFlag(const Facts& facts) {
  return facts.dtype == kBool && facts.shape && Product(*facts.shape) == 1;
}

absl::Status Unrecognized(const Value& input, std::string_view why) {
  return Unsupported("input \"", input.name, "\" (", FactsToString(input.facts), ") ", why);
}

// The rows of the weights that the input indexes, or 0 if it indexes none.
int64_t RowsIndexedBy(const Graph& graph, ValueId input) {
  std::vector<bool> is_index(graph.values.size());
  std::vector<bool> varies(graph.values.size());
  is_index[input] = true;
  for (ValueId id : graph.inputs) varies[id] = true;
  int64_t rows = 0;
  for (const Node& node : graph.nodes) {
    if (SchemaOf(node).kind == Schema::kShapeOnly) continue;
    const auto reads = [&](const std::vector<bool>& marks) {
      return std::ranges::any_of(node.inputs,
                                 [&](ValueId id) { return id != kNoValue && marks[id]; });
    };
    if (node.op == "Gather" && is_index[node.inputs[1]] && !varies[node.inputs[0]]) {
      const std::optional<Dims>& table = graph.facts(node.inputs[0]).shape;
      if (table && (*table)[node.Int("axis")].is_number())
        rows = std::max(rows, (*table)[node.Int("axis")].number());
    }
    for (ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      is_index[id] = reads(is_index) && !IsFloat(graph.facts(id).dtype);
      varies[id] = reads(varies);
    }
  }
  return rows;
}

// That of what is appended to it, where it declares none.
absl::StatusOr<Dims> PastShape(const Graph& graph, const Cache& cache) {
  const Value& past = graph.values[graph.inputs[cache.input]];
  const Node& join = *std::ranges::find(graph.nodes, graph.outputs[cache.output].value,
                                        [](const Node& node) { return node.outputs[0]; });
  if (SchemaOf(join).kind == Schema::kConcat && join.inputs.size() != 2) {
    return Unrecognized(past, "is joined to more than the new tokens");
  }
  Dims shape = past.facts.shape.value();
  const std::optional<Dims>& added = graph.facts(join.inputs[1]).shape;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].is_number() && added) shape[axis] = (*added)[axis];
    if (axis == cache.axis) {
      shape[axis] = PastSymbol();
    } else if (!shape[axis].is_number() || shape[axis].number() == 0) {
      return Unrecognized(past, "must have fixed heads of a fixed size");
    }
  }
  return shape;
}

void TraceSources(Decoder& decoder) {
  using Source = Decoder::Source;
  const Graph& graph = decoder.graph;
  decoder.sources.assign(graph.values.size(), Source::kWeights);
  decoder.producers.assign(graph.values.size(), -1);
  for (ValueId id : graph.inputs) {
    decoder.sources[id] =
        id == decoder.mask || id == decoder.positions ? Source::kPositions : Source::kTokens;
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    Source source = Source::kWeights;
    for (ValueId id : node.inputs) {
      if (id != kNoValue) source = std::max(source, decoder.sources[id]);
    }
    if (source == Source::kExtents) source = Source::kPositions;
    for (ValueId id : node.outputs) {
      if (id == kNoValue || graph.IsConstant(id)) continue;
      decoder.producers[id] = index;
      const bool is_followed = Lengths{1, 1}.Of(graph.facts(id).elements).has_value();
      decoder.sources[id] = is_followed ? Source::kExtents : source;
    }
  }
}

}  // namespace

std::optional<int64_t> Lengths::Of(const Dim& extent) const {
  if (extent.is_number()) return extent.number();
  const Dim number = extent.Substitute([&](const Dim& symbol) {
    return symbol == PastSymbol() ? Dim(past) : symbol == CountSymbol() ? Dim(count) : symbol;
  });
  return number.is_number() ? std::optional(number.number()) : std::nullopt;
}

std::optional<Shape> Lengths::Of(const std::optional<Dims>& shape) const {
  if (!shape) return std::nullopt;
  Shape numbers;
  for (const Dim& extent : *shape) {
    const std::optional<int64_t> number = Of(extent);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

std::optional<int64_t> Decoder::TokenAxis(ValueId id) const {
  const std::optional<Shape> few = Lengths{0, 2}.Of(graph.facts(id).shape);
  std::optional<Shape> more = Lengths{4, 3}.Of(graph.facts(id).shape);
  if (!few || !more) return std::nullopt;
  const int64_t axis = std::ranges::mismatch(*few, *more).in1 - few->begin();
  if (axis == std::ssize(*few) || std::exchange((*more)[axis], 2) != 3 || few != more)
    return std::nullopt;
  return axis;
}

absl::StatusOr<DecoderReader> DecoderReader::Create(const Graph& source, const Evaluator& evaluate,
                                                    const Target& target) {
  if (!source.states.empty()) return Unsupported("the graph has state of its own");
  if (const auto ranked = std::ranges::find_if(source.nodes, Communicates);
      ranked != source.nodes.end()) {
    return Unsupported(ranked->Label(), ": the graph is written for several ranks");
  }
  DecoderReader reader(source, evaluate, target);
  reader.is_merged_ = std::ranges::any_of(
      source.inputs, [&](ValueId id) { return IsBranchFlag(source.facts(id)); });
  BRAID_ASSIGN_OR_RETURN(reader.graph_, reader.Branch(/*has_past=*/true));
  BRAID_RETURN_IF_ERROR(reader.Settle(reader.graph_));
  BRAID_RETURN_IF_ERROR(reader.FindRoles());
  return reader;
}

// For one conversation. No other extent is assumed to equal another, whatever their names are.
absl::StatusOr<Graph> DecoderReader::Branch(bool has_past) const {
  Graph graph = source_;
  graph.names_are_hints = false;
  graph.defaulted_inputs.clear();
  int64_t unknowns = 0;
  for (ValueId id : std::exchange(graph.inputs, {})) {
    Facts& facts = graph.values[id].facts;
    if (IsBranchFlag(facts)) {
      BRAID_ASSIGN_OR_RETURN(const Tensor flag,
                             FromPublic(Tensor::FromValues<bool>(
                                 std::vector<int64_t>(facts.shape->size(), 1), {has_past})));
      facts = Facts::Of(flag);
      continue;
    }
    if (!facts.shape || facts.shape->size() < 2) {
      return Unrecognized(graph.values[id], "is not token ids, a mask, position ids or a KV cache");
    }
    for (Dim& extent : *facts.shape) {
      if (!extent.is_number())
        extent = &extent == facts.shape->data() ? 1 : Dim::Unknown(++unknowns);
    }
    graph.inputs.push_back(id);
  }
  return graph;
}

absl::Status DecoderReader::Settle(Graph& graph) const {
  BRAID_RETURN_IF_ERROR(InferGraph(graph));
  const size_t inputs = graph.inputs.size();
  BRAID_RETURN_IF_ERROR(AttachDrawCounter(graph, {}));
  if (graph.inputs.size() != inputs) return Unsupported("the graph draws random numbers");
  return SimplifyModel(graph, evaluate_, target_);
}

absl::Status DecoderReader::FindRoles() {
  const std::vector<Cache> caches = FindCaches(graph_);
  if (caches.empty()) {
    return Unsupported(
        "found no KV cache: no output is an input with new tokens appended. Export the model with "
        "its past keys and values");
  }
  while (std::ranges::count(caches, logits_, &Cache::output) > 0) ++logits_;
  const std::optional<Dims> logits = logits_ < std::ssize(graph_.outputs)
                                         ? graph_.facts(graph_.outputs[logits_].value).shape
                                         : std::nullopt;
  if (!logits || logits->empty() || !logits->back().is_number() ||
      !IsFloat(graph_.facts(graph_.outputs[logits_].value).dtype)) {
    return Unsupported(
        "found no logits: the first output beside the KV cache must be floats, with a fixed last "
        "extent");
  }
  const auto input = [&](int index) -> const Value& { return graph_.values[graph_.inputs[index]]; };
  std::vector<int> candidates;
  for (int index = 0; index < std::ssize(graph_.inputs); ++index) {
    if (std::ranges::count(caches, index, &Cache::input) > 0) continue;
    const Dims& shape = input(index).facts.shape.value();
    if (shape.size() != 2 || shape[0] != 1 || others_.size() == 3) {
      return Unrecognized(input(index),
                          "is not token ids, a mask, position ids or a KV cache, for a batch of 1");
    }
    others_.push_back(index);
    if (RowsIndexedBy(graph_, graph_.inputs[index]) == logits->back().number())
      candidates.push_back(index);
  }
  // A table of positions may be as long as the vocabulary.
  if (candidates.size() > 1)
    std::erase_if(candidates,
                  [&](int index) { return absl::StrContains(input(index).name, "pos"); });
  if (candidates.size() != 1) {
    return Unsupported("found no token ids: exactly one input must index a table of ",
                       logits->back().number(), " rows, as output \"", graph_.outputs[logits_].name,
                       "\" has logits");
  }
  ids_ = candidates[0];
  std::erase(others_, ids_);
  return absl::OkStatus();
}

absl::StatusOr<Decoder> DecoderReader::Read(int reading) const {
  Graph graph = graph_;
  const auto shape_of = [&](int input) -> std::optional<Dims>& {
    return graph.values[graph.inputs[input]].facts.shape;
  };
  // -1 stands for none.
  int mask = others_.empty() ? -1 : others_[0];
  int positions = others_.size() < 2 ? -1 : others_[1];
  const bool looks_swapped =
      mask >= 0 && absl::StrContains(graph.values[graph.inputs[mask]].name, "pos");
  if (looks_swapped != (reading == 1)) std::swap(mask, positions);
  for (const Cache& cache : FindCaches(graph_)) {
    BRAID_ASSIGN_OR_RETURN(shape_of(cache.input), PastShape(graph_, cache));
  }
  shape_of(ids_) = {1, CountSymbol()};
  if (positions >= 0) shape_of(positions) = {1, CountSymbol()};
  if (mask >= 0) shape_of(mask) = {1, PastSymbol() + CountSymbol()};
  const Graph bound = InputsOf(graph);
  BRAID_RETURN_IF_ERROR(Settle(graph));
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    if (shape_of(input) != bound.facts(bound.inputs[input]).shape) {
      return Unrecognized(graph.values[graph.inputs[input]], "must take any number of tokens");
    }
  }
  Decoder decoder{.ids = graph.inputs[ids_],
                  .mask = mask >= 0 ? graph.inputs[mask] : kNoValue,
                  .positions = positions >= 0 ? graph.inputs[positions] : kNoValue,
                  .logits = graph.outputs[logits_].value,
                  .caches = FindCaches(graph)};
  decoder.vocabulary = graph.facts(decoder.logits).shape.value().back().number();
  decoder.graph = std::move(graph);
  TraceSources(decoder);
  return decoder;
}

absl::StatusOr<Decoder> DecoderReader::ReadPromptBranch(const Decoder& further) const {
  Decoder decoder;
  BRAID_ASSIGN_OR_RETURN(decoder.graph, Branch(/*has_past=*/false));
  Graph& graph = decoder.graph;
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    Dims shape = further.graph.facts(further.graph.inputs[input]).shape.value();
    for (Dim& extent : shape) {
      extent =
          extent.Substitute([](const Dim& symbol) { return symbol == PastSymbol() ? 0 : symbol; });
    }
    graph.values[graph.inputs[input]].facts.shape = shape;
  }
  BRAID_RETURN_IF_ERROR(Settle(graph));
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    for (ValueId Decoder::* role : {&Decoder::ids, &Decoder::mask, &Decoder::positions}) {
      if (further.*role == further.graph.inputs[input]) decoder.*role = graph.inputs[input];
    }
  }
  TraceSources(decoder);
  return decoder;
}

}  // namespace braid::engine
