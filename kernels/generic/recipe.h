// Kernels that are written once for every back end. See bodies/io.h.

#ifndef BRAID_KERNELS_GENERIC_RECIPE_H_
#define BRAID_KERNELS_GENERIC_RECIPE_H_

#include <string_view>
#include <vector>

#include "engine/device/kernel.h"
#include "kernels/generic/bodies/all.h"

namespace braid::generic {

using Loop = portable::Loop<kCounters>;

// One call of a body for each iteration of a loop.
struct Pass {
  Loop loop;
  AnyBody body;
  double item_ns = 2;  // A rough time for one call on a CPU.
};

// What a back end runs for a node: passes, each of which ends before the next begins.
class Recipe {
 public:
  static bool Exists(std::string_view op);
  // Also settles the node's layouts and scratch.
  static absl::StatusOr<Recipe> Prepare(engine::PrepareContext& context);

  const std::vector<Pass>& passes() const { return passes_; }
  Operands Bind(const engine::LaunchArgs& args) const;
  // False for an empty pass, and for a copy onto itself.
  static bool HasWork(const Pass& pass, const Operands& operands);

 private:
  std::vector<Pass> passes_;
  Operands types_;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_RECIPE_H_
