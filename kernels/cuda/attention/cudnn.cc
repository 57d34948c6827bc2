// FusedAttention through cuDNN. Each head is one of its sequences.

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/attention/routes.h"
#include "kernels/cuda/bodies/sdpa_staging.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/inner_copy.h"
#include "kernels/cuda/libraries/sdpa.h"

namespace braid::cuda {
namespace {

using engine::Shape;
using engine::TensorDesc;

// From so many queries and keys on, staging should cost less than cuDNN's kernels save.
constexpr int64_t kFewestTokens = 1024;

int64_t Bucket(int64_t extent) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent)));
}

// [..., tokens, size], with room for a bucket of tokens in each head.
TensorDesc Staged(const TensorDesc& x) {
  Shape roomy = x.shape;
  roomy.end()[-2] = Bucket(roomy.end()[-2]);
  return {x.dtype, x.shape, TensorDesc::RowMajor(x.dtype, roomy).strides};
}

class CudnnAttention final : public engine::Kernel {
 public:
  CudnnAttention(const Sdpa& sdpa, const EqualCountsArgs& counts, float scale)
      : sdpa_(sdpa), counts_(counts), scale_(scale) {}

  absl::Status Prepare(CudaDevice& device, const engine::PrepareContext& context) {
    const TensorDesc& y = context.output(0);
    for (const int input : {kQueryInput, kKeyInput, kValueInput}) {
      TensorDesc x = context.input(input);
      if (input == kKeyInput) {
        std::swap(x.shape.end()[-2], x.shape.back());
        std::swap(x.strides.end()[-2], x.strides.back());
      }
      Shape shape = y.shape;
      shape.end()[-2] = x.shape.end()[-2];
      x = x.BroadcastTo(shape);
      BRAID_ASSIGN_OR_RETURN(stage_[input], InnerCopy::Prepare(device, x, Staged(x)));
    }
    BRAID_ASSIGN_OR_RETURN(unstage_, InnerCopy::Prepare(device, Staged(y), y));
    return write_counts_.Load(device, WriteEqualCounts{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    AttentionOperands operands = sdpa_.Operands(launch);
    operands.scale = &scale_;
    // The padding of q, k and v must be finite.
    BRAID_RETURN_IF_ERROR(Check(
        cudaMemsetAsync(operands.q, 0, operands.y - operands.q, CudaContext::Of(context).stream()),
        "cudaMemsetAsync"));
    for (const auto& [input, staged] :
         {std::pair{kQueryInput, operands.q}, {kKeyInput, operands.k}, {kValueInput, operands.v}}) {
      BRAID_RETURN_IF_ERROR(stage_[input].Launch(context, launch.inputs[input].data, staged));
    }
    EqualCountsArgs args = counts_;
    args.counts.queries = operands.query_counts;
    args.counts.keys = operands.key_counts;
    BRAID_RETURN_IF_ERROR(write_counts_.Launch(context, WarpsFor(args.counts.sequences), args));
    BRAID_RETURN_IF_ERROR(sdpa_.Launch(context, operands));
    return unstage_.Launch(context, operands.y, launch.outputs[0].data);
  }

 private:
  const Sdpa sdpa_;
  const EqualCountsArgs counts_;
  const float scale_;
  InnerCopy stage_[3];
  InnerCopy unstage_;
  Function<EqualCountsArgs> write_counts_;
};

}  // namespace

engine::KernelOr PrepareCudnnAttention(CudaDevice& device, engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  const TensorDesc& y = context.output(0);
  const int64_t queries = y.shape.end()[-2];
  const int64_t keys = context.input(kKeyInput).shape.back();
  const int64_t size = y.shape.back();
  if (node.HasInput(kMaskInput) || node.HasInput(kKeepInput) || node.Int("zero_nans") != 0 ||
      portable::KeyLimits::Of(node, queries, keys).any ||
      !Sdpa::MayTake(y.dtype, context.input(kQueryInput).shape.back(), size) ||
      context.Choose({.name = "attention_cudnn",
                      .preferred = std::min(queries, keys) >= kFewestTokens ? 1 : 0}) == 0) {
    return nullptr;
  }
  const int64_t heads = y.size() / queries / size;
  const auto bucket = [&](int64_t tokens) {
    return TensorDesc::RowMajor(y.dtype, {Bucket(heads), 1, Bucket(tokens), size});
  };
  BRAID_ASSIGN_OR_RETURN(const std::optional<Sdpa> sdpa,
                         Sdpa::Prepare(device, context, {bucket(queries), bucket(keys)}));
  if (!sdpa) return nullptr;
  const EqualCountsArgs counts = {{.sequences = Bucket(heads)},
                                  heads,
                                  static_cast<int32_t>(queries),
                                  static_cast<int32_t>(keys)};
  auto kernel = std::make_unique<CudnnAttention>(*sdpa, counts, node.Float("scale"));
  BRAID_RETURN_IF_ERROR(kernel->Prepare(device, context));
  return kernel;
}

}  // namespace braid::cuda
