// FusedAttention through cuDNN, on operands that are staged in buckets.

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/attention/routes.h"
#include "kernels/cuda/bodies/sdpa_rows.h"
#include "kernels/cuda/bodies/sdpa_staging.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/inner_copy.h"
#include "kernels/cuda/libraries/sdpa.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::Shape;
using engine::TensorDesc;

// cuDNN's smallest tile, so a smaller bucket would only cost a compilation.
constexpr int64_t kFewestStagedTokens = 64;
// The tiled kernel needs no room for a bias, which grows with the square of a causal prompt.
constexpr int64_t kMostBiasBytes = 256 << 20;

int64_t Bucket(int64_t extent) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent)));
}

int64_t TokenBucket(int64_t tokens) { return Bucket(std::max(tokens, kFewestStagedTokens)); }

// Gives the shape [..., tokens, size] room for a bucket of tokens.
TensorDesc Staged(DType dtype, const Shape& shape) {
  Shape roomy = shape;
  roomy.end()[-2] = TokenBucket(roomy.end()[-2]);
  return {dtype, shape, TensorDesc::RowMajor(dtype, roomy).strides};
}

// A node's operands as cuDNN sees them. The last batch axis is its heads, or the last two if keys
// are shared along the last. The others are its sequences, whose number is rounded up to a bucket.
struct SdpaLayout {
  explicit SdpaLayout(const engine::PrepareContext& context) {
    const engine::Node& node = context.node();
    const TensorDesc& y = context.output(0);
    const int row = y.rank() - 2;
    Shape keys = y.shape;
    keys[row] = context.input(kKeyInput).shape.back();
    Shape scores = y.shape;
    scores.back() = keys[row];
    masks = Masks::Of(context, scores);

    TensorDesc k_rows = context.input(kKeyInput);
    std::swap(k_rows.shape.end()[-2], k_rows.shape.back());
    std::swap(k_rows.strides.end()[-2], k_rows.strides.back());
    sources[kQueryInput] = context.input(kQueryInput).BroadcastTo(y.shape);
    sources[kKeyInput] = k_rows.BroadcastTo(keys);
    sources[kValueInput] = context.input(kValueInput).BroadcastTo(keys);
    const bool grouped = row >= 2 && y.shape[row - 1] > 1 &&
                         sources[kKeyInput].strides[row - 1] == 0 &&
                         sources[kValueInput].strides[row - 1] == 0;
    if (grouped) keys[row - 1] = 1;
    sources[kKeyInput].shape = sources[kValueInput].shape = keys;
    first_head = row < 2 ? row : row - (grouped && row > 2 ? 2 : 1);
    q = Staged(y.dtype, y.shape);
    k = Staged(y.dtype, keys);
    problem = {Folded(q.shape, TokenBucket(y.shape[row])), Folded(keys, TokenBucket(keys[row]))};

    if (!node.HasInput(kMaskInput) && !node.HasInput(kKeepInput) && !masks.rules.limits.any) return;
    // The bias is broadcast along all of the sequences, heads or queries, or along none.
    Shape distinct = scores;
    distinct.back() = 1;
    for (const auto& [begin, end] : {std::pair{0, first_head}, {first_head, row}, {row, row + 1}}) {
      bool varies = begin == row && end > row && masks.rules.limits.is_causal;
      for (int axis = begin; axis < end; ++axis) {
        for (const TensorDesc* x : {&masks.mask, &masks.keep, &masks.offsets, &masks.lengths}) {
          varies |= scores[axis] > 1 && x->strides[axis] != 0;
        }
      }
      if (!varies) std::fill(distinct.begin() + begin, distinct.begin() + end, 1);
    }
    const bool by_query = distinct[row] > 1;
    bias_rows = by_query ? Staged(kFloat32, distinct) : TensorDesc::RowMajor(kFloat32, distinct);
    problem.bias = Folded(distinct, by_query ? problem.q.shape[2] : 1).shape;
    problem.bias.back() = problem.k.shape[2];
  }

  int64_t Sequences(const Shape& shape) const {
    return std::reduce(shape.begin(), shape.begin() + first_head, int64_t{1}, std::multiplies());
  }

  TensorDesc Folded(const Shape& shape, int64_t tokens) const {
    const int64_t heads =
        std::reduce(shape.begin() + first_head, shape.end() - 2, int64_t{1}, std::multiplies());
    return TensorDesc::RowMajor(q.dtype, {Bucket(Sequences(shape)), heads, tokens, shape.back()});
  }

  Masks masks;
  int first_head = 0;
  TensorDesc sources[3];  // By input, in the shapes of q and k.
  TensorDesc q;           // As staged. The result lies as q does, and v as k.
  TensorDesc k;
  TensorDesc bias_rows = {kFloat32};  // Its elements stand for whole rows.
  AttentionProblem problem;
};

class CudnnAttention final : public engine::Kernel {
 public:
  explicit CudnnAttention(Sdpa sdpa) : sdpa_(std::move(sdpa)) {}

