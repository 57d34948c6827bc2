// Checksums that ranks compare. They are the same in every process, and catch accidents only.

#ifndef BRAID_ENGINE_RUNTIME_FINGERPRINT_H_
#define BRAID_ENGINE_RUNTIME_FINGERPRINT_H_

#include <cstdint>

#include "braid/session.h"
#include "engine/graph/graph.h"
#include "engine/plan/workload.h"
#include "engine/runtime/binding.h"

namespace braid::engine {

// Nodes, places and weights.
uint32_t FingerprintOfModel(const Graph& graph);
// Those that all ranks must share.
uint32_t FingerprintOfOptions(const SessionOptions& options);

// These allocate nothing.
uint32_t FingerprintOfShapes(const Binding& binding);
// Of which inputs are in host memory.
uint32_t FingerprintOfResidence(const Binding& binding);
// Of those, once they are staged.
uint32_t FingerprintOfElements(const Binding& binding);
uint32_t FingerprintOfCollectives(const Workload& workload);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_FINGERPRINT_H_
