// NVRTC, reached through a table of functions so that a binary starts without the library.

#ifndef BRAID_KERNELS_CUDA_FUSION_NVRTC_H_
#define BRAID_KERNELS_CUDA_FUSION_NVRTC_H_

#include <nvrtc.h>

#include <string>

#include "kernels/cuda/fusion/compiler.h"

namespace braid::cuda::fusion {

struct NvrtcApi {
  decltype(&nvrtcVersion) version = nullptr;
  decltype(&nvrtcGetNumSupportedArchs) architecture_count = nullptr;
  decltype(&nvrtcGetSupportedArchs) architectures = nullptr;
  decltype(&nvrtcGetErrorString) error_name = nullptr;
  decltype(&nvrtcCreateProgram) create = nullptr;
  decltype(&nvrtcDestroyProgram) destroy = nullptr;
  decltype(&nvrtcCompileProgram) compile = nullptr;
  decltype(&nvrtcGetProgramLogSize) log_size = nullptr;
  decltype(&nvrtcGetProgramLog) log = nullptr;
  decltype(&nvrtcGetCUBINSize) cubin_size = nullptr;
  decltype(&nvrtcGetCUBIN) cubin = nullptr;
};

// The file name of the major version that this build was compiled against.
std::string NvrtcLibraryName();

// The table of a shared library, which stays loaded until the process ends.
absl::StatusOr<NvrtcApi> LoadNvrtc(const std::string& library);

// The table that devices use. It has a source file to itself, so that a test can link another.
absl::StatusOr<NvrtcApi> InstalledNvrtc();

// Fails if this NVRTC does not know the architecture.
absl::StatusOr<Compiler> CompilerOn(const NvrtcApi& api, int architecture);

}  // namespace braid::cuda::fusion

#endif  // BRAID_KERNELS_CUDA_FUSION_NVRTC_H_
