// Products of one value by several constant matrices, quantized or not, become one product by those
// matrices side by side, and a Split, which is a view.

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/passes/rewrite/weights.h"
#include "engine/passes/shapes/fact_classes.h"

namespace braid::engine {
namespace {

// A product, with as much of its epilogue as the merged one can have.
struct Sibling {
  const Node* product = nullptr;
  const Node* last = nullptr;
  ValueId bias = kNoValue;
  const Node* activation = nullptr;
};

// The axis of an input that runs along the product's columns, if it has one. A scale, a zero point
// or a bias may instead have one element, or further axes of extent 1.
struct ColumnAxis {
  int64_t axis = 0;
  bool is_list = false;
};

std::optional<ColumnAxis> ColumnAxisOf(const Node& product, int input) {
  const auto is = [&](std::string_view name) { return input == OperandIndex(product, name); };
  if (is("bias") || is("b_scale") || is("b_zero")) return ColumnAxis{.is_list = true};
  if (input != 1 && !is("scales") && !is("zeros")) return std::nullopt;
  return ColumnAxis{product.Has("block_size") ? 0 : 1};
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

  int64_t Columns(const Sibling& sibling) const {
    return Weights(sibling).shape()[ColumnAxisOf(*sibling.product, 1).value().axis];
  }

  // Whether all that the product has for each column is constant.
  bool HasConstantColumns(const Sibling& sibling) const {
    const Node& node = *sibling.product;
    for (int input = 1; input < std::ssize(node.inputs); ++input) {
      const std::optional<ColumnAxis> columns = ColumnAxisOf(node, input);
      if (!columns || !node.HasInput(input)) continue;
      const int64_t size = graph_.facts(node.inputs[input]).constant.size();
      if (!graph_.IsConstant(node.inputs[input]) || size == 0) return false;
      if (input == 1 && Weights(sibling).shape().size() != (node.Has("block_size") ? 3 : 2))
        return false;
      if (columns->is_list && size != 1 && size != Columns(sibling)) return false;
    }
    return true;
  }

  std::optional<Sibling> Match(const Node& node) const {
    const bool is_quantized = HasTrait(node, Schema::kQuantized) && !HasTrait(node, Schema::kConv);
    if (node.op != "MatMul" && !is_quantized) return std::nullopt;
    Sibling sibling{&node, &node};
    const Facts& result = graph_.facts(node.outputs[0]);
    if (!HasConstantColumns(sibling) || !IsFloat(result.dtype) || !result.shape ||
        result.shape->size() < 2 || OperandOf(node, "residual") != kNoValue) {
      return std::nullopt;
    }
    const Node* next = Reader(node);
    if (next != nullptr && next->op == "Add") {
      sibling.bias = next->inputs[next->inputs[0] == node.outputs[0] ? 1 : 0];
      const Tensor& bias = graph_.facts(sibling.bias).constant;
      if (!bias.has_value() || bias.shape().size() != 1 || bias.size() != Columns(sibling)) {
        return std::nullopt;
      }
      sibling.last = std::exchange(next, Reader(*next));
    }
    // A residual gains more from the epilogue.
    if (next != nullptr && next->op == "Add") return std::nullopt;
    if (next != nullptr && HasTrait(*next, Schema::kEpilogue))
      sibling.last = sibling.activation = next;
    // So does a quantization, whose scale is the product's own.
    const auto quantizes = [](const Node* reader) {
      return reader != nullptr && IsAny(*reader, {"QuantizeLinear", "Max", "Min"});
    };
    if (OperandIndex(node, "y_scale") >= 0 && quantizes(Reader(*sibling.last))) return std::nullopt;
    return sibling;
  }

  // Equal for the siblings that can be merged.
  std::string KeyOf(const Sibling& sibling) const {
    const Node& node = *sibling.product;
    std::string key = absl::StrCat(node.op, sibling.bias != kNoValue ? "+" : "");
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (!node.HasInput(input)) continue;
      const ValueId id = node.inputs[input];
      absl::StrAppend(&key, " ", input, ":",
                      ColumnAxisOf(node, input) ? std::string(DTypeName(graph_.facts(id).dtype))
                                                : absl::StrCat(id));
    }
    AppendKey(node.attributes, key);
    if (const Node* last = sibling.activation) {
      key += last->op;
      AppendKey(last->attributes, key);
    }
    return key;
  }

  std::vector<std::vector<Sibling>> FindFamilies() const {
    struct Open {
      size_t family = 0;
      int64_t bytes = 0;
    };
    std::vector<std::vector<Sibling>> families;
    std::map<std::string, Open> open;
    for (const Node& node : graph_.nodes) {
      const std::optional<Sibling> sibling = Match(node);
      if (!sibling || Weights(*sibling).bytes() > most_bytes_) continue;
      Open& entry = open[KeyOf(*sibling)];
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
  ValueId Join(const std::vector<ValueId>& ids, const Shape& widths, ColumnAxis columns) {
    const auto [known, is_new] = joined_.try_emplace({ids, widths});
    if (!is_new) return known->second;
    std::vector<Tensor> parts;
    for (size_t i = 0; i < ids.size(); ++i) {
      Tensor& part = parts.emplace_back(graph_.facts(ids[i]).constant);
      if (!columns.is_list) continue;
      part = ViewedTensor(part, {{part.dtype(), {widths[i]}, {part.size() > 1 ? 1 : 0}}});
    }
    return known->second = graph_.AddConstant(graph_.values[ids[0]].name + "/merged",
                                              JoinedTensor(parts, columns.axis));
  }

  std::vector<Node> Merge(const std::vector<Sibling>& family) {
    std::vector<ValueId> biases;
    Shape widths;
    const Node& first = *family[0].product;
    Node split{first.name, "Split", {}, {}, {{"axis", int64_t{-1}}}};
    for (const Sibling& sibling : family) {
      biases.push_back(sibling.bias);
      widths.push_back(Columns(sibling));
      split.outputs.push_back(sibling.last->outputs[0]);
    }
    Node product = first;
    for (int input = 1; input < std::ssize(first.inputs); ++input) {
      const std::optional<ColumnAxis> columns = ColumnAxisOf(first, input);
      if (!columns || !first.HasInput(input)) continue;
      std::vector<ValueId> parts;
      parts.reserve(family.size());
      for (const Sibling& sibling : family) parts.push_back(sibling.product->inputs[input]);
      product.inputs[input] = Join(parts, widths, *columns);
    }
    std::vector<Node> nodes;
    const auto add = [&](Node node) {
      node.outputs = {graph_.AddValue(absl::StrCat(first.name, "/merged/", node.op))};
      return nodes.emplace_back(std::move(node)).outputs[0];
    };
    ValueId result = add(std::move(product));
    if (biases[0] != kNoValue) {
      result = add({first.name, "Add", {result, Join(biases, widths, {})}, {}});
    }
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
  std::map<std::pair<std::vector<ValueId>, Shape>, ValueId> joined_;
};

}  // namespace

absl::Status MergeSiblings(Graph& graph, int64_t most_bytes) {
  return SiblingMerger(graph, most_bytes).Run();
}

}  // namespace braid::engine
