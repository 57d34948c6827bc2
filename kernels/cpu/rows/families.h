// Prepares the kernels that reduce or normalize along axes, for a device with `threads` compute
// slots.

#ifndef BRAID_KERNELS_CPU_ROWS_FAMILIES_H_
#define BRAID_KERNELS_CPU_ROWS_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

engine::KernelOr PrepareReduce(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareSoftmax(engine::PrepareContext& context, int threads);
bool SuitsSoftmaxColumns(const engine::PrepareContext& context);
engine::KernelOr PrepareSoftmaxColumns(engine::PrepareContext& context, int threads);
// GroupNormalization and InstanceNormalization, in float32.
engine::KernelOr PrepareGroupNorm(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareLayerNorm(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareRmsNorm(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareGradient(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareRotaryEmbedding(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ROWS_FAMILIES_H_
