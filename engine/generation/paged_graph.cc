#include "engine/generation/paged_graph.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/generation/attention_check.h"
#include "engine/generation/position_tables.h"
#include "engine/generation/token_independence.h"
#include "engine/ops/fused_operands.h"
#include "engine/ops/generation.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

using Source = Decoder::Source;

// Kernels read values by whole vectors.
int64_t ValueStride(const AttentionLayer& layer) { return (layer.value.size + 15) / 16 * 16; }

int64_t ElementsInBlock(const AttentionLayer& layer) {
  return kBlockTokens * layer.key.heads * (layer.key.size + ValueStride(layer));
}

// One range for a whole step would make each conversation's rounding depend on its neighbours.
void QuantizeEachToken(Decoder& decoder) {
  using Q = QuantizedOperand;
  for (Node& node : decoder.graph.nodes) {
    if (node.op != "QuantizedMatMul" || !node.HasInput(Q::kAZero)) continue;
    const Node* const source = decoder.Producer(node.inputs[Q::kA]);
    if (source == nullptr || source->op != "DynamicQuantizeLinear" ||
        source->outputs !=
            std::vector{node.inputs[Q::kA], node.inputs[Q::kAScale], node.inputs[Q::kAZero]}) {
      continue;
    }
    node.inputs[Q::kA] = source->inputs[0];
    node.inputs[Q::kAScale] = node.inputs[Q::kAZero] = kNoValue;
    DropOmittedInputs(node);
  }
}

// Writes the step's graph over the decoder's values.
class Pager {
 public:
  Pager(const Decoder& decoder, std::vector<AttentionLayer> layers)
      : decoder_(decoder),
        layers_(std::move(layers)),
        needs_(decoder.graph.nodes.size(), kUnneeded) {
    graph_.values = decoder.graph.values;
    for (const AttentionLayer& layer : layers_) layer_of_[layer.last] = &layer;
    FindNeeds();
  }

  std::span<AttentionLayer> layers() { return layers_; }

