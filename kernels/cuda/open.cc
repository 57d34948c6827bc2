#include <memory>
#include <string_view>
#include <utility>

#include "kernels/cuda/families.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/cuda/registry.h"

namespace braid::cuda {

engine::Backend BackendWith(CudaLibraries libraries) {
  CudaKernels kernels = AllKernels();
  if (libraries.cudnn == nullptr) {
    kernels.implements = [](const CudaDevice& device, std::string_view op) {
      return !NeedsCudnn(op) && AllKernels().implements(device, op);
    };
  }
  auto open =
      [kernels, libraries = std::move(libraries)](
          int index,
          const engine::DeviceOptions& options) -> absl::StatusOr<std::unique_ptr<engine::Device>> {
    return CudaDevice::Open(index, options, kernels, libraries);
  };
  return {.kind = engine::DeviceKind::kCuda, .list = ListCudaDevices, .open = std::move(open)};
}

}  // namespace braid::cuda
