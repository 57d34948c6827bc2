#ifndef BRAID_ENGINE_DISTRIBUTED_COLLECTIVE_TIMER_H_
#define BRAID_ENGINE_DISTRIBUTED_COLLECTIVE_TIMER_H_

#include <span>
#include <vector>

#include "braid/collectives.h"
#include "engine/device/communicator.h"

namespace braid::engine {

// See braid::TimeCollectives. The buffers lie where the transport works: no copy is timed.
absl::StatusOr<std::vector<CollectiveTiming>> TimeCollectives(const SessionOptions& options,
                                                              std::span<const int64_t> sizes,
                                                              int runs,
                                                              std::span<const Backend> backends,
                                                              const Transports& transports);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_COLLECTIVE_TIMER_H_
