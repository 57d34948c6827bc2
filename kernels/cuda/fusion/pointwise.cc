#include "kernels/cuda/fusion/pointwise.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "engine/device/cuda/error.h"
#include "engine/ops/pointwise_chain.h"
#include "kernels/cuda/fusion/kernel_cache.h"
#include "kernels/cuda/fusion/source.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

// Several times what a multiprocessor holds at once, so that the last wave is short.
constexpr int64_t kBlocksPerMultiprocessor = 64;

class FusedKernel final : public engine::Kernel {
 public:
  FusedKernel(const CudaDevice& device, cudaKernel_t kernel, const fusion::Args& args)
      : kernel_(kernel),
        args_(args),
        blocks_(std::min(portable::CeilDiv(args.items, fusion::kThreads),
                         kBlocksPerMultiprocessor * device.properties().multiProcessorCount)) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    fusion::Args args = args_;
    args.data[0] = launch.outputs[0].data;
    for (size_t i = 0; i < launch.inputs.size(); ++i) args.data[i + 1] = launch.inputs[i].data;
    args.fault_word = launch.faults.gpu_word;
    args.fault_code = launch.faults.Code(engine::Fault::kDivisionByZero);
    const cudaLaunchConfig_t config = {.gridDim = dim3(blocks_),
                                       .blockDim = dim3(fusion::kThreads),
                                       .stream = CudaContext::Of(context).stream()};
    void* parameters[] = {&args};
    return Check(cudaLaunchKernelExC(&config, kernel_, parameters), "cudaLaunchKernelExC");
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  cudaKernel_t kernel_;  // The device's cache owns it.
  const fusion::Args args_;
  const int64_t blocks_;
};

}  // namespace

bool CanFusePointwise(const CudaDevice& device) {
  return device.options().fuse != false &&
         device.Shared<fusion::KernelCache>().Open(device.properties()).ok();
}

void WarnIfCannotFuse(const CudaDevice& device) {
  const engine::DeviceOptions& options = device.options();
  if (options.fuse != true || !options.warn) return;
  const absl::Status status = device.Shared<fusion::KernelCache>().Open(device.properties());
  if (!status.ok())
    options.warn(absl::StrCat("running without pointwise fusion: ", status.message()));
}

engine::KernelOr PrepareFusedPointwise(CudaDevice& device, engine::PrepareContext& context) {
  if (!CanFusePointwise(device)) return engine::Unsupported("pointwise fusion is off");
  BRAID_ASSIGN_OR_RETURN(const std::vector<engine::ChainStep> steps,
                         engine::DecodeChain(context.node()));
  std::vector<engine::TensorDesc> inputs;
  std::vector<DType> types;
  for (int i = 0; i < std::ssize(context.node().inputs); ++i) {
    inputs.push_back(context.input(i));
    types.push_back(inputs.back().dtype);
    context.AllowInPlace(i);
  }
  context.SetOutputOrder(0, portable::ElementwiseOrder(context.output(0).shape, inputs));
  BRAID_ASSIGN_OR_RETURN(const fusion::Source source, fusion::Generate(types, steps));
  BRAID_ASSIGN_OR_RETURN(const fusion::Args args,
                         fusion::MakeArgs(context.output(0), inputs, source.width));
  BRAID_ASSIGN_OR_RETURN(cudaKernel_t kernel,
                         device.Shared<fusion::KernelCache>().Get(source.text));
  return std::make_unique<FusedKernel>(device, kernel, args);
}

}  // namespace braid::cuda
