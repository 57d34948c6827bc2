// Pad as a list of strided copies, which a back end may run in its own way.

#ifndef BRAID_KERNELS_GENERIC_PAD_H_
#define BRAID_KERNELS_GENERIC_PAD_H_

#include <vector>

#include "engine/device/kernel.h"

namespace braid::generic {

inline constexpr int kPadValueInput = 2;

// Writes a box of the result. Offsets count elements.
struct PadCopy {
  // Input 0, kPadValueInput, kResult, or CopyBox::kValue for PadValue.
  int source = 0;
  engine::TensorDesc from;
  int64_t from_offset = 0;
  engine::TensorDesc to;
  int64_t to_offset = 0;
};

// The copies, none of them empty, to run in this order. Also settles the node's layouts.
absl::StatusOr<std::vector<PadCopy>> PlanPad(engine::PrepareContext& context);

// What a node without a value input pads with.
double PadValue(const engine::Node& node);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_PAD_H_
