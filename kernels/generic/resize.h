// Resize is separable, so it goes one axis at a time. A back end may run the stages in its own way.

#ifndef BRAID_KERNELS_GENERIC_RESIZE_H_
#define BRAID_KERNELS_GENERIC_RESIZE_H_

#include <optional>
#include <vector>

#include "engine/device/kernel.h"
#include "kernels/generic/recipe.h"

namespace braid::generic {

struct ResizeStage {
  int64_t axis = 0;
  ResizedAxis settings;
  engine::Shape shape;  // Of what it writes.
  // Where it writes, dense in the plan's order. The last stage writes the result.
  std::optional<Temporary> target = {};
};

struct ResizePlan {
  engine::Shape order;
  std::vector<ResizeStage> stages = {};  // Those that shrink most come first. A copy has none.
  int64_t temporary_bytes = 0;
};

// Also lays the result out, usually as the input is, and ignores the other inputs.
ResizePlan PlanResize(engine::PrepareContext& context);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_RESIZE_H_
