// MaxPool and its indices, AveragePool and LpPool. A window that holds no element gives the lowest
// value, or an average of 0.

#include <algorithm>
#include <limits>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/folds.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/bytes.h"
#include "kernels/cpu/simd/pooling.h"
#include "kernels/cpu/window.h"

namespace braid::cpu {
namespace {

using simd::Pooling;

// Higher powers of moderate numbers would overflow float32.
constexpr int64_t kHighestVectorNorm = 4;

struct PoolPlan {
  explicit PoolPlan(const engine::PrepareContext& context)
      : window(ReadWindow(context)), x(context.input(0)), y(context.output(0)) {
    const engine::Node& node = context.node();
    if (node.op == "AveragePool") {
      pooling = {.kind = Pooling::kAverage, .counts_padding = node.Int("count_include_pad") != 0};
    }
    if (node.op == "LpPool") pooling = {.kind = Pooling::kNorm, .p = node.Int("p")};
    WindowAxis* const axes[] = {&pooling.across, &pooling.down, &pooling.deep};
    int64_t* const steps[] = {&numbers.column, &numbers.row, &numbers.layer};
    const int rank = std::min(x.rank() - kFirstSpatialAxis, 3);
    const bool column_major = node.Has("storage_order") && node.Int("storage_order") != 0;
    numbers.plane = 1;
    for (int i = 0; i < rank; ++i) *axes[i] = window[window.size() - 1 - i];
    for (int i = 0; i < rank; ++i) {
      const int axis = column_major ? rank - 1 - i : i;
      *steps[axis] = numbers.plane;
      numbers.plane *= axes[axis]->input;
    }
    for (const WindowAxis& axis : window) taps *= std::min(axis.kernel, axis.input);
  }

  // Of a spatial axis, counted from the innermost, which may not be there.
  static int64_t Stride(const engine::TensorDesc& desc, int axis) {
    return desc.rank() - axis > kFirstSpatialAxis ? desc.strides[desc.rank() - 1 - axis] : 0;
  }

