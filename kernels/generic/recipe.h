// Kernels that are written once for every back end. See bodies/io.h.

#ifndef BRAID_KERNELS_GENERIC_RECIPE_H_
#define BRAID_KERNELS_GENERIC_RECIPE_H_

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/device/kernel.h"
#include "kernels/generic/bodies/all.h"

namespace braid::generic {

using Loop = portable::Loop<kCounters>;

// An array in scratch.
struct Temporary {
  DType dtype = kFloat32;
  int64_t offset = 0;  // In bytes.
};

// One call of a body for each iteration of a loop.
struct Pass {
  Loop loop;
  AnyBody body;
  double item_ns = 2;  // A rough time for one call on a CPU.
  // Neighbouring passes with the same count repeat together, as the body of a loop.
  int64_t rounds = 1;
  // The operands kTemporary and kSecondTemporary.
  std::array<std::optional<Temporary>, 2> temporaries = {};
};

// Whether a Cast is one that only its Recipe computes.
bool CastsStorageType(const engine::PrepareContext& context);

// What a back end runs for a node: passes, each of which ends before the next begins.
class Recipe {
 public:
  static bool Exists(std::string_view op);
  // Also settles the node's layouts and scratch.
  static absl::StatusOr<Recipe> Prepare(engine::PrepareContext& context);

  const std::vector<Pass>& passes() const { return passes_; }
  int64_t heap_bytes() const { return passes_.capacity() * sizeof(Pass); }

  // Calls `run(index, operands)` for each round of each pass that has work, until one fails.
  absl::Status ForEachPass(const engine::LaunchArgs& args,
                           absl::FunctionRef<absl::Status(size_t, const Operands&)> run) const;

 private:
  std::vector<Pass> passes_;
  Operands types_;
};

// A back end's own kernel can borrow from a generic one with the following.

// A node's operands without their data, and then with that of a launch.
Operands TypesOf(const engine::PrepareContext& context);
Operands Bind(const Operands& types, const engine::LaunchArgs& args);

// Prepares the node's recipe, and gives the body of its first pass.
template <class Body>
absl::StatusOr<Body> FirstBody(engine::PrepareContext& context) {
  BRAID_ASSIGN_OR_RETURN(const Recipe recipe, Recipe::Prepare(context));
  return std::get<Body>(recipe.passes().front().body);
}

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_RECIPE_H_
