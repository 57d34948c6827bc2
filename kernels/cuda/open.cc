#include <memory>
#include <string_view>
#include <utility>

#include "engine/device/cuda/collective_gate.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/fusion/pointwise.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/cuda/registry.h"

namespace braid::cuda {

engine::Backend BackendWith(CudaLibraries libraries) {
  CudaKernels kernels = AllKernels();
  if (libraries.cudnn == nullptr) {
    kernels.supports = [](const CudaDevice& device, const engine::Graph& graph,
                          const engine::Node& node) {
      return !NeedsCudnn(node.op) && AllKernels().supports(device, graph, node);
    };
  }
  auto open =
      [kernels, libraries = std::move(libraries)](
          int index,
          const engine::DeviceOptions& options) -> absl::StatusOr<std::unique_ptr<engine::Device>> {
    const BlockingCallScope blocking;
    BRAID_RETURN_IF_ERROR(blocking.status());
    BRAID_ASSIGN_OR_RETURN(std::unique_ptr<CudaDevice> device,
                           CudaDevice::Open(index, options, kernels, libraries));
    // Loading any one kernel shows whether this build has code for the GPU.
    const DeviceScope scope(index);
    BRAID_RETURN_IF_ERROR(scope.status());
    BRAID_RETURN_IF_ERROR(
        Epilogue::Prepare(*device, engine::TensorDesc::RowMajor(kFloat32, {1}), {}, {}, "Relu")
            .status());
    WarnIfCannotFuse(*device);
    return device;
  };
  return {.kind = engine::DeviceKind::kCuda, .list = ListCudaDevices, .open = std::move(open)};
}

}  // namespace braid::cuda
