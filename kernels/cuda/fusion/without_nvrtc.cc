#include "kernels/cuda/fusion/compiler.h"

namespace braid::cuda::fusion {

absl::StatusOr<Compiler> OpenCompiler(int /*architecture*/) {
  return absl::UnavailableError("this build has no NVRTC");
}

}  // namespace braid::cuda::fusion
