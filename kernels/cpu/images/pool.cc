// MaxPool and AveragePool. A window that holds no element gives the lowest value, or an average of
// 0.

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/folds.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/bytes.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/window.h"

namespace braid::cpu {
namespace {

struct Pooling {
  Window window;
  engine::TensorDesc x;
  engine::TensorDesc y;
  bool average = false;
  bool counts_padding = false;
  const simd::RowFunctions* vectors = &simd::Rows();
  const simd::ByteFunctions* bytes = &simd::Bytes();
};

// The chunk counts output pixels.
using PoolFunction = void (*)(const Pooling& plan, const engine::LaunchArgs& args,
                              const Chunk& chunk);

template <template <class> class Fold, class T>
void PoolPlainly(const Pooling& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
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
        total /= std::max<double>(plan.counts_padding ? taps.padded_size : taps.loop.size, 1);
      }
      Store<T>(total, args.output(0), pixel * channels + channel);
    }
  }
}

// Float32 or bytes, with one or two spatial axes.
template <class T>
void PoolVectors(const Pooling& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const WindowAxis down = plan.window.size() == 2 ? plan.window.front() : WindowAxis();
  const WindowAxis across = plan.window.back();
  const int64_t row_stride = plan.x.strides[kFirstSpatialAxis];
  const int64_t column_stride = plan.x.strides.back();
  const int64_t channels = plan.x.shape[kChannelAxis];
  const int64_t whole_end =
      (across.pad_before + across.input - 1 - (across.kernel - 1) * across.dilation) /
          across.stride +
      1;
  for (int64_t pixel = chunk.begin; pixel < chunk.end;) {
    const int64_t row = pixel / across.output % down.output;
    const int64_t image = pixel / across.output / down.output;
    const WindowAxis::Taps rows = down.Inside(row);
    int64_t column = pixel % across.output;
    const int64_t end = std::min(across.output, column + chunk.end - pixel);
    while (column < end) {
      const WindowAxis::Taps columns = across.Inside(column);
      // The windows that lie wholly inside the row differ only in where they start.
      const int64_t count = columns.count == across.kernel ? std::min(end, whole_end) - column : 1;
      simd::PatchOf<T> patch;
      if (rows.count > 0 && columns.count > 0) {
        patch = {.first = args.input<T>(0) + image * plan.x.strides[kBatchAxis] +
                          rows.position * row_stride + columns.position * column_stride,
                 .rows = rows.count,
                 .columns = columns.count,
                 .row_stride = rows.count > 1 ? down.dilation * row_stride : 0,
                 .column_stride = columns.count > 1 ? across.dilation * column_stride : 0};
      }
      const int64_t step = patch.rows > 0 && count > 1 ? across.stride * column_stride : 0;
      const int64_t divisor = plan.counts_padding
                                  ? down.InsidePadding(row) * across.InsidePadding(column)
                                  : std::max<int64_t>(rows.count * columns.count, 1);
      T* const y = args.output<T>(0) + image * plan.y.strides[kBatchAxis] +
                   row * plan.y.strides[kFirstSpatialAxis] + column * plan.y.strides.back();
      if constexpr (std::is_same_v<T, float>) {
        const auto pool = plan.average ? plan.vectors->average_pool : plan.vectors->max_pool;
        pool(patch, step, count, static_cast<float>(divisor), y, plan.y.strides.back(), channels);
      } else {
        plan.bytes->max_pool(patch, step, count, plan.x.dtype == kInt8 ? 128 : 0, y,
                             plan.y.strides.back(), channels);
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

}  // namespace

engine::KernelOr PreparePool(engine::PrepareContext& context, int threads) {
  BRAID_RETURN_IF_ERROR(UseContiguousChannels(context));
  const bool average = context.node().op == "AveragePool";
  const DType type = context.input(0).dtype;
  const bool vectorized = (type == kFloat32 || type == kInt8 || type == kUInt8) &&
                          context.input(0).rank() <= kFirstSpatialAxis + 2;
  if (vectorized) context.AllowGapsInOutput();
  const Pooling plan{.window = ReadWindow(context),
                     .x = context.input(0),
                     .y = context.output(0),
                     .average = average,
                     .counts_padding = average && context.node().Int("count_include_pad") != 0};
  const PoolFunction pool = !vectorized        ? FindPlainPool(type, average)
                            : type == kFloat32 ? PoolVectors<float>
                                               : PoolVectors<uint8_t>;
  const int64_t channels = plan.x.shape[kChannelAxis];
  double taps = 1;
  for (const WindowAxis& axis : plan.window) taps *= std::min(axis.kernel, axis.input);
  const Partition partition(context.output(0).size() / channels,
                            15 + taps * channels * (vectorized ? 0.05 : 5), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { pool(plan, args, chunk); });
  });
}

}  // namespace braid::cpu
