// The steps that move one block of bytes.

#include <memory>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/families.h"

namespace braid::cuda {
namespace {

class BlockCopy final : public engine::Kernel {
 public:
  // Unified addressing lets the runtime tell host from device memory, so there is no direction.
  explicit BlockCopy(int64_t bytes) : bytes_(bytes) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    return Check(cudaMemcpyAsync(args.output(0), args.input(0), bytes_, cudaMemcpyDefault,
                                 CudaContext::Of(context).stream()),
                 "cudaMemcpyAsync");
  }

 private:
  int64_t bytes_;
};

}  // namespace

engine::KernelOr PrepareTransfer(CudaDevice& /*device*/, engine::PrepareContext& context) {
  if (!context.input(0).IsRowMajor() || !context.output(0).IsRowMajor()) {
    return absl::InternalError("only row-major tensors travel between host and device");
  }
  return std::make_unique<BlockCopy>(context.output(0).bytes());
}

engine::KernelOr PrepareCopy(CudaDevice& device, engine::PrepareContext& context) {
  const engine::TensorDesc& target = context.output(0);
  if (target.DenseOrder().has_value() && target.SameLayout(context.input(0))) {
    return std::make_unique<BlockCopy>(target.bytes());
  }
  return PrepareStridedCopy(device, context);
}

}  // namespace braid::cuda
