#include "engine/device/device.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"

namespace braid::engine {

std::vector<Backend> LinkedBackends() { return {cpu::CpuBackend(), cuda::CudaBackend()}; }

}  // namespace braid::engine
