#include "kernels/cpu/backend.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/ops/generation.h"
#include "engine/ops/pointwise_chain.h"
#include "engine/ops/separable_conv.h"
#include "kernels/cpu/conv/families.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/elementwise/families.h"
#include "kernels/cpu/generation/families.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/grouped/families.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/matmul/families.h"
#include "kernels/cpu/quantized/families.h"
#include "kernels/cpu/recurrent/families.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/searching/families.h"
#include "kernels/cpu/signal/families.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {
namespace {

using Preparer = engine::KernelOr (*)(engine::PrepareContext& context, int threads);

// For a kernel that may round float32 operands.
using RoundingPreparer = engine::KernelOr (*)(engine::PrepareContext& context, int threads,
                                              DType operand_type);

using Predicate = bool (*)(const engine::Graph& graph, const engine::Node& node);

struct KernelEntry {
  std::string_view op;
  std::variant<std::monostate, Preparer, RoundingPreparer> prepare = {};
  Predicate supports = nullptr;  // Null if it takes every node.
};

bool IsFloat32(const engine::Graph& graph, const engine::Node& node) {
  return graph.facts(node.inputs[0]).dtype == kFloat32;
}

// Whether the node works along the last axis of its result, or has no axis to work along.
template <DType kType>
bool HasRows(const engine::Graph& graph, const engine::Node& node) {
  const std::optional<engine::Dims>& shape = graph.facts(node.outputs[0]).shape;
  return graph.facts(node.inputs[0]).dtype == kType && shape && !shape->empty() &&
         (!node.Has("axis") || node.Int("axis") == -1 ||
          node.Int("axis") + 1 == std::ssize(*shape));
}

// The same, with a scale for each element of a row as its last input.
template <DType kType>
bool HasScaledRows(const engine::Graph& graph, const engine::Node& node) {
  const engine::Facts& scale = graph.facts(node.inputs.back());
  return HasRows<kType>(graph, node) && scale.dtype == kType &&
         scale.shape == engine::Dims{graph.facts(node.outputs[0]).shape.value().back()};
}

bool SupportsRmsNorm(const engine::Graph& graph, const engine::Node& node) {
  return (HasScaledRows<kFloat32>(graph, node) || HasScaledRows<kFloat16>(graph, node)) &&
         node.Int("stash_type") != kFloat64;
}

engine::KernelOr PrepareAnyGather(engine::PrepareContext& context, int threads) {
  return (GathersIntegerColumns(context) ? PrepareGatherIntegerColumns : PrepareGather)(context,
                                                                                        threads);
}

// Has no preparer if there is no kernel.
KernelEntry FindKernel(std::string_view op) {
  static constexpr KernelEntry kKernels[] = {
      {engine::kCopyOp, PrepareCopy},
      {"Cast", PrepareCast},
      {"Pow", PrepareMap},
      {"Where", PrepareMap},
      {engine::kFusedPointwiseOp, PrepareChain},
      {"Gather", PrepareAnyGather},
      {"GatherElements", PrepareGather},
      {"GatherND", PrepareGather},
      {"ScatterElements", PrepareScatter},
      {"ScatterND", PrepareScatter},
      {"EmbeddingBag", PrepareEmbeddingBag},
      {"OneHot", PrepareOneHot, SupportsOneHot},
      {"Trilu", PrepareTrilu},
      {"ArgMax", PrepareArgExtreme, SupportsArgExtreme},
      {"ArgMin", PrepareArgExtreme, SupportsArgExtreme},
      {"Hardmax", PrepareArgExtreme, SupportsArgExtreme},
      {"TopK", PrepareTopK},
      {"TruePositions", PrepareTruePositions},
      {"GroupSlices", PrepareGroupSlices},
      {"KeptBoxes", PrepareKeptBoxes},
      {"CountGrams", PrepareCountGrams},
      {"CumSum", PrepareCumulative},
      {"CumProd", PrepareCumulative},
      {"RandomNormal", PrepareRandomNormal},
      {"RandomNormalLike", PrepareRandomNormal},
      {"Multinomial", PrepareMultinomial},
      {"Range", PrepareRange},
      {"ReduceMean", PrepareReduce},
      {"DequantizedMean", PrepareReduce},
      {"ReduceSum", PrepareReduce},
      {"ReduceMax", PrepareReduce},
      {"ReduceMin", PrepareReduce},
      {"ReduceProd", PrepareReduce},
      {"Softmax", PrepareSoftmax},
      {"LogSoftmax", PrepareSoftmax},
      {"LayerNormalization", PrepareLayerNorm},
      {"GroupNormalization", PrepareGroupNorm, IsFloat32},
      {"InstanceNormalization", PrepareGroupNorm, IsFloat32},
      {"RMSNormalization", PrepareRmsNorm, SupportsRmsNorm},
      {"GeluGrad", PrepareGradient, HasRows<kFloat32>},
      {"SoftmaxGrad", PrepareGradient, HasRows<kFloat32>},
      {"LayerNormalizationGrad", PrepareGradient, HasScaledRows<kFloat32>},
      {"MatMul", PrepareMatMul},
      {"FusedMatMul", PrepareMatMul, IsFloat32},
      {"GroupedMatMul", PrepareGroupedMatMul, IsFloat32},
      {"Conv", PrepareConv},
      {"FusedConv", PrepareConv, IsFloat32},
      {engine::kSeparableConvOp, PrepareSeparableConv, SupportsSeparableConv},
      {"FusedAttention", PrepareAttention, IsFloat32},
      {"FusedRotaryEmbedding", PrepareRotaryEmbedding},
      {"AppendToCache", PrepareAppendToCache},
      {engine::kWriteKvBlocksOp, PrepareWriteKvBlocks},
      {engine::kPagedAttentionOp, PreparePagedAttention},
      {engine::kSampleTokensOp, PrepareSampleTokens},
      {"QuantizeLinear", PrepareQuantize, SupportsQuantize},
      {"DequantizeLinear", PrepareQuantize, SupportsQuantize},
      {"DynamicQuantizeLinear", PrepareDynamicQuantize},
      {"ByteLookup", PrepareByteLookup},
      {"DequantizeWeights", PrepareDequantizeWeights},
      {"QuantizedMatMul", PrepareQuantizedMatMul, SupportsQuantizedProduct},
      {"QuantizedConv", PrepareQuantizedConv, SupportsQuantizedProduct},
      {"FusedMatMulNBits", PrepareNBits, SupportsNBits},
      {"MaxPool", PreparePool},
      {"AveragePool", PreparePool},
      {"LpPool", PreparePool},
      {"MaxPoolIndices", PreparePool},
      {"MaxUnpool", PrepareMaxUnpool, SupportsMaxUnpool},
      {"Col2Im", PrepareCol2Im},
      {"AffineGrid", PrepareAffineGrid, IsFloat32},
      {"GridSample", PrepareGridSample},
      {"DeformedColumns", PrepareDeformedColumns},
      {"RoiAlign", PrepareRoiAlign},
      {"MaxRoiPool", PrepareMaxRoiPool},
      {"DFT", PrepareFourier, SupportsFourier},
      {"STFT", PrepareFourier, SupportsFourier},
      {"HannWindow", PrepareWindow, GeneratesFloat32},
      {"HammingWindow", PrepareWindow, GeneratesFloat32},
      {"BlackmanWindow", PrepareWindow, GeneratesFloat32},
      {"MelWeightMatrix", PrepareMelWeights, GeneratesFloat32},
      {"LRN", PrepareLrn},
      {"Pad", PreparePad},
      {"Resize", PrepareResize},
      {"RNN", PrepareRecurrent, SupportsRecurrent},
      {"GRU", PrepareRecurrent, SupportsRecurrent},
      {"LSTM", PrepareRecurrent, SupportsRecurrent},
  };
  for (const KernelEntry& entry : kKernels) {
    if (entry.op == op) return entry;
  }
  if (portable::Lists(portable::UnaryFunctors{}, op) ||
      portable::Lists(portable::BinaryFunctors{}, op)) {
    return {op, PrepareMap};
  }
  return HasGenericKernel(op) ? KernelEntry{op, PrepareGeneric} : KernelEntry{op};
}

class Kernels final : public engine::CpuKernels {
 public:
  Kernels(int threads, DType operand_type) : threads_(threads), operand_type_(operand_type) {}

  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    const KernelEntry entry = FindKernel(node.op);
    return !std::holds_alternative<std::monostate>(entry.prepare) &&
           (entry.supports == nullptr || entry.supports(graph, node));
  }

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    const std::string& op = context.node().op;
    const auto prepare = FindKernel(op).prepare;
    if (const auto* plain = std::get_if<Preparer>(&prepare)) return (*plain)(context, threads_);
    if (const auto* rounding = std::get_if<RoundingPreparer>(&prepare))
      return (*rounding)(context, threads_, operand_type_);
    return engine::Unsupported("no CPU kernel for ", op);
  }

 private:
  const int threads_;
  const DType operand_type_;
};

}  // namespace

std::unique_ptr<engine::CpuKernels> CreateKernels(int threads, DType operand_type) {
  return std::make_unique<Kernels>(threads, operand_type);
}

engine::Backend CpuBackend() {
  return {.kind = engine::DeviceKind::kCpu,
          .list = [] { return std::vector<std::string>{engine::DescribeCpu()}; },
          .open =
              [](int index, const engine::DeviceOptions& options) {
                const int threads = options.threads > 0 ? options.threads : engine::UsableCores();
                return engine::CreateCpuDevice(index, threads,
                                               CreateKernels(threads, options.operand_type));
              }};
}

}  // namespace braid::cpu
