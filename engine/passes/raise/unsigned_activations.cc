#include "engine/passes/raise/unsigned_activations.h"

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

constexpr int kZeroInput = 2;

// Of a QuantizeLinear or a DequantizeLinear, if it is one int8 constant.
std::optional<int> SignedZeroOf(const Graph& graph, const Node& node) {
  if (!node.HasInput(kZeroInput)) return std::nullopt;
  const Tensor& zero = graph.facts(node.inputs[kZeroInput]).constant;
  if (!zero.has_value() || zero.dtype() != kInt8 || zero.size() != 1) return std::nullopt;
  return zero.values<int8_t>()[0];
}

}  // namespace

bool MakeActivationsUnsigned(Graph& graph) {
  const GraphIndex index(graph);
  std::map<ValueId, std::vector<Node*>> users;  // By activation. The first is its producer.
  for (Node& node : graph.nodes) {
    if (node.op == "QuantizeLinear" && SignedZeroOf(graph, node) && node.Int("output_dtype") == 0 &&
        !graph.IsConstant(node.inputs[0])) {
      users[node.outputs[0]] = {&node};
    } else if (node.op == "DequantizeLinear" && users.contains(node.inputs[0]) &&
               SignedZeroOf(graph, node)) {
      users[node.inputs[0]].push_back(&node);
    }
  }
  std::erase_if(users, [&](const auto& entry) {
    return std::ssize(entry.second) != index.Uses(entry.first) + 1;
  });
  for (const auto& [activation, nodes] : users) {
    for (Node* const node : nodes) {
      ValueId& zero = node->inputs[kZeroInput];
      const std::span<const int64_t> shape = graph.facts(zero).constant.shape();
      const auto raised = static_cast<uint8_t>(SignedZeroOf(graph, *node).value() + 128);
      zero = graph.AddConstant(
          absl::StrCat(graph.values[zero].name, "/unsigned_", graph.values.size()),
          *Tensor::FromValues<uint8_t>({shape.begin(), shape.end()}, {raised}));
    }
  }
  return !users.empty();
}

}  // namespace braid::engine
