#ifndef BRAID_ENGINE_PASSES_RAISE_LOOKUP_TABLES_H_
#define BRAID_ENGINE_PASSES_RAISE_LOOKUP_TABLES_H_

#include "engine/passes/target.h"

namespace braid::engine {

// Element-wise arithmetic from one 8-bit tensor to another becomes a ByteLookup. Its table is the
// same arithmetic on all 256 bytes, which is left to constant folding. The graph must be inferred
// again.
void MakeLookupTables(Graph& graph, const Target& target);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_LOOKUP_TABLES_H_
