#include "engine/passes/raise/sink_dequantization.h"

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/graph/bodies.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/passes/rewrite/splicer.h"
#include "engine/passes/rewrite/weights.h"

namespace braid::engine {
namespace {

bool AreConstantFrom(const Graph& graph, const Node& node, int first) {
  return std::ranges::all_of(std::span(node.inputs).subspan(first),
                             [&](ValueId id) { return id == kNoValue || graph.IsConstant(id); });
}

// The int32 position along the axis of each element.
Tensor PositionsAlong(const Shape& shape, int64_t axis) {
  std::vector<int32_t> positions(shape[axis]);
  std::iota(positions.begin(), positions.end(), 0);
  View view{{kInt32, shape, Shape(shape.size(), 0)}};
  view.desc.strides[axis] = 1;
  return ViewedTensor(*Tensor::FromValues({shape[axis]}, positions), view);
}

// An axis that is the only one along which the positions vary, with the position at each place.
std::optional<std::pair<int64_t, Shape>> OnlyVaryingAxis(const Tensor& positions) {
  const auto held = HoldElements(positions);
  if (!held.ok()) return std::nullopt;
  const auto* const all = reinterpret_cast<const int32_t*>(held->get());
  int64_t stride = positions.size();
  for (int64_t axis = 0; axis < std::ssize(positions.shape()); ++axis) {
    Shape list(positions.shape()[axis]);
    stride /= std::ssize(list);
    for (int64_t i = 0; i < std::ssize(list); ++i) list[i] = all[i * stride];
    bool holds = true;
    for (int64_t run = 0; holds && run * stride < positions.size(); ++run) {
      holds = std::count(all + run * stride, all + (run + 1) * stride, list[run % list.size()]) ==
              stride;
    }
    if (holds) return std::pair(axis, std::move(list));
  }
  return std::nullopt;
}

class DequantizationSinker {
 public:
  explicit DequantizationSinker(Graph& graph)
      : graph_(graph), splicer_(graph), is_factor_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (size_t i = 0; i < FactorCount(node); ++i) is_factor_[node.inputs[i]] = true;
    }
  }

  bool Run() {
    splicer_.Run([&](const Node& node) {
      if (IsAny(node, {"DequantizeLinear"})) return Start(node);
      const auto source = node.HasInput(0) ? moved_.find(node.inputs[0]) : moved_.end();
      if (source == moved_.end() || !AreConstantFrom(graph_, node, 1)) return;
      IsAny(node, {"QuantizeLinear"}) ? Cancel(node, source->second) : Follow(node, source->second);
    });
    return has_changed_;
  }

 private:
  // Dequantized weights, after some moves.
  struct Moved {
    const Node* dequantize = nullptr;
    Tensor values;
    Tensor positions;  // Of each element's scale. It has no value if they all have the same.
  };

  void Start(const Node& node) {
    const Tensor values = graph_.facts(node.inputs[0]).constant;
    if (!AreConstantFrom(graph_, node, 0) || values.size() == 0 || node.Int("block_size") != 0)
      return;
    const bool is_single = std::ranges::all_of(std::span(node.inputs).subspan(1), [&](ValueId id) {
      return id == kNoValue || HasOneElement(graph_.facts(id));
    });
    moved_[node.outputs[0]] = {
        &node, values,
        is_single ? Tensor() : PositionsAlong(ToShape(values.shape()), node.Int("axis"))};
  }

  // A quantizer takes a transposed table for an activation, and quantizes it again.
  void Cancel(const Node& quantize, const Moved& source) {
    const std::optional<PerTensor> before = PerTensor::Of(graph_, *source.dequantize);
    const std::optional<PerTensor> after = PerTensor::Of(graph_, quantize);
    if (!before || !after || !after->Undoes(graph_, *before)) return;
    graph_.values[quantize.outputs[0]].facts = Facts::Of(source.values);
    has_changed_ = true;
  }

