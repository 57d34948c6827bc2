// A matmul's constant right operand, packed once for the tiled kernel.

#ifndef BRAID_KERNELS_CPU_MATMUL_PANELS_H_
#define BRAID_KERNELS_CPU_MATMUL_PANELS_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "engine/device/kernel.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/index.h"

namespace braid::cpu {

// Each matrix becomes dense panels, one after another, padded to whole vectors. The layout depends
// on nothing but these and the processor.
struct PanelLayout {
  // The elements of a column, and of a matrix.
  int64_t PackedDepth() const { return pairs ? (rows + 1) / 2 : rows; }
  int64_t MatrixSize(const simd::TileFunctions& tiles) const {
    return PackedDepth() * ((columns + tiles.lanes - 1) / tiles.lanes * tiles.lanes);
  }
  const simd::HalfFunctions& Halves(const simd::TileFunctions& tiles) const {
    return type == kFloat16 ? tiles.float16 : tiles.bfloat16;
  }
  // Where a column of the first matrix begins, and the stride of its elements.
  std::pair<int64_t, int64_t> FindColumn(const simd::TileFunctions& tiles, int64_t column) const {
    const int64_t first = column - column % tiles.panel_width;
    return {first * PackedDepth() + column - first,
            std::min(tiles.panel_width, portable::RoundUp(columns - first, tiles.lanes))};
  }

  int64_t matrices = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t taps = 0;       // As in TiledProduct.
  bool pairs = false;     // Of bfloat16.
  DType type = kFloat32;  // Without pairs, the elements may be 16-bit floats.
};

// With at most one tap, and in float32, it allocates nothing.
void PackMatrices(const simd::TileFunctions& tiles, const PanelLayout& layout,
                  const float* matrices, float* packed);

// Replaces a constant input. Any 32-bit words serve as its elements.
absl::Status PackPanels(engine::PrepareContext& context, const simd::TileFunctions& tiles,
                        const PanelLayout& layout, int input = 1);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_MATMUL_PANELS_H_
