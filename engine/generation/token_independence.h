#ifndef BRAID_ENGINE_GENERATION_TOKEN_INDEPENDENCE_H_
#define BRAID_ENGINE_GENERATION_TOKEN_INDEPENDENCE_H_

#include <span>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// Proves that each of these nodes treats every token by itself, so that neighbours may be of
// different conversations. In the inferred graph, only counts of tokens are not numbers.
absl::Status CheckTokensStayApart(const Graph& graph, std::span<const size_t> nodes);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_TOKEN_INDEPENDENCE_H_
