// The operators that run on the vendor's libraries, and what they share.

#ifndef BRAID_KERNELS_CUDA_LIBRARIES_OPERATORS_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_OPERATORS_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>

#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/families.h"
#include "kernels/portable/matmul.h"

namespace braid::cuda {

// A kernel whose inputs are a and b, and whose output is c.
struct Product {
  std::unique_ptr<engine::Kernel> kernel;
  int64_t scratch_bytes = 0;
};

// For operands of any layout, a sum that is not empty, and a c whose rows are contiguous. The
// result has the factors' type, or is float32 if they have 16 bits.
absl::StatusOr<Product> PrepareProduct(CudaDevice& device, DType factors, DType result,
                                       const portable::MatMulLowering& product);

// Clears so many bytes of its output.
std::unique_ptr<engine::Kernel> MakeZeroKernel(int64_t bytes);

// Whether a dense copy would hold some element more than once.
bool IsBroadcast(const engine::TensorDesc& desc);

// The product of the first two inputs, whatever others the node has.
engine::KernelOr PrepareMatMul(CudaDevice& device, engine::PrepareContext& context);
engine::KernelOr PrepareFusedMatMul(CudaDevice& device, engine::PrepareContext& context);
// Conv and FusedConv.
engine::KernelOr PrepareConv(CudaDevice& device, engine::PrepareContext& context);

bool NeedsCudnn(std::string_view op);

// A fused node of a type that the CPU's kernel lacks cannot fall back, so these decline it if the
// library is missing.
bool SupportsAttention(const CudaDevice& device, const engine::Graph& graph,
                       const engine::Node& node);
bool SupportsFusedConv(const CudaDevice& device, const engine::Graph& graph,
                       const engine::Node& node);
bool SupportsFusedMatMul(const CudaDevice& device, const engine::Graph& graph,
                         const engine::Node& node);
bool SupportsWideMatMul(const CudaDevice& device, const engine::Graph& graph,
                        const engine::Node& node);

// How many of cuBLASLt's suggestions to pass over.
inline constexpr engine::Knob kLtAlgorithmKnob = {.name = "lt_algorithm",
                                                  .most = CublasLt::kMostAlgorithms - 1};

inline constexpr int kBiasInput = 2;
inline constexpr int kResidualInput = 3;

// Adds `bias`, which has the result's shape, and the node's residual, and applies its activation.
// The output's order must be settled.
absl::StatusOr<Epilogue> PrepareEpilogue(const CudaDevice& device,
                                         const engine::PrepareContext& context,
                                         const std::optional<engine::TensorDesc>& bias);

// Null pointers are aligned.
bool AreAligned(std::initializer_list<const std::byte*> pointers, int64_t alignment);

// A context's handle of a library, which only a compute context has.
template <class Handle>
absl::StatusOr<Handle*> OnComputeStream(Handle* handle) {
  if (handle == nullptr) return absl::InternalError("the operator runs only on a compute stream");
  return handle;
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_OPERATORS_H_
