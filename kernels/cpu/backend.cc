#include "kernels/cpu/backend.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/generic.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {
namespace {

using Preparer = engine::KernelOr (*)(engine::PrepareContext& context, int threads);

// Null if there is no kernel.
Preparer FindPreparer(std::string_view op) {
  static constexpr std::pair<std::string_view, Preparer> kPreparers[] = {
      {engine::kCopyOp, PrepareCopy},
      {"Cast", PrepareMap},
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
      {"FusedRmsNorm", PrepareRmsNorm},
      {"FusedGradient", PrepareGradient},
      {"FusedAttention", PrepareAttention},
      {"MaxPool", PreparePool},
      {"AveragePool", PreparePool},
      {"LRN", PrepareLrn},
  };
  for (const auto& [name, preparer] : kPreparers) {
    if (name == op) return preparer;
  }
  if (portable::Lists(portable::UnaryFunctors{}, op) ||
      portable::Lists(portable::BinaryFunctors{}, op)) {
    return PrepareMap;
  }
  return HasGenericKernel(op) ? PrepareGeneric : nullptr;
}

bool IsMatMul(std::string_view op) { return op == "MatMul" || op == "FusedMatMul"; }
bool IsConv(std::string_view op) { return op == "Conv" || op == "FusedConv"; }

class Kernels final : public engine::CpuKernels {
 public:
  Kernels(int threads, DType operand_type) : threads_(threads), operand_type_(operand_type) {}

  bool Implements(std::string_view op) const override {
    return IsMatMul(op) || IsConv(op) || op == "FusedMatMul/GeluTanh" ||
           op == engine::kInterpretedChains || FindPreparer(op) != nullptr;
  }

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    const std::string& op = context.node().op;
    if (IsMatMul(op)) return PrepareMatMul(context, threads_, operand_type_);
    if (IsConv(op)) return PrepareConv(context, threads_, operand_type_);
    const Preparer prepare = FindPreparer(op);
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
