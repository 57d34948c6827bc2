// The inner loops of 8-bit matmuls and convolutions. Their sums are exact on every instruction set.
//
// Without VNNI, the instruction that multiplies bytes saturates its 16-bit sums. Whether it can
// depends on the weights alone, so a panel's quads are sorted once by what is safe for them.

#ifndef BRAID_KERNELS_CPU_SIMD_INTEGER_H_
#define BRAID_KERNELS_CPU_SIMD_INTEGER_H_

#include <cstdint>

#include "kernels/portable/window.h"

namespace braid::cpu::simd {

// sums = a b, for a strip no wider than a panel of TileFunctions.
struct IntegerStrip {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  // Unsigned bytes. Each row is read up to a multiple of four.
  const uint8_t* a = nullptr;
  int64_t a_stride = 0;
  // For each quad of b's rows, their four bytes for each column, up to a whole vector of columns.
  const int8_t* b = nullptr;
  const uint16_t* schedule = nullptr;  // As `sort_quads` writes it, if there is such a function.
  int32_t* sums = nullptr;
  int64_t sums_stride = 0;

  // Memory to bring into the cache meanwhile, for the next strip.
  const int8_t* upcoming = nullptr;
  int64_t upcoming_size = 0;
};

// Rows of the result of a depthwise convolution, for up to two vectors of channels.
struct DepthwiseStrip {
  // The most pixels that a row's last step computes, and the tallest kernel.
  static constexpr int64_t kPixels = 8;
  static constexpr int64_t kMostKernelRows = 16;

  // The pixels of a row in `staged`.
  static int64_t StagedPixels(const portable::WindowAxis& axis) {
    return (portable::RoundUp(axis.output, kPixels) - 1) * axis.stride +
           (axis.kernel - 1) * axis.dilation + 1;
  }

  portable::WindowAxis down;
  portable::WindowAxis across;
  int64_t channels = 0;
  const uint8_t* x = nullptr;  // The image.
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int zero = 0;  // See ByteFormat.
  uint8_t flip = 0;

  // Each of these has two vectors for each tap, or each pixel.
  const float* weights = nullptr;  // Less their zero points.
  float* staged = nullptr;         // A row of the image for each of the kernel's.
  // Which those are. They start at -1, and carry over to the next rows of the same strip.
  int64_t staged_rows[kMostKernelRows] = {};
};

// With VNNI, a depthwise convolution multiplies quads: the bytes of one channel and one column in
// four rows of the window. This is a piece of a row of its result, for up to four vectors of
// channels.
struct DepthwiseQuads {
  static int64_t Groups(const portable::WindowAxis& down) {
    return portable::CeilDiv(down.kernel, 4);
  }

  // Of the members, it reads those up to `flip`.
  const DepthwiseStrip* image = nullptr;
  int64_t row = 0;
  int64_t column = 0;
  int64_t pixels = 0;
  // These have four vectors of words for each tap of a row, or each pixel, in each group of rows.
  const float* weights = nullptr;
  float* staged = nullptr;
};

struct IntegerFunctions {
  // The entries of a schedule beyond one for each quad, of which it counts fewer than 2^16.
  static constexpr int64_t kScheduleHeader = 2;

  int64_t tile_rows;
  // For a panel of `width` columns. Null with VNNI.
  void (*sort_quads)(const int8_t* b, int64_t quads, int64_t width, uint16_t* schedule);
  // Makes rows of bytes unsigned, perhaps in place. It writes up to a whole cache line. `sums` may
  // be null, or else gets each row's.
  void (*stage)(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t depth, uint8_t flip,
                uint8_t* to, int64_t to_stride, int32_t* sums);
  void (*multiply)(const IntegerStrip& strip);
  // One row. The sums are exact for up to 256 taps.
  void (*convolve_depthwise)(DepthwiseStrip& strip, int64_t row, int32_t* sums);
  // Null without VNNI. The sums are of unsigned bytes, with the zero point for padding.
  void (*convolve_quads)(const DepthwiseQuads& piece, int32_t* sums);
  // Gives two vectors of signed bytes less their zero points, for each of `taps` rows.
  void (*center_taps)(const int8_t* from, int64_t stride, int64_t taps, const float* zeros,
                      float* to);
};

// Those of the widest instruction set that this processor has.
const IntegerFunctions& Integers();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_INTEGER_H_