  absl::Status Prepare(CudaDevice& device, engine::PrepareContext& context,
                       const SdpaLayout& layout) {
    for (const int input : {kQueryInput, kKeyInput, kValueInput}) {
      const TensorDesc& staged = input == kQueryInput ? layout.q : layout.k;
      BRAID_ASSIGN_OR_RETURN(stage_[input],
                             InnerCopy::Prepare(device, layout.sources[input], staged));
    }
    const TensorDesc& y = context.output(0);
    const Masks& masks = layout.masks;
    TensorDesc k_heads = layout.k;
    k_heads.shape.end()[-2] = 1;
    const auto walk = [&](Shape rows) {
      rows.back() = 1;
      std::array<TensorDesc, SdpaRowsArgs::kOperands> operands = {
          layout.bias_rows,
          masks.mask,
          masks.keep,
          TensorDesc::RowMajor(kInt64, {y.shape.end()[-2], 1}),
          masks.offsets,
          masks.lengths,
          y,
          layout.q,
          k_heads};
      for (TensorDesc& x : operands) x = {x.dtype, rows, RowStrides(x, y.shape)};
      return Walk<SdpaRowsArgs::kOperands>::Of(
          portable::MakeLoop<SdpaRowsArgs::kOperands>(operands, engine::RowMajorOrder(y.rank())));
    };
    const Operand element = {.element = ElementOf(y.dtype)};
    args_ = {.q = element,
             .k = element,
             .v = element,
             .staged_y = element,
             .y = element,
             .y_stride = y.strides.back(),
             .size = y.shape.back(),
             .key_room = layout.problem.k.shape[2],
             .rules = masks.rules,
             .rows = walk(y.shape)};
    BRAID_RETURN_IF_ERROR(finish_.Load(device, FinishSdpaRows{}));
    if (layout.problem.bias.empty()) {
      counts_ = {{.sequences = layout.problem.q.shape[0]},
                 layout.Sequences(y.shape),
                 static_cast<int32_t>(masks.rules.limits.queries),
                 static_cast<int32_t>(masks.rules.limits.keys)};
      return write_counts_.Load(device, WriteEqualCounts{});
    }
    bias_rows_ = walk(layout.bias_rows.shape);
    const int64_t rows = layout.problem.bias_bytes() / DTypeSize(kFloat32) / args_.key_room;
    context.SetScratchBytes(sdpa_.scratch_bytes() + rows * int64_t{sizeof(BiasSummary)});
    return write_bias_.Load(device, WriteSdpaBias{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    AttentionOperands operands = sdpa_.Operands(launch);
    operands.scale = &args_.rules.scale;
    // The padding of q, k, v and the bias must be finite.
    BRAID_RETURN_IF_ERROR(Check(
        cudaMemsetAsync(operands.q, 0, operands.y - operands.q, CudaContext::Of(context).stream()),
        "cudaMemsetAsync"));
    for (const auto& [input, staged] :
         {std::pair{kQueryInput, operands.q}, {kKeyInput, operands.k}, {kValueInput, operands.v}}) {
      BRAID_RETURN_IF_ERROR(stage_[input].Launch(context, launch.inputs[input].data, staged));
    }
    SdpaRowsArgs args = args_;
    args.q.data = operands.q;
    args.k.data = operands.k;
    args.v.data = operands.v;
    args.staged_y.data = operands.y;
    args.y.data = launch.outputs[0].data;
    Masks::Bind(launch, args.rules);
    if (operands.bias != nullptr) {
      args.bias = operands.bias;
      args.summaries = reinterpret_cast<BiasSummary*>(launch.scratch.data + sdpa_.scratch_bytes());
      args.rows = bias_rows_;
      BRAID_RETURN_IF_ERROR(write_bias_.Launch(context, args.rows.size, args));
      args.rows = args_.rows;
    } else {
      EqualCountsArgs equal = counts_;
      equal.counts.queries = operands.query_counts;
      equal.counts.keys = operands.key_counts;
      BRAID_RETURN_IF_ERROR(write_counts_.Launch(context, WarpsFor(equal.counts.sequences), equal));
    }
    BRAID_RETURN_IF_ERROR(sdpa_.Launch(context, operands));
    return finish_.Launch(context, args.rows.size, args);
  }

 private:
  // The strides of x from row to row of the result.
  static Shape RowStrides(TensorDesc x, Shape rows) {
    rows.back() = 1;
    if (x.rank() > 0) x.shape.back() = 1;
    return x.BroadcastTo(rows).strides;
  }

  const Sdpa sdpa_;
  InnerCopy stage_[3];
  Function<SdpaRowsArgs> finish_;
  SdpaRowsArgs args_;
  // A node has the next two, or with masks or limits the last two.
  Function<EqualCountsArgs> write_counts_;
  EqualCountsArgs counts_;
  Function<SdpaRowsArgs> write_bias_;
  Walk<SdpaRowsArgs::kOperands> bias_rows_;
};

}  // namespace

engine::KernelOr PrepareCudnnAttention(CudaDevice& device, engine::PrepareContext& context) {
  const TensorDesc& y = context.output(0);
  const int64_t queries = y.shape.end()[-2];
  const int64_t keys = context.input(kKeyInput).shape.back();
  // Broadcast operands can be so large that their buckets' sizes would overflow.
  if (!Sdpa::MayTake(y.dtype, context.input(kQueryInput).shape.back(), y.shape.back()) ||
      std::max(y.size(), keys) > INT32_MAX / 8) {
    return nullptr;
  }
  const SdpaLayout layout(context);
  // A decoder's step reads its KV cache once, so staging that would cost more than the attention.
  const bool decodes = queries < std::min<int64_t>(keys, kWarpRows);
  const bool pays = !decodes && layout.problem.bias_bytes() <= kMostBiasBytes;
  if (context.Choose({.name = "attention_cudnn", .preferred = pays ? 1 : 0}) == 0) return nullptr;
  BRAID_ASSIGN_OR_RETURN(std::optional<Sdpa> sdpa, Sdpa::Prepare(device, context, layout.problem));
  if (!sdpa) return nullptr;
  auto kernel = std::make_unique<CudnnAttention>(*std::move(sdpa));
  BRAID_RETURN_IF_ERROR(kernel->Prepare(device, context, layout));
  return kernel;
}

}  // namespace braid::cuda
