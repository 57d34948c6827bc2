#include "engine/passes/simplify/draw_counter.h"

#include <algorithm>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/ops/infer.h"
#include "engine/ops/random.h"
#include "engine/passes/simplify/control_flow.h"

namespace braid::engine {
namespace {

// Multiples of these odd numbers lie far apart, modulo 2^64. The kernels scramble the rest.
constexpr uint64_t kCounterStride = 0x9e3779b97f4a7c15;
constexpr uint64_t kSeedStride = 0xd1342543de82ef95;
constexpr uint64_t kRankStride = 0xaf251af3b0f025b5;

bool Draws(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return IsRandom(node) ||
           std::ranges::any_of(node.bodies, [](const auto& body) { return Draws(*body); });
  });
}

ValueId AddCounterInput(Graph& graph) {
  return graph.inputs.emplace_back(graph.AddValue(std::string(kDrawCounter), {kUInt64, Dims()}));
}

// The counter of one iteration of a Loop, from that of its surroundings.
absl::StatusOr<ValueId> CountIterations(Graph& body, const std::string& name, ValueId outer) {
  BRAID_ASSIGN_OR_RETURN(const Tensor tensor,
                         FromPublic(Tensor::FromValues<uint64_t>({}, {kCounterStride})));
  const ValueId stride = body.AddConstant(name + "/draws/stride", tensor);
  const ValueId first = body.AddValue(name + "/draws/first");
  const ValueId index = body.AddValue(name + "/draws/index");
  const ValueId counter = body.AddValue(name + "/draws");
  body.nodes.insert(body.nodes.begin(),
                    {{name, "Mul", {outer, stride}, {first}},
                     {name, "Cast", {body.inputs[0]}, {index}, {{"to", int64_t{kUInt64}}}},
                     {name, "Add", {first, index}, {counter}}});
  return counter;
}

class DrawCounting {
 public:
  explicit DrawCounting(const Seeds& seeds) : seeds_(seeds) {}

  absl::Status Visit(Graph& graph, ValueId counter) {
    for (Node& node : graph.nodes) {
      if (IsRandom(node)) Attach(node, counter);
      if (std::ranges::none_of(node.bodies, [](const auto& body) { return Draws(*body); }))
        continue;
      node.inputs.push_back(counter);
      ++node.captures;
      for (std::shared_ptr<const Graph>& shared : node.bodies) {
        Graph body = *shared;
        ValueId inner = AddCounterInput(body);
        if (node.op == "Loop") {
          BRAID_ASSIGN_OR_RETURN(inner, CountIterations(body, node.name, inner));
        }
        BRAID_RETURN_IF_ERROR(Visit(body, inner));
        shared = std::make_shared<Graph>(std::move(body));
      }
    }
    return absl::OkStatus();
  }

 private:
  void Attach(Node& node, ValueId counter) {
    // Two nodes may have one seed, or one name in two bodies.
    auto key = static_cast<uint64_t>(node.Int("key"));
    key += repeats_[key]++ * kCounterStride;
    key += seeds_.seed.value_or(node.Has("seed") ? 0 : seeds_.entropy) * kSeedStride;
    node.attributes["key"] = static_cast<int64_t>(key + seeds_.rank * kRankStride);
    node.attributes["counted"] = 1;
    node.inputs.resize(CounterInput(node), kNoValue);
    node.inputs.push_back(counter);
  }

  const Seeds& seeds_;
  std::unordered_map<uint64_t, uint64_t> repeats_;
};

}  // namespace

absl::Status AttachDrawCounter(Graph& graph, const Seeds& seeds) {
  if (!Draws(graph)) return absl::OkStatus();
  // A Scan's body has no index.
  BRAID_RETURN_IF_ERROR(LowerScans(graph).status());
  const auto given = std::ranges::find(graph.inputs, kDrawCounter, [&](ValueId id) {
    return std::string_view(graph.values[id].name);
  });
  const ValueId counter = given != graph.inputs.end() ? *given : AddCounterInput(graph);
  BRAID_RETURN_IF_ERROR(DrawCounting(seeds).Visit(graph, counter));
  return InferGraph(graph);
}

}  // namespace braid::engine
