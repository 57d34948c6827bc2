#include "engine/passes/pipeline.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <string_view>

#include "absl/strings/str_join.h"
#include "engine/graph/print.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/precision/widen_halves.h"
#include "engine/passes/raise/embedding_bag.h"
#include "engine/passes/simplify/control_flow.h"

namespace braid::engine {
namespace {

absl::Status CheckConcrete(const Graph& graph) {
  const auto is_open = [&](ValueId id) {
    if (id == kNoValue) return false;
    const std::optional<Dims>& shape = graph.facts(id).shape;
    return !shape || !ToNumbers(*shape);
  };
  for (ValueId id : graph.inputs) {
    if (!is_open(id)) continue;
    return Invalid("input \"", graph.values[id].name, "\" has no fixed shape: it is ",
                   FactsToString(graph.facts(id)));
  }
  for (const Node& node : graph.nodes) {
    const auto unknown = [&](int index) {
      return node.HasInput(index) && !graph.IsConstant(node.inputs[index]);
    };
    if (std::ranges::any_of(node.outputs, is_open) ||
        std::ranges::any_of(SchemaOf(node).shape_inputs, unknown)) {
      return Unsupported(node.Label(),
                         ": its shape depends on data that only a run computes, which needs a "
                         "session of one rank");
    }
  }
  return absl::OkStatus();
}

// Replaces nodes by others, and says whether it did. The graph must then be inferred again.
absl::StatusOr<bool> Expand(Graph& graph, FoldingBudget& budget, const NodePredicate& is_taken) {
  // A composite of constants is folded piece by piece.
  const auto stays_whole = [&](const Graph& g, const Node& node) {
    const auto varies = [&](ValueId id) { return id != kNoValue && !g.IsConstant(id); };
    return std::ranges::any_of(node.inputs, varies) && is_taken(g, node);
  };
  return InlineBranches(graph) ? true : ExpandComposites(graph, budget, stays_whole);
}

absl::Status SimplifyWithin(FoldingBudget& budget, Graph& graph, const Evaluator& evaluate,
                            const Target& target) {
  // A 16-bit node may yet be widened. If it is not, Specialize asks again.
  const NodePredicate is_taken = [&](const Graph& g, const Node& node) {
    const DType type = g.facts(node.inputs.empty() ? node.outputs[0] : node.inputs[0]).dtype;
    return target.traits().computes_halves_in_float32 && (type == kFloat16 || type == kBFloat16)
               ? target.SupportsAs(g, node, kFloat32, kFloat32)
               : target.Supports(g, node);
  };
  const auto affordable = [&](const Node& node) { return budget.TakeIfCheap(graph, node); };
  BRAID_ASSIGN_OR_RETURN(const bool had_scans, LowerScans(graph));
  if (had_scans) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  WidenConstantHalves(graph);
  for (bool folded = false;; folded = true) {
    RemoveIdentities(graph);
    RemoveDead(graph);
    BRAID_ASSIGN_OR_RETURN(const bool expanded, Expand(graph, budget, is_taken));
    if (folded && !expanded) break;
    BRAID_RETURN_IF_ERROR(FoldConstants(graph, evaluate, affordable));
  }
  if (std::ranges::all_of(graph.nodes, [](const Node& node) { return node.bodies.empty(); })) {
    return absl::OkStatus();
  }
  BRAID_RETURN_IF_ERROR(RewriteBodies(
      graph, [&](Graph& body) { return SimplifyWithin(budget, body, evaluate, target); }));
  if (RaiseEmbeddingBags(graph)) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  RemoveDead(graph);
  return InferGraph(graph);
}

}  // namespace

absl::Status Simplify(Graph& graph, const Evaluator& evaluate, const Target& target) {
  FoldingBudget budget(graph);
  return SimplifyWithin(budget, graph, evaluate, target);
}

absl::Status Fuse(Graph& graph, const Target& target, const Rewrite& before_epilogues) {
  BRAID_RETURN_IF_ERROR(RewriteBodies(graph, [&](Graph& body) { return Fuse(body, target); }));
  const NodePredicate supports = std::bind_front(&Target::Supports, &target);
  FuseLayerNorm(graph, supports);
  FuseGelu(graph, supports);
  RemoveDead(graph);
  BRAID_RETURN_IF_ERROR(FoldConvAffine(graph));
  RemoveDead(graph);
  if (before_epilogues) {
    BRAID_RETURN_IF_ERROR(InferGraph(graph));
    BRAID_RETURN_IF_ERROR(before_epilogues(graph));
  }
  // The host cannot fold a fused node of another type, so those wait until Specialize has folded.
  const Target float32_only = target.Declining(
      [](const Graph& g, const Node& node) { return g.facts(node.outputs[0]).dtype != kFloat32; });
  BRAID_RETURN_IF_ERROR(FuseEpilogues(graph, float32_only));
  RemoveDead(graph);
  return InferGraph(graph);
}

std::vector<bool> FindShapeSources(const Graph& graph) {
  std::vector<bool> sources(graph.values.size());
  const auto is_source = [&](ValueId id) { return id != kNoValue && sources[id]; };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const Schema& schema = SchemaOf(node);
    for (int index : schema.shape_inputs) {
      if (node.HasInput(index)) sources[node.inputs[index]] = true;
    }
    if (schema.kind == Schema::kShapeOnly || std::ranges::none_of(node.outputs, is_source))
      continue;
    for (ValueId id : node.inputs) {
      if (id != kNoValue) sources[id] = true;
    }
  }
  return sources;
}

