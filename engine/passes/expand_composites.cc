#include <algorithm>
#include <iterator>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/composites/families.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

const Spelling* FindSpelling(std::string_view op) {
  static const absl::NoDestructor<std::unordered_map<std::string_view, Spelling>> spellings([] {
    std::unordered_map<std::string_view, Spelling> all;
    for (auto family : {
             ArrangingSpellings,
             AttentionSpellings,
             ConvTransposeSpellings,
             EinsumSpellings,
             ElementwiseSpellings,
             MicrosoftSpellings,
             NormalizationSpellings,
             ProductSpellings,
             QuantizationSpellings,
             RecurrentSpellings,
             ReductionSpellings,
             SamplingSpellings,
             SearchingSpellings,
             SignalSpellings,
             WindowSpellings,
         }) {
      for (const Spelling& spelling : family()) all[spelling.op] = spelling;
    }
    return all;
  }());
  const auto found = spellings->find(op);
  return found != spellings->end() ? &found->second : nullptr;
}

bool IsReady(const Graph& graph, const Node& node, Spelling::Needs needs) {
  if (needs == Spelling::kTypes) return true;
  const auto shaped = [&](ValueId id) {
    if (id == kNoValue) return true;
    const std::optional<Dims>& shape = graph.facts(id).shape;
    return shape && (needs == Spelling::kRanks || ToNumbers(*shape));
  };
  const auto known = [&](int index) {
    return needs == Spelling::kRanks || !node.HasInput(index) ||
           graph.IsConstant(node.inputs[index]);
  };
  return std::ranges::all_of(node.inputs, shaped) &&
         std::ranges::all_of(SchemaOf(node).shape_inputs, known);
}

// A spelling that computes 16-bit inputs in float32 rounds its results only to give them their
// type.
void MarkImplicitCasts(const Graph& graph, const Node& node, std::vector<Node>& spelled) {
  if (node.op == "CastLike") return;
  for (Node& cast : spelled) {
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

absl::StatusOr<bool> ExpandComposites(Graph& graph, FoldingBudget& budget) {
  std::vector<Node> nodes;
  bool expanded = false;
  for (Node& node : graph.nodes) {
    Speller speller(graph, node);
    if (const Spelling* spelling = FindSpelling(node.op);
        spelling != nullptr && IsReady(graph, node, spelling->needs)) {
      const size_t first = graph.values.size();
      absl::Status status = spelling->spell(speller);
      for (size_t id = first; id < graph.values.size(); ++id) {
        status.Update(budget.TakeTable(graph.values[id].facts.constant.bytes()));
      }
      BRAID_RETURN_IF_ERROR(Annotate(node.Label(), status));
    }
    std::vector<Node> spelled = std::move(speller).Finish();
    MarkImplicitCasts(graph, node, spelled);
    expanded |= !spelled.empty();
    if (spelled.empty()) spelled.push_back(std::move(node));
    std::ranges::move(spelled, std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
  return expanded;
}

}  // namespace braid::engine
