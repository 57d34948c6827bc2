// Prepares the kernels of each family of operators, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_FAMILIES_H_
#define BRAID_KERNELS_CPU_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

engine::KernelOr PrepareUnary(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareBinary(engine::PrepareContext& context, int threads);
engine::KernelOr PreparePow(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareWhere(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareCast(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareCopy(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareGather(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareRange(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareReduce(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareSoftmax(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareLayerNorm(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareMatMul(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareConv(engine::PrepareContext& context, int threads);
engine::KernelOr PreparePool(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareLrn(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_FAMILIES_H_
