#ifndef BRAID_KERNELS_CUDA_FUSION_COMPILER_H_
#define BRAID_KERNELS_CUDA_FUSION_COMPILER_H_

#include <functional>
#include <string>

#include "engine/core/status.h"

namespace braid::cuda::fusion {

// Makes cubins for one architecture. Any thread may call it.
struct Compiler {
  std::string identity;  // All that a cubin depends on besides its source.
  std::function<absl::StatusOr<std::string>(const std::string& source)> compile;
};

// The compiler for a compute capability such as 90, or why there is none. The build links either
// with_nvrtc.cc or without_nvrtc.cc, and nothing else knows which.
absl::StatusOr<Compiler> OpenCompiler(int architecture);

}  // namespace braid::cuda::fusion

#endif  // BRAID_KERNELS_CUDA_FUSION_COMPILER_H_
