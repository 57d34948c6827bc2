// What the public classes that run graphs share.

#ifndef BRAID_ENGINE_API_BOUNDARY_H_
#define BRAID_ENGINE_API_BOUNDARY_H_

#include <utility>
#include <vector>

#include "engine/api/access.h"
#include "engine/core/float_mode.h"
#include "engine/distributed/session.h"

namespace braid::engine {

// Calls `work` in the default floating-point mode, and converts its result.
template <class Work>
auto AtBoundary(const Work& work) {
  const DefaultFloatMode mode;
  return ToPublic(CatchOutOfMemory(work));
}

inline absl::StatusOr<braid::Plan> ToPlan(absl::StatusOr<Planned> planned) {
  if (!planned.ok()) return planned.status();
  std::vector<ValueInfo> outputs;
  for (const auto& [name, desc] : planned->outputs) {
    outputs.push_back(ToValueInfo(name, {desc.dtype, ToDims(desc.shape)}));
  }
  return Access::MakePlan(std::move(planned->plan), std::move(outputs));
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_API_BOUNDARY_H_
