#include "kernels/cuda/fusion/compiler.h"
#include "kernels/cuda/fusion/nvrtc.h"

namespace braid::cuda::fusion {

absl::StatusOr<Compiler> OpenCompiler(int architecture) {
  BRAID_ASSIGN_OR_RETURN(const NvrtcApi api, InstalledNvrtc());
  return CompilerOn(api, architecture);
}

}  // namespace braid::cuda::fusion
