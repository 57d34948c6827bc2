#ifndef BRAID_KERNELS_CUDA_QUANTIZED_BANDS_H_
#define BRAID_KERNELS_CUDA_QUANTIZED_BANDS_H_

#include <algorithm>
#include <cstdint>

#include "engine/device/kernel.h"
#include "kernels/portable/index.h"

namespace braid::cuda {

// Cuts the rows or the columns of a matmul into bands, which pass through a bounded scratch one
// after another. All have one size, so that one GEMM serves: the last overlaps the one before it.
struct Bands {
  static constexpr int64_t kMostBytes = int64_t{32} << 20;
  // Where there is room, bands start on multiples of this, which keeps their GEMMs aligned.
  static constexpr int64_t kAlignedLines = 16;

  // Each of the `lines` takes `line_bytes`. A band has at least one, however long.
  static Bands Of(engine::PrepareContext& context, int64_t lines, int64_t line_bytes) {
    const int64_t room = std::max<int64_t>(kMostBytes / line_bytes, 1);
    const int64_t step = room >= kAlignedLines ? kAlignedLines : 1;
    // Smaller bands may stay in the GPU's cache.
    const int64_t count =
        portable::CeilDiv(lines, room / step * step) *
        context.Choose({.name = "band_splits", .preferred = 1, .least = 1, .most = 4});
    return {lines, std::min(portable::RoundUp(portable::CeilDiv(lines, count), step), lines)};
  }

  // Calls `visit(first)` for each band, until it fails.
  template <class Visitor>
  absl::Status ForEach(Visitor visit) const {
    for (int64_t first = 0; first < lines; first += size) {
      BRAID_RETURN_IF_ERROR(visit(std::min(first, lines - size)));
    }
    return absl::OkStatus();
  }

  int64_t lines = 0;
  int64_t size = 0;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_QUANTIZED_BANDS_H_
