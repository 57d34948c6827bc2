#ifndef BRAID_ENGINE_LOWER_LOWER_H_
#define BRAID_ENGINE_LOWER_LOWER_H_

#include <memory>
#include <span>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/lower/constant_store.h"
#include "engine/lower/fallback.h"
#include "engine/lower/link.h"
#include "engine/lower/program.h"

namespace braid::engine {

class Chooser;

// Brings a program up to date with its graph, in which only the facts of some values have changed.
class ProgramReviser {
 public:
  virtual ~ProgramReviser() = default;

  // `program` is as Lower or the last call left it, and `changed` is by value. This prepares again
  // only the steps that the changes reach. If the program needs other steps or storages, it fails,
  // and spoils both.
  virtual bool Revise(Program& program, std::vector<char> changed) = 0;
};

// Prepares a kernel for each node of a specialized graph. Views become offsets and strides, and
// copies appear only where a kernel, an output or a state needs one. `states` holds the memory of
// the graph's states. With `fallback`, a node that the device lacks a kernel for runs on the CPU.
// A graph that communicates needs a `link`, and both if that is staged. Inputs and outputs
// that `layouts` does not name are row-major. The other arguments, `layouts` apart, must outlive
// a `reviser`.
absl::StatusOr<Program> Lower(const Graph& graph, Device& device, ConstantStore& constants,
                              std::span<const Memory> states, Fallback* fallback = nullptr,
                              Link* link = nullptr, const Layouts& layouts = {},
                              Chooser* chooser = nullptr,
                              std::unique_ptr<ProgramReviser>* reviser = nullptr);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_LOWER_H_
