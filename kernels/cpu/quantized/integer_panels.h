// The 8-bit weights of a matmul or a convolution, packed once.

#ifndef BRAID_KERNELS_CPU_QUANTIZED_INTEGER_PANELS_H_
#define BRAID_KERNELS_CPU_QUANTIZED_INTEGER_PANELS_H_

#include <algorithm>
#include <cstdint>

#include "engine/device/kernel.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/index.h"

namespace braid::cpu {

// A matrix for each group.
struct IntegerMatrices {
  int64_t groups = 1;
  int64_t columns = 0;
  int64_t depth = 0;
  // If not 0, they are given as filters. The depth goes through each tap's channels in turn.
  int64_t taps = 0;
};

// They begin with the sum of each column. Then come the panels of each group, and their schedules
// if they need any. A panel has, for each quad of rows, the four signed bytes of each column.
struct IntegerPanels {
  static constexpr int64_t kLineBytes = 64;
  // With a multiple of this for their depth, whole panels side by side are one of oneDNN's layouts.
  static constexpr int64_t kLibraryDepth = 64;

  static bool CanSuitLibrary(const IntegerMatrices& matrices);

  // Where the processor has AMX, the layout suits oneDNN whenever it can. One copy of the weights
  // then serves few rows and many.
  explicit IntegerPanels(const IntegerMatrices& of, bool for_library = false);

  // Replaces a constant input.
  absl::Status Pack(engine::PrepareContext& context, int input) const;

  int64_t Columns(int64_t panel) const { return std::min(width, matrices.columns - panel * width); }
  int64_t Width(int64_t panel) const { return portable::RoundUp(Columns(panel), lanes); }
  int64_t Start(int64_t group, int64_t panel) const {
    return first + group * group_bytes +
           panel * (width * depth + (suits_library ? 0 : schedule_bytes));
  }
  // It follows its panel, or else the group's last.
  int64_t ScheduleStart(int64_t group, int64_t panel) const {
    return suits_library ? first + (group + 1) * group_bytes - (count - panel) * schedule_bytes
                         : Start(group, panel) + Width(panel) * depth;
  }

  IntegerMatrices matrices;
  bool suits_library;
  int64_t width = simd::Tiles().panel_width;
  int64_t lanes = simd::Tiles().lanes;
  int64_t count;  // In a group.
  int64_t depth;
  int64_t schedule_bytes;
  int64_t first;
  int64_t group_bytes;
  int64_t bytes;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_QUANTIZED_INTEGER_PANELS_H_
