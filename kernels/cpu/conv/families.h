// Prepares the convolutions, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_CONV_FAMILIES_H_
#define BRAID_KERNELS_CPU_CONV_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

// It may round float32 operands to `operand_type`.
engine::KernelOr PrepareConv(engine::PrepareContext& context, int threads, DType operand_type);

bool SupportsSeparableConv(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareSeparableConv(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_CONV_FAMILIES_H_
