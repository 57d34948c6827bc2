#include "engine/passes/partition/stages.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "engine/graph/bodies.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// Costs count FLOPs. These are what a byte is worth, in memory and on a link.
constexpr double kFlopsPerByte = 4;
constexpr double kFlopsPerSentByte = 20;

// The graph with usual sizes for the open ones: one row, of 128 tokens or a small image.
Graph WithUsualSizes(const Graph& graph) {
  Graph usual = graph;
  DropWeights(usual);
  for (ValueId id : usual.inputs) {
    std::optional<Dims>& shape = usual.values[id].facts.shape;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      Dim& extent = (*shape)[axis];
      if (!extent.is_number()) extent = axis == 0 ? 1 : shape->size() > 3 ? 256 : 128;
    }
  }
  // After a failure, the nodes whose shapes are still open cost only their weights.
  InferGraph(usual).IgnoreError();
  return usual;
}

std::optional<double> ElementsOf(const Graph& graph, ValueId id) {
  if (id == kNoValue) return 0;
  const std::optional<Dims>& dims = graph.facts(id).shape;
  const std::optional<Shape> shape = dims ? ToNumbers(*dims) : std::nullopt;
  if (!shape) return std::nullopt;
  return std::accumulate(shape->begin(), shape->end(), 1.0, std::multiplies<>());
}

double BytesOfValue(const Graph& graph, ValueId id) {
  return id == kNoValue ? 0 : ElementsOf(graph, id).value_or(0) * DTypeSize(graph.facts(id).dtype);
}

// Views and element-wise steps are fused away, and a lookup reads little of its table.
double CostOf(const Graph& graph, const Node& node) {
  const Schema& schema = SchemaOf(node);
  if (schema.kind == Schema::kView || schema.Is(Schema::kElementwise)) return 0;
  double cost = kFlopsPerByte * BytesOfValue(graph, node.outputs[0]);
  if (schema.picks_elements) return cost;
  for (ValueId id : node.inputs) cost += kFlopsPerByte * BytesOfValue(graph, id);
  const auto is_sized = [&](ValueId id) { return ElementsOf(graph, id).has_value(); };
  if (schema.flops_per_element == nullptr || !std::ranges::all_of(node.inputs, is_sized) ||
      !std::ranges::all_of(node.outputs, is_sized)) {
    return cost;
  }
  return cost + ElementsOf(graph, node.outputs[0]).value() * schema.flops_per_element(graph, node);
}

// The nodes that apply weights to the inputs or multiply, and all that follows from those.
std::vector<size_t> FindStagedNodes(const Graph& graph) {
  enum Origin { kSmallOrShape, kWeights, kInputs, kStaged };
  std::vector<Origin> origins(graph.values.size(), kSmallOrShape);
  for (size_t id = 0; id < origins.size(); ++id) {
    if (graph.values[id].facts.constant.size() > kMaxFollowedElements) origins[id] = kWeights;
  }
  for (ValueId id : graph.inputs) origins[id] = kInputs;
  for (const Graph::State& state : graph.states) origins[state.value] = kInputs;
  std::vector<size_t> staged;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const Schema& schema = SchemaOf(node);
    if (schema.kind == Schema::kShapeOnly) continue;
    Origin origin = kSmallOrShape;
    bool is_heavy = schema.flops_per_element != nullptr;
    for (ValueId id : node.inputs) {
      if (id == kNoValue) continue;
      origin = std::max(origin, origins[id]);
      is_heavy |= origins[id] == kWeights;
    }
    if (origin == kInputs && is_heavy) origin = kStaged;
    // Every rank runs control flow.
    if (origin == kStaged && schema.kind != Schema::kControl) staged.push_back(index);
    for (ValueId id : node.outputs) {
      if (id != kNoValue) origins[id] = origin;
    }
  }
  return staged;
}

// By position among the staged nodes, the bytes that a cut before it would send.
std::vector<double> CrossingBytes(const Graph& graph, const std::vector<size_t>& staged) {
  std::vector<size_t> last_read(graph.values.size());
  for (size_t i = 0; i < staged.size(); ++i) {
    for (ValueId id : graph.nodes[staged[i]].inputs) {
      if (id != kNoValue) last_read[id] = i;
    }
  }
  std::vector<double> crossing(staged.size() + 2);
  for (size_t i = 0; i < staged.size(); ++i) {
    for (ValueId id : graph.nodes[staged[i]].outputs) {
      if (id == kNoValue || last_read[id] <= i) continue;
      // Among values of unknown size, fewer are better.
      const double bytes = BytesOfValue(graph, id) + 1;
      crossing[i + 1] += bytes;
      crossing[last_read[id] + 1] -= bytes;
    }
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  return crossing;
}

}  // namespace

void AssignStages(Graph& graph, int ranks) {
  const std::vector<size_t> staged = FindStagedNodes(graph);
  const Graph usual = WithUsualSizes(graph);
  const std::vector<double> crossing = CrossingBytes(usual, staged);
  std::vector<double> before = {0};
  for (size_t index : staged) before.push_back(before.back() + CostOf(usual, usual.nodes[index]));
  size_t begin = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const double even = before[begin] + (before.back() - before[begin]) / (ranks - rank);
    size_t end = staged.size();
    double least = std::numeric_limits<double>::infinity();
    // Of equal cuts, the last leaves an activation with its product.
    for (size_t cut = begin + 1; rank + 1 < ranks && cut < staged.size(); ++cut) {
      const double loss = std::abs(before[cut] - even) + kFlopsPerSentByte * crossing[cut];
      if (loss > least) continue;
      least = loss;
      end = cut;
    }
    for (; begin < end; ++begin) graph.nodes[staged[begin]].place = absl::StrCat("rank:", rank);
  }
}

}  // namespace braid::engine
