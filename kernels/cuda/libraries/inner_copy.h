#ifndef BRAID_KERNELS_CUDA_LIBRARIES_INNER_COPY_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_INNER_COPY_H_

#include <cstddef>
#include <memory>

#include "engine/device/cuda/cuda_device.h"

namespace braid::cuda {

// The Copy operator as a part of another kernel, to put data where a library wants it.
class InnerCopy {
 public:
  // For two layouts of one type and shape, with elements. The source's may repeat some.
  static absl::StatusOr<InnerCopy> Prepare(CudaDevice& device, const engine::TensorDesc& source,
                                           const engine::TensorDesc& target);

  absl::Status Launch(engine::Context& context, std::byte* source, std::byte* target) const;

 private:
  std::unique_ptr<engine::Kernel> kernel_;
  engine::TensorDesc::Span source_;
  engine::TensorDesc::Span target_;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_INNER_COPY_H_
