#ifndef BRAID_KERNELS_CUDA_EIGEN_STREAM_H_
#define BRAID_KERNELS_CUDA_EIGEN_STREAM_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "engine/core/status.h"
#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/eigen/tensor.h"

namespace braid::cuda {

// What an Eigen::GpuDevice runs on. Unlike Eigen's own, it never allocates, frees, waits or changes
// the current device, so a launch that uses it can be captured. Its temporaries, scratchpad and
// semaphore are pieces of a step's planned scratch, which lives until the stream has finished the
// step, and which no other stream has meanwhile.
//
// It is cheap to make, and may go while its work is still queued. One thread at a time may use it.
class EigenStream final : public Eigen::StreamInterface {
 public:
  // The scratch for temporaries of these sizes in bytes, the scratchpad and the semaphore.
  static int64_t ScratchBytes(std::initializer_list<int64_t> temporaries);

  explicit EigenStream(const CudaDevice& device) : properties_(device.properties()) {}
  EigenStream(const EigenStream&) = delete;
  EigenStream& operator=(const EigenStream&) = delete;

  // Sends later work to a stream of the device, which must be current, and forgets all that was
  // handed out. `scratch` is aligned to engine::kScratchAlignment. Running out of it is a bug.
  void Bind(cudaStream_t stream, std::span<std::byte> scratch);

  // The first failure to enqueue since Bind. Eigen itself reports none.
  absl::Status Finish();

  const cudaStream_t& stream() const override { return stream_; }
  const cudaDeviceProp& deviceProperties() const override { return properties_; }
  void* allocate(size_t bytes) const override;
  // Eigen calls this as soon as it has enqueued, so the bytes are not handed out again.
  void deallocate(void* /*buffer*/) const override {}
  void* scratchpad() const override;
  unsigned* semaphore() const override;

 private:
  const cudaDeviceProp& properties_;  // In the process's one table.
  cudaStream_t stream_ = nullptr;
  // Eigen's interface is const throughout.
  mutable std::span<std::byte> unused_;
  mutable void* scratchpad_ = nullptr;
  mutable unsigned* semaphore_ = nullptr;
  mutable absl::Status status_;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_EIGEN_STREAM_H_
