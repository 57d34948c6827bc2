// The driver's functions that bind contexts, which the runtime hands out by name.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <mutex>
#include <optional>
#include <string_view>

#include "tests/cuda/model/machine.h"
#include "tests/cuda/model/model.h"

struct CUctx_st {};

namespace braid::cuda::model {
namespace {

CUctx_st primary_contexts[kDevices];

CUresult GetCurrent(CUcontext* context) {
  const std::optional<int> bound = ThreadState::Get().context;
  *context = bound ? &primary_contexts[*bound] : nullptr;
  return CUDA_SUCCESS;
}

// Unlike cudaSetDevice, this leaves the thread's default device alone.
CUresult SetCurrent(CUcontext context) {
  const std::scoped_lock lock(Machine::Get().mutex);
  ThreadState::Get().context.reset();
  if (context != nullptr) Machine::Get().BindContext(static_cast<int>(context - primary_contexts));
  return CUDA_SUCCESS;
}

// A device's handle need not be its index.
constexpr CUdevice kFirstHandle = 100;

CUresult GetDevice(CUdevice* device, int index) {
  if (index < 0 || index >= kDevices) return CUDA_ERROR_INVALID_DEVICE;
  *device = kFirstHandle + index;
  return CUDA_SUCCESS;
}

CUresult RetainPrimary(CUcontext* context, CUdevice device) {
  const int index = device - kFirstHandle;
  if (index < 0 || index >= kDevices) return CUDA_ERROR_INVALID_DEVICE;
  *context = &primary_contexts[index];
  return CUDA_SUCCESS;
}

void* FindDriverFunction(std::string_view name) {
  if (name == "cuCtxGetCurrent") return reinterpret_cast<void*>(GetCurrent);
  if (name == "cuCtxSetCurrent") return reinterpret_cast<void*>(SetCurrent);
  if (name == "cuDeviceGet") return reinterpret_cast<void*>(GetDevice);
  return name == "cuDevicePrimaryCtxRetain" ? reinterpret_cast<void*>(RetainPrimary) : nullptr;
}

}  // namespace
}  // namespace braid::cuda::model

// An unknown name succeeds too, with a null pointer.
cudaError_t cudaGetDriverEntryPointByVersion(
    const char* symbol, void** funcPtr, unsigned /*cudaVersion*/,
    unsigned long long /*flags*/,  // NOLINT(google-runtime-int): the runtime's type.
    cudaDriverEntryPointQueryResult* /*driverStatus*/) {
  *funcPtr = braid::cuda::model::FindDriverFunction(symbol);
  return cudaSuccess;
}
