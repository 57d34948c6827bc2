#include "kernels/cpu/conv/conv.h"

#include <algorithm>
#include <type_traits>

#include "engine/core/deferred.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/families.h"
#include "kernels/cpu/conv/window_gatherer.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;

// oneDNN's limit.
constexpr size_t kMostLibraryAxes = 3;
constexpr int64_t kFewestFilters = 12;
constexpr double kMostGathered = 16 * 1024;

struct PlainConv {
  Convolution conv;
  TensorDesc x;
  TensorDesc w;
};

// The chunk counts output pixels.
template <class T>
void ConvolvePlainly(const PlainConv& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const Convolution& conv = plan.conv;
  const int64_t x_stride = plan.x.strides[kChannelAxis];
  const int64_t w_stride = plan.w.strides[kChannelAxis];
  const int64_t filters = conv.groups * conv.filters;
  const std::byte* bias = args.input(kBiasInput);
  const std::byte* residual = args.input(kResidualInput);
  for (int64_t pixel = chunk.begin; pixel < chunk.end; ++pixel) {
    const TapLoop taps = FindTaps(conv.window, plan.x, plan.w, pixel);
    for (int64_t filter = 0; filter < filters; ++filter) {
      const int64_t x = taps.first.of[0] + filter / conv.filters * conv.channels * x_stride;
      const int64_t w = taps.first.of[1] + filter * plan.w.strides[0];
      double sum = 0;
      ForEach(taps.loop, 0, taps.loop.size, [&](const auto& tap) {
        for (int64_t i = 0; i < conv.channels; ++i) {
          sum += double{Load<T>(args.input(0), x + tap.of[0] + i * x_stride)} *
                 Load<T>(args.input(1), w + tap.of[1] + i * w_stride);
        }
      });
      const int64_t y = pixel * filters + filter;
      if (bias != nullptr) sum += Load<T>(bias, filter);
      if (residual != nullptr) sum += Load<T>(residual, y);
      Store<T>(sum, args.output(0), y);
    }
    if constexpr (std::is_same_v<T, float>) {
      conv.activation.Apply(args,
                            {args.output<float>(0) + pixel * filters, 1, filters, 0, filters});
    }
  }
}

engine::KernelOr PreparePlainConv(engine::PrepareContext& context, int threads,
                                  const Convolution& conv) {
  const PlainConv plan{conv, context.input(0), context.input(1)};
  const auto convolve = VisitFloatType(
      plan.x.dtype, []<class T>(std::type_identity<T>) { return &ConvolvePlainly<T>; });
  const Partition partition(context.output(0).size() / (conv.groups * conv.filters),
                            100 + 2.0 * plan.w.size(), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { convolve(plan, args, chunk); });
  });
}

// oneDNN computes with 32-bit extents.
bool FitsLibrary(const WindowAxis& axis) {
  const int64_t reach = (axis.kernel - 1) * axis.dilation + 1;
  return std::max({axis.input, reach, axis.stride, axis.dilation}) < int64_t{1} << 28 &&
         std::max(axis.pad_before, axis.pad_after) < int64_t{1} << 28;
}

// Tuning files hold these numbers.
enum Algorithm : int64_t { kLibrary = 0, kGathered = 1, kWinograd = 2 };

engine::Knob AlgorithmKnob(const Convolution& conv) {
  if (SuitsWinograd(conv)) return {.name = "algorithm", .preferred = kWinograd, .most = kWinograd};
  double depth = static_cast<double>(conv.channels);
  for (const WindowAxis& axis : conv.window) depth *= static_cast<double>(axis.kernel);
  const bool is_product = conv.groups == 1 && depth == static_cast<double>(conv.channels);
  // Few filters would not repay the gathering, and a deep band would not stay in the cache.
  const bool gathers = is_product || (conv.filters >= kFewestFilters && depth <= kMostGathered);
  const Algorithm best = gathers ? kGathered : kLibrary;
  return {.name = "algorithm", .preferred = best, .most = best};
}

