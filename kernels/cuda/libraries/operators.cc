#include "kernels/cuda/libraries/operators.h"

#include <algorithm>
#include <string>

#include "engine/core/dtype.h"

namespace braid::cuda {

bool NeedsCudnn(std::string_view op) { return op == "Conv" || op == "FusedConv"; }

bool SupportsAttention(const CudaDevice& device, const engine::Graph& graph,
                       const engine::Node& node) {
  const DType type = graph.facts(node.inputs[0]).dtype;
  return type == kFloat32 || ((type == kFloat16 || type == kBFloat16) && device.HasCublasLt());
}

bool SupportsFusedConv(const CudaDevice& device, const engine::Graph& graph,
                       const engine::Node& node) {
  const DType type = graph.facts(node.inputs[0]).dtype;
  const std::string& activation = node.String("activation");
  return (activation == "none" || activation == "Relu") && !node.Has("ops") &&
         (type == kFloat32 || (engine::IsFloat(type) && device.HasCudnn()));
}

bool SupportsFusedMatMul(const CudaDevice& device, const engine::Graph& graph,
                         const engine::Node& node) {
  const DType type = graph.facts(node.inputs[0]).dtype;
  return !node.Has("ops") && (type == kFloat32 || (engine::IsFloat(type) && device.HasCublasLt()));
}

bool SupportsWideMatMul(const CudaDevice& device, const engine::Graph& graph,
                        const engine::Node& node) {
  return graph.facts(node.inputs[0]).dtype == kFloat16 && device.HasCublasLt();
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
