// The operators on 8-bit values and on narrow weights.

#ifndef BRAID_KERNELS_CUDA_QUANTIZED_OPERATORS_H_
#define BRAID_KERNELS_CUDA_QUANTIZED_OPERATORS_H_

#include "kernels/cuda/families.h"

namespace braid::cuda {

// QuantizeLinear and DequantizeLinear.
bool SupportsConversion(const CudaDevice& device, const engine::Graph& graph,
                        const engine::Node& node);
engine::KernelOr PrepareConversion(CudaDevice& device, engine::PrepareContext& context);

engine::KernelOr PrepareDynamicQuantize(CudaDevice& device, engine::PrepareContext& context);

engine::KernelOr PrepareByteLookup(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareDequantizeWeights(CudaDevice& device, engine::PrepareContext& context);

// QuantizedMatMul and QuantizedConv.
bool SupportsQuantizedProduct(const CudaDevice& device, const engine::Graph& graph,
                              const engine::Node& node);
engine::KernelOr PrepareQuantizedProduct(CudaDevice& device, engine::PrepareContext& context);

bool SupportsNBits(const CudaDevice& device, const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareNBits(CudaDevice& device, engine::PrepareContext& context);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_QUANTIZED_OPERATORS_H_
