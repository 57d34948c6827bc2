#ifndef BRAID_ENGINE_RUNTIME_LOWER_H_
#define BRAID_ENGINE_RUNTIME_LOWER_H_

#include <span>

#include "engine/graph/graph.h"
#include "engine/runtime/constant_store.h"
#include "engine/runtime/fallback.h"
#include "engine/runtime/link.h"
#include "engine/runtime/program.h"

namespace braid::engine {

class Chooser;

// Prepares a kernel for each node of a specialized graph. Views become offsets and strides, and
// copies appear only where a kernel, an output or a state needs one. `states` holds the memory of
// the graph's states. With `fallback`, a node that the device lacks a kernel for runs on the CPU.
// A graph that communicates needs a `link`, and both if that is staged. Inputs and outputs
// that `layouts` does not name are row-major.
absl::StatusOr<Program> Lower(const Graph& graph, Device& device, ConstantStore& constants,
                              std::span<const Memory> states, Fallback* fallback = nullptr,
                              Link* link = nullptr, const Layouts& layouts = {},
                              Chooser* chooser = nullptr);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_LOWER_H_
