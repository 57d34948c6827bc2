// Prepares the kernels of each family of operators, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_FAMILIES_H_
#define BRAID_KERNELS_CPU_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

engine::KernelOr PrepareMap(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareChain(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareCopy(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareGather(engine::PrepareContext& context, int threads);
bool CanGatherColumns(const engine::PrepareContext& context);
engine::KernelOr PrepareGatherColumns(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareScatterNd(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareRange(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareReduce(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareSoftmax(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareLayerNorm(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareRmsNorm(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareGradient(engine::PrepareContext& context, int threads);

// These three may round float32 operands to `operand_type`.
engine::KernelOr PrepareMatMul(engine::PrepareContext& context, int threads, DType operand_type);
engine::KernelOr PrepareConv(engine::PrepareContext& context, int threads, DType operand_type);
engine::KernelOr PrepareAttention(engine::PrepareContext& context, int threads, DType operand_type);

engine::KernelOr PrepareRotaryEmbedding(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareAppendToCache(engine::PrepareContext& context, int threads);
engine::KernelOr PreparePool(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareLrn(engine::PrepareContext& context, int threads);

engine::KernelOr PreparePad(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareResize(engine::PrepareContext& context, int threads);

// RNN, GRU and LSTM. Those with 16-bit or mixed floats are declined, and so come back widened.
bool SupportsRecurrent(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareRecurrent(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_FAMILIES_H_
