// How each family of operators is prepared. All of them find the device current.

#ifndef BRAID_KERNELS_CUDA_FAMILIES_H_
#define BRAID_KERNELS_CUDA_FAMILIES_H_

#include <memory>
#include <string_view>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/kernel.h"

namespace braid::cuda {

using Preparer = decltype(CudaKernels::prepare);

CudaKernels AllKernels();

// For a kernel that has `absl::Status Prepare(device, context)`.
template <class Kernel>
engine::KernelOr MakeKernel(CudaDevice& device, engine::PrepareContext& context) {
  auto kernel = std::make_unique<Kernel>();
  BRAID_RETURN_IF_ERROR(kernel->Prepare(device, context));
  return kernel;
}

// Upload and Download.
engine::KernelOr PrepareTransfer(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareCopy(CudaDevice& device, engine::PrepareContext& context);

// The operators of portable::UnaryFunctors and portable::BinaryFunctors.
engine::KernelOr PrepareUnary(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareBinary(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PreparePow(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareCast(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareWhere(CudaDevice& device, engine::PrepareContext& context);
// A Copy between any layouts.
engine::KernelOr PrepareStridedCopy(CudaDevice& device, engine::PrepareContext& context);

// Softmax and LogSoftmax.
engine::KernelOr PrepareSoftmax(CudaDevice& device, engine::PrepareContext& context);
// LayerNormalization and RMSNormalization.
engine::KernelOr PrepareLayerNorm(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareAttention(CudaDevice& device, engine::PrepareContext& context);
// ReduceSum, ReduceMean, ReduceMax and ReduceMin.
engine::KernelOr PrepareReduce(CudaDevice& device, engine::PrepareContext& context);
// MaxPool and AveragePool.
engine::KernelOr PreparePool(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareGather(CudaDevice& device, engine::PrepareContext& context);

// WriteKvBlocks and PagedAttention.
engine::KernelOr PreparePaged(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareSampleTokens(CudaDevice& device, engine::PrepareContext& context);

// These are Eigen expressions.
engine::KernelOr PrepareLrn(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareRange(CudaDevice& device, engine::PrepareContext& context);

absl::StatusOr<RankReducer> PrepareRankReducer(const CudaDevice& device);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_FAMILIES_H_
