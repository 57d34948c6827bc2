// MaxPool and AveragePool. They read the input in any layout, and write channels-last unless that
// is row-major, as a float32 convolution before or after them is.

#include "kernels/cuda/bodies/pool.h"

#include <algorithm>
#include <type_traits>

#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using portable::kFirstSpatialAxis;

PoolArgs ReadWindow(const engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  const engine::TensorDesc& x = context.input(0);
  const engine::TensorDesc& y = context.output(0);
  const int rank = x.rank() - kFirstSpatialAxis;
  PoolArgs args{.y = {.element = ElementOf(y.dtype)},
                .x = {.element = ElementOf(x.dtype)},
                .size = y.size(),
                .channels = Divisor::Of(x.shape[1]),
                .channel_stride = x.strides[1],
                .batch_stride = x.strides[0],
                .rank = std::max(rank, 2)};
  if (x.IsRowMajor()) {
    // Each channel of each image counts as an image of one channel.
    args.channels = Divisor::Of(1);
    args.batch_stride = x.size() / (x.shape[0] * x.shape[1]);
  }
  for (int i = 0; i < rank; ++i) {
    const int axis = kFirstSpatialAxis + i;
    args.axes[rank - 1 - i] = {
        .window = portable::ReadWindowAxis(node, i, x.shape[axis], y.shape[axis]),
        .output = Divisor::Of(y.shape[axis]),
        .x_stride = x.strides[axis]};
  }
  return args;
}

class PoolKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, engine::PrepareContext& context) {
    if (const engine::TensorDesc& x = context.input(0); !x.IsRowMajor()) {
      context.SetOutputOrder(0, engine::ChannelsLastOrder(x.rank()));
    }
    args_ = ReadWindow(context);
    Choice<PoolArgs> choice;
    if (context.node().op == "AveragePool") {
      args_.counts_padding = context.node().Int("count_include_pad") != 0;
      choice.Set(AveragePool{});
    } else {
      ForEachClass([&]<class Class>(Class /*elements*/) {
        if constexpr (!std::is_same_v<Class, Bools>) {
          if (Class::Holds(args_.x.element)) choice.Set(MaxPool<Class>{});
        }
      });
    }
    return function_.Load(device, choice);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    PoolArgs args = args_;
    args.y.data = launch.outputs[0].data;
    args.x.data = launch.inputs[0].data;
    return function_.Launch(context, WarpsFor(args.size), args);
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  Function<PoolArgs> function_;
  PoolArgs args_;
};

}  // namespace

engine::KernelOr PreparePool(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<PoolKernel>(device, context);
}

}  // namespace braid::cuda
