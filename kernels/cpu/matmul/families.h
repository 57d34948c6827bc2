// Prepares the matmuls and attention, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_MATMUL_FAMILIES_H_
#define BRAID_KERNELS_CPU_MATMUL_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

// These may round float32 operands to `operand_type`.
engine::KernelOr PrepareMatMul(engine::PrepareContext& context, int threads, DType operand_type);
engine::KernelOr PrepareAttention(engine::PrepareContext& context, int threads, DType operand_type);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_MATMUL_FAMILIES_H_