  void Follow(const Node& node, const Moved& source) {
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (!node.HasOutput(i)) return;
      Moved moved = {source.dequantize, Move(node, i, source.values), {}};
      if (!moved.values.has_value()) return;
      if (source.positions.has_value()) moved.positions = Move(node, i, source.positions);
      moved_[node.outputs[i]] = std::move(moved);
    }
    // Matmuls take a transposed matrix as it is.
    const bool is_turned = node.op == "Transpose" && source.values.shape().size() == 2 &&
                           node.inputs[0] == source.dequantize->outputs[0];
    if (is_turned || std::ranges::none_of(node.outputs, [&](ValueId id) { return is_factor_[id]; }))
      return;
    std::vector<Node> parts;
    for (ValueId id : node.outputs) {
      std::optional<Node> part = Dequantizing(id);
      if (!part) return;
      parts.push_back(*std::move(part));
    }
    for (Node& part : parts) splicer_.Keep(std::move(part));
    has_changed_ = true;
  }

  // What the node makes of a tensor in place of input 0. No value if it computes or repeats.
  Tensor Move(const Node& node, int output, const Tensor& tensor) const {
    const std::optional<Dims>& dims = graph_.facts(node.outputs[output]).shape;
    const std::optional<Shape> shape = dims ? ToNumbers(*dims) : std::nullopt;
    if (!shape || ElementCount(*shape) == 0 || ElementCount(*shape) > tensor.size()) return {};
    if (IsAny(node, {"Gather"})) {
      Shape indices = ToShape(ReadInts(graph_.facts(node.inputs[1]).constant));
      const int64_t extent = tensor.shape()[node.Int("axis")];
      for (int64_t& index : indices) {
        if (index < -extent || index >= extent) return {};
        if (index < 0) index += extent;
      }
      return GatheredTensor(tensor, node.Int("axis"), indices, *shape);
    }
    const Schema& schema = SchemaOf(node);
    if (schema.kind != Schema::kView || !OnlyMoves(node)) return {};
    const auto whole = TensorDesc::RowMajor(tensor.dtype(), ToShape(tensor.shape()));
    return ViewedTensor(tensor, schema.view(graph_, node, output, whole).value());
  }

  // A DequantizeLinear that gives `id`, if its scales still lie along one axis.
  std::optional<Node> Dequantizing(ValueId id) {
    const Moved& moved = moved_.at(id);
    const std::string name = graph_.values[id].name;
    Node node = *moved.dequantize;
    node.outputs = {id};
    if (moved.positions.has_value()) {
      const auto varying = OnlyVaryingAxis(moved.positions);
      if (!varying) return std::nullopt;
      const auto& [axis, list] = *varying;
      node.attributes["axis"] = axis;
      for (ValueId& parameter : std::span(node.inputs).subspan(1)) {
        if (parameter == kNoValue) continue;
        const Tensor all = graph_.facts(parameter).constant;
        parameter = graph_.AddConstant(name + "/parameter",
                                       GatheredTensor(all, 0, list, {std::ssize(list)}));
      }
    }
    node.inputs[0] = graph_.AddConstant(name + "/integers", moved.values);
    return node;
  }

  Graph& graph_;
  Splicer splicer_;
  std::vector<bool> is_factor_;  // By value.
  std::map<ValueId, Moved> moved_;
  bool has_changed_ = false;
};

// The nodes that make `id` of constants, if they are a DequantizeLinear and views.
std::vector<const Node*> DequantizingSteps(const GraphIndex& index, ValueId id) {
  std::vector<const Node*> steps;
  for (const Node* node = index.Producer(id); node != nullptr && node->outputs.size() == 1;
       node = index.Producer(node->inputs[0])) {
    steps.insert(steps.begin(), node);
    if (IsAny(*node, {"DequantizeLinear"}) && AreConstantFrom(index.graph(), *node, 0))
      return steps;
    if (SchemaOf(*node).kind != Schema::kView || !AreConstantFrom(index.graph(), *node, 1)) break;
  }
  return {};
}

// The body comes to compute one of its inputs, and gets another in its place that nothing reads.
void ComputeInBody(const Graph& outer, std::span<const Node* const> steps, Graph& body,
                   size_t input) {
  std::map<ValueId, ValueId> own = {{kNoValue, kNoValue},
                                    {steps.back()->outputs[0], body.inputs[input]}};
  std::vector<Node> nodes;
  for (const Node* step : steps) {
    Node& node = nodes.emplace_back(*step);
    for (std::vector<ValueId>* ids : {&node.inputs, &node.outputs}) {
      for (ValueId& id : *ids) {
        if (!own.contains(id)) own[id] = body.AddValue(outer.values[id].name, outer.facts(id));
        id = own[id];
      }
    }
  }
  body.nodes.insert(body.nodes.begin(), nodes.begin(), nodes.end());
  const Value given = body.values[body.inputs[input]];
  body.inputs[input] = body.AddValue(given.name + "/outer", given.facts);
}

}  // namespace

bool SinkDequantization(Graph& graph) {
  if (!DequantizationSinker(graph).Run()) return false;
  RemoveDead(graph);
  return true;
}

void DequantizeInBodies(Graph& graph) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    for (int back = 1; back <= node.captures; ++back) {
      const std::vector<const Node*> steps = DequantizingSteps(index, node.inputs.end()[-back]);
      if (steps.empty()) continue;
      for (std::shared_ptr<const Graph>& shared : node.bodies) {
        Graph body = *shared;
        ComputeInBody(graph, steps, body, body.inputs.size() - back);
        shared = std::make_shared<Graph>(std::move(body));
      }
    }
  }
}

}  // namespace braid::engine
