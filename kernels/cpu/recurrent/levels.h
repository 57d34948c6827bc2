// The recurrent weights of a quantized LSTM, as 16-bit integers.

#ifndef BRAID_KERNELS_CPU_RECURRENT_LEVELS_H_
#define BRAID_KERNELS_CPU_RECURRENT_LEVELS_H_

#include "engine/device/kernel.h"
#include "kernels/generic/bodies/recurrent.h"

namespace braid::cpu {

// Whether R is a constant of integers times known scales, whose sums fit in 32 bits.
bool HasLevels(const engine::PrepareContext& context, const generic::RecurrentLayer& layer);

// Replaces R by the weights of a simd::LevelProduct for each direction.
absl::Status PackLevels(engine::PrepareContext& context, const generic::RecurrentLayer& layer);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_RECURRENT_LEVELS_H_
