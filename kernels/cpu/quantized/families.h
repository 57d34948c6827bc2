// The kernels for quantized operators, and the nodes that they take.

#ifndef BRAID_KERNELS_CPU_QUANTIZED_FAMILIES_H_
#define BRAID_KERNELS_CPU_QUANTIZED_FAMILIES_H_

#include "engine/device/kernel.h"
#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/quantized/requantization.h"

namespace braid::cpu {

// QuantizeLinear and DequantizeLinear, between float32 and 8 bits with one scale.
bool SupportsQuantize(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareQuantize(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareDynamicQuantize(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareByteLookup(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareDequantizeWeights(engine::PrepareContext& context, int threads);

// QuantizedMatMul and QuantizedConv, with constant weights.
bool SupportsQuantizedProduct(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareQuantizedMatMul(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareQuantizedConv(engine::PrepareContext& context, int threads);

// One way to compute the latter.
bool SuitsDepthwise(const Convolution& conv);
engine::KernelOr PrepareDepthwise(engine::PrepareContext& context, int threads,
                                  const Convolution& conv, const Epilogue& epilogue);

// A Gather of whole columns of a QuantizedMatMul's weights, from the panels that it has packed.
bool GathersIntegerColumns(const engine::PrepareContext& context);
engine::KernelOr PrepareGatherIntegerColumns(engine::PrepareContext& context, int threads);

// FusedMatMulNBits in float32, with constant weights.
bool SupportsNBits(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareNBits(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_QUANTIZED_FAMILIES_H_
