// What operators do to the range of their values, for the rewrites that choose between 16 and 32
// bits.

#ifndef BRAID_ENGINE_PASSES_REWRITE_RANGES_H_
#define BRAID_ENGINE_PASSES_REWRITE_RANGES_H_

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string_view>

#include "engine/graph/graph.h"

namespace braid::engine {

bool IsAny(const Node& node, std::initializer_list<std::string_view> ops);

bool OnlyMoves(const Node& node);

// How many of a node's first inputs are factors of products. 0 for any other operator.
size_t FactorCount(const Node& node);

// The result is of a moderate size whatever the input is.
bool Normalizes(const Node& node);

// The result is about as large as the inputs, and the kernel keeps any sum in float32 or better.
bool IsSafe(const Node& node);

// The result leaves float16's range for ordinary inputs: a square, an exponential or a long sum.
bool Magnifies(const Graph& graph, const Node& node);

// The inputs whose range, or need for digits, the result keeps.
std::span<const ValueId> RangeSources(const Node& node);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_RANGES_H_
