#include "kernels/cuda/registry.h"

#include <memory>
#include <string_view>

#include "engine/ops/generation.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/fusion/pointwise.h"
#include "kernels/cuda/generic/launcher.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/cuda/quantized/operators.h"
#include "kernels/portable/dispatch.h"

namespace braid::cuda {
namespace {

using Predicate = bool (*)(const CudaDevice& device, const engine::Graph& graph,
                           const engine::Node& node);

struct KernelEntry {
  std::string_view op;
  Preparer prepare = nullptr;
  Predicate supports = nullptr;  // Null if it takes every node.
};

bool SupportsPointwise(const CudaDevice& device, const engine::Graph&, const engine::Node&) {
  return CanFusePointwise(device);
}

// The kernel has one element type, and keeps its sums in float32 unless that is float64.
bool SupportsRmsNorm(const CudaDevice&, const engine::Graph& graph, const engine::Node& node) {
  const DType type = graph.facts(node.inputs[0]).dtype;
  return graph.facts(node.inputs[1]).dtype == type &&
         (node.Int("stash_type") != kFloat64 || type == kFloat64);
}

constexpr KernelEntry kKernels[] = {
    {engine::kUploadOp, PrepareTransfer},
    {engine::kDownloadOp, PrepareTransfer},
    {engine::kCopyOp, PrepareCopy},
    {engine::kWriteKvBlocksOp, PreparePaged},
    {engine::kPagedAttentionOp, PreparePaged},
    {engine::kSampleTokensOp, PrepareSampleTokens},
    {"AveragePool", PreparePool},
    {"ByteLookup", PrepareByteLookup},
    {"Cast", PrepareCast},
    {"Conv", PrepareConv},
    {"DequantizeLinear", PrepareConversion, SupportsConversion},
    {"DequantizeWeights", PrepareDequantizeWeights},
    {"DynamicQuantizeLinear", PrepareDynamicQuantize},
    {"FusedAttention", PrepareAttention, SupportsAttention},
    {"FusedConv", PrepareConv, SupportsFusedConv},
    {"FusedMatMul", PrepareFusedMatMul, SupportsFusedMatMul},
    {"FusedMatMulNBits", PrepareNBits, SupportsNBits},
    {"FusedPointwise", PrepareFusedPointwise, SupportsPointwise},
    {"Gather", PrepareGather},
    {"LayerNormalization", PrepareLayerNorm},
    {"LogSoftmax", PrepareSoftmax},
    {"LRN", PrepareLrn},
    {"MatMul", PrepareMatMul},
    {"MaxPool", PreparePool},
    {"Pow", PreparePow},
    {"QuantizedConv", PrepareQuantizedProduct, SupportsQuantizedProduct},
    {"QuantizedMatMul", PrepareQuantizedProduct, SupportsQuantizedProduct},
    {"QuantizeLinear", PrepareConversion, SupportsConversion},
    {"Range", PrepareRange},
    {"ReduceMax", PrepareReduce},
    {"ReduceMean", PrepareReduce},
    {"ReduceMin", PrepareReduce},
    {"ReduceProd", PrepareReduce},
    {"ReduceSum", PrepareReduce},
    {"RMSNormalization", PrepareLayerNorm, SupportsRmsNorm},
    {"Softmax", PrepareSoftmax},
    {"Where", PrepareWhere},
    {"WideMatMul", PrepareMatMul, SupportsWideMatMul},
};

// Has no preparer if there is no kernel.
KernelEntry FindKernel(std::string_view op) {
  if (portable::Lists(portable::UnaryFunctors{}, op)) return {op, PrepareUnary};
  if (portable::Lists(portable::BinaryFunctors{}, op)) return {op, PrepareBinary};
  for (const KernelEntry& entry : kKernels) {
    if (entry.op == op) return entry;
  }
  return {op, HasGenericKernel(op) ? PrepareGeneric : nullptr};
}

bool Supports(const CudaDevice& device, const engine::Graph& graph, const engine::Node& node) {
  const KernelEntry entry = FindKernel(node.op);
  return entry.prepare != nullptr &&
         (entry.supports == nullptr || entry.supports(device, graph, node));
}

engine::KernelOr Prepare(CudaDevice& device, engine::PrepareContext& context) {
  const Preparer preparer = FindKernel(context.node().op).prepare;
  if (preparer == nullptr) return engine::Unsupported("CUDA has no kernel for ", context.node().op);
  return preparer(device, context);
}

}  // namespace

CudaKernels AllKernels() { return {Supports, Prepare, PrepareRankReducer}; }

}  // namespace braid::cuda
