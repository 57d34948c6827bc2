#include "engine/device/cuda/handles.h"

#include <algorithm>
#include <cstddef>

#include "engine/device/cuda/collective_gate.h"
#include "engine/device/cuda/error.h"

namespace braid::cuda {

using engine::kScratchAlignment;
using engine::Memory;

void DestroyStream::operator()(cudaStream_t stream) const {
  const DeviceScope scope(device);
  Discard(cudaStreamDestroy(stream));
}

absl::StatusOr<Stream> CreateStream(int device, engine::Role role, bool is_urgent) {
  const DeviceScope scope(device);
  BRAID_RETURN_IF_ERROR(scope.status());
  int lowest = 0;
  int highest = 0;
  BRAID_RETURN_IF_ERROR(Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest),
                              "cudaDeviceGetStreamPriorityRange"));
  const int priority = is_urgent || role == engine::Role::kCommunication ? highest : lowest;
  cudaStream_t stream = nullptr;
  BRAID_RETURN_IF_ERROR(
      Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
            "cudaStreamCreateWithPriority"));
  return Stream(stream, {device});
}

absl::StatusOr<Memory> AllocateOnDevice(int device, int64_t bytes) {
  const DeviceScope scope(device);
  BRAID_RETURN_IF_ERROR(scope.status());
  const BlockingCallScope blocking;
  BRAID_RETURN_IF_ERROR(blocking.status());
  void* data = nullptr;
  // Asking for no bytes would give a null pointer, which means an omitted operand.
  const absl::Status status = Check(cudaMalloc(&data, std::max<int64_t>(bytes, 1)), "cudaMalloc");
  if (!status.ok()) {
    std::string request = absl::StrCat("cannot allocate ", bytes, " bytes on cuda:", device);
    size_t free = 0;
    size_t total = 0;
    if (Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo").ok()) {
      absl::StrAppend(&request, ", where ", free, " of ", total, " are free");
    }
    return engine::Annotate(request, status);
  }
  return Memory(static_cast<std::byte*>(data), [device](std::byte* owned) {
    ReleaseBetweenTurns([device, owned] {
      const DeviceScope release_scope(device);
      Discard(cudaFree(owned));
    });
  });
}

absl::StatusOr<Memory> AllocateMapped(int device, int64_t bytes) {
  const DeviceScope scope(device);
  BRAID_RETURN_IF_ERROR(scope.status());
  const BlockingCallScope blocking;
  BRAID_RETURN_IF_ERROR(blocking.status());
  // Unlike cudaMalloc, cudaHostAlloc promises no alignment.
  size_t room = bytes + kScratchAlignment;
  void* data = nullptr;
  const absl::Status status = Check(
      cudaHostAlloc(&data, room, cudaHostAllocMapped | cudaHostAllocPortable), "cudaHostAlloc");
  if (!status.ok()) {
    return engine::Annotate(absl::StrCat("cannot pin ", bytes, " bytes of host memory"), status);
  }
  const Memory whole(static_cast<std::byte*>(data), [device](std::byte* owned) {
    ReleaseBetweenTurns([device, owned] {
      const DeviceScope release_scope(device);
      Discard(cudaFreeHost(owned));
    });
  });
  return Memory(whole, static_cast<std::byte*>(std::align(kScratchAlignment, bytes, data, room)));
}

absl::StatusOr<std::unique_ptr<engine::Event>> CudaEvent::Create(int device, bool timed) {
  const DeviceScope scope(device);
  BRAID_RETURN_IF_ERROR(scope.status());
  cudaEvent_t event = nullptr;
  BRAID_RETURN_IF_ERROR(
      Check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
            "cudaEventCreateWithFlags"));
  return std::make_unique<CudaEvent>(device, event);
}

CudaEvent::~CudaEvent() {
  const DeviceScope scope(device_);
  Discard(cudaEventDestroy(event_));
}

absl::StatusOr<double> CudaEvent::MicrosecondsSince(const Event& earlier) const {
  const DeviceScope scope(device_);
  BRAID_RETURN_IF_ERROR(scope.status());
  float milliseconds = 0;
  BRAID_RETURN_IF_ERROR(
      Check(cudaEventElapsedTime(&milliseconds, Of(earlier), event_), "cudaEventElapsedTime"));
  return 1000.0 * milliseconds;
}

}  // namespace braid::cuda
