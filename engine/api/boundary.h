// What the public classes that run graphs share.

#ifndef BRAID_ENGINE_API_BOUNDARY_H_
#define BRAID_ENGINE_API_BOUNDARY_H_

#include <utility>
#include <vector>

#include "engine/api/access.h"
#include "engine/core/float_mode.h"
#include "engine/core/fork.h"
#include "engine/distributed/session.h"

namespace braid::engine {

// Calls `work` in the default floating-point mode, and converts its result.
template <class Work>
auto AtBoundary(const Work& work) {
  const DefaultFloatMode mode;
  return ToPublic(CatchOutOfMemory(work));
}

// The same for a call on `owned`, which fails in a child of fork(). `kind` names it in that error.
template <class T, class Work>
auto AtBoundary(const ProcessOwned<T>& owned, const char* kind, const Work& work) {
  return AtBoundary([&]() -> decltype(work()) {
    BRAID_RETURN_IF_ERROR(owned.get_deleter().process.Check(kind));
    return work();
  });
}

// Calls `work` once the calls that come before it are done. See RunOrder::Ticket.
template <class Work>
auto WhenDue(Session& session, const RunOptions& options, const TensorMap* shared_inputs,
             const Work& work) -> decltype(work()) {
  RunOrder::Ticket ticket(session.order(), shared_inputs);
  BRAID_RETURN_IF_ERROR(ticket.AwaitTurn(options));
  return work();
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
