#ifndef BRAID_ENGINE_DEVICE_CUDA_RATES_H_
#define BRAID_ENGINE_DEVICE_CUDA_RATES_H_

#include <cuda_runtime_api.h>

#include "engine/device/device.h"

namespace braid::cuda {

// The cost model's rates for a GPU, from its architecture, multiprocessors and memory bus.
engine::DeviceRates RatesOf(const cudaDeviceProp& properties, bool tf32);

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_RATES_H_
