// The CUDA runtime's functions. They take C linkage from their declarations.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/cuda/model/machine.h"
#include "tests/cuda/model/model.h"

namespace {

namespace model = braid::cuda::model;
using model::Call;
using model::Machine;

constexpr int kHighestPriority = -5;

bool MayCopy(Machine& machine, const void* start, size_t bytes) {
  return machine.Require(
      start != nullptr && (!machine.InDeviceMemory(start) || machine.Find(start, bytes) != nullptr),
      "a copy leaves its allocation");
}

// A stream that waits for a captured record joins that capture.
cudaError_t WaitInCapture(Machine& machine, CUstream_st& stream, const CUevent_st& event) {
  const bool joinable = event.capture != nullptr && !event.capture->ended &&
                        (stream.capture == nullptr || stream.capture == event.capture);
  if (!machine.Require(joinable, "a wait crosses the boundary of a capture")) {
    if (stream.capture != nullptr) stream.capture->invalid = true;
    return cudaErrorStreamCaptureIsolation;
  }
  stream.capture = event.capture;
  stream.frontier.insert(event.frontier.begin(), event.frontier.end());
  return cudaSuccess;
}

cudaError_t Free(Machine& machine, void* data, bool pinned) {
  const auto found = machine.allocations.find(static_cast<std::byte*>(data));
  if (!machine.Require(found != machine.allocations.end() && found->second.pinned == pinned,
                       "freed what was not allocated that way")) {
    return cudaErrorInvalidValue;
  }
  if (!machine.MayBlock()) return cudaErrorStreamCaptureUnsupported;
  machine.AwaitCollectives();
  machine.Drain(nullptr);
  machine.allocations.erase(found);
  if (pinned) std::free(data);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(model::LastError(), cudaSuccess); }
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

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {.name = "Host stand-in for a GPU"};
  prop->major = 8;
  prop->uuid.bytes[15] = static_cast<char>(device);
  // So few that modest tensors already need more warps than a launch has.
  prop->multiProcessorCount = 1;
  prop->memoryBusWidth = 64;
  prop->totalGlobalMem = model::kMemoryBytes;
  prop->unifiedAddressing = prop->canMapHostMemory = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = Machine::CurrentDevice();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return Call(__func__, [&](Machine& machine) {
    if (device < 0 || device >= model::kDevices) return cudaErrorInvalidDevice;
    model::ThreadState::Get().default_device = device;
    machine.BindContext(device);
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.MayBlock()) return cudaErrorStreamCaptureUnsupported;
    machine.AwaitCollectives();
    *devPtr = size == 0 ? nullptr : machine.Allocate(size, Machine::CurrentDevice());
    return size == 0 || *devPtr != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* devPtr) {
  return Call(__func__, [&](Machine& machine) { return Free(machine, devPtr, false); });
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.MayBlock()) return cudaErrorStreamCaptureUnsupported;
    machine.AwaitCollectives();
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

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  return Call(__func__, [&](Machine& machine) {
    *attributes = {.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
    if (const model::Allocation* allocation = machine.Find(ptr, 1)) {
      attributes->type = allocation->pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
      attributes->device = allocation->device;
    }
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
    if (!machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    machine.Drain(stream);
    std::erase(machine.streams, stream);
    delete stream;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    if (!machine.MayBlock() ||
        !machine.Require(stream->capture == nullptr, "synchronized a capturing stream")) {
      return cudaErrorStreamCaptureUnsupported;
    }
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
    if (!machine.IsLive(event)) return cudaErrorInvalidResourceHandle;
    machine.events.erase(event);
    delete event;
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(event) || !machine.IsLive(stream) ||
        !machine.Require(event->device == stream->device, "recorded on another device's stream")) {
      return cudaErrorInvalidResourceHandle;
    }
    event->capture = stream->capture;
    event->frontier = stream->frontier;
    if (event->capture != nullptr) return cudaSuccess;
    event->queried = false;
    event->latest = std::make_shared<std::optional<int64_t>>();
    machine.Enqueue(stream, [&machine, mark = event->latest] { *mark = machine.ticks; });
    return cudaSuccess;
  });
}

// The first query of a record lets nothing run, so that a caller must come back.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(event)) return cudaErrorInvalidResourceHandle;
    if (!machine.Require(event->capture == nullptr, "queried a captured event")) {
      return cudaErrorCapturedEvent;
    }
    const auto completed = [&] { return event->latest == nullptr || event->latest->has_value(); };
    if (std::exchange(event->queried, true)) machine.Advance(completed);
    return completed() ? cudaSuccess : cudaErrorNotReady;
  });
}

// Binds to the latest record as of now. With none, it orders nothing.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(event) || !machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    if (event->capture != nullptr || stream->capture != nullptr)
      return WaitInCapture(machine, *stream, *event);
    stream->queue.push_back({.awaited = event->latest});
    return cudaSuccess;
  });
}

// A tick counts as a microsecond.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return Call(__func__, [&](Machine& machine) {
    for (cudaEvent_t event : {start, end}) {
      if (!machine.IsLive(event) ||
          !machine.Require(event->timed && event->latest && !event->capture,
                           "an event has no time")) {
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
    if (!machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    const auto* from = static_cast<const std::byte*>(src);
    const auto* to = static_cast<const std::byte*>(dst);
    if (!machine.Require(kind == cudaMemcpyDefault, "only cudaMemcpyDefault is modelled") ||
        !MayCopy(machine, dst, count) || !MayCopy(machine, src, count) ||
        !machine.Require(from + count <= to || to + count <= from, "a copy overlaps itself")) {
      return cudaErrorInvalidValue;
    }
    if (machine.Find(src, count) == nullptr || machine.Find(dst, count) == nullptr) {
      machine.Enter("pageable copy");
      if (!machine.MayBlock()) return cudaErrorStreamCaptureUnsupported;
      machine.Enqueue(stream, [=] { std::memcpy(dst, src, count); });
      return cudaSuccess;
    }
    machine.Enqueue(stream, [=, &machine] {
      if (machine.Require(machine.Find(src, count) && machine.Find(dst, count),
                          "a copy outlived its memory")) {
        std::memcpy(dst, src, count);
      }
    });
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    if (!machine.Require(machine.Reaches(stream->device, devPtr, count),
                         "a memset leaves the device's memory")) {
      return cudaErrorInvalidValue;
    }
    machine.Enqueue(stream, [=] { std::memset(devPtr, value, count); });
    return cudaSuccess;
  });
}
