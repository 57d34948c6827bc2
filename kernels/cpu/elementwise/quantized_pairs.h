#ifndef BRAID_KERNELS_CPU_ELEMENTWISE_QUANTIZED_PAIRS_H_
#define BRAID_KERNELS_CPU_ELEMENTWISE_QUANTIZED_PAIRS_H_

#include <memory>
#include <span>

#include "engine/device/kernel.h"
#include "engine/ops/pointwise_chain.h"

namespace braid::cpu {

// One pass for a chain that dequantizes two tensors, adds or multiplies them, and quantizes. Null
// for any other, or if the two are not laid out alike.
std::unique_ptr<engine::Kernel> PrepareQuantizedPairs(engine::PrepareContext& context, int threads,
                                                      std::span<const engine::ChainStep> steps);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ELEMENTWISE_QUANTIZED_PAIRS_H_
