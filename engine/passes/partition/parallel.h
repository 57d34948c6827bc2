// The rewrites that turn a model for one device into one rank's part of it. Each takes a sorted,
// inferred graph and leaves it so, with no dead node. Every rank is given all of every input and
// ends with all of every output, and all ranks get the same collectives in the same order.

#ifndef BRAID_ENGINE_PASSES_PARTITION_PARALLEL_H_
#define BRAID_ENGINE_PASSES_PARTITION_PARALLEL_H_

#include <vector>

#include "engine/core/collective.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/plan/plan.h"

namespace braid::engine {

class ShapeProgram;

// Whether the node is a composite with no sharding rule of its own, so that its parts' must serve.
bool NeedsDecompositionToShard(const Graph& graph, const Node& node);

// Leaves the rank with copies of its shares of the weights, and says what became of each weight, in
// the same words on every rank. With one rank it does nothing.
absl::StatusOr<std::vector<Plan::Split>> SplitWeights(Graph& graph, Share share);

// Refuses, and names the node, where the rows of the batch are certain not to be independent.
absl::Status CheckBatch(const Graph& graph);

// The positions of the inputs whose first axis is the batch.
std::vector<int> FindBatched(const Graph& model);

// Returns the same if each row of every output is proved to depend only on that row of those
// inputs: not on other rows, nor on their number, nor on its own position.
absl::StatusOr<std::vector<int>> ProveRowsIndependent(Graph graph);

// Makes a number of the size of the batch, before `model` is legalized.
void PinBatch(const Graph& model, ShapeProgram& shapes);

// The last two take a legalized graph, with the ShapeProgram that has inferred it.

// Leaves one of several ranks with its rows of the batch, and gathers the outputs. Every rank
// computes a lone row for itself. False if symbols hide where the rows go: it has then pinned every
// input, and `model` must be legalized again.
absl::StatusOr<bool> SplitBatch(Graph& graph, const Graph& model, Share share,
                                ShapeProgram& shapes);

// Cuts each large matmul that feeds a collective by rows, with all that leads up to it row by row.
absl::Status ChunkCollectives(Graph& graph, ShapeProgram& shapes);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_PARALLEL_H_
