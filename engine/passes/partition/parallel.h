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

// Whether the node is a composite with no sharding rule of its own, so that its parts' must serve.
bool NeedsDecompositionToShard(const Graph& graph, const Node& node);

// Leaves the rank with copies of its shares of the weights, and says what became of each weight, in
// the same words on every rank. For Fuse's `before_epilogues`. It refuses a graph that communicates
// already. With one rank it does nothing.
absl::StatusOr<std::vector<Plan::Split>> SplitWeights(Graph& graph, Share share);

// Refuses, and names the node, where the rows of the batch are certain not to be independent. It
// takes the graph after Fuse.
absl::Status CheckBatch(const Graph& graph);

// Leaves the rank with its rows of the batch, and gathers the outputs. For Specialize's
// `on_numbers`; `model` is the graph that Specialize was given. Every rank computes a lone row for
// itself. With one rank it does nothing.
absl::Status SplitBatch(Graph& graph, const Graph& model, Share share);

// Cuts each large product that feeds a collective by rows, with all that leads up to it row by row.
// For Specialize's `on_numbers`.
absl::Status ChunkCollectives(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_PARALLEL_H_
