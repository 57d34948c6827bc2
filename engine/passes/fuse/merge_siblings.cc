// Products of one value by several constant matrices become one product by those matrices side by
// side, and a Split, which is a view.

#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

// A product, with as much of its epilogue as the merged one can have.
struct Sibling {
  const Node* product = nullptr;
  const Node* last = nullptr;
  ValueId bias = kNoValue;
  const Node* activation = nullptr;
};

// Vectors or matrices along their last axis. It takes memory only while it is read.
Tensor SideBySide(const std::vector<Tensor>& parts) {
  Shape shape = ToShape(parts[0].shape());
  const int64_t rows = shape.size() == 2 ? shape[0] : 1;
  shape.back() = 0;
  for (const Tensor& part : parts) shape.back() += part.shape().back();
  const int64_t stride = shape.back() * DTypeSize(parts[0].dtype());
  const auto is_stored_alike = [&](const Tensor& part) {
    return StoredType(part) == StoredType(parts[0]);
  };
  const DType stored =
      std::ranges::all_of(parts, is_stored_alike) ? StoredType(parts[0]) : parts[0].dtype();
  const auto fill = [=](std::byte* to) -> absl::Status {
    for (const Tensor& part : parts) {
      BRAID_ASSIGN_OR_RETURN(const auto from, HoldElements(part));
      const int64_t width = part.bytes() / rows;
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(to + row * stride, from.get() + row * width, width);
      }
      to += width;
    }
    return absl::OkStatus();
  };
  return DeferTensor(parts[0].dtype(), shape, fill, stored);
}

class SiblingMerger {
 public:
  SiblingMerger(Graph& graph, int64_t most_bytes)
      : graph_(graph), index_(graph), most_bytes_(most_bytes), readers_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (ValueId id : node.inputs) {
        if (id != kNoValue && index_.Uses(id) == 1) readers_[id] = &node;
      }
    }
  }

  absl::Status Run() {
    std::map<const Node*, std::vector<Node>> replacements;
    for (const std::vector<Sibling>& family : FindFamilies()) {
      if (family.size() < 2) continue;
      for (const Sibling& sibling : family) {
        const Node* node = sibling.product;
        for (; node != sibling.last; node = Reader(*node)) replacements.try_emplace(node);
        replacements.try_emplace(node);
      }
      replacements[family[0].product] = Merge(family);
    }
    if (replacements.empty()) return absl::OkStatus();
    std::vector<Node> nodes;
    for (Node& node : graph_.nodes) {
      if (const auto found = replacements.find(&node); found != replacements.end()) {
        std::ranges::move(found->second, std::back_inserter(nodes));
      } else {
        nodes.push_back(std::move(node));
      }
    }
    graph_.nodes = std::move(nodes);
    RemoveDead(graph_);
    return InferGraph(graph_);
  }

 private:
  const Node* Reader(const Node& node) const { return readers_[node.outputs[0]]; }
  const Tensor& Weights(const Sibling& sibling) const {
    return graph_.facts(sibling.product->inputs[1]).constant;
  }

  std::optional<Sibling> Match(const Node& node) const {
    if (node.op != "MatMul") return std::nullopt;
    Sibling sibling{&node, &node};
    const Tensor& weights = Weights(sibling);
    const std::optional<Dims>& shape = graph_.facts(node.inputs[0]).shape;
    if (!weights.has_value() || weights.shape().size() != 2 || weights.size() == 0 ||
        !IsFloat(weights.dtype()) || !shape || shape->size() < 2) {
      return std::nullopt;
    }
    const Node* next = Reader(node);
    if (next != nullptr && next->op == "Add") {
      sibling.bias = next->inputs[next->inputs[0] == node.outputs[0] ? 1 : 0];
      const Tensor& bias = graph_.facts(sibling.bias).constant;
      if (!bias.has_value() || bias.shape().size() != 1 || bias.size() != weights.shape()[1]) {
        return std::nullopt;
      }
      sibling.last = std::exchange(next, Reader(*next));
    }
    // A residual gains more from the epilogue.
    if (next != nullptr && next->op == "Add") return std::nullopt;
    if (next != nullptr && HasTrait(*next, Schema::kEpilogue))
      sibling.last = sibling.activation = next;
    return sibling;
  }

  std::vector<std::vector<Sibling>> FindFamilies() const {
    struct Open {
      size_t family = 0;
      int64_t bytes = 0;
    };
    std::vector<std::vector<Sibling>> families;
    std::map<std::tuple<ValueId, bool, std::string>, Open> open;
    for (const Node& node : graph_.nodes) {
      const std::optional<Sibling> sibling = Match(node);
      if (!sibling || Weights(*sibling).bytes() > most_bytes_) continue;
      std::string activation;
      if (const Node* last = sibling->activation) {
        activation = last->op + (last->Has("approximate") ? last->String("approximate") : "");
      }
      Open& entry = open[{node.inputs[0], sibling->bias != kNoValue, activation}];
      if (entry.bytes == 0 || entry.bytes + Weights(*sibling).bytes() > most_bytes_) {
        entry = {families.size()};
        families.emplace_back();
      }
      entry.bytes += Weights(*sibling).bytes();
      families[entry.family].push_back(*sibling);
    }
    return families;
  }

  // Layers that share weights share this too.
  ValueId Join(const std::vector<ValueId>& ids) {
    if (const auto known = joined_.find(ids); known != joined_.end()) return known->second;
    std::vector<Tensor> parts;
    parts.reserve(ids.size());
    for (ValueId id : ids) parts.push_back(graph_.facts(id).constant);
    const std::string name = graph_.values[ids[0]].name + "/merged";
    return joined_[ids] = graph_.AddConstant(name, SideBySide(parts));
  }

  std::vector<Node> Merge(const std::vector<Sibling>& family) {
    std::vector<ValueId> weights;
    std::vector<ValueId> biases;
    Shape widths;
    const Node& first = *family[0].product;
    Node split{first.name, "Split", {}, {}, {{"axis", int64_t{-1}}}};
    for (const Sibling& sibling : family) {
      weights.push_back(sibling.product->inputs[1]);
      biases.push_back(sibling.bias);
      widths.push_back(Weights(sibling).shape()[1]);
      split.outputs.push_back(sibling.last->outputs[0]);
    }
    std::vector<Node> nodes;
    const auto add = [&](Node node) {
      node.outputs = {graph_.AddValue(absl::StrCat(first.name, "/merged/", node.op))};
      return nodes.emplace_back(std::move(node)).outputs[0];
    };
    ValueId result = add({first.name, "MatMul", {first.inputs[0], Join(weights)}, {}});
    if (biases[0] != kNoValue) result = add({first.name, "Add", {result, Join(biases)}, {}});
    if (const Node* activation = family[0].activation) {
      result = add({activation->name, activation->op, {result}, {}, activation->attributes});
    }
    split.inputs = {result, graph_.AddConstant(first.name + "/widths", IntsTensor(widths))};
    nodes.push_back(std::move(split));
    return nodes;
  }

  Graph& graph_;
  const GraphIndex index_;
  const int64_t most_bytes_;
  std::vector<const Node*> readers_;  // By value, if nothing else needs it.
  std::map<std::vector<ValueId>, ValueId> joined_;
};

}  // namespace

absl::Status MergeSiblings(Graph& graph, int64_t most_bytes) {
  return SiblingMerger(graph, most_bytes).Run();
}

}  // namespace braid::engine
