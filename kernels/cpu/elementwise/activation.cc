#include "kernels/cpu/elementwise/activation.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using engine::kFirstEpilogueInput;

// Narrower rows are worth copying next to one another.
constexpr int64_t kWideRow = 64;

}  // namespace

absl::StatusOr<Activation> Activation::Prepare(const engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  if (node.Has("ops")) {
    const int count = std::max(static_cast<int>(node.inputs.size()) - kFirstEpilogueInput, 0);
    BRAID_ASSIGN_OR_RETURN(const auto steps, engine::DecodeChain(node, 1 + count));
    return Prepare(context, steps, kFirstEpilogueInput, count);
  }
  if (!node.Has("activation") || node.String("activation") == "none") return Activation();
  const engine::ChainStep step{.op = node.String("activation"), .operands = {0}};
  return Prepare(context, {&step, 1}, kFirstEpilogueInput, 0);
}

absl::StatusOr<Activation> Activation::Prepare(const engine::PrepareContext& context,
                                               std::span<const engine::ChainStep> steps,
                                               int first_input, int count) {
  Activation activation;
  if (steps.empty()) return activation;
  activation.first_input_ = first_input;
  std::array<Chain::Input, engine::kMaxChainInputs> inputs;
  for (int index = first_input; index < first_input + count; ++index) {
    activation.by_channel_[activation.inputs_] = context.input(index).size() > 1;
    inputs[activation.inputs_++] = Chain::Input::Of(context, index);
  }
  BRAID_ASSIGN_OR_RETURN(Chain chain, Chain::Compile(steps, std::span(inputs).first(1 + count)));
  activation.bounds_ = chain.bounds().value_or(simd::Bounds());
  activation.chain_ = std::move(chain);
  return activation;
}

void Activation::Apply(const engine::LaunchArgs& args, const Rows& rows) const {
  if (!chain_) return;
  const Chain& chain = *chain_;
  alignas(64) std::byte scratch[engine::kMaxEpilogueSteps * Chain::kBlock * sizeof(float)];
  const auto run = [&](float* data, int64_t channel, int64_t count) {
    Chain::Block block;
    for (int64_t first = 0; first < count; first += block.count) {
      block.count = chain.steps() > 1 ? std::min(Chain::kBlock, count - first) : count;
      block.inputs[0] = block.output = reinterpret_cast<std::byte*>(data + first);
      block.strides[0] = 1;
      for (int i = 1; i < inputs_; ++i) {
        block.strides[i] = by_channel_[i] ? 1 : 0;
        block.inputs[i] = args.input(first_input_ + i - 1) +
                          block.strides[i] * (channel + first) * chain.element_bytes(i);
      }
      chain.Run(block, scratch);
    }
  };
  const bool is_uniform = std::ranges::count(by_channel_, true) == 0;
  if (is_uniform && (rows.stride == rows.channels || rows.count == 1)) {
    run(rows.data, 0, rows.count * rows.channels);
  } else if (is_uniform && rows.channels < kWideRow) {
    alignas(64) float dense[Chain::kBlock];
    const auto copy_rows = simd::Tiles().copy_rows;
    const int64_t most = Chain::kBlock / rows.channels;
    for (int64_t row = 0; row < rows.count; row += most) {
      const int64_t count = std::min(most, rows.count - row);
      float* const first = rows.data + row * rows.stride;
      copy_rows(first, rows.stride, count, rows.channels, dense, rows.channels);
      run(dense, 0, count * rows.channels);
      copy_rows(dense, rows.channels, count, rows.channels, first, rows.stride);
    }
  } else {
    for (int64_t row = 0; row < rows.count; ++row)
      run(rows.data + row * rows.stride, rows.first_channel, rows.channels);
  }
}

}  // namespace braid::cpu
