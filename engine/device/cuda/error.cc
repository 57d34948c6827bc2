#include "engine/device/cuda/error.h"

#include <string>

namespace braid::cuda {
namespace {

std::string VersionText(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

// 0 if there is none.
int DriverVersion() {
  int version = 0;
  Discard(cudaDriverGetVersion(&version));
  return version;
}

// The runtime has one code for a driver that is missing and one that is too old.
std::string DriverProblem() {
  const int version = DriverVersion();
  if (version == 0) return "no NVIDIA driver is installed";
  return absl::StrCat("the NVIDIA driver supports CUDA ", VersionText(version),
                      ", and this build needs ", VersionText(CUDART_VERSION));
}

absl::Status Cause(cudaError_t error) {
  switch (error) {
    case cudaErrorInsufficientDriver:
      return absl::UnavailableError(DriverProblem());
    case cudaErrorStubLibrary:
      return absl::UnavailableError(
          "the toolkit's stub libcuda was loaded in place of an NVIDIA driver: take its folder out "
          "of LD_LIBRARY_PATH");
    case cudaErrorNoDevice:
      return absl::UnavailableError(
          "the NVIDIA driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all");
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return absl::UnavailableError(
          "this build has no kernels that the GPU can run: build again with its compute capability "
          "in BRAID_CUDA_ARCHS");
    case cudaErrorMemoryAllocation:
      return absl::ResourceExhaustedError("out of memory");
    case cudaErrorInitializationError:
    case cudaErrorDevicesUnavailable:
    case cudaErrorSystemNotReady:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
      return absl::UnavailableError(cudaGetErrorString(error));
    case cudaErrorAssert:
    case cudaErrorECCUncorrectable:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorExternalDevice:
    case cudaErrorMpsClientTerminated:
    case cudaErrorNvlinkUncorrectable:
      return absl::UnavailableError(
          absl::StrCat("the GPU is lost until the process restarts: ", cudaGetErrorString(error)));
    default:
      return absl::InternalError(cudaGetErrorString(error));
  }
}

}  // namespace

absl::Status Check(cudaError_t error, std::string_view call) {
  if (error == cudaSuccess) return absl::OkStatus();
  Discard(error);
  const absl::Status cause = Cause(error);
  return {cause.code(),
          absl::StrCat(cause.message(), " (", call, " returned ", cudaGetErrorName(error), ")")};
}

bool MeansNoGpu(cudaError_t error) {
  Discard(error);
  return error == cudaSuccess || error == cudaErrorNoDevice ||
         (error == cudaErrorInsufficientDriver && DriverVersion() == 0);
}

void Discard(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
}

}  // namespace braid::cuda
