#include "kernels/cpu/matmul/panels.h"

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/portable/index.h"

namespace braid::cpu {
namespace {

// The matrix begins `first` elements into `packed`.
void PackMatrix(const simd::TileFunctions& tiles, const PanelLayout& layout, const float* matrix,
                float* packed, int64_t first) {
  const bool is_narrow = layout.pairs || layout.type != kFloat32;
  const int64_t rows = layout.rows;
  const bool filters = layout.taps > 0;
  std::vector<float> by_channel(layout.taps > 1 ? rows * tiles.panel_width : 0);
  std::vector<float> unrounded(is_narrow ? rows * tiles.panel_width : 0);
  for (int64_t column = 0; column < layout.columns; column += tiles.panel_width) {
    const int64_t count = std::min(tiles.panel_width, layout.columns - column);
    const int64_t width = portable::RoundUp(count, tiles.lanes);
    const int64_t start = first + column * layout.PackedDepth();
    float* const panel = is_narrow ? unrounded.data() : packed + start;
    tiles.pack(matrix + column * (filters ? rows : 1), rows, count, filters ? 1 : layout.columns,
               filters ? rows : 1, layout.taps > 1 ? by_channel.data() : panel);
    for (int64_t tap = 0; layout.taps > 1 && tap < layout.taps; ++tap) {
      const int64_t channels = rows / layout.taps;
      tiles.copy_rows(&by_channel[tap * width], layout.taps * width, channels, width,
                      panel + tap * channels * width, width);
    }
    if (layout.pairs) {
      tiles.pair_rows(panel, rows, width, packed + start);
    } else if (is_narrow) {
      layout.Halves(tiles).narrow(panel, rows * width, packed + start / 2);
    }
  }
}

}  // namespace

void PackMatrices(const simd::TileFunctions& tiles, const PanelLayout& layout,
                  const float* matrices, float* packed) {
  for (int64_t i = 0; i < layout.matrices; ++i) {
    PackMatrix(tiles, layout, matrices + i * layout.rows * layout.columns, packed,
               i * layout.MatrixSize(tiles));
  }
}

absl::Status PackPanels(engine::PrepareContext& context, const simd::TileFunctions& tiles,
                        const PanelLayout& layout, int input) {
  const std::string name =
      absl::StrCat(layout.pairs ? "paired " : "", "panels ", layout.rows, "x", layout.columns,
                   " of ", layout.taps, " taps by ", tiles.panel_width);
  const auto pack = [=, &tiles, weights = context.constant(input)](std::byte* packed) {
    PackMatrices(tiles, layout, static_cast<const float*>(weights.data()),
                 reinterpret_cast<float*>(packed));
    return absl::OkStatus();
  };
  const int64_t bytes = layout.matrices * layout.MatrixSize(tiles) * DTypeSize(layout.type);
  return context.PackConstant(input, name, bytes, pack);
}

}  // namespace braid::cpu
