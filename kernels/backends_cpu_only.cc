#include "engine/device/device.h"
#include "kernels/cpu/backend.h"

namespace braid::engine {

std::vector<Backend> LinkedBackends() { return {cpu::CpuBackend()}; }

}  // namespace braid::engine
