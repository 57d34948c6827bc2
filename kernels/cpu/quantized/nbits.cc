// FusedMatMulNBits, as the tiled matmul with panels of integers.

#include <algorithm>
#include <cstring>
#include <memory>

#include "engine/ops/fused_operands.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/matmul/panels.h"
#include "kernels/cpu/quantized/families.h"
#include "kernels/cpu/simd/narrow.h"

namespace braid::cpu {
namespace {

using engine::NBitsOperand;

static_assert(NBitsOperand::kBias == kBiasInput && NBitsOperand::kResidual == kResidualInput);

// Up to this many rows, it pays to unpack the weights again for each.
constexpr int64_t kFewRows = 3;

class BlockPanels final : public NarrowPanels {
 public:
  BlockPanels(const engine::Node& node, int64_t blocks, int64_t rows)
      : bits_(node.Int("bits")),
        depth_(node.Int("K")),
        block_size_(node.Int("block_size")),
        blocks_(blocks),
        functions_(bits_ == 2   ? simd::Narrow().two_bits
                   : bits_ == 4 ? simd::Narrow().four_bits
                                : simd::Narrow().eight_bits) {
    if (node.Int("rounds_a") != 0 && block_size_ % 32 == 0 &&
        functions_.rounded.multiply != nullptr) {
      product_ = &functions_.rounded;
    } else if (rows <= kFewRows) {
      product_ = &functions_.exact;
    }
  }

  // The 32-bit words of a column.
  int64_t words() const { return blocks_ * block_size_ * bits_ / 32; }

  bool multiplies() const override { return product_ != nullptr; }
  int64_t staged_size() const override {
    return multiplies() ? product_->staged_size(blocks_, block_size_) : 0;
  }
  void Stage(const float* row, float* to) const override {
    product_->stage(row, depth_, blocks_, block_size_, to);
  }
  void Multiply(const Panel& panel, simd::Strip strip) const override {
    product_->multiply(strip, Find(panel));
  }

  void Unpack(const Panel& panel, int64_t first, simd::Strip& strip, float* to) const override {
    const simd::BlockPanel own = Find(panel);
    functions_.unpack(own, first, strip.depth, to);
    strip.upcoming =
        reinterpret_cast<const float*>(own.words + (first + strip.depth) * bits_ / 32 * own.width);
    strip.upcoming_size = strip.depth * bits_ / 32 * own.width;
  }

 private:
  simd::BlockPanel Find(const Panel& panel) const {
    const auto* const zeros = panel.args.input<uint8_t>(NBitsOperand::kZeros);
    return {.words = panel.args.input<uint32_t>(NBitsOperand::kB) + panel.column * words(),
            .scales = panel.args.input<float>(NBitsOperand::kScales) + panel.column * blocks_,
            .zeros = zeros != nullptr ? zeros + panel.column * blocks_ : nullptr,
            .width = panel.width,
            .block_size = block_size_,
            .blocks = blocks_};
  }

  const int64_t bits_;
  const int64_t depth_;
  const int64_t block_size_;
  const int64_t blocks_;
  const simd::BlockFunctions& functions_;
  const simd::BlockProduct* product_ = nullptr;
};

// Panels of bytes, laid out as those of the scales.
absl::Status PackZeros(engine::PrepareContext& context, const PanelLayout& layout) {
  const simd::TileFunctions& tiles = simd::Tiles();
  const auto pack = [&, zeros = context.constant(NBitsOperand::kZeros)](std::byte* packed) {
    std::memset(packed, 0, layout.MatrixSize(tiles));
    const auto* from = static_cast<const std::byte*>(zeros.data());
    for (int64_t column = 0; column < layout.columns; ++column) {
      const auto [first, stride] = layout.FindColumn(tiles, column);
      for (int64_t block = 0; block < layout.rows; ++block)
        packed[first + block * stride] = *from++;
    }
    return absl::OkStatus();
  };
  return context.PackConstant(NBitsOperand::kZeros,
                              absl::StrCat("byte panels by ", tiles.panel_width),
                              layout.MatrixSize(tiles), pack);
}

}  // namespace

bool SupportsNBits(const engine::Graph& graph, const engine::Node& node) {
  const auto is_constant = [&](int input) {
    return !node.HasInput(input) || graph.IsConstant(node.inputs[input]);
  };
  return graph.facts(node.inputs[NBitsOperand::kA]).dtype == kFloat32 && node.Int("K") > 0 &&
         is_constant(NBitsOperand::kB) && is_constant(NBitsOperand::kScales) &&
         is_constant(NBitsOperand::kZeros);
}

engine::KernelOr PrepareNBits(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const engine::Shape b = context.input(NBitsOperand::kB).shape;
  if (context.input(NBitsOperand::kA).strides.back() != 1) {
    BRAID_RETURN_IF_ERROR(context.RequireRowMajor(NBitsOperand::kA));
  }
  BRAID_RETURN_IF_ERROR(SettleAddends(context));
  TiledProduct tiled{portable::LowerMatMul(
      context.input(NBitsOperand::kA),
      engine::TensorDesc::RowMajor(kFloat32, {node.Int("K"), b[0]}), context.output(0))};
  const auto panels = std::make_shared<BlockPanels>(node, b[1], tiled.product.m());
  // Each column lies in one piece, as a filter of one tap does.
  const PanelLayout of_blocks{.rows = b[1], .columns = b[0], .taps = 1};
  BRAID_RETURN_IF_ERROR(
      PackPanels(context, simd::Tiles(), {.rows = panels->words(), .columns = b[0], .taps = 1}));
  BRAID_RETURN_IF_ERROR(PackPanels(context, simd::Tiles(), of_blocks, NBitsOperand::kScales));
  if (node.HasInput(NBitsOperand::kZeros)) BRAID_RETURN_IF_ERROR(PackZeros(context, of_blocks));
  tiled.narrow = panels;
  return PrepareTiledMatMul(context, threads, tiled);
}

}  // namespace braid::cpu
