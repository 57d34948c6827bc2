// The CUDA runtime's functions. They take C linkage from their declarations.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "kernels/cuda/bodies/warp.h"
#include "tests/cuda/model/machine.h"
#include "tests/cuda/model/model.h"

namespace {

namespace model = braid::cuda::model;
using model::Machine;

constexpr int kHighestPriority = -5;

thread_local cudaError_t last_error = cudaSuccess;

template <class Body>
cudaError_t Call(std::string_view function, Body body) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  auto error = static_cast<cudaError_t>(machine.Enter(function));
  if (error == cudaSuccess) error = body(machine);
  if (error != cudaSuccess) last_error = error;
  return error;
}

// The default stream is refused too: nothing orders it with the non-blocking ones.
bool IsLive(Machine& machine, cudaStream_t stream) {
  return machine.Require(std::ranges::count(machine.streams, stream) == 1, "no such stream");
}

bool IsLive(Machine& machine, cudaEvent_t event) {
  return machine.Require(machine.events.contains(event), "no such event");
}

bool MayCopy(Machine& machine, const void* start, size_t bytes) {
  return machine.Require(
      start != nullptr && (!machine.InDeviceMemory(start) || machine.Find(start, bytes) != nullptr),
      "a copy leaves its allocation");
}

cudaError_t Free(Machine& machine, void* data, bool pinned) {
  const auto found = machine.allocations.find(static_cast<std::byte*>(data));
  if (!machine.Require(found != machine.allocations.end() && found->second.pinned == pinned,
                       "freed what was not allocated that way")) {
    return cudaErrorInvalidValue;
  }
  machine.Drain(nullptr);
  machine.allocations.erase(found);
  if (pinned) std::free(data);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
const char* cudaGetErrorName(cudaError_t /*error*/) { return "a modelled error"; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "a modelled error"; }

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = model::kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {.name = "Host stand-in for a GPU"};
  prop->major = 8;
  // So few that modest tensors already need more warps than a launch has.
  prop->multiProcessorCount = 1;
  prop->totalGlobalMem = model::kMemoryBytes;
  prop->unifiedAddressing = prop->canMapHostMemory = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = Machine::CurrentDevice();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return Call(__func__, [&](Machine& /*machine*/) {
    if (device < 0 || device >= model::kDevices) return cudaErrorInvalidDevice;
    Machine::CurrentDevice() = device;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return Call(__func__, [&](Machine& machine) {
    *devPtr = size == 0 ? nullptr : machine.Allocate(size, Machine::CurrentDevice());
    return size == 0 || *devPtr != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* devPtr) {
  return Call(__func__, [&](Machine& machine) { return Free(machine, devPtr, false); });
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  return Call(__func__, [&](Machine& machine) {
    *pHost = std::malloc(size);
    if (*pHost == nullptr) return cudaErrorMemoryAllocation;
    std::memset(*pHost, 0xFF, size);
    machine.allocations[static_cast<std::byte*>(*pHost)] = {.bytes = static_cast<int64_t>(size),
                                                            .pinned = true};
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* ptr) {
  return Call(__func__, [&](Machine& machine) { return Free(machine, ptr, true); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Call(__func__, [&](Machine& machine) {
    *free = machine.FreeBytes();
    *total = model::kMemoryBytes;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = kHighestPriority;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int priority) {
  return Call(__func__, [&](Machine& machine) {
    *pStream = new CUstream_st{Machine::CurrentDevice(), flags, priority};
    machine.streams.push_back(*pStream);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned* flags) {
  *flags = hStream->flags;
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int* priority) {
  *priority = hStream->priority;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLive(machine, stream)) return cudaErrorInvalidResourceHandle;
    machine.Drain(stream);
    std::erase(machine.streams, stream);
    delete stream;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLive(machine, stream)) return cudaErrorInvalidResourceHandle;
    return machine.Drain(stream) ? cudaSuccess : cudaErrorIllegalAddress;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Call(__func__, [&](Machine& machine) {
    *event = new CUevent_st{Machine::CurrentDevice(), (flags & cudaEventDisableTiming) == 0};
    machine.events.insert(*event);
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLive(machine, event)) return cudaErrorInvalidResourceHandle;
    machine.events.erase(event);
    delete event;
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLive(machine, event) || !IsLive(machine, stream) ||
        !machine.Require(event->device == stream->device, "recorded on another device's stream")) {
      return cudaErrorInvalidResourceHandle;
    }
    event->latest = std::make_shared<std::optional<int64_t>>();
    stream->queue.push_back({.run = [&machine, mark = event->latest] { *mark = machine.ticks; }});
    return cudaSuccess;
  });
}

// Binds to the latest record as of now. With none, it orders nothing.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLive(machine, event) || !IsLive(machine, stream)) return cudaErrorInvalidResourceHandle;
    stream->queue.push_back({.awaited = event->latest});
    return cudaSuccess;
  });
}

// A tick counts as a microsecond.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return Call(__func__, [&](Machine& machine) {
    for (cudaEvent_t event : {start, end}) {
      if (!IsLive(machine, event) ||
          !machine.Require(event->timed && event->latest, "an event has no time")) {
        return cudaErrorInvalidResourceHandle;
      }
      if (!event->latest->has_value()) return cudaErrorNotReady;
    }
    *ms = static_cast<float>(**end->latest - **start->latest) / 1000;
    return cudaSuccess;
  });
}

// Host memory too is read and written only when the copy's turn comes.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLive(machine, stream)) return cudaErrorInvalidResourceHandle;
    const auto* from = static_cast<const std::byte*>(src);
    const auto* to = static_cast<const std::byte*>(dst);
    if (!machine.Require(kind == cudaMemcpyDefault, "only cudaMemcpyDefault is modelled") ||
        !MayCopy(machine, dst, count) || !MayCopy(machine, src, count) ||
        !machine.Require(from + count <= to || to + count <= from, "a copy overlaps itself")) {
      return cudaErrorInvalidValue;
    }
    stream->queue.push_back({.run = [=] { std::memcpy(dst, src, count); }});
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLive(machine, stream)) return cudaErrorInvalidResourceHandle;
    if (!machine.Require(machine.Reaches(stream->device, devPtr, count),
                         "a memset leaves the device's memory")) {
      return cudaErrorInvalidValue;
    }
    stream->queue.push_back({.run = [=] { std::memset(devPtr, value, count); }});
    return cudaSuccess;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  return Call(__func__, [&](Machine& /*machine*/) {
    *attr = {};
    return cudaSuccess;
  });
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             size_t sharedMem, cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    using braid::cuda::kLanes;
    if (!IsLive(machine, stream) || !machine.Require(stream->device == Machine::CurrentDevice(),
                                                     "launched into another device's stream")) {
      return cudaErrorInvalidResourceHandle;
    }
    if (!machine.Require(
            gridDim.x >= 1 && gridDim.x < 1U << 31 && blockDim.x >= 1 && blockDim.x <= 1024,
            "a launch is empty or too large") ||
        !machine.Require(gridDim.y * gridDim.z * blockDim.y * blockDim.z == 1 &&
                             blockDim.x % kLanes == 0 && sharedMem == 0,
                         "only whole warps along x, with no shared memory, are modelled")) {
      return cudaErrorInvalidConfiguration;
    }
    const int64_t warps = int64_t{gridDim.x} * blockDim.x / kLanes;
    const model::Entry entry = *static_cast<const model::Entry*>(func);
    stream->queue.push_back({.run = entry(args, warps, stream->device)});
    return cudaSuccess;
  });
}
