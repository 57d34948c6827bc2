// Owners of the CUDA runtime's objects and of a thread's current device.

#ifndef BRAID_ENGINE_DEVICE_CUDA_HANDLES_H_
#define BRAID_ENGINE_DEVICE_CUDA_HANDLES_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "engine/device/device.h"

struct CUctx_st;

namespace braid::cuda {

// Makes a device current on this thread, and gives the caller's own context back at the end, or
// none if it had none. Meanwhile other threads' captures forbid this one nothing.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  // Whether the device is current.
  const absl::Status& status() const { return status_; }

 private:
  absl::Status Enter(int device);

  std::optional<CUctx_st*> previous_context_;  // Each only if it was changed.
  std::optional<cudaStreamCaptureMode> previous_mode_;
  absl::Status status_;
};

// Each function below may be called on any thread, whatever its current device, and so may the
// destructor of its result.

struct DestroyStream {
  int device = 0;
  void operator()(cudaStream_t stream) const;
};
using Stream = std::unique_ptr<CUstream_st, DestroyStream>;

// A stream with no ordering against the default one. Communication gets the highest priority, so
// that peers are not kept waiting behind this device's arithmetic. So does an urgent run.
absl::StatusOr<Stream> CreateStream(int device, engine::Role role, bool is_urgent = false);

absl::StatusOr<engine::Memory> AllocateOnDevice(int device, int64_t bytes);

// Pinned host memory, which kernels reach through the same pointer.
absl::StatusOr<engine::Memory> AllocateMapped(int device, int64_t bytes);

class CudaEvent final : public engine::Event {
 public:
  static absl::StatusOr<std::unique_ptr<engine::Event>> Create(int device, bool timed);

  // Takes ownership.
  CudaEvent(int device, cudaEvent_t event) : device_(device), event_(event) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override;

  static cudaEvent_t Of(const Event& event) { return static_cast<const CudaEvent&>(event).event_; }

  absl::StatusOr<double> MicrosecondsSince(const Event& earlier) const override;

 private:
  int device_;
  cudaEvent_t event_;
};

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_HANDLES_H_
