#include "kernels/cuda/bodies/generation.h"

#include <bit>
#include <optional>

#include "engine/ops/generation.h"
#include "kernels/cuda/bodies/sdpa_staging.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/sdpa.h"

namespace braid::cuda {
namespace {

class PagedKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(CudaDevice& device, engine::PrepareContext& context) {
    using Paged = engine::PagedOperand;
    const engine::Node& node = context.node();
    for (int input = Paged::kVectors; input < std::ssize(node.inputs); ++input) {
      BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
    }
    const auto type = static_cast<DType>(node.Int("type"));
    args_.cache.element = ElementOf(type);
    args_.layout = portable::KvLayout::Of(node, context.input(Paged::kCache).shape[1]);
    args_.tokens = context.input(Paged::kVectors).shape[0];
    args_.heads = context.input(Paged::kVectors).shape[1];
    args_.table_size = context.input(Paged::kTables).shape[1];
    warps_ = args_.tokens * args_.heads;
    const portable::KvLayout& layout = args_.layout;
    const bool suits_cudnn = Sdpa::MayTake(type, layout.key_size, layout.value_size) &&
                             layout.value_stride == layout.key_size;
    if (node.op == engine::kWriteKvBlocksOp) {
      args_.clears_rest = suits_cudnn;
      warps_ = WarpsFor(warps_ * (layout.key_size + layout.value_size));
      return function_.Load(device, WriteKvBlocks{});
    }
    args_.scale = node.Float("scale");
    args_.window = node.Int("window");
    if (suits_cudnn && args_.window == 0 &&
        context.Choose({.name = "attention_cudnn", .preferred = 1}) != 0) {
      const AttentionProblem problem = ProblemOf(type, context.input(Paged::kCache).shape[0]);
      BRAID_ASSIGN_OR_RETURN(sdpa_, Sdpa::Prepare(device, context, problem));
    }
    if (!sdpa_) return function_.Load(device, PagedAttention{});
    BRAID_RETURN_IF_ERROR(stage_.Load(device, StagePagedQueries{}));
    return widen_.Load(device, WidenPagedResult{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    using Paged = engine::PagedOperand;
    PagedArgs args = args_;
    args.cache.data = launch.inputs[Paged::kCache].data;
    args.vectors = launch.input<float>(Paged::kVectors);
    args.values = launch.input<float>(Paged::kValues);
    args.positions = launch.input<int64_t>(Paged::kPositions);
    args.rows = launch.input<int64_t>(Paged::kRows);
    args.tables = launch.input<int32_t>(Paged::kTables);
    args.y = launch.output<float>(0);
    return sdpa_ ? LaunchSdpa(context, launch, args) : function_.Launch(context, warps_, args);
  }

 private:
  int64_t Sequences() const {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(args_.tokens)));
  }

  AttentionProblem ProblemOf(DType type, int64_t blocks) const {
    const portable::KvLayout& layout = args_.layout;
    const int64_t size = layout.key_size;
    return {.q = engine::TensorDesc::RowMajor(type, {Sequences(), args_.heads, 1, size}),
            .k = {type,
                  {blocks, layout.heads, layout.block_tokens, size},
                  {layout.block_size, layout.Head(0, 1) - layout.offset, size, 1}},
            .table_size = args_.table_size};
  }

  absl::Status LaunchSdpa(engine::Context& context, const engine::LaunchArgs& launch,
                          const PagedArgs& paged) const {
    constexpr int64_t kElementBytes = 2;
    AttentionOperands operands = sdpa_->Operands(launch);
    operands.k =
        launch.inputs[engine::PagedOperand::kCache].data + paged.layout.offset * kElementBytes;
    operands.v = operands.k + paged.layout.block_tokens * paged.layout.key_size * kElementBytes;
    operands.scale = &args_.scale;
    PagedStagingArgs args{paged,
                          paged.cache,
                          {operands.query_counts, operands.key_counts, Sequences()},
                          operands.tables};
    args.staged.data = operands.q;
    BRAID_RETURN_IF_ERROR(
        stage_.Launch(context, WarpsFor(Sequences() * (args.Width() + paged.table_size)), args));
    BRAID_RETURN_IF_ERROR(sdpa_->Launch(context, operands));
    args.staged.data = operands.y;
    return widen_.Launch(context, WarpsFor(paged.tokens * args.Width()), args);
  }

  Function<PagedArgs> function_;  // Unless it has the next three.
  std::optional<Sdpa> sdpa_;
  Function<PagedStagingArgs> stage_;
  Function<PagedStagingArgs> widen_;
  PagedArgs args_;
  int64_t warps_ = 0;
};

class SampleKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, engine::PrepareContext& context) {
    BRAID_RETURN_IF_ERROR(context.RequireRowMajor(engine::SampleOperand::kLogits));
    const engine::TensorDesc& logits = context.input(engine::SampleOperand::kLogits);
    args_.rows = logits.shape[0];
    args_.vocabulary = logits.shape[1];
    args_.seen_bytes = context.input(engine::SampleOperand::kSeen).shape[1];
    args_.team = {kLanes, args_.vocabulary > kBlockThreads ? kBlockWarps : 1};
    context.SetScratchBytes(logits.bytes());
    return function_.Load(device, SampleTokens{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    SampleArgs args = args_;
    args.logits = launch.input<float>(engine::SampleOperand::kLogits);
    args.settings = launch.input<portable::Sampling>(engine::SampleOperand::kSettings);
    args.seen = launch.input<uint8_t>(engine::SampleOperand::kSeen);
    args.weights = reinterpret_cast<float*>(launch.scratch.data);
    args.tokens = launch.output<int64_t>(0);
    return function_.Launch(context, WarpsFor(args.rows, args.team), args);
  }

 private:
  Function<SampleArgs> function_;
  SampleArgs args_;
};

}  // namespace

engine::KernelOr PreparePaged(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<PagedKernel>(device, context);
}

engine::KernelOr PrepareSampleTokens(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<SampleKernel>(device, context);
}

}  // namespace braid::cuda
