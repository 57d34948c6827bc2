#ifndef BRAID_ENGINE_SESSION_ROLES_H_
#define BRAID_ENGINE_SESSION_ROLES_H_

#include <vector>

#include "engine/compile/compile_context.h"
#include "engine/passes/partition/segments.h"

namespace braid::engine {

// Settles the role of each segment of a model, the same on every rank, and leaves a pipeline's
// rank with its part of each. The last piece is a segment.
absl::Status AssignRoles(std::vector<Piece>& pieces, const CompileContext& context);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_ROLES_H_
