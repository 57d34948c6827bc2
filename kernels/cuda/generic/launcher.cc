#include "kernels/cuda/generic/launcher.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/generic/entry.h"
#include "kernels/generic/recipe.h"

namespace braid::cuda {
namespace {

class GenericKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, engine::PrepareContext& context) {
    BRAID_ASSIGN_OR_RETURN(recipe_, generic::Recipe::Prepare(context));
    max_blocks_ = kBlocksPerMultiprocessor * device.properties().multiProcessorCount;
    for (const generic::Pass& pass : recipe_.passes()) {
      walks_.push_back(Walk<generic::kCounters>::Of(pass.loop));
      // Loads the code, for which a first launch could otherwise wait.
      cudaFuncAttributes attributes;
      BRAID_RETURN_IF_ERROR(Check(cudaFuncGetAttributes(&attributes, FindGenericEntry(pass.body)),
                                  "cudaFuncGetAttributes"));
    }
    return absl::OkStatus();
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    GenericArgs args;
    args.out_of_range = {launch.faults.gpu_word,
                         launch.faults.Code(engine::Fault::kIndexOutOfRange)};
    return recipe_.ForEachPass(launch, [&](size_t index, const generic::Operands& operands) {
      const generic::Pass& pass = recipe_.passes()[index];
      args.operands = operands;
      args.walk = walks_[index];
      const void* body =
          std::visit([](const auto& held) -> const void* { return &held; }, pass.body);
      // The runtime only reads these, and has copied them when it returns.
      void* parameters[] = {&args, const_cast<void*>(body)};
      const int64_t blocks =
          std::min(portable::CeilDiv(pass.loop.size, kBlockThreads), max_blocks_);
      return Check(cudaLaunchKernel(FindGenericEntry(pass.body), dim3(blocks), dim3(kBlockThreads),
                                    parameters, 0, CudaContext::Of(context).stream()),
                   "cudaLaunchKernel");
    });
  }

  int64_t held_bytes() const override {
    return sizeof(*this) + recipe_.heap_bytes() + walks_.capacity() * sizeof(walks_[0]);
  }

 private:
  generic::Recipe recipe_;
  std::vector<Walk<generic::kCounters>> walks_;
  int64_t max_blocks_ = 0;
};

}  // namespace

bool HasGenericKernel(std::string_view op) { return generic::Recipe::Exists(op); }

engine::KernelOr PrepareGeneric(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<GenericKernel>(device, context);
}

}  // namespace braid::cuda