  // What the model's own nodes read of positions.
  std::vector<ValueId> PositionValues() const {
    std::vector<ValueId> values;
    ForEachOwnNode([&](const Node& node) {
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        if (SourceOf(node, input) == Source::kPositions) values.push_back(node.inputs[input]);
      }
    });
    return values;
  }

  // Less, if the positions index tables of rotations.
  int64_t WithinRotations(int64_t context) const {
    ForEachOwnNode([&](const Node& node) {
      if (node.op != "FusedRotaryEmbedding" || !node.HasInput(3)) return;
      const std::optional<Shape> table = Lengths{0, 1}.Of(graph_.facts(node.inputs[1]).shape);
      if (table) context = std::min(context, table->front());
    });
    return context;
  }

  absl::StatusOr<Graph> Write(const PositionTables& tables, const PagedGraph& sizes,
                              const GeneratorOptions& options) && {
    AddInputs(sizes, options);
    std::vector<size_t> own;
    for (size_t index = 0; index < needs_.size(); ++index) {
      if (needs_[index] == kUnneeded) continue;
      Node node = decoder_.graph.nodes[index];
      if (const auto layer = layer_of_.find(&decoder_.graph.nodes[index]);
          layer != layer_of_.end()) {
        AddAttention(*layer->second, options.kv_cache_type);
        continue;
      }
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        BRAID_ASSIGN_OR_RETURN(node.inputs[input],
                               Operand(decoder_.graph.nodes[index], input, needs_[index], tables));
      }
      if (decoder_.sources[node.outputs[0]] == Source::kTokens) own.push_back(graph_.nodes.size());
      graph_.nodes.push_back(std::move(node));
    }
    BRAID_ASSIGN_OR_RETURN(const ValueId picked, Picked(decoder_.logits));
    const ValueId logits = Reshaped(Cast(picked, kFloat32), {-1, sizes.vocabulary});
    graph_.outputs = {
        {std::string(PagedGraph::kSampled), Add(kSampleTokensOp, {logits, settings_, seen_})}};
    if (options.logits) graph_.outputs.push_back({std::string(PagedGraph::kLogits), logits});
    BRAID_RETURN_IF_ERROR(InferGraph(graph_));
    BRAID_RETURN_IF_ERROR(CheckTokensStayApart(graph_, own));
    if (decoder_.TokenAxis(decoder_.logits) == std::ssize(graph_.facts(picked).shape.value()) - 1 ||
        graph_.facts(logits).shape.value()[0] != graph_.facts(picks_).shape.value()[0]) {
      return Unsupported("did not recognize one row of logits for each token");
    }
    RemoveDead(graph_);
    return std::move(graph_);
  }

 private:
  // What follows the last attention is needed only for the tokens that are picked.
  enum Need { kUnneeded, kForPicks, kForAll };

  // Extents count as such only where they settle a shape.
  Source SourceOf(const Node& node, int input) const {
    if (!node.HasInput(input)) return Source::kWeights;
    const Source source = decoder_.sources[node.inputs[input]];
    return source == Source::kExtents && std::ranges::count(SchemaOf(node).shape_inputs, input) == 0
               ? Source::kPositions
               : source;
  }

  void ForEachOwnNode(absl::FunctionRef<void(const Node&)> visit) const {
    for (size_t index = 0; index < needs_.size(); ++index) {
      const Node& node = decoder_.graph.nodes[index];
      if (needs_[index] != kUnneeded && !layer_of_.contains(&node)) visit(node);
    }
  }

  void FindNeeds() {
    const auto need = [&](ValueId id, Need how) {
      const Source source = id != kNoValue ? decoder_.sources[id] : Source::kPositions;
      if (source == Source::kPositions || source == Source::kExtents || decoder_.producers[id] < 0)
        return;
      Need& known = needs_[decoder_.producers[id]];
      known = std::max(known, layer_of_.contains(decoder_.Producer(id)) ? kForAll : how);
    };
    need(decoder_.logits, kForPicks);
    for (size_t index = needs_.size(); index-- > 0;) {
      if (needs_[index] == kUnneeded) continue;
      const Node& node = decoder_.graph.nodes[index];
      std::vector<ValueId> inputs = node.inputs;
      if (const auto layer = layer_of_.find(&node); layer != layer_of_.end()) {
        inputs = {layer->second->query.id, layer->second->key.id, layer->second->value.id};
      }
      for (const ValueId id : inputs) need(id, needs_[index]);
    }
  }

  ValueId Add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    const std::string name = absl::StrCat(graph_.values[inputs[0]].name, "/", op);
    const ValueId output = graph_.AddValue(name.substr(0, 200));
    graph_.nodes.push_back({graph_.values[output].name,
                            std::string(op),
                            std::move(inputs),
                            {output},
                            std::move(attributes)});
    return output;
  }
  ValueId Ints(const Shape& values) { return graph_.AddConstant("extents", IntsTensor(values)); }
  ValueId Reshaped(ValueId id, const Shape& shape) { return Add("Reshape", {id, Ints(shape)}); }
  ValueId Cast(ValueId id, DType type) { return Add("Cast", {id}, {{"to", int64_t{type}}}); }
  // Moves one axis, and keeps the order of the others.
  ValueId Moved(ValueId id, int64_t rank, int64_t from, int64_t to) {
    const Shape axes = RowMajorOrder(static_cast<int>(rank));
    std::vector<int64_t> perm(axes.begin(), axes.end());
    perm.erase(perm.begin() + from);
    perm.insert(perm.begin() + to, from);
    return Add("Transpose", {id}, {{"perm", perm}});
  }

  void AddInputs(const PagedGraph& sizes, const GeneratorOptions& options) {
    const auto input = [&](std::string_view name, DType type, Dims shape) {
      return graph_.inputs.emplace_back(
          graph_.AddValue(std::string(name), {type, std::move(shape)}));
    };
    const Dim tokens = Dim::Symbol("tokens");
    const Dim picks = Dim::Symbol("picks");
    const ValueId ids = input(PagedGraph::kIds, kInt64, {tokens});
    positions_ = input(PagedGraph::kPositions, kInt64, {tokens});
    rows_ = input(PagedGraph::kRows, kInt64, {tokens});
    tables_ = input(PagedGraph::kTables, kInt32,
                    {options.max_conversations, (sizes.context + kBlockTokens - 1) / kBlockTokens});
    picks_ = input(PagedGraph::kPicks, kInt64, {picks});
    settings_ = input(PagedGraph::kSettings, kFloat32, {picks, 5});
    seen_ = input(PagedGraph::kSeen, kUInt8, {picks, (sizes.vocabulary + 7) / 8});
    Cast(Reshaped(ids, {1, -1}), graph_.facts(decoder_.ids).dtype);
    graph_.nodes.back().outputs = {decoder_.ids};
    Shape shape = {sizes.blocks, 0};
    for (const AttentionLayer& layer : layers_) shape[1] += ElementsInBlock(layer);
    // As integers, no rewrite of floats touches it.
    const DType bits = options.kv_cache_type == kFloat32 ? kUInt32 : kUInt16;
    cache_ = graph_.AddValue("KV cache", {bits, ToDims(shape)});
    graph_.states.push_back({cache_, TensorAccess::Adopt(bits, shape, nullptr)});
  }

  void AddAttention(const AttentionLayer& layer, DType type) {
    const auto rank = [&](ValueId id) {
      return std::ssize(decoder_.graph.facts(id).shape.value());
    };
    const auto rows_of = [&](const AttentionLayer::Heads& x) {
      return Reshaped(Moved(Cast(x.id, kFloat32), rank(x.id), x.token_axis, 0),
                      {-1, x.heads, x.size});
    };
    Attributes attributes = {{"type", int64_t{type}},
                             {"block_tokens", kBlockTokens},
                             {"offset", offset_},
                             {"kv_heads", layer.key.heads},
                             {"key_size", layer.key.size},
                             {"value_size", layer.value.size},
                             {"value_stride", ValueStride(layer)}};
    offset_ += ElementsInBlock(layer);
    const auto add_step = [&](std::string_view op, std::vector<ValueId> inputs) {
      const ValueId output = graph_.AddValue(absl::StrCat(layer.last->name, "/", op));
      graph_.nodes.push_back(
          {layer.last->name, std::string(op), std::move(inputs), {output}, attributes});
      return output;
    };
    cache_ = add_step(kWriteKvBlocksOp, {cache_, rows_of(layer.key), positions_, rows_, tables_,
                                         rows_of(layer.value)});
    attributes.insert({{"scale", static_cast<float>(layer.scale)}, {"window", layer.window}});
    const ValueId mixed =
        add_step(kPagedAttentionOp, {cache_, rows_of(layer.query), positions_, rows_, tables_});
    const AttentionLayer::Heads& result = layer.result;
    Shape shape = Lengths{0, 1}.Of(graph_.facts(result.id).shape).value();
    shape.erase(shape.begin() + result.token_axis);
    shape.insert(shape.begin(), -1);
    Cast(Moved(Reshaped(mixed, shape), rank(result.id), 0, result.token_axis),
         graph_.facts(result.id).dtype);
    graph_.nodes.back().outputs = {result.id};
  }

  // What a node that is needed so reads in place of its input.
  absl::StatusOr<ValueId> Operand(const Node& node, int input, Need need,
                                  const PositionTables& tables) {
    const ValueId id = node.inputs[input];
    const Source source = SourceOf(node, input);
    if (source == Source::kWeights || (source == Source::kTokens && need == kForAll)) return id;
    if (source == Source::kTokens) return Picked(id);
    if (source == Source::kExtents) return Extents(id, need);
    const size_t index = tables.table_of.at(id);
    const auto [known, is_new] = looked_up_.try_emplace({index, need});
    if (!is_new) return known->second;
    const auto& [elements, axis] = tables.tables[index];
    const ValueId table = graph_.AddConstant(graph_.values[id].name + "/table", elements);
    if (!axis) return known->second = table;
    const ValueId positions = need == kForAll ? positions_ : Add("Gather", {positions_, picks_});
    return known->second = Add("Gather", {table, positions}, {{"axis", *axis}});
  }

  absl::StatusOr<ValueId> Picked(ValueId id) {
    if (decoder_.producers[id] >= 0 && needs_[decoder_.producers[id]] == kForPicks) return id;
    const std::optional<int64_t> axis = decoder_.TokenAxis(id);
    if (!axis)
      return Unsupported("did not recognize an axis of tokens in \"", graph_.values[id].name, "\"");
    const auto [known, is_new] = picked_.try_emplace(id);
    if (is_new) known->second = Add("Gather", {id, picks_}, {{"axis", *axis}});
    return known->second;
  }

  // Each must be linear in the count of tokens, and not depend on the past.
  absl::StatusOr<ValueId> Extents(ValueId id, Need need) {
    const Facts facts = decoder_.graph.facts(id);
    const auto at = [&](int64_t past, int64_t count) {
      return Lengths{past, count}.Of(facts.elements).value();
    };
    Shape slopes = at(0, 3);
    Shape bases = at(0, 2);
    const Shape later = at(2, 5);
    for (size_t i = 0; i < slopes.size(); ++i) {
      slopes[i] -= bases[i];
      bases[i] -= 2 * slopes[i];
      if (later[i] != bases[i] + 5 * slopes[i]) {
        return Unsupported("\"", graph_.values[id].name,
                           "\" makes a shape outside attention depend on the past's length");
      }
    }
    const auto [known, is_new] = extents_.try_emplace({id, need});
    if (!is_new) return known->second;
    const ValueId count = Add("Shape", {need == kForAll ? positions_ : picks_});
    const ValueId list = Add("Add", {Add("Mul", {count, Ints(slopes)}), Ints(bases)});
    return known->second =
               Cast(Reshaped(list, ToNumbers(facts.shape.value()).value()), facts.dtype);
  }

  const Decoder& decoder_;
  std::vector<AttentionLayer> layers_;
  std::map<const Node*, const AttentionLayer*> layer_of_;  // By its last node.
  std::vector<Need> needs_;                                // By node.
  Graph graph_;
  ValueId positions_ = kNoValue;
  ValueId rows_ = kNoValue;
  ValueId tables_ = kNoValue;
  ValueId picks_ = kNoValue;
  ValueId settings_ = kNoValue;
  ValueId seen_ = kNoValue;
  ValueId cache_ = kNoValue;  // As the layers so far have left it.
  int64_t offset_ = 0;        // Of the next layer, in a block.
  std::map<std::pair<size_t, Need>, ValueId> looked_up_;
  std::map<std::pair<ValueId, Need>, ValueId> extents_;
  std::map<ValueId, ValueId> picked_;
};

