// The rewrites, each in the file of its name. All take a sorted graph that has been inferred, and
// keep it sorted. A fusion replaces the last node of its pattern and leaves the rest to RemoveDead.
// Those that take Guards need a graph that a ShapeProgram has inferred. pipeline.cc has their
// order.

#ifndef BRAID_ENGINE_PASSES_PASSES_H_
#define BRAID_ENGINE_PASSES_PASSES_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/passes/rewrite/folding_budget.h"
#include "engine/passes/target.h"

namespace braid::engine {

class Guards;

// Computes, on the host, a node whose inputs are all constants: a tensor for each of its outputs.
using Evaluator = std::function<absl::StatusOr<std::vector<Tensor>>(const Graph&, const Node&)>;

// Drops the nodes and values that no result needs, and renumbers the rest.
void RemoveDead(Graph& graph);

// Bypasses the nodes that return their input as it is.
void RemoveIdentities(Graph& graph);

// Lets the readers of masks and indices that are computed twice share the first. It takes a
// legalized graph.
void MergeDuplicates(Graph& graph);

// Decomposes the composite operators that `stays_whole` does not pick, and says whether it found
// any. One that needs a rank that is not known yet stays. The new values have no facts until the
// graph is inferred again.
absl::StatusOr<bool> ExpandComposites(Graph& graph, FoldingBudget& budget,
                                      const NodePredicate& stays_whole);

// Decomposes the operators that ONNX lacks, and no others. The graph need not be inferred.
absl::Status ExpandInternalOperators(Graph& graph);

// Infers the graph, and on the way computes the nodes on constants that `wanted` picks.
absl::Status FoldConstants(Graph& graph, const Evaluator& evaluate,
                           absl::FunctionRef<bool(const Node&)> wanted);
// One step of that, for a node that has just been inferred.
absl::Status FoldNode(Graph& graph, const Node& node, const Evaluator& evaluate,
                      absl::FunctionRef<bool(const Node&)> wanted);

// Whether the value has no more elements than inference follows.
bool IsSmall(const Facts& facts);

// By value, whether its elements settle some shape, and so must be known to make a plan.
std::vector<bool> FindShapeSources(const Graph& graph);

// Lists, in one error, every operator that depends on a run's data and that has no kernel.
absl::Status CheckImplemented(const Graph& graph, const Target& target);

// Fails if a run's data settles some shape in a graph that a ShapeProgram has folded.
absl::Status CheckShapesAreSettled(const Graph& graph);

// Makes a constant of the condition of each If that shapes decide.
void PinConditions(Graph& graph, Guards& guards);

// Gives numbers to the operands of each composite that `stays_whole` does not pick, for the
// decompositions that need them. False if there is none.
absl::StatusOr<bool> PinComposites(Graph& graph, const NodePredicate& stays_whole, Guards& guards);

// Moves a constant scale or shift for each channel into the convolution before it.
absl::Status FoldConvAffine(Graph& graph);

// These recognize operators that exporters spell out in arithmetic, where they are `wanted`.
void FuseLayerNorm(Graph& graph, const NodePredicate& wanted);
void FuseGelu(Graph& graph, const NodePredicate& wanted);
void RaiseGroupNorm(Graph& graph, const NodePredicate& wanted);
void RaiseRotaryEmbedding(Graph& graph, const NodePredicate& wanted);

// Moves the scale and the repeated heads between a KV cache and a matmul to its other operand.
void ReadCachesInPlace(Graph& graph, Guards& guards);

// Marks each Concat that appends to an input of open length, as to a KV cache or a rank's shard of
// one. Its parts are copied, and not computed where they belong.
void MarkGrowingConcats(Graph& graph);

// Sets "is_output" on the nodes whose schema has it and whose result leaves the graph. That result
// ends up row-major, so a kernel that enlarges its input does better to transpose first.
void MarkOutputs(Graph& graph);

// Makes a FusedAttention of two matmuls and the softmax between them.
void FuseAttention(Graph& graph, const Target& target, Guards& guards);

// Leaves a sum over all axes but the last, such as a bias's gradient, to the node that computes
// what is summed, if its schema has kSumsColumns.
void FuseColumnSums(Graph& graph, const Target& target);

// Makes one product of those that multiply one value by constant matrices, as long as these have
// `most_bytes` together. It comes before FuseEpilogues, and leaves the graph inferred.
absl::Status MergeSiblings(Graph& graph, int64_t most_bytes);

// Lets a Gather from an embedding table read the weights of a matmul that has the same elements, so
// that they are resident once. It leaves the graph inferred.
absl::Status TieEmbeddings(Graph& graph);

// Lets matmuls and convolutions take in the bias, residual, activation and quantization after them.
absl::Status FuseEpilogues(Graph& graph, const Target& target, Guards& guards);

// Makes a FusedPointwise of each chain of element-wise operators whose inner values nothing else
// reads.
void FusePointwise(Graph& graph, const Target& target, Guards& guards);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PASSES_H_
