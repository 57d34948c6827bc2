#include <algorithm>
#include <iterator>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "engine/graph/name_hints.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

const Decomposition* FindDecomposition(std::string_view op) {
  static const absl::NoDestructor<std::unordered_map<std::string_view, Decomposition>>
      decompositions([] {
        std::unordered_map<std::string_view, Decomposition> all;
        for (auto family : {
                 ArrangingDecompositions,
                 AttentionDecompositions,
                 ConvTransposeDecompositions,
                 EinsumDecompositions,
                 ElementwiseDecompositions,
                 ExperimentalDecompositions,
                 GgufDecompositions,
                 GradientDecompositions,
                 KernelFormDecompositions,
                 MicrosoftAttentionDecompositions,
                 MicrosoftDecoderDecompositions,
                 MicrosoftDecompositions,
                 MicrosoftFusedDecompositions,
                 MicrosoftMatMulDecompositions,
                 MicrosoftNBitsDecompositions,
                 MicrosoftQLinearDecompositions,
                 NormalizationDecompositions,
                 PackingDecompositions,
                 ProductDecompositions,
                 QuantizationDecompositions,
                 QuantizedProductDecompositions,
                 QuantizedTableDecompositions,
                 RecurrentDecompositions,
                 ReductionDecompositions,
                 SamplingDecompositions,
                 SearchingDecompositions,
                 SignalDecompositions,
                 WindowDecompositions,
             }) {
          for (const Decomposition& decomposition : family()) all[decomposition.op] = decomposition;
        }
        return all;
      }());
  const auto found = decompositions->find(op);
  return found != decompositions->end() ? &found->second : nullptr;
}

bool IsReady(const Graph& graph, const Node& node, Decomposition::Needs needs) {
  if (needs == Decomposition::kTypes) return true;
  const auto shaped = [&](ValueId id) {
    if (id == kNoValue) return true;
    const std::optional<Dims>& shape = graph.facts(id).shape;
    return shape && (needs == Decomposition::kRanks || ToNumbers(*shape));
  };
  const auto known = [&](int index) {
    return needs == Decomposition::kRanks || !node.HasInput(index) ||
           graph.IsConstant(node.inputs[index]);
  };
  return std::ranges::all_of(node.inputs, shaped) &&
         std::ranges::all_of(SchemaOf(node).shape_inputs, known);
}

// A decomposition that computes 16-bit inputs in float32 rounds its results only to give them their
// type.
void MarkImplicitCasts(const Graph& graph, const Node& node, std::vector<Node>& parts) {
  if (node.op == "CastLike") return;
  for (Node& cast : parts) {
    if (cast.op != "Cast" || std::ranges::count(node.outputs, cast.outputs[0]) == 0) continue;
    const DType type = graph.facts(cast.outputs[0]).dtype;
    const auto has_type = [&](ValueId id) {
      return id != kNoValue && graph.facts(id).dtype == type;
    };
    if ((type == kFloat16 || type == kBFloat16) && std::ranges::any_of(node.inputs, has_type)) {
      cast.attributes["implicit"] = 1;
    }
  }
}

}  // namespace

absl::StatusOr<bool> ExpandComposites(Graph& graph, FoldingBudget& budget,
                                      const NodePredicate& stays_whole) {
  std::vector<Node> nodes;
  bool expanded = false;
  for (Node& node : graph.nodes) {
    Decomposer decomposer(graph, node);
    if (const Decomposition* decomposition = FindDecomposition(node.op);
        decomposition != nullptr && IsReady(graph, node, decomposition->needs) &&
        (SchemaOf(node).kind != Schema::kComposite || !stays_whole(graph, node))) {
      const size_t first = graph.values.size();
      absl::Status status = decomposition->decompose(decomposer);
      for (size_t id = first; id < graph.values.size(); ++id) {
        status.Update(budget.TakeTable(graph.values[id].facts.constant.bytes()));
      }
      BRAID_RETURN_IF_ERROR(Annotate(node.Label(), status));
    }
    std::vector<Node> parts = std::move(decomposer).Finish();
    MarkImplicitCasts(graph, node, parts);
    expanded |= !parts.empty();
    if (parts.empty()) parts.push_back(std::move(node));
    std::ranges::move(parts, std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
  return expanded;
}

absl::Status ExpandInternalOperators(Graph& graph) {
  const auto is_internal = [](const Node& node) { return HasTrait(node, Schema::kInternal); };
  if (std::ranges::none_of(graph.nodes, is_internal)) return absl::OkStatus();
  // The parts must also be right where extents that share a name differ.
  Graph inferred = graph;
  DropNameHints(inferred);
  BRAID_RETURN_IF_ERROR(InferGraph(inferred));
  std::vector<Node> given = std::exchange(graph.nodes, {});
  for (size_t i = 0; i < given.size(); ++i) {
    const Decomposition* decomposition =
        is_internal(given[i]) ? FindDecomposition(given[i].op) : nullptr;
    if (decomposition == nullptr || !IsReady(inferred, inferred.nodes[i], decomposition->needs)) {
      graph.nodes.push_back(std::move(given[i]));
      continue;
    }
    Decomposer decomposer(inferred, inferred.nodes[i]);
    BRAID_RETURN_IF_ERROR(decomposition->decompose(decomposer));
    std::ranges::move(std::move(decomposer).Finish(), std::back_inserter(graph.nodes));
  }
  graph.values.insert(graph.values.end(), inferred.values.begin() + std::ssize(graph.values),
                      inferred.values.end());
  return absl::OkStatus();
}

}  // namespace braid::engine
