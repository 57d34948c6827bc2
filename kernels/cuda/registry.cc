#include "kernels/cuda/registry.h"

#include <memory>
#include <string_view>
#include <utility>

#include "kernels/cuda/families.h"
#include "kernels/portable/dispatch.h"

namespace braid::cuda {
namespace {

using Preparer = decltype(CudaKernels::prepare);

constexpr std::pair<std::string_view, Preparer> kPreparers[] = {
    {engine::kUploadOp, PrepareTransfer},
    {engine::kDownloadOp, PrepareTransfer},
    {engine::kCopyOp, PrepareCopy},
    {"Cast", PrepareCast},
    {"LayerNormalization", PrepareLayerNorm},
    {"LogSoftmax", PrepareSoftmax},
    {"MatMul", PrepareMatMul},
    {"Pow", PreparePow},
    {"Softmax", PrepareSoftmax},
    {"Where", PrepareWhere},
};

Preparer FindPreparer(std::string_view op) {
  if (portable::Lists(portable::UnaryFunctors{}, op)) return PrepareUnary;
  if (portable::Lists(portable::BinaryFunctors{}, op)) return PrepareBinary;
  for (const auto& [name, preparer] : kPreparers) {
    if (name == op) return preparer;
  }
  return nullptr;
}

bool Implements(std::string_view op) { return FindPreparer(op) != nullptr; }

engine::KernelOr Prepare(CudaDevice& device, engine::PrepareContext& context) {
  const Preparer preparer = FindPreparer(context.node().op);
  if (preparer == nullptr) return engine::Unsupported("CUDA has no kernel for ", context.node().op);
  return preparer(device, context);
}

}  // namespace

engine::Backend BackendWith(CublasLoader load_cublas) {
  auto open = [load_cublas = std::move(load_cublas)](int index,
                                                     const engine::DeviceOptions& /*options*/)
      -> absl::StatusOr<std::unique_ptr<engine::Device>> {
    return CudaDevice::Open(index, {Implements, Prepare}, load_cublas);
  };
  return {.kind = engine::DeviceKind::kCuda, .list = ListCudaDevices, .open = std::move(open)};
}

}  // namespace braid::cuda
