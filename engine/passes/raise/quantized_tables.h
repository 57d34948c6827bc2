#ifndef BRAID_ENGINE_PASSES_RAISE_QUANTIZED_TABLES_H_
#define BRAID_ENGINE_PASSES_RAISE_QUANTIZED_TABLES_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Whether the pass below may have a use for the node, which should then stay whole until it has
// run.
bool ReadsQuantizedTable(const Graph& graph, const Node& node);

// Keeps a constant table as narrow as it was stored, where a Gather reads its DequantizeLinear or a
// GatherBlockQuantized reads it: rows are gathered first, and a table of 2 or 4 bits is packed. It
// takes an inferred graph, and says whether that must be inferred
// again. What it makes dead stays.
bool GatherBeforeDequantizing(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_QUANTIZED_TABLES_H_
