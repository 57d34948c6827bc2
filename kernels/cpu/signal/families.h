// Prepares the Fourier transforms, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_SIGNAL_FAMILIES_H_
#define BRAID_KERNELS_CPU_SIGNAL_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

// DFT and STFT of float32 or float64, with a window of the same type.
bool SupportsFourier(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareFourier(engine::PrepareContext& context, int threads);

bool GeneratesFloat32(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareWindow(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareMelWeights(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_SIGNAL_FAMILIES_H_
