// The int32 sums of an 8-bit matmul by oneDNN, for the sake of AMX.

#ifndef BRAID_KERNELS_CPU_QUANTIZED_LIBRARY_SUMS_H_
#define BRAID_KERNELS_CPU_QUANTIZED_LIBRARY_SUMS_H_

#include <cstdint>
#include <optional>

#include "kernels/cpu/onednn/primitive.h"
#include "kernels/cpu/quantized/integer_panels.h"

namespace braid::cpu {

// Multiplies a band of unsigned bytes by a few whole panels, on the calling thread.
class LibrarySums {
 public:
  // oneDNN does not tell a primitive's size.
  static constexpr int64_t kHeldBytes = 352 << 10;

  // By the knob "library", and only where the sums will be exact. The weights are input 1.
  static absl::StatusOr<bool> IsChosen(engine::PrepareContext& context,
                                       const IntegerMatrices& matrices, int64_t rows);
  // For panels that suit the library. Nothing if it has no good code for them.
  static absl::StatusOr<std::optional<LibrarySums>> Create(const IntegerPanels& panels,
                                                           int64_t band_rows, int64_t stride);
  // The rows that a call reads, each to the panels' depth. Those beyond the band may hold anything.
  static int64_t RowsFor(int64_t band_rows);

  int64_t panels() const { return panels_; }
  int64_t scratch_bytes() const;

  // The scratch then begins with the row-major int32 sums.
  absl::Status Multiply(const uint8_t* band, const std::byte* panels, uint8_t* scratch) const;

 private:
  LibrarySums(onednn::Primitive multiply, int64_t panels, int64_t sums);

  onednn::Primitive multiply_;
  int64_t panels_;
  int64_t sums_bytes_;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_QUANTIZED_LIBRARY_SUMS_H_
