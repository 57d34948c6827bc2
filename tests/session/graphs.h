// Graphs that several tests run, and what they measure.

#ifndef BRAID_TESTS_SESSION_GRAPHS_H_
#define BRAID_TESTS_SESSION_GRAPHS_H_

#include <cstdint>

#include "braid/braid.h"

namespace braid::test {

// Four attention heads side by side, from "x" [batch, seq, 16] to "y" [batch * seq, 32]. The last
// reshape computes its shape from that of "x".
Graph Heads();
TensorMap HeadsInput(int64_t batch, int64_t seq, uint64_t seed = 1);

// From "x" [n, 4]. Has folding, packing, fusion, views, symbols and two streams.
GraphBuilder SmallGraph();

// Counted from the page tables, and without code, which is paged in whenever a rare path runs.
int64_t ResidentBytes();

// A session on the CPU, whatever else the machine has.
Session CpuSession(const Graph& graph, SessionOptions options = {});

}  // namespace braid::test

#endif  // BRAID_TESTS_SESSION_GRAPHS_H_
