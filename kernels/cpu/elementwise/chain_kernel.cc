// The one kernel behind every element-wise operator and FusedPointwise. It walks the operands in
// the result's order, and hands blocks of them to a Chain.

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/elementwise/chain.h"
#include "kernels/cpu/elementwise/families.h"
#include "kernels/cpu/elementwise/quantized_pairs.h"
#include "kernels/cpu/launch.h"
#include "kernels/portable/dispatch.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;

// Chunks start a whole number of cache lines into the result, whatever its type.
constexpr int64_t kChunkAlignment = 64;
// The rough time to start a block.
constexpr double kBlockNs = 8;
// Smaller operands are likely to be in the second-level cache.
constexpr int64_t kFewestToFetch = int64_t{64} << 10;
// Shorter rows share a block.
constexpr int64_t kLongRow = 128;
constexpr int64_t kStagedBytes = Chain::kBlock * sizeof(int64_t);
// From this size on, an input in another layout is worth a transposing copy.
constexpr int64_t kFewestToTranspose = 16 << 10;

// The result is dense, so the loops walk only the inputs, of which there are up to N.
template <int N>
class ChainKernel final : public engine::Kernel {
 public:
  ChainKernel(Chain chain, std::span<const TensorDesc> inputs, const TensorDesc& result,
              const engine::Shape& order, int threads)
      : chain_(std::move(chain)),
        inputs_(static_cast<int>(inputs.size())),
        result_size_(DTypeSize(result.dtype)),
        loop_(LoopOver(inputs, result.shape, order)) {
    const int64_t size = loop_.size;
    if (loop_.rank > 1 && loop_.axes[0].extent < kLongRow) {
      row_ = loop_.axes[0];
      loop_ = loop_.Without(0);
    }
    // A single step keeps nothing in the cache for a next one.
    block_ = chain_.steps() == 1 && row_.extent == 1 ? size : Chain::kBlock / row_.extent;
    slot_bytes_ = chain_.scratch_bytes();
    for (int i = 0; i < inputs_; ++i) {
      Operand& operand = operands_[i];
      const int64_t stride = loop_.axes[0].strides[i];
      operand = {.size = static_cast<int64_t>(DTypeSize(inputs[i].dtype)),
                 .stride = row_.extent > 1 ? row_.strides[i] : stride};
      if (operand.stride * row_.extent != stride) {
        operand.stage = FindBlockCopy(inputs[i].dtype);
        operand.staged_at = std::exchange(slot_bytes_, slot_bytes_ + kStagedBytes);
        operand.stride = 1;
      } else if (operand.stride == 1 && size >= kFewestToFetch && chain_.steps() > 1) {
        fetched_ |= 1U << i;
      }
    }
    const auto blocks =
        static_cast<double>(chain_.steps()) / std::min(block_, loop_.axes[0].extent);
    partition_ = Partition(loop_.size, chain_.element_ns() * row_.extent + kBlockNs * blocks,
                           threads, row_.extent > 1 ? 1 : kChunkAlignment);
  }

