#include "engine/passes/raise/hoist_quantization.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/passes/rewrite/splicer.h"

namespace braid::engine {
namespace {

class QuantizationHoister {
 public:
  explicit QuantizationHoister(Graph& graph)
      : graph_(graph), index_(graph), splicer_(graph), shape_reads_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (SchemaOf(node).kind == Schema::kShapeOnly && node.HasInput(0))
        ++shape_reads_[node.inputs[0]];
    }
  }

  void Run() {
    splicer_.Run([&](const Node& node) {
      const std::optional<PerTensor> format =
          node.op == "QuantizeLinear" ? PerTensor::Of(graph_, node) : std::nullopt;
      // Only a positive scale keeps the order of the elements.
      if (!format || !format->Undoes(graph_, *format)) return;
      const ValueId x = node.inputs[0];
      if (Undone(x, *format) == kNoValue && (MoveOf(x) == nullptr || !Dissolves(x, 0))) return;
      splicer_.Keep({node.name, "Identity", {Quantized(x, node, *format)}, node.outputs});
    });
  }

 private:
  // The node that makes `id` for one reader, if quantizing before it and after it are the same.
  const Node* MoveOf(ValueId id) const {
    const Node* node = index_.Producer(id);
    // What reads only the shape is folded away later.
    if (node == nullptr || node->outputs.size() > 1 || index_.Uses(id) - shape_reads_[id] != 1)
      return nullptr;
    const bool picks_pixels =
        IsAny(*node, {"Resize"}) && node->String("mode") == "nearest" &&
        node->String("coordinate_transformation_mode") != "tf_crop_and_resize";
    const bool moves = OnlyMoves(*node) && !graph_.IsConstant(node->inputs[0]);
    return moves || picks_pixels || IsAny(*node, {"MaxPool"}) ? node : nullptr;
  }

  static size_t MovedInputs(const Node& move) {
    return SchemaOf(move).kind == Schema::kConcat ? move.inputs.size() : 1;
  }

  // The integers that `id` was dequantized from, if quantizing gives them again.
  ValueId Undone(ValueId id, const PerTensor& format) const {
    const Node* source = index_.Producer(id, "DequantizeLinear");
    const std::optional<PerTensor> before =
        source != nullptr ? PerTensor::Of(graph_, *source) : std::nullopt;
    return before && format.Undoes(graph_, *before) ? source->inputs[0] : kNoValue;
  }

  // Whether `id` comes from integers by moves, or by steps that an epilogue can take.
  bool Dissolves(ValueId id, int depth) const {
    constexpr int kDeepest = 8;
    const Node* node = index_.Producer(id);
    if (node == nullptr || depth > kDeepest) return false;
    const auto dissolves = [&](ValueId input) { return Dissolves(input, depth + 1); };
    if (MoveOf(id) != nullptr)
      return std::ranges::all_of(std::span(node->inputs).first(MovedInputs(*node)), dissolves);
    if (IsAny(*node, {"DequantizeLinear"})) return true;
    const bool is_step = HasTrait(*node, Schema::kEpilogue) || IsAny(*node, {"Add", "Max", "Min"});
    return index_.IsPrivate(*node) && (OperandIndex(*node, "y_scale") >= 0 ||
                                       (is_step && std::ranges::any_of(node->inputs, dissolves)));
  }

  ValueId Quantized(ValueId id, const Node& quantize, const PerTensor& format) {
    if (const ValueId integers = Undone(id, format); integers != kNoValue) return integers;
    const Node* const move = MoveOf(id);
    Node node = move != nullptr ? *move : quantize;
    if (move == nullptr) node.inputs[0] = id;
    for (size_t i = 0; move != nullptr && i < MovedInputs(node); ++i) {
      node.inputs[i] = Quantized(node.inputs[i], quantize, format);
    }
    if (move != nullptr && node.op == "Pad" && node.String("mode") == "constant") {
      const float value = node.Has("value") ? node.Float("value") : 0;
      node.attributes.erase("value");
      node.inputs.resize(std::max<size_t>(node.inputs.size(), 3), kNoValue);
      ValueId& padding = node.inputs[2];
      if (padding == kNoValue)
        padding = graph_.AddConstant(node.name + "/value", ScalarTensor(value));
      Node of_padding = quantize;
      of_padding.inputs[0] = padding;
      padding = Add(std::move(of_padding), padding);
    } else if (move != nullptr && node.op == "Pad" && node.HasInput(2)) {
      node.inputs[2] = kNoValue;
    }
    return Add(std::move(node), id);
  }

  // Its output is named after the value that it quantizes.
  ValueId Add(Node node, ValueId id) {
    const ValueId result = graph_.AddValue(graph_.values[id].name + "/quantized");
    node.outputs = {result};
    splicer_.Keep(std::move(node));
    return result;
  }

  Graph& graph_;
  const GraphIndex index_;
  Splicer splicer_;
  std::vector<int> shape_reads_;  // By value.
};

}  // namespace

bool SplitIntegers(Graph& graph) {
  const GraphIndex index(graph);
  std::vector<bool> needs_floats(graph.values.size());
  for (ValueId id : graph.Results()) needs_floats[id] = true;
  for (const Node& node : graph.nodes) {
    if (node.op == "QuantizeLinear" || SchemaOf(node).kind == Schema::kShapeOnly) continue;
    for (ValueId id : node.inputs) {
      if (id != kNoValue) needs_floats[id] = true;
    }
  }
  return SpliceNodes(graph, [&](const Node& node) -> std::vector<Node> {
    const Node* const source =
        IsAny(node, {"Split"}) ? index.Producer(node.inputs[0], "DequantizeLinear") : nullptr;
    if (source == nullptr || !PerTensor::Of(graph, *source) ||
        std::ranges::any_of(node.outputs,
                            [&](ValueId id) { return id == kNoValue || needs_floats[id]; })) {
      return {};
    }
    std::vector<Node> nodes = {node};
    nodes[0].inputs[0] = source->inputs[0];
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      Node& part = nodes.emplace_back(*source);
      part.outputs = {node.outputs[i]};
      part.inputs[0] = nodes[0].outputs[i] =
          graph.AddValue(graph.values[node.outputs[i]].name + "/quantized");
    }
    return nodes;
  });
}

void HoistQuantization(Graph& graph) { QuantizationHoister(graph).Run(); }

}  // namespace braid::engine
