// The operators that run on Eigen: LRN and Range.

#include <algorithm>
#include <memory>
#include <span>
#include <type_traits>
#include <typeinfo>

#include "engine/core/first_real.h"
#include "kernels/cuda/eigen/enqueue.h"
#include "kernels/cuda/eigen/stream.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/rehearsal.h"

namespace braid::cuda {
namespace {

using engine::KernelOr;
using engine::PrepareContext;

template <class Args>
class EigenKernel final : public engine::Kernel {
 public:
  EigenKernel(const CudaDevice& device, const Args& args) : device_(device), args_(args) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    Args args = args_;
    args.y.data = launch.outputs[0].data;
    if constexpr (requires { args.x; }) args.x.data = launch.inputs[0].data;
    EigenStream stream(device_);
    stream.Bind(CudaContext::Of(context).stream(), {launch.scratch.begin, launch.scratch.end});
    Enqueue(Eigen::GpuDevice(&stream), args);
    return stream.Finish();
  }

 private:
  const CudaDevice& device_;
  Args args_;
};

// Eigen does not name its kernels, so only a launch can load them, and in a run that could wait for
// another kernel. `one_element` is `args` at that size.
template <class Args>
KernelOr LoadedKernel(const CudaDevice& device, const Args& args, Args one_element) {
  const auto launch = [&](const Sandbox& sandbox) -> absl::StatusOr<bool> {
    one_element.y.data = sandbox.memory.data();
    if constexpr (requires { args.x; }) one_element.x.data = sandbox.memory.data();
    EigenStream stream(device);
    stream.Bind(sandbox.stream, sandbox.memory.subspan(engine::kScratchAlignment));
    Enqueue(Eigen::GpuDevice(&stream), one_element);
    BRAID_RETURN_IF_ERROR(stream.Finish());
    return true;
  };
  const std::string key = absl::StrCat(typeid(Args).name(), static_cast<int>(args.y.element));
  BRAID_RETURN_IF_ERROR(RehearseOnce(device, key, launch).status());
  return std::make_unique<EigenKernel<Args>>(device, args);
}

template <class T, class Wide>
KernelOr PrepareRangeOf(const CudaDevice& device, PrepareContext& context) {
  const auto operand = [&](int index) -> Wide {
    if constexpr (std::is_integral_v<Wide>) {
      return context.constant(index).values<T>()[0];
    } else {
      return engine::FirstReal(context.constant(index));
    }
  };
  const RangeArgs<Wide> args{.y = {.element = kElementOf<T>},
                             .size = context.output(0).size(),
                             .start = operand(0),
                             .delta = operand(2)};
  for (int index : {0, 1, 2}) context.IgnoreInput(index);
  return LoadedKernel(device, args, {.y = args.y, .size = 1});
}

}  // namespace

KernelOr PrepareLrn(CudaDevice& device, PrepareContext& context) {
  const engine::Shape order = engine::ChannelsLastOrder(context.input(0).rank());
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, order));
  context.SetOutputOrder(0, order);
  context.AllowInPlace(0);
  const engine::Node& node = context.node();
  const engine::TensorDesc& x = context.input(0);
  const int64_t channels = x.shape[1];
  const int64_t size = node.Int("size");
  const LrnArgs args{.y = {.element = ElementOf(x.dtype)},
                     .x = {.element = ElementOf(x.dtype)},
                     .pixels = x.size() / channels,
                     .channels = channels,
                     .before = std::min((size - 1) / 2, channels - 1),
                     .after = std::min(size / 2, channels - 1),
                     .bias = node.Float("bias"),
                     .scale = double{node.Float("alpha")} / static_cast<double>(size),
                     .beta = node.Float("beta")};
  context.SetScratchBytes(EigenStream::ScratchBytes({args.TemporaryBytes()}));
  return LoadedKernel(device, args, {.y = args.y, .x = args.x, .pixels = 1, .channels = 1});
}

KernelOr PrepareRange(CudaDevice& device, PrepareContext& context) {
  switch (const DType dtype = context.output(0).dtype) {
    case kFloat16:
      return PrepareRangeOf<__half, double>(device, context);
    case kBFloat16:
      return PrepareRangeOf<__nv_bfloat16, double>(device, context);
    case kFloat32:
      return PrepareRangeOf<float, double>(device, context);
    case kFloat64:
      return PrepareRangeOf<double, double>(device, context);
    case kInt16:
      return PrepareRangeOf<int16_t, int64_t>(device, context);
    case kInt32:
      return PrepareRangeOf<int32_t, int64_t>(device, context);
    case kInt64:
      return PrepareRangeOf<int64_t, int64_t>(device, context);
    default:
      return engine::Unsupported("Range is not defined on ", DTypeName(dtype));
  }
}

}  // namespace braid::cuda
