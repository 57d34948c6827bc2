// Convolution as a product of the pixels by the filters. Each thread gathers the windows of a band
// of pixels into rows, which stay in its cache. A 1x1 window needs no gathering.

#include <algorithm>

#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/conv/window_gatherer.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using engine::Shape;
using engine::TensorDesc;

// As [groups, images, spatial axes, channels of a group].
TensorDesc ByGroup(TensorDesc desc, int64_t groups) {
  for (Shape* list : {&desc.shape, &desc.strides}) {
    std::rotate(list->begin() + kChannelAxis, list->begin() + kFirstSpatialAxis, list->end());
  }
  desc.shape.back() /= groups;
  if (desc.shape.back() * groups == 1) desc.strides.back() = 1;
  desc.strides.insert(desc.strides.begin(), desc.shape.back() * desc.strides.back());
  desc.shape.insert(desc.shape.begin(), groups);
  return desc;
}

}  // namespace

engine::KernelOr PrepareGatheredConv(engine::PrepareContext& context, int threads,
                                     const Convolution& conv) {
  // The matmul transposes a row-major image a band at a time, which saves a pass over it.
  BRAID_RETURN_IF_ERROR(
      SettleLayouts(context, IsPointwise(conv.window) && conv.operand_type == kFloat32));
  TiledProduct tiled{.operand_type = conv.operand_type, .taps = 1};
  for (const WindowAxis& axis : conv.window) tiled.taps *= axis.kernel;
  const int64_t depth = tiled.taps * conv.channels;
  const TensorDesc y = ByGroup(context.output(0), conv.groups);
  TensorDesc pixels = ByGroup(context.input(0), conv.groups);
  if (!IsPointwise(conv.window)) {
    Shape windows = y.shape;
    windows.back() = depth;
    pixels = TensorDesc::RowMajor(kFloat32, windows);
    tiled.gather = [windows = WindowGatherer(conv, context.input(0)),
                    copy_rows = simd::Tiles().copy_rows](const float* x, int64_t first,
                                                         int64_t rows, float* to, int64_t stride) {
      windows.Gather(x, first, rows, to, stride, copy_rows);
    };
  }
  Shape filters(y.rank(), 1);
  filters.front() = conv.groups;
  filters.end()[-2] = depth;
  filters.back() = conv.filters;
  tiled.product = portable::LowerMatMul(pixels, TensorDesc::RowMajor(kFloat32, filters), y);
  return PrepareTiledMatMul(context, threads, tiled);
}

}  // namespace braid::cpu
