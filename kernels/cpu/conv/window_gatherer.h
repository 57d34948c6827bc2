#ifndef BRAID_KERNELS_CPU_CONV_WINDOW_GATHERER_H_
#define BRAID_KERNELS_CPU_CONV_WINDOW_GATHERER_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/conv/conv.h"

namespace braid::cpu {

// Whether each window is just its own pixel, and so needs no gathering.
inline bool IsPointwise(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_before + axis.pad_after == 0;
  });
}

// Copies the windows of output pixels into rows, tap by tap: im2col. The image has up to three
// spatial axes and contiguous channels. `copy_rows` is as in TileFunctions, and writes the padding.
class WindowGatherer {
 public:
  WindowGatherer(const Convolution& conv, const engine::TensorDesc& x)
      : deep_(conv.window.size() == 3 ? conv.window.front() : WindowAxis()),
        down_(conv.window.size() >= 2 ? conv.window.end()[-2] : WindowAxis()),
        across_(conv.window.back()),
        images_(conv.images),
        channels_(conv.channels),
        image_stride_(x.strides[kBatchAxis]),
        channel_stride_(x.strides[kChannelAxis]),
        plane_stride_(x.strides[kFirstSpatialAxis]),
        row_stride_(x.strides.end()[-2]),
        column_stride_(x.strides.back()) {}

  // Pixels are numbered through the groups and the images.
  template <class T, class Copy>
  void Gather(const T* x, int64_t first, int64_t count, T* to, int64_t stride,
              const Copy& copy_rows) const {
    for (const int64_t end = first + count; first < end;) {
      const int64_t line = first / across_.output;
      const int64_t plane = line / down_.output;
      const int64_t volume = plane / deep_.output;
      const T* image =
          x + volume % images_ * image_stride_ + volume / images_ * channels_ * channel_stride_;
      const int64_t begin = first % across_.output;
      const int64_t pixels = std::min(across_.output - begin, end - first);
      const int64_t front = deep_.Start(plane % deep_.output);
      const int64_t top = down_.Start(line % down_.output);
      const int64_t width = across_.kernel * channels_;
      T* taps = to;
      for (int64_t deep = 0; deep < deep_.kernel; ++deep) {
        const int64_t layer = front + deep * deep_.dilation;
        for (int64_t tap = 0; tap < down_.kernel; ++tap, taps += width) {
          const int64_t row = top + tap * down_.dilation;
          if (layer >= 0 && layer < deep_.input && row >= 0 && row < down_.input) {
            GatherRow(image + layer * plane_stride_ + row * row_stride_, begin, begin + pixels,
                      taps, stride, copy_rows);
          } else {
            copy_rows(nullptr, 0, pixels, width, taps, stride);
          }
        }
      }
      first += pixels;
      to += pixels * stride;
    }
  }

 private:
  // The first output pixel from `begin` up to `end` whose window starts at `column` or later.
  int64_t FirstFrom(int64_t column, int64_t begin, int64_t end) const {
    const int64_t distance = std::max<int64_t>(column + across_.pad_before, 0);
    return std::clamp(portable::CeilDiv(distance, across_.stride), begin, end);
  }

  // One row of taps, for the output pixels from `begin` up to `end`.
  template <class T, class Copy>
  void GatherRow(const T* row, int64_t begin, int64_t end, T* to, int64_t stride,
                 const Copy& copy_rows) const {
    const int64_t reach = (across_.kernel - 1) * across_.dilation;
    const int64_t inner_begin = FirstFrom(0, begin, end);
    const int64_t inner_end = FirstFrom(across_.input - reach, inner_begin, end);
    const int64_t tap_stride = across_.dilation * column_stride_;
    if (inner_begin < inner_end) {
      const T* from = row + (inner_begin * across_.stride - across_.pad_before) * column_stride_;
      // Taps that follow one another in memory are one copy.
      const int64_t together = tap_stride == channels_ ? across_.kernel : 1;
      for (int64_t tap = 0; tap < across_.kernel; tap += together) {
        copy_rows(from + tap * tap_stride, across_.stride * column_stride_, inner_end - inner_begin,
                  together * channels_, to + (inner_begin - begin) * stride + tap * channels_,
                  stride);
      }
    }
    const auto gather_edge = [&](int64_t pixel) {
      T* const window = to + (pixel - begin) * stride;
      const WindowAxis::Taps taps = across_.Inside(pixel);
      copy_rows(nullptr, 0, 1, across_.kernel * channels_, window, 0);
      if (taps.count == 0) return;
      copy_rows(row + taps.position * column_stride_, tap_stride, taps.count, channels_,
                window + taps.first * channels_, channels_);
    };
    for (int64_t pixel = begin; pixel < inner_begin; ++pixel) gather_edge(pixel);
    for (int64_t pixel = inner_end; pixel < end; ++pixel) gather_edge(pixel);
  }

  WindowAxis deep_;
  WindowAxis down_;
  WindowAxis across_;
  int64_t images_;
  int64_t channels_;
  int64_t image_stride_;
  int64_t channel_stride_;
  int64_t plane_stride_;
  int64_t row_stride_;
  int64_t column_stride_;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_CONV_WINDOW_GATHERER_H_
