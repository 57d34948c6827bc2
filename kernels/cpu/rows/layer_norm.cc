#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/rows/half_rows.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;

// The operands of the loops. The last two outputs have one element for each row.
enum NormOperand { kNormalized, kX, kScale, kBias, kStatistics, kNormOperands };
using NormOffsets = portable::Offsets<kNormOperands>;

struct LayerNorm {
  portable::Loop<kNormOperands> rows;
  portable::Loop<kNormOperands> row;
  float epsilon = 0;
  const simd::RowFunctions* vectors = nullptr;
};

simd::Moments NormalizeContiguous(const LayerNorm& plan, const engine::LaunchArgs& args,
                                  const NormOffsets& first) {
  const float* bias = args.input<float>(2);
  return plan.vectors->layer_norm(args.input<float>(0) + first.of[kX],
                                  args.input<float>(1) + first.of[kScale],
                                  bias != nullptr ? bias + first.of[kBias] : nullptr, plan.epsilon,
                                  args.output<float>(0) + first.of[kNormalized], plan.row.size);
}

// The row of x is contiguous.
template <class T>
simd::Moments Normalize(const LayerNorm& plan, const engine::LaunchArgs& args,
                        const NormOffsets& first) {
  const int64_t count = plan.row.size;
  const auto start = [&](int input) { return args.input<T>(input) + first.of[kX + input]; };
  const T* const x = start(0);
  const T* const scale = start(1);
  const T* const bias = args.input(2) != nullptr ? start(2) : nullptr;
  double mean = 0;
  for (int64_t i = 0; i < count; ++i) mean += engine::Widened(x[i]);
  mean /= static_cast<double>(count);
  // What rounding left in the mean, which a small spread would magnify.
  double rest = 0;
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double deviation = engine::Widened(x[i]) - mean;
    rest += deviation;
    squares += deviation * deviation;
  }
  rest /= static_cast<double>(count);
  const double inverse =
      1 /
      std::sqrt(std::max(squares / static_cast<double>(count) - rest * rest, 0.0) + plan.epsilon);
  std::byte* const y = args.output(0);
  int64_t i = 0;
  ForEachRow(plan.row, 0, count, [&](const NormOffsets& at, int64_t run) {
    const int64_t scale_stride = plan.row.axes[0].strides[kScale];
    const int64_t bias_stride = plan.row.axes[0].strides[kBias];
    for (int64_t j = 0; j < run; ++j, ++i) {
      const double shift =
          bias != nullptr ? engine::Widened(bias[at.of[kBias] + j * bias_stride]) : 0;
      Store<T>((engine::Widened(x[i]) - mean - rest) * inverse *
                       engine::Widened(scale[at.of[kScale] + j * scale_stride]) +
                   shift,
               y, first.of[kNormalized] + i);
    }
  });
  return {static_cast<float>(mean), static_cast<float>(inverse)};
}

// For float16 rows that share one scale and one bias. `normalize(row, scale, bias)` works in place.
template <int N, class Normalizer>
engine::KernelOr PrepareHalfNorm(engine::PrepareContext& context, int threads,
                                 const portable::Loop<N>& rows, int64_t count,
                                 const Normalizer& normalize) {
  const int64_t room = HalfRows::Room(count);
  const Partition partition(rows.size, 40 + 0.3 * count, threads);
  context.SetScratchBytes(partition.ScratchBytes<float>(3 * room));
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      const HalfRows halves(count);
      float* const row = Partition::Scratch<float>(args, chunk.slot, 3 * room);
      const float* const scale = halves.Widen(args.input(1), 0, row + room);
      const float* const bias = halves.Widen(args.input(2), 0, row + 2 * room);
      ForEach(rows, chunk.begin, chunk.end, [&](const auto& first) {
        normalize(halves.Widen(args.input(0), first.of[kX], row), scale, bias);
        halves.Narrow(row, args.output(0), first.of[kNormalized]);
      });
    });
  });
}

}  // namespace

