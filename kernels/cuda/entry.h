// The one link between host code and what nvcc compiles.

#ifndef BRAID_KERNELS_CUDA_ENTRY_H_
#define BRAID_KERNELS_CUDA_ENTRY_H_

#include <typeinfo>

#include "kernels/cuda/bodies/warp.h"

namespace braid::cuda {

// The function to give cudaLaunchKernel for a body, or null if ForEachBody does not list it. Its
// parameters are the body's Args and the body. Blocks must be kBlockThreads along x.
const void* FindEntry(const std::type_info& body);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_ENTRY_H_
