#ifndef BRAID_KERNELS_CPU_BACKEND_H_
#define BRAID_KERNELS_CPU_BACKEND_H_

#include <memory>

#include "engine/device/cpu/cpu_device.h"
#include "engine/device/device.h"

namespace braid::cpu {

// Lists one device, and opens any index: cpu:0 and cpu:1 are separate places on the same cores.
engine::Backend CpuBackend();

// The kernels of a device with `threads` compute slots, which must be at least 1.
std::unique_ptr<engine::CpuKernels> CreateKernels(int threads, DType operand_type = kFloat32);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_BACKEND_H_
