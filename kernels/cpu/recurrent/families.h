// Prepares the recurrent layers, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_RECURRENT_FAMILIES_H_
#define BRAID_KERNELS_CPU_RECURRENT_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

// RNN, GRU and LSTM. Those with 16-bit or mixed floats are declined, and so come back widened.
bool SupportsRecurrent(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareRecurrent(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_RECURRENT_FAMILIES_H_
