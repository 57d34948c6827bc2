#include "kernels/cuda/registry.h"

#include <memory>
#include <string_view>
#include <utility>

#include "kernels/cuda/families.h"
#include "kernels/cuda/fusion/pointwise.h"
#include "kernels/cuda/generic/launcher.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/portable/dispatch.h"

namespace braid::cuda {
namespace {

constexpr std::pair<std::string_view, Preparer> kPreparers[] = {
    {engine::kUploadOp, PrepareTransfer},
    {engine::kDownloadOp, PrepareTransfer},
    {engine::kCopyOp, PrepareCopy},
    {"AveragePool", PreparePool},
    {"Cast", PrepareCast},
    {"FusedAttention", PrepareAttention},
    {"FusedPointwise", PrepareFusedPointwise},
    {"FusedRmsNorm", PrepareLayerNorm},
    {"Gather", PrepareGather},
    {"LayerNormalization", PrepareLayerNorm},
    {"LogSoftmax", PrepareSoftmax},
    {"LRN", PrepareLrn},
    {"MaxPool", PreparePool},
    {"Pow", PreparePow},
    {"Range", PrepareRange},
    {"ReduceMax", PrepareReduce},
    {"ReduceMean", PrepareReduce},
    {"ReduceMin", PrepareReduce},
    {"ReduceProd", PrepareReduce},
    {"ReduceSum", PrepareReduce},
    {"Softmax", PrepareSoftmax},
    {"Where", PrepareWhere},
};

Preparer FindPreparer(std::string_view op) {
  if (portable::Lists(portable::UnaryFunctors{}, op)) return PrepareUnary;
  if (portable::Lists(portable::BinaryFunctors{}, op)) return PrepareBinary;
  for (const auto& [name, preparer] : kPreparers) {
    if (name == op) return preparer;
  }
  return HasGenericKernel(op) ? PrepareGeneric : FindLibraryPreparer(op);
}

bool Implements(const CudaDevice& device, std::string_view op) {
  if (op.find('/') != std::string_view::npos) return ImplementsVariant(device, op);
  const Preparer preparer = FindPreparer(op);
  return preparer == PrepareFusedPointwise ? CanFusePointwise(device) : preparer != nullptr;
}

engine::KernelOr Prepare(CudaDevice& device, engine::PrepareContext& context) {
  const Preparer preparer = FindPreparer(context.node().op);
  if (preparer == nullptr) return engine::Unsupported("CUDA has no kernel for ", context.node().op);
  return preparer(device, context);
}

}  // namespace

CudaKernels AllKernels() { return {Implements, Prepare, PrepareRankReducer}; }

}  // namespace braid::cuda
