#ifndef BRAID_ENGINE_OPS_REGISTRY_H_
#define BRAID_ENGINE_OPS_REGISTRY_H_

#include <span>
#include <string_view>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

struct Schema;

// Null for an operator that Braid lacks.
const Schema* FindSchema(std::string_view op);
// For a node that CheckSupported accepts, or that a rewrite made.
const Schema& SchemaOf(const Node& node);

// Whether a kernel computes each element from the same element of its broadcast inputs.
bool IsElementwise(std::string_view op);

// Lists, in one error, every operator among the nodes that a user's graph may not contain. It reads
// only their names and operators.
absl::Status CheckSupported(std::span<const Node> nodes);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_REGISTRY_H_
