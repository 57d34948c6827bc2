#include "engine/passes/pipeline.h"

#include <algorithm>
#include <utility>

#include "engine/graph/bodies.h"
#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/fuse/dequantized_means.h"
#include "engine/passes/fuse/dynamic_quantization.h"
#include "engine/passes/fuse/separable_convs.h"
#include "engine/passes/partition/localize.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/partition/stages.h"
#include "engine/passes/precision/widen_halves.h"
#include "engine/passes/raise/embedding_bag.h"
#include "engine/passes/raise/listed_bags.h"
#include "engine/passes/raise/narrow_weights.h"
#include "engine/passes/raise/quantized.h"
#include "engine/passes/simplify/control_flow.h"
#include "engine/passes/simplify/draw_counter.h"

namespace braid::engine {
namespace {

// A composite of constants is folded piece by piece.
NodePredicate StaysWhole(NodePredicate is_taken) {
  return [is_taken = std::move(is_taken)](const Graph& graph, const Node& node) {
    const auto varies = [&](ValueId id) {
      return id != kNoValue && !IsKnownFromShapes(graph.facts(id));
    };
    return std::ranges::any_of(node.inputs, varies) && is_taken(graph, node);
  };
}

// Replaces nodes by others, and says whether it did. The graph must then be inferred again.
absl::StatusOr<bool> Expand(Graph& graph, FoldingBudget& budget, const NodePredicate& stays_whole) {
  if (InlineBranches(graph) || ResolveLists(graph)) return true;
  return ExpandComposites(graph, budget, stays_whole);
}

// Leaves this rank's part of a graph that has collectives or pinned nodes.
absl::Status TakeOwnPart(Graph& graph, const PassOptions& options) {
  const Node* ranked = FindRankedNode(graph);
  if (ranked == nullptr) return absl::OkStatus();
  if (options.parallel != Parallel::kNone) {
    return Invalid(ranked->Label(),
                   ": a graph that communicates or pins nodes is already written for its ranks, "
                   "and cannot be split");
  }
  WidenPartialSums(graph);
  return Localize(graph, options.share.rank, options.places);
}

// `is_held` picks the composites that stay for a later pass.
absl::Status Simplify(FoldingBudget& budget, Graph& graph, const Evaluator& evaluate,
                      const Target& target, const NodePredicate& is_held) {
  const NodePredicate is_taken = StaysWhole(std::bind_front(&Target::SupportsOnceWidened, &target));
  const NodePredicate stays_whole = [&](const Graph& g, const Node& node) {
    return (is_held && is_held(g, node)) || is_taken(g, node);
  };
  const auto affordable = [&](const Node& node) { return budget.TakeIfCheap(graph, node); };
  BRAID_ASSIGN_OR_RETURN(const bool had_scans, LowerScans(graph));
  if (had_scans) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  WidenConstantHalves(graph);
  for (bool folded = false;; folded = true) {
    RemoveIdentities(graph);
    RemoveDead(graph);
    BRAID_ASSIGN_OR_RETURN(const bool expanded, Expand(graph, budget, stays_whole));
    if (folded && !expanded) break;
    BRAID_RETURN_IF_ERROR(FoldConstants(graph, evaluate, affordable));
  }
  if (std::ranges::all_of(graph.nodes, [](const Node& node) { return node.bodies.empty(); })) {
    return absl::OkStatus();
  }
  BRAID_RETURN_IF_ERROR(RewriteBodies(
      graph, [&](Graph& body) { return Simplify(budget, body, evaluate, target, is_held); }));
  if (RaiseEmbeddingBags(graph)) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  if (RaiseListedBags(graph)) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  RemoveDead(graph);
  return InferGraph(graph);
}

absl::Status Raise(Graph& graph, const Target& target) {
  BRAID_RETURN_IF_ERROR(RewriteBodies(graph, [&](Graph& body) { return Raise(body, target); }));
  const NodePredicate supports = std::bind_front(&Target::Supports, &target);
  FuseLayerNorm(graph, supports);
  RaiseGroupNorm(graph, supports);
  FuseGelu(graph, supports);
  RaiseRotaryEmbedding(graph, supports);
  RemoveDead(graph);
  BRAID_RETURN_IF_ERROR(FoldConvAffine(graph));
  RemoveDead(graph);
  return InferGraph(graph);
}

// Folds what shapes determine, and decomposes what the device declines.
absl::Status Legalize(Graph& graph, ShapeProgram& shapes, const Target& target) {
  const NodePredicate is_taken = StaysWhole(std::bind_front(&Target::Supports, &target));
  // The pieces of a window or a filter bank whose size is an input would not be folded.
  const NodePredicate stays_whole = [&](const Graph& g, const Node& node) {
    const auto is_number = [&](ValueId id) { return id != kNoValue && HasOneElement(g.facts(id)); };
    const bool generates = node.HasOutput(0) && g.facts(node.outputs[0]).dtype == kFloat32 &&
                           !is_number(node.outputs[0]) &&
                           std::ranges::all_of(node.inputs, is_number);
    return generates ? target.Supports(g, node) : is_taken(g, node);
  };
  FoldingBudget budget(graph);
  for (bool expanded = true; expanded;) {
    const std::vector<bool> sources = FindShapeSources(graph);
    const auto is_needed = [&](const Node& node) {
      return std::ranges::any_of(node.outputs,
                                 [&](ValueId id) { return id != kNoValue && sources[id]; }) ||
             (SchemaOf(node).kind == Schema::kKernel && !target.Supports(graph, node));
    };
    BRAID_RETURN_IF_ERROR(shapes.Fold(graph, is_needed, budget));
    RemoveDead(graph);
    PinConditions(graph, shapes.guards());
    BRAID_ASSIGN_OR_RETURN(expanded, Expand(graph, budget, stays_whole));
    if (expanded) continue;
    BRAID_ASSIGN_OR_RETURN(const bool has_pinned,
                           PinComposites(graph, stays_whole, shapes.guards()));
    if (has_pinned) {
      BRAID_ASSIGN_OR_RETURN(expanded, Expand(graph, budget, stays_whole));
    }
  }
  return CheckShapesAreSettled(graph);
}

}  // namespace

absl::Status SimplifyModel(Graph& graph, const Evaluator& evaluate, const Target& target) {
  FoldingBudget budget(graph);
  bool is_quantized = false;
  BRAID_RETURN_IF_ERROR(
      Simplify(budget, graph, evaluate, target, [&](const Graph& g, const Node& node) {
        const bool awaits = AwaitsRaising(g, node);
        is_quantized |= awaits || HasTrait(node, Schema::kQuantized);
        return awaits;
      }));
  if (is_quantized) {
    BRAID_RETURN_IF_ERROR(RaiseQuantized(graph, target));
    BRAID_RETURN_IF_ERROR(Simplify(budget, graph, evaluate, target, nullptr));
  }
  return absl::OkStatus();
}

absl::StatusOr<RewrittenModel> RewriteModel(Graph graph, const PassOptions& options) {
  const Target& target = options.target;
  const Share share = options.share;
  RewrittenModel model;

  // Infer.
  SetRankCount(graph, share.ranks);
  BRAID_RETURN_IF_ERROR(InferGraphStrictly(graph));
  // Ranks that combine their own values draw apart. Those of a split or pinned model act as one.
  const int stream_of_draws = std::ranges::any_of(graph.nodes, Communicates) ? share.rank : 0;
  BRAID_RETURN_IF_ERROR(AttachDrawCounter(graph, {options.seed, options.entropy, stream_of_draws}));
  DropWeights(model.source = graph);
  BRAID_RETURN_IF_ERROR(TakeOwnPart(graph, options));

  // Simplify.
  BRAID_RETURN_IF_ERROR(SimplifyModel(graph, options.evaluate, target));
  if (target.traits().computes_halves_in_float32) BRAID_RETURN_IF_ERROR(WidenHalves(graph));

  // Raise.
  BRAID_RETURN_IF_ERROR(Raise(graph, target));

  // Partition, and merge the weights that are left.
  if (options.parallel == Parallel::kTensor) {
    BRAID_ASSIGN_OR_RETURN(model.splits, SplitWeights(graph, share));
  }
  BRAID_RETURN_IF_ERROR(MergeSiblings(graph, target.traits().merged_weight_bytes));
  RemoveDead(graph);
  if (options.precision == Precision::kInt8 || options.precision == Precision::kInt4) {
    BRAID_RETURN_IF_ERROR(
        QuantizeWeights(graph, target, options.precision == Precision::kInt8 ? kInt8 : kInt4));
  }
  BRAID_RETURN_IF_ERROR(TieEmbeddings(graph));
  // Segments are cut next, and each node would go to the earliest that can have it.
  if (share.ranks == 1) DequantizeWeightsLate(graph);
  if (options.parallel == Parallel::kPipeline && share.ranks > 1) AssignStages(graph, share.ranks);
  model.graph = std::move(graph);
  return model;
}

absl::StatusOr<Graph> Specialize(const Graph& segment, ShapeProgram& shapes,
                                 const PassOptions& options) {
  const Target& target = options.target;
  Guards& guards = shapes.guards();
  Parallel parallel = options.role.parallel;

  // Legalize, and partition.
  if (parallel == Parallel::kData) PinBatch(segment, shapes);
  Graph graph;
  for (bool is_done = false; !is_done;) {
    graph = segment;
    BRAID_RETURN_IF_ERROR(Legalize(graph, shapes, target));
    if (parallel != Parallel::kData) break;
    const absl::StatusOr<bool> split = SplitBatch(graph, segment, options.share, shapes);
    // The first axis of a value between segments need not be a batch.
    if (!split.ok() && options.role.is_whole_model) return split.status();
    if (!split.ok()) parallel = Parallel::kNone;
    is_done = split.value_or(false);
  }
  if (parallel == Parallel::kTensor) BRAID_RETURN_IF_ERROR(ChunkCollectives(graph, shapes));
  if (!options.role.gives_outputs) {
    graph.outputs.clear();
    RemoveDead(graph);
  }

  // Fuse.
  MergeDuplicates(graph);
  MarkGrowingConcats(graph);
  MarkOutputs(graph);
  ReadCachesInPlace(graph, guards);
  FuseColumnSums(graph, target);
  FuseAttention(graph, target, guards);
  FuseDequantizedMeans(graph, target);
  BRAID_RETURN_IF_ERROR(FuseEpilogues(graph, target, guards));
  RemoveDead(graph);
  FuseDynamicQuantization(graph, target);
  WidenAroundProducts(graph, target);
  if (target.traits().needs_narrowed_operands &&
      (options.precision == Precision::kFloat16 || options.precision == Precision::kBFloat16)) {
    const DType type = options.precision == Precision::kFloat16 ? kFloat16 : kBFloat16;
    BRAID_RETURN_IF_ERROR(NarrowProducts(
        graph, {type, segment, *options.narrow_weights, options.evaluate, target, guards}));
  }
  // Last, because no rewrite sees into a chain.
  FusePointwise(graph, target, guards);
  RemoveDead(graph);
  FuseSeparableConvs(graph, target);
  DequantizeWeightsLate(graph);
  return graph;
}

}  // namespace braid::engine