  Window window;
  engine::TensorDesc x;
  engine::TensorDesc y;
  Pooling pooling;
  simd::PixelNumbers numbers;
  double taps = 1;
  const simd::PoolFunctions* vectors = &simd::Pools();
  const simd::ByteFunctions* bytes = &simd::Bytes();
};

// The chunk counts output pixels.
using PoolFunction = void (*)(const PoolPlan& plan, const engine::LaunchArgs& args,
                              const Chunk& chunk);

template <template <class> class Fold, class T>
void PoolPlainly(const PoolPlan& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const int64_t channels = plan.x.shape[kChannelAxis];
  for (int64_t pixel = chunk.begin; pixel < chunk.end; ++pixel) {
    const TapLoop taps = FindTaps(plan.window, plan.x, plan.x, pixel);
    for (int64_t channel = 0; channel < channels; ++channel) {
      auto total = Fold<T>::kIdentity;
      for (int64_t tap = 0; tap < taps.loop.size; ++tap) {
        const int64_t offset = taps.first.of[0] + taps.loop.At(tap).of[0] + channel;
        total = Fold<T>::Combine(total, Load<T>(args.input(0), offset));
      }
      if constexpr (std::is_same_v<Fold<T>, SumFold<T>>) {
        total /=
            std::max<double>(plan.pooling.counts_padding ? taps.padded_size : taps.loop.size, 1);
      }
      Store<T>(total, args.output(0), pixel * channels + channel);
    }
  }
}

// Float32 or bytes, across contiguous channels. An `Out` of int64 asks for the indices.
template <class T, class Out = T>
void PoolVectors(const PoolPlan& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const auto& [kind, p, counts_padding, deep, down, across] = plan.pooling;
  const int64_t x_strides[] = {PoolPlan::Stride(plan.x, 0), PoolPlan::Stride(plan.x, 1),
                               PoolPlan::Stride(plan.x, 2)};
  const int64_t y_step = plan.y.strides.back();
  const int64_t channels = plan.x.shape[kChannelAxis];
  const int64_t whole_end =
      (across.pad_before + across.input - 1 - (across.kernel - 1) * across.dilation) /
          across.stride +
      1;
  for (int64_t pixel = chunk.begin; pixel < chunk.end;) {
    const int64_t row = pixel / across.output % down.output;
    const int64_t layer = pixel / across.output / down.output % deep.output;
    const int64_t image = pixel / across.output / down.output / deep.output;
    const WindowAxis::Taps layers = deep.Inside(layer);
    const WindowAxis::Taps rows = down.Inside(row);
    Out* const y = args.output<Out>(0) + image * plan.y.strides[kBatchAxis] +
                   layer * PoolPlan::Stride(plan.y, 2) + row * PoolPlan::Stride(plan.y, 1);
    int64_t column = pixel % across.output;
    const int64_t end = std::min(across.output, column + chunk.end - pixel);
    while (column < end) {
      const WindowAxis::Taps columns = across.Inside(column);
      // The windows that lie wholly inside the row differ only in where they start.
      const bool is_whole = columns.count == across.kernel && std::is_same_v<T, Out>;
      const int64_t count = is_whole ? std::min(end, whole_end) - column : 1;
      simd::PatchOf<T> patch;
      if (layers.count > 0 && rows.count > 0 && columns.count > 0) {
        patch = {.first = args.input<T>(0) + image * plan.x.strides[kBatchAxis] +
                          layers.position * x_strides[2] + rows.position * x_strides[1] +
                          columns.position * x_strides[0],
                 .rows = rows.count,
                 .columns = columns.count,
                 .row_stride = rows.count > 1 ? down.dilation * x_strides[1] : 0,
                 .column_stride = columns.count > 1 ? across.dilation * x_strides[0] : 0,
                 .layers = layers.count,
                 .layer_stride = layers.count > 1 ? deep.dilation * x_strides[2] : 0};
      }
      const int64_t step = patch.rows > 0 && count > 1 ? across.stride * x_strides[0] : 0;
      if constexpr (std::is_same_v<Out, int64_t>) {
        const simd::PixelNumbers& numbers = plan.numbers;
        plan.vectors->find_in_channels(
            patch,
            {numbers.plane, deep.dilation * numbers.layer, down.dilation * numbers.row,
             across.dilation * numbers.column},
            image * channels * numbers.plane,
            layers.position * numbers.layer + rows.position * numbers.row +
                columns.position * numbers.column,
            channels, y + column * y_step);
      } else if constexpr (std::is_same_v<T, float>) {
        const float divisor = static_cast<float>(plan.pooling.Counted(deep, layer)) *
                              static_cast<float>(plan.pooling.Counted(down, row)) *
                              static_cast<float>(plan.pooling.Counted(across, column));
        plan.vectors->pool_channels(plan.pooling,
                                    {patch, count, step, y_step, channels, std::max(divisor, 1.0F)},
                                    y + column * y_step);
      } else {
        plan.bytes->max_pool(patch, step, count, plan.x.dtype == kInt8 ? 128 : 0,
                             y + column * y_step, y_step, channels);
      }
      column += count;
      pixel += count;
    }
  }
}

PoolFunction FindPlainPool(DType dtype, bool average) {
  if (average) {
    return VisitFloatType(dtype,
                          []<class T>(std::type_identity<T>) { return &PoolPlainly<SumFold, T>; });
  }
  return VisitType(dtype, []<class T>(std::type_identity<T>) { return &PoolPlainly<MaxFold, T>; });
}

// Scratch holds rows with their padding, so that must be moderate.
bool PoolsAlongRows(const PoolPlan& plan) {
  constexpr int64_t kLongestRow = int64_t{1} << 24;
  const WindowAxis& across = plan.pooling.across;
  const int64_t reach = simd::PoolBand{.columns = across.output}.Reach(across);
  const bool has_channels = plan.x.shape[kChannelAxis] > 1 && plan.x.strides[kChannelAxis] == 1;
  return !has_channels && plan.x.size() > 0 && reach <= 4 * across.input + 64 &&
         std::max(reach, across.stride) <= kLongestRow;
}

engine::KernelOr PrepareRowPool(engine::PrepareContext& context, const PoolPlan& plan,
                                int threads) {
  constexpr int64_t kBandFloats = 3072;
  constexpr int64_t kSegmentColumns = 1024;
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  const bool finds = plan.y.dtype == kInt64;
  const WindowAxis& across = plan.pooling.across;
  const int64_t lanes = plan.vectors->lanes;
  const int64_t rows = plan.y.size() / across.output;
  const int64_t segments = portable::CeilDiv(across.output, kSegmentColumns);
  simd::PoolBand most{.rows = 1, .columns = std::min(across.output, kSegmentColumns)};
  const int64_t reach = most.Reach(across);
  if (segments == 1) {
    most.rows = std::min(rows, std::max(kBandFloats / reach, lanes / across.output + 1));
  }
  const double taps_ns = plan.taps * static_cast<double>(most.columns) * (finds ? 0.5 : 0.08);
  const Partition partition(rows * segments, 15 + taps_ns, threads);
  const int64_t slot_size =
      finds ? 0 : portable::RoundUp(most.ScratchSize(across, lanes), kLineFloats);
  context.SetScratchBytes(partition.ScratchBytes<float>(slot_size));
  const int64_t size = plan.x.size();
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; i += most.rows) {
        const int64_t column = i % segments * most.columns;
        const simd::PoolBand band{i / segments, std::min(most.rows, chunk.end - i), column,
                                  std::min(most.columns, plan.pooling.across.output - column)};
        if (finds) {
          plan.vectors->find_in_band(plan.pooling, band, plan.numbers, args.input<float>(0),
                                     args.output<int64_t>(0));
        } else {
          plan.vectors->pool_band(plan.pooling, band, args.input<float>(0), size,
                                  Partition::Scratch<float>(args, chunk.slot, slot_size),
                                  args.output<float>(0));
        }
      }
    });
  });
}

}  // namespace

