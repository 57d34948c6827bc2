#include "kernels/cpu/backend.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/cpu/families.h"
#include "kernels/cpu/items.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {
namespace {

using Preparer = engine::KernelOr (*)(engine::PrepareContext& context, int threads);

// Null if there is no kernel.
Preparer FindPreparer(std::string_view op) {
  static constexpr std::pair<std::string_view, Preparer> kPreparers[] = {
      {engine::kCopyOp, PrepareCopy},
      {"Cast", PrepareCast},
      {"Pow", PreparePow},
      {"Where", PrepareWhere},
      {"Gather", PrepareGather},
      {"Range", PrepareRange},
      {"ReduceMean", PrepareReduce},
      {"ReduceSum", PrepareReduce},
      {"ReduceMax", PrepareReduce},
      {"ReduceMin", PrepareReduce},
      {"ReduceProd", PrepareReduce},
      {"Softmax", PrepareSoftmax},
      {"LogSoftmax", PrepareSoftmax},
      {"LayerNormalization", PrepareLayerNorm},
      {"MatMul", PrepareMatMul},
      {"FusedMatMul", PrepareMatMul},
      {"Conv", PrepareConv},
      {"FusedConv", PrepareConv},
      {"MaxPool", PreparePool},
      {"AveragePool", PreparePool},
      {"LRN", PrepareLrn},
  };
  for (const auto& [name, preparer] : kPreparers) {
    if (name == op) return preparer;
  }
  if (portable::Lists(portable::UnaryFunctors{}, op)) return PrepareUnary;
  if (portable::Lists(portable::BinaryFunctors{}, op)) return PrepareBinary;
  return HasItemKernel(op) ? PrepareItems : nullptr;
}

class Kernels final : public engine::CpuKernels {
 public:
  explicit Kernels(int threads) : threads_(threads) {}

  bool Implements(std::string_view op) const override { return FindPreparer(op) != nullptr; }

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    const Preparer prepare = FindPreparer(context.node().op);
    if (prepare == nullptr) return engine::Unsupported("no CPU kernel for ", context.node().op);
    return prepare(context, threads_);
  }

 private:
  const int threads_;
};

}  // namespace

std::unique_ptr<engine::CpuKernels> CreateKernels(int threads) {
  return std::make_unique<Kernels>(threads);
}

engine::Backend CpuBackend() {
  return {.kind = engine::DeviceKind::kCpu,
          .list = [] { return std::vector<std::string>{engine::DescribeCpu()}; },
          .open =
              [](int index, const engine::DeviceOptions& options) {
                const int threads = options.threads > 0 ? options.threads : engine::UsableCores();
                return engine::CreateCpuDevice(index, threads, CreateKernels(threads));
              }};
}

}  // namespace braid::cpu
