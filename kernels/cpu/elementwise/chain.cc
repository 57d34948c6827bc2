// FusedPointwise. Each step is the row function of its operator, so a chain gives the very bits
// that its operators would. They take turns on a block of elements that stays in the first-level
// cache.

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "kernels/cpu/elementwise/families.h"
#include "kernels/cpu/elementwise/map_kernel.h"
#include "kernels/cpu/launch.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::kMaxChainInputs;
using engine::TensorDesc;

constexpr int64_t kChainBlock = 512;
// Smaller operands are likely to be in the second-level cache.
constexpr int64_t kFewestToFetch = int64_t{64} << 10;
constexpr int64_t kLineBytes = kLineFloats * sizeof(float);

// Steps read and write places: the inputs, the result, and then blocks of scratch.
constexpr int kChainResult = kMaxChainInputs;
constexpr int kChainOperands = kChainResult + 1;
using ChainLoop = portable::Loop<kChainOperands>;

struct ChainLink {
  MapFunction function = nullptr;
  MapRow row;  // Without pointers.
  int inputs = 0;
  std::array<int, kMaxMapInputs> sources = {};
  int target = kChainResult;
};

struct Chain {
  ChainLoop loop;
  int inputs = 0;
  std::array<int64_t, kChainOperands> sizes = {};  // Of an element.
  std::vector<ChainLink> steps;
  int blocks = 0;
  int64_t block_bytes = 0;
  double element_ns = 0;
};

// Gives each step a block that holds nothing which is still to be read.
absl::Status AddSteps(std::span<const engine::ChainStep> steps, std::vector<DType> types,
                      Chain& chain) {
  std::vector<size_t> last_reader(types.size() + steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (int operand : steps[i].operands) last_reader[operand] = i;
  }
  std::vector<size_t> busy_until;
  for (size_t i = 0; i < steps.size(); ++i) {
    ChainLink step{.row = {.alpha = steps[i].alpha},
                   .inputs = static_cast<int>(steps[i].operands.size())};
    std::array<DType, kMaxMapInputs> operands;
    for (int j = 0; j < step.inputs; ++j) {
      const int operand = steps[i].operands[j];
      const bool is_input = operand < chain.inputs;
      operands[j] = types[operand];
      step.sources[j] = is_input ? operand : chain.steps[operand - chain.inputs].target;
      step.row.strides[j] = is_input ? chain.loop.axes[0].strides[operand] : 1;
    }
    BRAID_ASSIGN_OR_RETURN(
        const Map map,
        ChooseMap(steps[i].op, std::span(operands).first(step.inputs), steps[i].dtype));
    step.function = map.function;
    chain.element_ns += map.element_ns;
    if (i + 1 < steps.size()) {
      auto block = std::ranges::find_if(busy_until, [&](size_t reader) { return reader < i; });
      if (block == busy_until.end()) block = busy_until.emplace(block);
      *block = last_reader[types.size()];
      const int64_t bytes = std::min(kChainBlock, chain.loop.size) * DTypeSize(steps[i].dtype);
      chain.block_bytes = std::max(chain.block_bytes, portable::RoundUp(bytes, kLineBytes));
      step.target = kChainOperands + static_cast<int>(block - busy_until.begin());
    }
    types.push_back(steps[i].dtype);
    chain.steps.push_back(step);
  }
  chain.blocks = static_cast<int>(busy_until.size());
  return absl::OkStatus();
}

void RunBlock(const Chain& chain, const engine::LaunchArgs& args, std::byte* scratch,
              const portable::Offsets<kChainOperands>& row, int64_t first, int64_t count) {
  const auto locate = [&](int place) {
    if (place >= kChainOperands) return scratch + (place - kChainOperands) * chain.block_bytes;
    const int64_t offset = row.of[place] + first * chain.loop.axes[0].strides[place];
    return (place == kChainResult ? args.outputs[0] : args.inputs[place]).data +
           offset * chain.sizes[place];
  };
  // One step at a time would wait for one input at a time, so they share fetching the next block.
  const int64_t lines = chain.loop.size >= kFewestToFetch ? count / kLineFloats : 0;
  const int64_t share = portable::CeilDiv(lines, std::ssize(chain.steps));
  int64_t fetched = count;
  for (const ChainLink& step : chain.steps) {
    for (int input = 0; share > 0 && input < chain.inputs; ++input) {
      if (chain.loop.axes[0].strides[input] != 1) continue;
      const std::byte* const next = locate(input) + fetched * chain.sizes[input];
      for (int64_t line = 0; line < share; ++line) __builtin_prefetch(next + line * kLineBytes);
    }
    fetched += share * kLineFloats;
    MapRow block = step.row;
    block.count = count;
    block.output = locate(step.target);
    for (int i = 0; i < step.inputs; ++i) block.inputs[i] = locate(step.sources[i]);
    if (!step.function(block)) args.faults.Report(engine::Fault::kDivisionByZero);
  }
}

}  // namespace

engine::KernelOr PrepareChain(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<engine::ChainStep> steps, DecodeChain(context.node()));
  Chain chain{.inputs = static_cast<int>(context.node().inputs.size())};
  std::vector<TensorDesc> inputs;
  std::vector<DType> types;
  for (int i = 0; i < chain.inputs; ++i) {
    inputs.push_back(context.input(i));
    types.push_back(inputs[i].dtype);
    chain.sizes[i] = DTypeSize(types[i]);
    if (types[i] == context.output(0).dtype) context.AllowInPlace(i);
  }
  const engine::Shape order = portable::ElementwiseOrder(context.output(0).shape, inputs);
  context.SetOutputOrder(0, order);
  const TensorDesc& result = context.output(0);
  chain.sizes[kChainResult] = DTypeSize(result.dtype);
  for (TensorDesc& input : inputs) input = input.BroadcastTo(result.shape);
  for (size_t position = order.size(); position-- > 0;) {
    ChainLoop::Axis axis{result.shape[order[position]]};
    for (int i = 0; i < chain.inputs; ++i) axis.strides[i] = inputs[i].strides[order[position]];
    axis.strides[kChainResult] = result.strides[order[position]];
    chain.loop.AddOuter(axis);
  }
  BRAID_RETURN_IF_ERROR(AddSteps(steps, std::move(types), chain));

  const double row_ns = kMapRowNs * static_cast<double>(steps.size());
  const Partition partition(chain.loop.size, chain.element_ns + row_ns / chain.loop.axes[0].extent,
                            threads, kMapAlignment);
  context.SetScratchBytes(partition.ScratchBytes<std::byte>(chain.block_bytes * chain.blocks));
  const int64_t heap_bytes = chain.steps.capacity() * sizeof(ChainLink);
  auto launch = [partition, chain = std::move(chain)](engine::Context& device,
                                                      const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      std::byte* const scratch =
          Partition::Scratch<std::byte>(args, chunk.slot, chain.block_bytes * chain.blocks);
      ForEachRow(chain.loop, chunk.begin, chunk.end, [&](const auto& row, int64_t count) {
        for (int64_t first = 0; first < count; first += kChainBlock) {
          RunBlock(chain, args, scratch, row, first, std::min(kChainBlock, count - first));
        }
      });
    });
  };
  return MakeKernel(std::move(launch), heap_bytes);
}

}  // namespace braid::cpu