absl::StatusOr<int64_t> CountBlocks(std::span<const AttentionLayer> layers,
                                    const GeneratorOptions& options) {
  int64_t bytes = 0;
  for (const AttentionLayer& layer : layers)
    bytes += ElementsInBlock(layer) * DTypeSize(options.kv_cache_type);
  if (options.kv_cache_bytes < bytes) {
    return Invalid("kv_cache_bytes is ", options.kv_cache_bytes, ", but a block of ", kBlockTokens,
                   " tokens takes ", bytes);
  }
  return std::min(options.kv_cache_bytes / bytes,
                  (options.kv_cache_tokens + kBlockTokens - 1) / kBlockTokens);
}

absl::StatusOr<PagedGraph> Page(const DecoderReader& reader, int reading,
                                const GeneratorOptions& options,
                                std::span<const Backend> backends) {
  BRAID_ASSIGN_OR_RETURN(Decoder decoder, reader.Read(reading));
  QuantizeEachToken(decoder);
  BRAID_ASSIGN_OR_RETURN(std::vector<AttentionLayer> layers, FindAttentionLayers(decoder));
  PagedGraph paged{.vocabulary = decoder.vocabulary};
  BRAID_ASSIGN_OR_RETURN(paged.blocks, CountBlocks(layers, options));
  const int64_t wanted = std::min(options.max_context, paged.blocks * kBlockTokens);
  Pager pager(decoder, std::move(layers));
  const int64_t tried = pager.WithinRotations(std::max(wanted, kShortestContext));
  if (tried < kShortestContext) return Unsupported("the model takes only ", tried, " positions");
  BRAID_ASSIGN_OR_RETURN(const PositionTables tables,
                         PositionTables::Compute(decoder, backends, pager.PositionValues(), tried));
  paged.context = std::min(wanted, tables.context);
  absl::Status checked =
      CheckAttention(decoder, backends, tables.context, /*on_prompts=*/true, pager.layers());
  // A merged graph's branch for further tokens may have been traced with no causal mask.
  if (!checked.ok() && reader.is_merged()) {
    BRAID_RETURN_IF_ERROR(
        CheckAttention(decoder, backends, tables.context, /*on_prompts=*/false, pager.layers()));
    BRAID_ASSIGN_OR_RETURN(const Decoder prompts, reader.ReadPromptBranch(decoder));
    checked = CheckCausal(prompts, backends);
  }
  BRAID_RETURN_IF_ERROR(checked);
  BRAID_ASSIGN_OR_RETURN(paged.graph, std::move(pager).Write(tables, paged, options));
  return paged;
}

}  // namespace

absl::StatusOr<PagedGraph> PagedGraph::Of(const Graph& source, const GeneratorOptions& options,
                                          const Evaluator& evaluate, const Target& target,
                                          std::span<const Backend> backends) {
  BRAID_ASSIGN_OR_RETURN(const DecoderReader reader,
                         DecoderReader::Create(source, evaluate, target));
  absl::StatusOr<PagedGraph> likelier = Page(reader, 0, options, backends);
  if (likelier.ok() || reader.readings() == 1) return likelier;
  absl::StatusOr<PagedGraph> other = Page(reader, 1, options, backends);
  return other.ok() ? std::move(other) : std::move(likelier);
}

}  // namespace braid::engine
