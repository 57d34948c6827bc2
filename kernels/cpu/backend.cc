#include "kernels/cpu/backend.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/quantized/families.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {
namespace {

using Preparer = engine::KernelOr (*)(engine::PrepareContext& context, int threads);

using Predicate = bool (*)(const engine::Graph& graph, const engine::Node& node);

struct KernelEntry {
  std::string_view op;
  Preparer prepare = nullptr;
  Predicate supports = nullptr;  // Null if it takes every node.
};

bool IsFloat32(const engine::Graph& graph, const engine::Node& node) {
  return graph.facts(node.inputs[0]).dtype == kFloat32;
}

// Whether the node works along the last axis of its result, or has no axis to work along.
bool HasFloat32Rows(const engine::Graph& graph, const engine::Node& node) {
  const std::optional<engine::Dims>& shape = graph.facts(node.outputs[0]).shape;
  return IsFloat32(graph, node) && shape && !shape->empty() &&
         (!node.Has("axis") || node.Int("axis") == -1 ||
          node.Int("axis") + 1 == std::ssize(*shape));
}

// The same, with a scale for each element of a row as its last input.
bool HasScaledRows(const engine::Graph& graph, const engine::Node& node) {
  const engine::Facts& scale = graph.facts(node.inputs.back());
  return HasFloat32Rows(graph, node) && scale.dtype == kFloat32 &&
         scale.shape == engine::Dims{graph.facts(node.outputs[0]).shape.value().back()};
}

bool SupportsRmsNorm(const engine::Graph& graph, const engine::Node& node) {
  return HasScaledRows(graph, node) && node.Int("stash_type") != kFloat64;
}

// Has no preparer if there is no kernel.
KernelEntry FindKernel(std::string_view op) {
  static constexpr KernelEntry kKernels[] = {
      {engine::kCopyOp, PrepareCopy},
      {"Cast", PrepareCast},
      {"Pow", PrepareMap},
      {"Where", PrepareMap},
      {engine::kFusedPointwiseOp, PrepareChain},
      {"Gather", PrepareGather},
      {"ScatterND", PrepareScatterNd},
      {"Range", PrepareRange},
      {"ReduceMean", PrepareReduce},
      {"ReduceSum", PrepareReduce},
      {"ReduceMax", PrepareReduce},
      {"ReduceMin", PrepareReduce},
      {"ReduceProd", PrepareReduce},
      {"Softmax", PrepareSoftmax},
      {"LogSoftmax", PrepareSoftmax},
      {"LayerNormalization", PrepareLayerNorm},
      {"RMSNormalization", PrepareRmsNorm, SupportsRmsNorm},
      {"GeluGrad", PrepareGradient, HasFloat32Rows},
      {"SoftmaxGrad", PrepareGradient, HasFloat32Rows},
      {"LayerNormalizationGrad", PrepareGradient, HasScaledRows},
      {"FusedAttention", PrepareAttention, IsFloat32},
      {"FusedRotaryEmbedding", PrepareRotaryEmbedding},
      {"AppendToCache", PrepareAppendToCache},
      {"QuantizeLinear", PrepareQuantize, SupportsQuantize},
      {"DequantizeLinear", PrepareQuantize, SupportsQuantize},
      {"DynamicQuantizeLinear", PrepareDynamicQuantize},
      {"QuantizedMatMul", PrepareQuantizedMatMul, SupportsQuantizedProduct},
      {"QuantizedConv", PrepareQuantizedConv, SupportsQuantizedProduct},
      {"FusedMatMulNBits", PrepareNBits, SupportsNBits},
      {"MaxPool", PreparePool},
      {"AveragePool", PreparePool},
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
  return {op, HasGenericKernel(op) ? PrepareGeneric : nullptr};
}

bool IsMatMul(std::string_view op) { return op == "MatMul" || op == "FusedMatMul"; }
bool IsConv(std::string_view op) { return op == "Conv" || op == "FusedConv"; }

class Kernels final : public engine::CpuKernels {
 public:
  Kernels(int threads, DType operand_type) : threads_(threads), operand_type_(operand_type) {}

  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    if (IsMatMul(node.op) || IsConv(node.op)) {
      if (!node.Has("activation")) return true;
      const std::string& activation = node.String("activation");
      return IsFloat32(graph, node) &&
             (IsMatMul(node.op) || activation == "none" || activation == "Relu");
    }
    const KernelEntry entry = FindKernel(node.op);
    return entry.prepare != nullptr && (entry.supports == nullptr || entry.supports(graph, node));
  }

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    const std::string& op = context.node().op;
    if (IsMatMul(op)) return PrepareMatMul(context, threads_, operand_type_);
    if (IsConv(op)) return PrepareConv(context, threads_, operand_type_);
    const Preparer prepare = FindKernel(op).prepare;
    if (prepare == nullptr) return engine::Unsupported("no CPU kernel for ", op);
    return prepare(context, threads_);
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