engine::KernelOr PrepareLayerNorm(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const int64_t axis = node.Int("axis");
  const engine::Shape order = engine::RowMajorOrder(context.input(0).rank());
  const auto outer_axes = std::span(order).first(axis);
  const auto inner_axes = std::span(order).subspan(axis);
  const auto is_contiguous = [](const auto& loop, int operand) {
    return loop.rank == 0 || (loop.rank == 1 && loop.axes[0].strides[operand] == 1);
  };
  // Rows are read three times, so scattered ones are worth a copy.
  if (!is_contiguous(portable::MakeLoop<1>({context.input(0)}, inner_axes), 0)) {
    BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  }
  context.AllowInPlace(0);

  const TensorDesc x = context.input(0);
  engine::Shape statistics = x.shape;
  for (int64_t normalized : inner_axes) statistics[normalized] = 1;
  const std::array<TensorDesc, kNormOperands> operands = {
      TensorDesc::RowMajor(x.dtype, x.shape), x, context.input(1),
      context.input(node.HasInput(2) ? 2 : 1), TensorDesc::RowMajor(kFloat32, statistics)};
  const LayerNorm plan{.rows = portable::MakeLoop<kNormOperands>(operands, outer_axes),
                       .row = portable::MakeLoop<kNormOperands>(operands, inner_axes),
                       .epsilon = node.Float("epsilon"),
                       .vectors = &simd::Rows()};
  const bool has_vectors = is_contiguous(plan.row, kScale) && is_contiguous(plan.row, kBias);
  if (x.dtype == kFloat16 && has_vectors && node.outputs.size() == 1 &&
      operands[kScale].size() == plan.row.size && operands[kBias].size() == plan.row.size) {
    return PrepareHalfNorm(context, threads, plan.rows, plan.row.size,
                           [plan](float* row, const float* scale, const float* bias) {
                             plan.vectors->layer_norm(row, scale, bias, plan.epsilon, row,
                                                      plan.row.size);
                           });
  }
  const bool vectorized = x.dtype == kFloat32 && has_vectors;
  const auto normalize =
      vectorized
          ? NormalizeContiguous
          : VisitFloatType(x.dtype, []<class T>(std::type_identity<T>) { return &Normalize<T>; });
  const Partition partition(plan.rows.size, 40 + plan.row.size * (vectorized ? 0.4 : 6), threads);

  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    float* means = args.output<float>(1);
    float* inverses = args.output<float>(2);
    partition.Run(device, [&](const Chunk& chunk) {
      ForEach(plan.rows, chunk.begin, chunk.end, [&](const NormOffsets& first) {
        const simd::Moments moments = normalize(plan, args, first);
        if (means != nullptr) means[first.of[kStatistics]] = moments.mean;
        if (inverses != nullptr) inverses[first.of[kStatistics]] = moments.inverse_deviation;
      });
    });
  });
}

engine::KernelOr PrepareRmsNorm(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc x = context.input(0);
  // A GPU takes more nodes than the CPU does, and may fall back on this.
  if ((x.dtype != kFloat32 && x.dtype != kFloat16) || context.input(1).dtype != x.dtype ||
      context.input(1).shape != engine::Shape{x.shape.back()} ||
      context.node().Int("axis") != x.rank() - 1) {
    return engine::Unsupported(
        "the CPU's kernel needs float32 or float16, and a scale along the last axis");
  }
  if (context.input(0).strides.back() != 1) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
  context.AllowInPlace(0);
  const TensorDesc& y = context.output(0);
  const int64_t count = y.shape.back();
  const auto rows =
      portable::MakeLoop<2>({y, context.input(0)}, engine::RowMajorOrder(y.rank() - 1));
  const float epsilon = context.node().Float("epsilon");
  const auto normalize = simd::Rows().rms_norm;
  if (x.dtype == kFloat16) {
    return PrepareHalfNorm(context, threads, rows, count,
                           [=](float* row, const float* scale, const float* /*bias*/) {
                             normalize(row, scale, epsilon, row, count);
                           });
  }
  const Partition partition(rows.size, 30 + 0.2 * count, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      ForEach(rows, chunk.begin, chunk.end, [&](const auto& first) {
        normalize(args.input<float>(0) + first.of[1], args.input<float>(1), epsilon,
                  args.output<float>(0) + first.of[0], count);
      });
    });
  });
}

}  // namespace braid::cpu
