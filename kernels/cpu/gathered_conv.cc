// Convolution as a product of the pixels by the filters. Each thread gathers the windows of a band
// of pixels into rows, which stay in its cache. A 1x1 window needs no gathering.

#include <algorithm>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using engine::Shape;
using engine::TensorDesc;
using portable::CeilDiv;

class WindowGatherer {
 public:
  WindowGatherer(const Convolution& conv, const TensorDesc& x)
      : down_(conv.window.size() == 2 ? conv.window.front() : WindowAxis()),
        across_(conv.window.back()),
        images_(conv.images),
        channels_(conv.channels),
        image_stride_(x.strides[kBatchAxis]),
        channel_stride_(x.strides[kChannelAxis]),
        row_stride_(x.strides[kFirstSpatialAxis]),
        column_stride_(x.strides.back()) {}

  // Pixels are numbered through the groups and the images.
  void operator()(const float* x, int64_t first, int64_t count, float* to, int64_t stride) const {
    for (const int64_t end = first + count; first < end;) {
      const int64_t line = first / across_.output;
      const int64_t plane = line / down_.output;
      const float* image =
          x + plane % images_ * image_stride_ + plane / images_ * channels_ * channel_stride_;
      const int64_t begin = first % across_.output;
      const int64_t pixels = std::min(across_.output - begin, end - first);
      const int64_t top = line % down_.output * down_.stride - down_.pad_before;
      const int64_t width = across_.kernel * channels_;
      for (int64_t tap = 0; tap < down_.kernel; ++tap) {
        const int64_t row = top + tap * down_.dilation;
        if (row >= 0 && row < down_.input) {
          GatherRow(image + row * row_stride_, begin, begin + pixels, to + tap * width, stride);
        } else {
          copy_rows_(nullptr, 0, pixels, width, to + tap * width, stride);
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
    return std::clamp(CeilDiv(distance, across_.stride), begin, end);
  }

  // One row of taps, for the output pixels from `begin` up to `end`.
  void GatherRow(const float* row, int64_t begin, int64_t end, float* to, int64_t stride) const {
    const int64_t reach = (across_.kernel - 1) * across_.dilation;
    const int64_t inner_begin = FirstFrom(0, begin, end);
    const int64_t inner_end = FirstFrom(across_.input - reach, inner_begin, end);
    const int64_t tap_stride = across_.dilation * column_stride_;
    if (inner_begin < inner_end) {
      const float* from =
          row + (inner_begin * across_.stride - across_.pad_before) * column_stride_;
      // Taps that follow one another in memory are one copy.
      const int64_t together = tap_stride == channels_ ? across_.kernel : 1;
      for (int64_t tap = 0; tap < across_.kernel; tap += together) {
        copy_rows_(from + tap * tap_stride, across_.stride * column_stride_,
                   inner_end - inner_begin, together * channels_,
                   to + (inner_begin - begin) * stride + tap * channels_, stride);
      }
    }
    const auto gather_edge = [&](int64_t pixel) {
      float* const window = to + (pixel - begin) * stride;
      const WindowAxis::Taps taps = across_.Inside(pixel);
      copy_rows_(nullptr, 0, 1, across_.kernel * channels_, window, 0);
      if (taps.count == 0) return;
      copy_rows_(row + taps.position * column_stride_, tap_stride, taps.count, channels_,
                 window + taps.first * channels_, channels_);
    };
    for (int64_t pixel = begin; pixel < inner_begin; ++pixel) gather_edge(pixel);
    for (int64_t pixel = inner_end; pixel < end; ++pixel) gather_edge(pixel);
  }

  WindowAxis down_;
  WindowAxis across_;
  int64_t images_;
  int64_t channels_;
  int64_t image_stride_;
  int64_t channel_stride_;
  int64_t row_stride_;
  int64_t column_stride_;
  decltype(simd::TileFunctions::copy_rows) copy_rows_ = simd::Tiles().copy_rows;
};

// As [groups, images, spatial axes, channels of a group].
TensorDesc ByGroup(TensorDesc desc, int64_t groups) {
  for (Shape* list : {&desc.shape, &desc.strides}) {
    std::rotate(list->begin() + kChannelAxis, list->begin() + kFirstSpatialAxis, list->end());
  }
  desc.shape.back() /= groups;
  desc.strides.back() = 1;
  desc.strides.insert(desc.strides.begin(), desc.shape.back());
  desc.shape.insert(desc.shape.begin(), groups);
  return desc;
}

}  // namespace

engine::KernelOr PrepareGatheredConv(engine::PrepareContext& context, int threads,
                                     const Convolution& conv) {
  BRAID_RETURN_IF_ERROR(SettleLayouts(context));
  TiledProduct tiled{.operand_type = conv.operand_type, .taps = 1};
  for (const WindowAxis& axis : conv.window) tiled.taps *= axis.kernel;
  const int64_t depth = tiled.taps * conv.channels;
  const TensorDesc y = ByGroup(context.output(0), conv.groups);
  TensorDesc pixels = ByGroup(context.input(0), conv.groups);
  if (!std::ranges::all_of(conv.window, [](const WindowAxis& axis) {
        return axis.kernel == 1 && axis.stride == 1 && axis.pad_before + axis.pad_after == 0;
      })) {
    Shape windows = y.shape;
    windows.back() = depth;
    pixels = TensorDesc::RowMajor(kFloat32, windows);
    tiled.gather = WindowGatherer(conv, context.input(0));
  }
  Shape filters(y.rank(), 1);
  filters.front() = conv.groups;
  filters.end()[-2] = depth;
  filters.back() = conv.filters;
  tiled.product = portable::LowerMatMul(pixels, TensorDesc::RowMajor(kFloat32, filters), y);
  return PrepareTiledMatMul(context, threads, tiled);
}

}  // namespace braid::cpu
