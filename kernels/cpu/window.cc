#include "kernels/cpu/window.h"

#include "kernels/portable/layout.h"

namespace braid::cpu {

Window ReadWindow(const engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  Window window(node.Ints("kernel_shape").size());
  for (int i = 0; i < std::ssize(window); ++i) {
    window[i] = portable::ReadWindowAxis(node, i, context.input(0).shape[kFirstSpatialAxis + i],
                                         context.output(0).shape[kFirstSpatialAxis + i]);
  }
  return window;
}

absl::Status UseContiguousChannels(engine::PrepareContext& context) {
  const engine::TensorDesc& x = context.input(0);
  const engine::Shape order = engine::ChannelsLastOrder(x.rank());
  context.SetOutputOrder(0, order);
  if (x.size() == 0 || x.shape[kChannelAxis] == 1 || x.strides[kChannelAxis] == 1) {
    return absl::OkStatus();
  }
  return context.RequireInputOrder(0, order);
}

TapLoop FindTaps(const Window& window, const engine::TensorDesc& x, const engine::TensorDesc& w,
                 int64_t pixel) {
  TapLoop taps;
  for (size_t i = window.size(); i-- > 0;) {
    const WindowAxis& axis = window[i];
    const int64_t at = pixel % axis.output;
    pixel /= axis.output;
    const WindowAxis::Taps inside = axis.Inside(at);
    const int64_t x_stride = x.strides[kFirstSpatialAxis + i];
    const int64_t w_stride = w.strides[kFirstSpatialAxis + i];
    taps.padded_size *= static_cast<double>(axis.InsidePadding(at));
    taps.loop.AddOuter({inside.count, {inside.count > 1 ? axis.dilation * x_stride : 0, w_stride}});
    if (inside.count == 0) continue;
    taps.first.of[0] += inside.position * x_stride;
    taps.first.of[1] += inside.first * w_stride;
  }
  taps.first.of[0] += pixel * x.strides[kBatchAxis];
  return taps;
}

}  // namespace braid::cpu
