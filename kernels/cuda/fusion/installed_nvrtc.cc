#include "kernels/cuda/fusion/nvrtc.h"

namespace braid::cuda::fusion {

absl::StatusOr<NvrtcApi> InstalledNvrtc() { return LoadNvrtc(NvrtcLibraryName()); }

}  // namespace braid::cuda::fusion
