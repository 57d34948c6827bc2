// A draw is a function of its position, its node's settled attribute "key", and a counter that
// differs for each run and loop iteration. AttachDrawCounter gives the nodes that counter.

#ifndef BRAID_ENGINE_OPS_RANDOM_H_
#define BRAID_ENGINE_OPS_RANDOM_H_

#include <string_view>

#include "engine/graph/graph.h"

namespace braid::engine {

class InferContext;

// The graph input that holds the counter, a uint64 scalar. A session supplies it unless a run does.
inline constexpr std::string_view kDrawCounter = "$draw_counter";

// For a node that has been inferred.
inline bool IsRandom(const Node& node) { return node.custom == nullptr && node.Has("key"); }

// The position of the counter among a random node's inputs.
inline int CounterInput(const Node& node) { return node.op == "Dropout" ? 3 : 1; }

// Gives a random node its key, and checks that it has at most `inputs` before the counter.
absl::Status SettleKey(InferContext& context, int inputs);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_RANDOM_H_
