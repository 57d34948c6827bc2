#include "engine/generation/attention_layers.h"

#include <algorithm>
#include <optional>
#include <set>

#include "engine/generation/probe.h"
#include "engine/graph/print.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/ranges.h"

namespace braid::engine {
namespace {

class LayerFinder {
 public:
  explicit LayerFinder(const Decoder& decoder)
      : decoder_(decoder), graph_(decoder.graph), origins_(graph_.values.size()) {
    for (const Cache& cache : decoder.caches) origins_[graph_.inputs[cache.input]] = &cache;
  }

  absl::StatusOr<std::vector<AttentionLayer>> Run() {
    std::vector<AttentionLayer> layers;
    for (const Node& node : graph_.nodes) {
      std::vector<const Cache*> read;
      for (ValueId id : node.inputs) {
        if (OriginOf(id) != nullptr && std::ranges::count(read, OriginOf(id)) == 0)
          read.push_back(OriginOf(id));
      }
      if (read.empty() || SchemaOf(node).kind == Schema::kShapeOnly) continue;
      if (read.size() == 2 && IsAny(node, {"MatMul", "FusedAttention"})) {
        BRAID_ASSIGN_OR_RETURN(layers.emplace_back(), ReadLayer(node, *read[0], *read[1]));
        continue;
      }
      if (read.size() > 1 || !MayBePartOfAttention(node, *read[0])) {
        return Unsupported(node.Label(),
                           ": did not recognize it as part of attention, though it depends on \"",
                           NameOf(*read[0]), "\"");
      }
      for (ValueId id : node.outputs) {
        if (id != kNoValue) origins_[id] = read[0];
      }
    }
    if (const Cache* cache = OriginOf(decoder_.logits)) {
      return Unsupported("\"", NameOf(*cache),
                         "\" reaches the logits by another way than attention");
    }
    if (layers.empty()) return Unsupported("found no attention that reads the KV cache");
    return layers;
  }

 private:
  const Cache* OriginOf(ValueId id) const { return id != kNoValue ? origins_[id] : nullptr; }
  const std::string& NameOf(const Cache& cache) const {
    return graph_.values[graph_.inputs[cache.input]].name;
  }
  const Node& JoinOf(const Cache& cache) const {
    return *decoder_.Producer(graph_.outputs[cache.output].value);
  }

  // These move elements, scale them by a number, mask them or take their softmax. With nothing
  // else, a few runs show what the whole computes.
  bool MayBePartOfAttention(const Node& node, const Cache& cache) const {
    if (IsAny(node, {"Mul", "Div"})) return FactorOf(node).has_value();
    return &node == &JoinOf(cache) || SchemaOf(node).kind == Schema::kView ||
           IsAny(node, {"Cast", "Gather", "MatMul", "Add", "Max", "Where", "IsNaN", "Softmax"});
  }

  std::optional<double> FactorOf(const Node& node) const {
    const int side = OriginOf(node.inputs[0]) != nullptr ? 1 : 0;
    const Tensor& number = graph_.facts(node.inputs[side]).constant;
    if (!number.has_value() || number.size() != 1 || (node.op == "Div" && side == 0))
      return std::nullopt;
    return node.op == "Div" ? 1 / ReadReals(number)[0] : ReadReals(number)[0];
  }

  // With `size`, or else with the last of its other extents for that.
  absl::StatusOr<AttentionLayer::Heads> HeadsOf(ValueId id, int64_t size = 0) const {
    const std::optional<int64_t> axis = decoder_.TokenAxis(id);
    Shape shape = Lengths{0, 1}.Of(graph_.facts(id).shape).value_or(Shape());
    if (axis) shape.erase(shape.begin() + *axis);
    if (size == 0 && !shape.empty()) size = shape.back();
    if (!axis || size == 0 || ElementCount(shape) == 0 || ElementCount(shape) % size != 0) {
      return Unsupported("did not recognize \"", graph_.values[id].name, "\" (",
                         FactsToString(graph_.facts(id)), ") as heads for each token");
    }
    return AttentionLayer::Heads{id, *axis, ElementCount(shape) / size, size};
  }

  absl::StatusOr<AttentionLayer> ReadLayer(const Node& last, const Cache& keys,
                                           const Cache& values) const {
    AttentionLayer layer{.last = &last, .key_cache = keys, .value_cache = values};
    if (last.Has("scale")) layer.scale = last.Float("scale");
    std::set<ValueId> queries;
    std::set<const Node*> seen = {&JoinOf(keys), &JoinOf(values), nullptr};
    for (std::vector<const Node*> open = {&last}; !open.empty();) {
      const Node* const node = open.back();
      open.pop_back();
      if (!seen.insert(node).second) continue;
      if (IsAny(*node, {"Mul", "Div"})) layer.scale *= FactorOf(*node).value();
      for (ValueId id : node->inputs) {
        if (OriginOf(id) != nullptr) {
          open.push_back(decoder_.Producer(id));
        } else if (id != kNoValue && decoder_.sources[id] == Decoder::Source::kTokens) {
          queries.insert(id);
        }
      }
    }
    if (queries.size() != 1) {
      return Unsupported(last.Label(), ": its attention reads ", queries.size(),
                         " values that depend on tokens, beside keys and values");
    }
    BRAID_ASSIGN_OR_RETURN(layer.key, HeadsOf(JoinOf(keys).inputs[1]));
    BRAID_ASSIGN_OR_RETURN(layer.value, HeadsOf(JoinOf(values).inputs[1]));
    BRAID_ASSIGN_OR_RETURN(layer.query, HeadsOf(*queries.begin(), layer.key.size));
    BRAID_ASSIGN_OR_RETURN(layer.result, HeadsOf(last.outputs[0], layer.value.size));
    if (layer.key.heads != layer.value.heads || layer.query.heads != layer.result.heads ||
        layer.query.heads % layer.key.heads != 0) {
      return Unsupported(last.Label(), ": its heads do not form groups");
    }
    return layer;
  }

  const Decoder& decoder_;
  const Graph& graph_;
  std::vector<const Cache*> origins_;  // By value, the cache whose elements it depends on.
};

}  // namespace

absl::StatusOr<std::vector<AttentionLayer>> FindAttentionLayers(const Decoder& decoder) {
  return LayerFinder(decoder).Run();
}

}  // namespace braid::engine
