#ifndef BRAID_ENGINE_DEVICE_CUDA_ACCELERATOR_H_
#define BRAID_ENGINE_DEVICE_CUDA_ACCELERATOR_H_

#include <memory>

#include "engine/device/device.h"

namespace braid::cuda {

// The caller's pointers and streams, and CUDA Graphs, on one GPU. Any thread may call it.
class CudaAccelerator final : public engine::Accelerator {
 public:
  explicit CudaAccelerator(int device) : device_(device) {}

  engine::PointerKind Classify(const void* pointer) const override;
  absl::Status RecordOn(void* stream, engine::Event& event) override;
  absl::Status WaitOn(void* stream, engine::Event& event) override;
  absl::StatusOr<std::unique_ptr<engine::Recording>> Capture(
      engine::Context& origin, absl::FunctionRef<absl::Status()> enqueue) override;

 private:
  const int device_;
};

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_ACCELERATOR_H_
