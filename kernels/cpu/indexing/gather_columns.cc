// A Gather of whole columns of a matmul's weights, from the panels that the matmul has packed.

#include <cstring>

#include "engine/core/deferred.h"
#include "kernels/cpu/column_copies.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/matmul/panels.h"

namespace braid::cpu {
namespace {

// 32-bit words are moved as they are, and 16-bit floats widened.
template <class T>
void CopyColumn(const std::byte* panels, int64_t first, int64_t stride, int64_t count,
                std::byte* to) {
  for (int64_t i = 0; i < count; ++i) {
    const auto word = Load<T>(panels, first + i * stride);
    std::memcpy(to + i * sizeof(word), &word, sizeof(word));
  }
}

}  // namespace

bool CanGatherColumns(const engine::PrepareContext& context) {
  const engine::TensorDesc& table = context.input(0);
  return context.node().Has("tied") && context.constant(0).has_value() &&
         (context.node().Int("axis") == 0 ? table.bytes() / table.shape[0] % 4 == 0
                                          : table.dtype == kFloat32);
}

engine::KernelOr PrepareGatherColumns(engine::PrepareContext& context, int threads) {
  const simd::TileFunctions& tiles = simd::Tiles();
  const engine::TensorDesc table = context.input(0);
  PanelLayout layout{
      .rows = table.bytes() / table.shape[0] / 4, .columns = table.shape[0], .taps = 1};
  if (context.node().Int("axis") == 1) {
    layout = {.rows = table.shape[0],
              .columns = table.shape[1],
              .type = engine::StoredType(context.constant(0))};
    context.SetOutputOrder(0, DepthLastOrder(context.output(0).rank()));
  }
  BRAID_RETURN_IF_ERROR(PackPanels(context, tiles, layout, 0));
  const auto copy = layout.type == kFloat16    ? CopyColumn<Float16>
                    : layout.type == kBFloat16 ? CopyColumn<BFloat16>
                                               : CopyColumn<uint32_t>;
  return PrepareColumnCopies(context, threads, layout.columns, layout.rows * 4,
                             [=, &tiles](const std::byte* panels, int64_t column, std::byte* to) {
                               const auto [first, stride] = layout.FindColumn(tiles, column);
                               copy(panels, first, stride, layout.rows, to);
                             });
}

}  // namespace braid::cpu
