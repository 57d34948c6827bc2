// Checksums that ranks compare. They are the same in every process, and catch accidents only.

#ifndef BRAID_ENGINE_DISTRIBUTED_FINGERPRINT_H_
#define BRAID_ENGINE_DISTRIBUTED_FINGERPRINT_H_

#include <cstdint>
#include <optional>

#include "braid/session.h"
#include "engine/execute/binding.h"
#include "engine/graph/graph.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// Nodes, places and weights.
uint32_t FingerprintOfModel(const Graph& graph);
// Those that all ranks must share.
uint32_t FingerprintOfOptions(const SessionOptions& options);

// These allocate nothing.
uint32_t FingerprintOfShapes(const Binding& binding);
uint32_t FingerprintOfCollectives(const Workload& workload);

// These read tensors in a GPU's memory through `window`, a piece at a time.

// Of the inputs, once they are staged.
absl::StatusOr<uint32_t> FingerprintOfElements(const Binding& binding, Device& device,
                                               GrowingBuffer& window);
// Of tensors that nothing has checked, in any order. There is none if one is beyond reach.
absl::StatusOr<std::optional<uint32_t>> FingerprintOfTensors(const TensorMap& tensors,
                                                             Device& device, GrowingBuffer& window);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_FINGERPRINT_H_