absl::Status CheckImplemented(const Graph& graph, const Target& target) {
  std::vector<bool> known = FindShapeSources(graph);
  const auto is_known = [&](ValueId id) {
    return id == kNoValue || known[id] || graph.IsConstant(id);
  };
  std::map<std::string_view, std::string_view> missing;
  for (const Node& node : graph.nodes) {
    const Schema::Kind kind = SchemaOf(node).kind;
    if (kind == Schema::kCommunication) continue;
    if (kind == Schema::kShapeOnly || std::ranges::all_of(node.inputs, is_known)) {
      for (ValueId id : node.outputs) {
        if (id != kNoValue) known[id] = true;
      }
    } else if (kind == Schema::kKernel && node.custom == nullptr && !target.Supports(graph, node)) {
      missing.try_emplace(node.op, node.name);
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return Unsupported("no kernel for ", absl::StrJoin(missing, ", ", [](auto* out, const auto& op) {
                       absl::StrAppend(out, op.first, " (node \"", op.second, "\")");
                     }));
}

absl::Status BindInputs(Graph& graph, const ShapeMap& shapes, const TensorMap& elements) {
  BRAID_RETURN_IF_ERROR(BindInputShapes(graph, shapes));
  for (ValueId id : graph.inputs) {
    const Tensor tensor = elements[graph.values[id].name];
    if (tensor.has_value()) graph.values[id].facts = Facts::Of(tensor);
  }
  return absl::OkStatus();
}

bool MustFold(const Graph& graph, const Node& node, const std::vector<bool>& sources,
              const Target& target) {
  return std::ranges::any_of(node.outputs,
                             [&](ValueId id) { return id != kNoValue && sources[id]; }) ||
         (SchemaOf(node).kind == Schema::kKernel && !target.Supports(graph, node));
}

// Each plan keeps what it folds, so large values that a run can compute are left to it.
bool IsWorthFolding(const Shape& output) { return ElementCount(output) <= kMaxFollowedElements; }

absl::Status Specialize(Graph& graph, const ShapeMap& shapes, const TensorMap& elements,
                        const Evaluator& evaluate, const Target& target, const Rewrite& on_numbers,
                        const Rewrite& before_chains) {
  BRAID_RETURN_IF_ERROR(BindInputs(graph, shapes, elements));
  FoldingBudget budget(graph);
  for (bool expanded = true; expanded;) {
    const std::vector<bool> sources = FindShapeSources(graph);
    const auto small = [&](ValueId id) {
      return id != kNoValue && IsWorthFolding(ConcreteShape(graph, id));
    };
    absl::Status within_budget;
    BRAID_RETURN_IF_ERROR(FoldConstants(graph, evaluate, [&](const Node& node) {
      if (!MustFold(graph, node, sources, target)) {
        return std::ranges::any_of(node.outputs, small) && budget.TakeIfCheap(graph, node);
      }
      within_budget.Update(budget.Take(graph, node));
      return within_budget.ok();
    }));
    BRAID_RETURN_IF_ERROR(within_budget);
    RemoveDead(graph);
    BRAID_ASSIGN_OR_RETURN(expanded,
                           Expand(graph, budget, std::bind_front(&Target::Supports, &target)));
  }
  return RewriteOnNumbers(graph, target, on_numbers, before_chains);
}

absl::Status RewriteOnNumbers(Graph& graph, const Target& target, const Rewrite& on_numbers,
                              const Rewrite& before_chains) {
  BRAID_RETURN_IF_ERROR(CheckConcrete(graph));
  if (on_numbers) BRAID_RETURN_IF_ERROR(on_numbers(graph));
  if (ReadCachesInPlace(graph)) RemoveDead(graph);
  if (target.Supports(graph, {.op = "FusedGradient"}) && FuseGradients(graph)) RemoveDead(graph);
  FuseAttention(graph, target);
  // Symbols can hide that a residual has its product's shape. Numbers cannot.
  BRAID_RETURN_IF_ERROR(FuseEpilogues(graph, target));
  RemoveDead(graph);
  WidenAroundProducts(graph, target);
  if (before_chains) BRAID_RETURN_IF_ERROR(before_chains(graph));
  // Last, because no rewrite sees into a chain, and the host cannot fold one.
  FusePointwise(graph, target);
  RemoveDead(graph);
  return absl::OkStatus();
}

}  // namespace braid::engine