  int64_t ScratchBytes() const { return partition_.ScratchBytes<std::byte>(slot_bytes_); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) { RunChunk(args, chunk); });
    return absl::OkStatus();
  }

  int64_t held_bytes() const override { return sizeof(*this) + chain_.heap_bytes(); }

 private:
  using Loop = portable::Loop<N>;

  struct Operand {
    int64_t size = 0;    // Of an element.
    int64_t stride = 0;  // Within a block.
    // If the rows of a block are not evenly spaced elements, they are copied to scratch.
    BlockCopy stage = nullptr;
    int64_t staged_at = 0;
  };

  static Loop LoopOver(std::span<const TensorDesc> inputs, const engine::Shape& shape,
                       const engine::Shape& order) {
    Loop loop;
    for (size_t position = order.size(); position-- > 0;) {
      typename Loop::Axis axis{shape[order[position]]};
      for (size_t i = 0; i < inputs.size(); ++i)
        axis.strides[i] = inputs[i].strides[order[position]];
      loop.AddOuter(axis);
    }
    return loop;
  }

  void RunChunk(const engine::LaunchArgs& args, const Chunk& chunk) const {
    std::byte* const scratch = Partition::Scratch<std::byte>(args, chunk.slot, slot_bytes_);
    const auto& across = loop_.axes[0];
    std::array<const std::byte*, N> staged_from = {};
    Chain::Block block;
    block.output = args.outputs[0].data + chunk.begin * row_.extent * result_size_;
    block.fetched = fetched_;
    ForEachRow(loop_, chunk.begin, chunk.end, [&](const auto& offsets, int64_t count) {
      for (int64_t first = 0; first < count; first += block_) {
        const int64_t rows = std::min(block_, count - first);
        for (int i = 0; i < inputs_; ++i) {
          const Operand& operand = operands_[i];
          const std::byte* const from =
              args.inputs[i].data + (offsets.of[i] + first * across.strides[i]) * operand.size;
          block.strides[i] = operand.stride;
          block.inputs[i] = operand.stage == nullptr ? from : scratch + operand.staged_at;
          // A row that repeats is staged once, for as many rows as any block has.
          const bool repeats = across.strides[i] == 0;
          if (operand.stage == nullptr || (repeats && std::exchange(staged_from[i], from) == from))
            continue;
          operand.stage(
              {row_.extent, {1, row_.strides[i]}},
              {repeats ? std::min(block_, across.extent) : rows, {row_.extent, across.strides[i]}},
              from, scratch + operand.staged_at);
        }
        block.count = rows * row_.extent;
        if (!chain_.Run(block, scratch)) args.faults.Report(engine::Fault::kDivisionByZero);
        block.output += block.count * result_size_;
      }
    });
  }

  const Chain chain_;
  const int inputs_;
  const int64_t result_size_;
  Loop loop_;
  typename Loop::Axis row_;  // A short innermost axis, which the loop then leaves out.
  int64_t block_ = 0;        // In iterations of the loop.
  std::array<Operand, N> operands_;
  unsigned fetched_ = 0;
  int64_t slot_bytes_ = 0;
  Partition partition_{0, 0, 1};
};

template <int N>
engine::KernelOr MakeChainKernel(engine::PrepareContext& context, int threads, Chain chain,
                                 std::span<const TensorDesc> inputs, const engine::Shape& order) {
  auto kernel =
      std::make_unique<ChainKernel<N>>(std::move(chain), inputs, context.output(0), order, threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

// Whether the input is contiguous along another axis than the result.
bool IsTransposed(const TensorDesc& input, const engine::Shape& order) {
  for (size_t position = order.size(); position-- > 0;) {
    if (input.shape[order[position]] == 1) continue;
    return input.strides[order[position]] > 1 && input.DenseOrder().has_value();
  }
  return false;
}

engine::KernelOr PrepareSteps(engine::PrepareContext& context, int threads,
                              std::span<const engine::ChainStep> steps) {
  const int count = static_cast<int>(context.node().inputs.size());
  const engine::Shape shape = context.output(0).shape;
  std::vector<TensorDesc> inputs(count);
  std::vector<Chain::Input> known(count);
  for (int i = 0; i < count; ++i) {
    inputs[i] = context.input(i);
    known[i] = Chain::Input::Of(context, i);
  }
  const engine::Shape order = portable::ElementwiseOrder(shape, inputs);
  context.SetOutputOrder(0, order);
  for (int i = 0; i < count; ++i) {
    if (inputs[i].size() >= kFewestToTranspose && inputs[i].shape == shape &&
        IsTransposed(inputs[i], order)) {
      BRAID_RETURN_IF_ERROR(context.RequireInputOrder(i, order));
    }
    if (inputs[i].dtype == context.output(0).dtype) context.AllowInPlace(i);
    inputs[i] = context.input(i).BroadcastTo(shape);
  }
  BRAID_ASSIGN_OR_RETURN(Chain chain, Chain::Compile(steps, known));
  return (count <= 2 ? MakeChainKernel<2>
                     : MakeChainKernel<engine::kMaxChainInputs>)(context, threads, std::move(chain),
                                                                 inputs, order);
}

}  // namespace

engine::KernelOr PrepareMap(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  if (node.inputs.size() != 2 && portable::Lists(portable::BinaryFunctors{}, node.op)) {
    return engine::Invalid("a kernel takes two operands");
  }
  engine::ChainStep step{.op = std::string(portable::FunctorName(node)),
                         .dtype = context.output(0).dtype,
                         .operands = {0, 1, 2},
                         .alpha = node.Has("alpha") ? node.Float("alpha") : 0};
  step.operands.resize(node.inputs.size());
  return PrepareSteps(context, threads, {&step, 1});
}

engine::KernelOr PrepareChain(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<engine::ChainStep> steps, DecodeChain(context.node()));
  if (auto pairs = PrepareQuantizedPairs(context, threads, steps)) return pairs;
  return PrepareSteps(context, threads, steps);
}

}  // namespace braid::cpu
