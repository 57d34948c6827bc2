#ifndef BRAID_ENGINE_CONTROL_HOST_OPS_H_
#define BRAID_ENGINE_CONTROL_HOST_OPS_H_

#include <memory>
#include <string_view>
#include <vector>

#include "engine/control/host_program.h"

namespace braid::engine {

// Of a host tensor that holds an index or a condition. `role` names it in an error.
absl::StatusOr<int64_t> OnlyElement(const Tensor& tensor, std::string_view role);

// For an If, a Loop, a Slice or an operator on lists. `to_host` marks the outputs that the host
// will read.
std::unique_ptr<HostOp> MakeHostOp(const Node& node, const std::vector<bool>& to_host,
                                   SegmentRunner& runner);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_HOST_OPS_H_
