// DeviceScope binds contexts through the driver. The runtime cannot leave a thread without one: to
// give a new thread its default device back, cudaSetDevice would make a context on GPU 0.

#include <cuda.h>

#include <atomic>
#include <vector>

#include "absl/base/no_destructor.h"
#include "engine/device/cuda/error.h"
#include "engine/device/cuda/handles.h"
#include "engine/device/cuda/properties.h"

namespace braid::cuda {
namespace {

// The driver's codes have the runtime's numbers.
absl::Status CheckDriver(CUresult result, std::string_view call) {
  return Check(static_cast<cudaError_t>(result), call);
}

struct Driver {
  static absl::StatusOr<Driver> Load() {
    BRAID_RETURN_IF_ERROR(AllProperties().status());
    Driver driver;
    const auto find = []<class Function>(Function& function, const char* name) -> absl::Status {
      constexpr unsigned kVersion = 12000;
      void* address = nullptr;
      BRAID_RETURN_IF_ERROR(
          Check(cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault),
                "cudaGetDriverEntryPointByVersion"));
      if (address == nullptr) {
        return absl::UnavailableError(absl::StrCat("the NVIDIA driver lacks ", name));
      }
      function = reinterpret_cast<Function>(address);
      return absl::OkStatus();
    };
    BRAID_RETURN_IF_ERROR(find(driver.get_current, "cuCtxGetCurrent"));
    BRAID_RETURN_IF_ERROR(find(driver.set_current, "cuCtxSetCurrent"));
    BRAID_RETURN_IF_ERROR(find(driver.get_device, "cuDeviceGet"));
    BRAID_RETURN_IF_ERROR(find(driver.retain_primary, "cuDevicePrimaryCtxRetain"));
    return driver;
  }

  // The context that the runtime uses for a device. Like the runtime, Braid never lets go of it.
  absl::StatusOr<CUcontext> Primary(int index) const {
    static absl::NoDestructor<std::vector<std::atomic<CUcontext>>> known(AllProperties()->size());
    if (index < 0 || index >= std::ssize(*known)) {
      return absl::UnavailableError(absl::StrCat("there is no cuda:", index));
    }
    CUcontext context = (*known)[index];
    if (context != nullptr) return context;
    CUdevice device = 0;
    BRAID_RETURN_IF_ERROR(CheckDriver(get_device(&device, index), "cuDeviceGet"));
    BRAID_RETURN_IF_ERROR(
        CheckDriver(retain_primary(&context, device), "cuDevicePrimaryCtxRetain"));
    (*known)[index] = context;
    return context;
  }

  decltype(&cuCtxGetCurrent) get_current = nullptr;
  decltype(&cuCtxSetCurrent) set_current = nullptr;
  decltype(&cuDeviceGet) get_device = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary = nullptr;
};

const absl::StatusOr<Driver>& TheDriver() {
  static const absl::NoDestructor driver(Driver::Load());
  return *driver;
}

}  // namespace

DeviceScope::DeviceScope(int device) : status_(Enter(device)) {}

absl::Status DeviceScope::Enter(int device) {
  const absl::StatusOr<Driver>& driver = TheDriver();
  if (!driver.ok()) return driver.status();
  BRAID_ASSIGN_OR_RETURN(CUcontext wanted, driver->Primary(device));
  CUcontext current = nullptr;
  BRAID_RETURN_IF_ERROR(CheckDriver(driver->get_current(&current), "cuCtxGetCurrent"));
  if (current != wanted) {
    BRAID_RETURN_IF_ERROR(CheckDriver(driver->set_current(wanted), "cuCtxSetCurrent"));
    previous_context_ = current;
  }
  // In the default mode, allocating or synchronizing fails while any thread captures in the global
  // mode, and spoils that capture too.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal;
  BRAID_RETURN_IF_ERROR(
      Check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode"));
  if (mode == cudaStreamCaptureModeRelaxed) {
    Discard(cudaThreadExchangeStreamCaptureMode(&mode));  // The caller's is laxer still.
  } else if (mode == cudaStreamCaptureModeGlobal) {
    previous_mode_ = mode;
  }
  return absl::OkStatus();
}

DeviceScope::~DeviceScope() {
  if (previous_mode_) Discard(cudaThreadExchangeStreamCaptureMode(&*previous_mode_));
  if (previous_context_) TheDriver()->set_current(*previous_context_);
}

}  // namespace braid::cuda
