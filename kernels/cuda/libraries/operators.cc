#include "kernels/cuda/libraries/operators.h"

#include <algorithm>
#include <array>
#include <string>

namespace braid::cuda {

bool NeedsCudnn(std::string_view op) { return op == "Conv" || op == "FusedConv"; }

bool ImplementsVariant(const CudaDevice& device, std::string_view name) {
  const std::string_view op = name.substr(0, name.find('/'));
  const std::string_view variant = name.substr(name.find('/') + 1);
  const bool is_type =
      std::ranges::any_of(std::array{kFloat16, kBFloat16, kFloat64},
                          [&](DType dtype) { return DTypeName(dtype) == variant; });
  if (op == "FusedMatMul") return (is_type || variant == "GeluTanh") && device.HasCublasLt();
  if (op == "FusedAttention") return is_type && variant != "float64" && device.HasCublasLt();
  if (op == "WideMatMul") return variant == "float16" && device.HasCublasLt();
  if (op == "FusedRmsNorm") return is_type;
  return op == "FusedConv" && is_type && device.HasCudnn();
}

Preparer FindLibraryPreparer(std::string_view op) {
  if (op == "MatMul" || op == "WideMatMul") return PrepareMatMul;
  if (op == "FusedMatMul") return PrepareFusedMatMul;
  return NeedsCudnn(op) ? PrepareConv : nullptr;
}

absl::StatusOr<Epilogue> PrepareEpilogue(const CudaDevice& device,
                                         const engine::PrepareContext& context,
                                         const std::optional<engine::TensorDesc>& bias) {
  const engine::Node& node = context.node();
  const std::string activation = node.Has("activation") ? node.String("activation") : "none";
  std::optional<engine::TensorDesc> residual;
  if (node.HasInput(kResidualInput)) residual = context.input(kResidualInput);
  return Epilogue::Prepare(device, context.output(0), bias, residual, activation);
}

bool AreAligned(std::initializer_list<const std::byte*> pointers, int64_t alignment) {
  return std::ranges::all_of(pointers, [&](const std::byte* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
  });
}

}  // namespace braid::cuda
