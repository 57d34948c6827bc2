#include "kernels/cuda/function.h"

#include <algorithm>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/bodies/warp.h"
#include "kernels/cuda/entry.h"

namespace braid::cuda {

Element BitsOf(DType dtype) {
  return portable::MakeElement(portable::ElementKind::kUnsigned, DTypeSize(dtype));
}

absl::Status AnyFunction::Load(const CudaDevice& device, const AnyBody& body) {
  if (body.type == nullptr) return absl::InternalError("no body was chosen");
  body_ = body;
  entry_ = FindEntry(*body.type);
  if (entry_ == nullptr) {
    return absl::InternalError(absl::StrCat("ForEachBody does not list ", body.type->name()));
  }
  max_blocks_ = kBlocksPerMultiprocessor * device.properties().multiProcessorCount;
  cudaFuncAttributes attributes;
  BRAID_RETURN_IF_ERROR(Check(cudaFuncGetAttributes(&attributes, entry_), "cudaFuncGetAttributes"));
  architecture_ = attributes.ptxVersion;
  return absl::OkStatus();
}

absl::Status AnyFunction::Launch(engine::Context& context, int64_t warps, const void* args) const {
  if (warps == 0) return absl::OkStatus();
  const int64_t blocks = std::min(portable::CeilDiv(warps, kBlockWarps), max_blocks_);
  // The runtime only reads these, and has copied them when it returns.
  void* parameters[] = {const_cast<void*>(args), const_cast<std::byte*>(body_.state.data())};
  return Check(cudaLaunchKernel(entry_, dim3(blocks), dim3(kBlockThreads), parameters, 0,
                                CudaContext::Of(context).stream()),
               "cudaLaunchKernel");
}

}  // namespace braid::cuda
