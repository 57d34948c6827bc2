#ifndef BRAID_ENGINE_CONTROL_HOST_OPS_H_
#define BRAID_ENGINE_CONTROL_HOST_OPS_H_

#include <memory>
#include <vector>

#include "engine/control/host_program.h"

namespace braid::engine {

// For an If, a Loop or a Slice. `to_host` marks the outputs that the host will read.
std::unique_ptr<HostOp> MakeHostOp(const Node& node, const std::vector<bool>& to_host,
                                   SegmentRunner& runner);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_HOST_OPS_H_