// A tap must be deep enough to repay loading its sums, and a line long enough to fill a tile.
bool PrefersShifting(engine::PrepareContext& context, const Convolution& conv) {
  constexpr int64_t kFewestChannels = 32;
  constexpr double kMostInside = 0.8;
  if (conv.groups > 1 || conv.channels < kFewestChannels || conv.filters < kFewestFilters ||
      IsPointwise(conv.window) || conv.window.back().output < 2 * simd::kTileRows ||
      SuitsWinograd(conv) || engine::StoredType(context.constant(1)) != kFloat32 ||
      MultipliesPairs(conv.operand_type, conv.channels)) {
    return false;
  }
  return context.Choose(
             {.name = "shifted", .preferred = ShareOfTapsInside(conv) <= kMostInside ? 1 : 0}) == 1;
}

bool PrefersDirect(engine::PrepareContext& context, const Convolution& conv) {
  return conv.filters >= kFewestFilters && SuitsDirectConv(conv) &&
         !MultipliesPairs(conv.operand_type, context.input(1).size() / conv.filters) &&
         context.Choose({.name = "direct", .preferred = 1}) == 1;
}

}  // namespace

Convolution ReadConvolution(const engine::PrepareContext& context) {
  const int64_t groups = context.node().Int("group");
  return {.window = ReadWindow(context),
          .images = context.input(0).shape[kBatchAxis],
          .groups = groups,
          .channels = context.input(1).shape[kChannelAxis],
          .filters = context.input(1).shape[0] / groups};
}

absl::Status SettleLayouts(engine::PrepareContext& context, bool reads_planes) {
  if (!reads_planes || !context.input(0).IsRowMajor()) {
    BRAID_RETURN_IF_ERROR(UseContiguousChannels(context));
  }
  if (!context.node().HasInput(kResidualInput)) context.AllowGapsInOutput();
  return absl::OkStatus();
}

void CopyPixels(const TensorDesc& x, const float* from, int64_t pixels, float* to) {
  const simd::TileFunctions& tiles = simd::Tiles();
  const int64_t channels = x.shape[kChannelAxis];
  if (channels > 1 && x.strides[kChannelAxis] != 1) {
    tiles.transpose(from, x.strides[kChannelAxis], pixels, channels, to, channels);
  } else if (x.strides.back() == channels) {
    std::copy_n(from, pixels * channels, to);
  } else {
    tiles.copy_rows(from, x.strides.back(), pixels, channels, to, channels);
  }
}

engine::KernelOr PrepareConv(engine::PrepareContext& context, int threads, DType operand_type) {
  const engine::Node& node = context.node();
  const TensorDesc w = context.input(1);
  if (node.op != "Conv" && w.dtype != kFloat32)
    return engine::Unsupported(node.op, " is defined only on float32");
  Convolution conv = ReadConvolution(context);
  BRAID_ASSIGN_OR_RETURN(conv.activation, Activation::Prepare(context));
  conv.operand_type = operand_type;
  const engine::Shape order = engine::ChannelsLastOrder(w.rank());
  context.SetOutputOrder(0, order);
  if (node.HasInput(kBiasInput)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(kBiasInput));
  if (node.HasInput(kResidualInput)) {
    BRAID_RETURN_IF_ERROR(context.RequireInputOrder(kResidualInput, order));
    context.AllowInPlace(kResidualInput);
  }
  if (w.dtype != kFloat32 || context.input(0).size() == 0 ||
      conv.window.size() > kMostLibraryAxes || !std::ranges::all_of(conv.window, FitsLibrary)) {
    return PreparePlainConv(context, threads, conv);
  }
  if (context.constant(1).has_value() && conv.window.size() <= 2) {
    if (DepthwiseLines::Suits(conv)) return PrepareDepthwiseConv(context, threads, conv);
    if (PrefersShifting(context, conv)) return PrepareShiftedConv(context, threads, conv);
    if (PrefersDirect(context, conv)) return PrepareDirectConv(context, threads, conv);
    const int64_t algorithm = context.Choose(AlgorithmKnob(conv));
    if (algorithm == kWinograd) return PrepareWinogradConv(context, threads, conv);
    if (algorithm == kGathered) return PrepareGatheredConv(context, threads, conv);
  }
  return PrepareLibraryConv(context, threads, conv);
}

}  // namespace braid::cpu