engine::KernelOr PreparePool(engine::PrepareContext& context, int threads) {
  PoolPlan plan(context);
  const DType type = plan.x.dtype;
  const bool finds = context.node().op == "MaxPoolIndices";
  const bool has_floats = type == kFloat32 && plan.window.size() <= 3;
  if (finds ? !has_floats || plan.numbers.plane > std::numeric_limits<int32_t>::max()
            : plan.pooling.kind == Pooling::kNorm &&
                  (!has_floats || plan.pooling.p > kHighestVectorNorm)) {
    return PrepareGeneric(context, threads);
  }
  if (has_floats && PoolsAlongRows(plan)) return PrepareRowPool(context, plan, threads);

  BRAID_RETURN_IF_ERROR(UseContiguousChannels(context));
  const bool has_bytes = (type == kInt8 || type == kUInt8) && plan.window.size() <= 2;
  if (has_floats || has_bytes) context.AllowGapsInOutput();
  plan.x = context.input(0);
  plan.y = context.output(0);
  const PoolFunction pool = finds        ? PoolVectors<float, int64_t>
                            : has_floats ? PoolVectors<float>
                            : has_bytes
                                ? PoolVectors<uint8_t>
                                : FindPlainPool(type, plan.pooling.kind == Pooling::kAverage);
  const int64_t channels = plan.x.shape[kChannelAxis];
  const double tap_ns = finds ? 0.3 : has_floats || has_bytes ? 0.05 : 5;
  const Partition partition(plan.y.size() / channels, 15 + plan.taps * channels * tap_ns, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { pool(plan, args, chunk); });
  });
}

}  // namespace braid::cpu
