// How each family of operators is prepared. All of them find the device current.

#ifndef BRAID_KERNELS_CUDA_FAMILIES_H_
#define BRAID_KERNELS_CUDA_FAMILIES_H_

#include <string_view>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/kernel.h"

namespace braid::cuda {

using Preparer = decltype(CudaKernels::prepare);

CudaKernels AllKernels();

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
engine::KernelOr PrepareLayerNorm(CudaDevice& device, engine::PrepareContext& context);

// For the operators that run on the vendor's libraries. Null for any other.
Preparer FindLibraryPreparer(std::string_view op);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_FAMILIES_H_
