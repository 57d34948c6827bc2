#ifndef BRAID_ENGINE_CONTROL_LIST_OPS_H_
#define BRAID_ENGINE_CONTROL_LIST_OPS_H_

#include <memory>

#include "engine/control/host_program.h"

namespace braid::engine {

// For an operator on sequences or optional values. Between the pieces of a host program a list is a
// scalar with the type of a list, which points to its items. Only these operators may read it.
std::unique_ptr<HostOp> MakeListOp(const Node& node, SegmentRunner& runner);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_LIST_OPS_H_
