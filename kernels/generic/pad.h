// What a back end's own kernel for Pad shares with the generic one.

#ifndef BRAID_KERNELS_GENERIC_PAD_H_
#define BRAID_KERNELS_GENERIC_PAD_H_

#include "engine/device/kernel.h"

namespace braid::generic {

inline constexpr int kPadValueInput = 2;

// What is left of input 0 once negative pads have cropped it, and where that goes.
struct PadBox {
  engine::Shape kept;    // Its extents,
  engine::Shape firsts;  // its first index in the input,
  engine::Shape leads;   // and that in the result.
};

// Fails if an axis has no element to pad with.
absl::StatusOr<PadBox> FindPadBox(const engine::PrepareContext& context);
// Lays the result out as input 0 is, returns that order, and ignores the pads and their axes.
engine::Shape SettlePad(engine::PrepareContext& context);

// What a node without a value input pads with.
double PadValue(const engine::Node& node);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_PAD_H_
