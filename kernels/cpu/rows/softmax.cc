// Softmax and LogSoftmax. The result has the normalized axis innermost.

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

struct SoftmaxRow {
  int64_t count = 0;
  int64_t stride = 0;  // Of the input.
  bool logarithm = false;
  simd::RowFunctions::Softmax vector = nullptr;
};

template <class T>
void NormalizeRow(const SoftmaxRow& row, const std::byte* x, std::byte* y) {
  const auto element = [&](int64_t i) -> double { return Load<T>(x, i * row.stride); };
  if constexpr (std::is_same_v<T, float>) {
    if (row.stride != 1) {
      for (int64_t i = 0; i < row.count; ++i) Store<T>(Load<T>(x, i * row.stride), y, i);
      x = y;
    }
    row.vector(reinterpret_cast<const float*>(x), reinterpret_cast<float*>(y), row.count);
  } else {
    double peak = -std::numeric_limits<double>::infinity();
    for (int64_t i = 0; i < row.count; ++i) peak = std::max(peak, element(i));
    // The peaks' ones are counted apart, since they would swamp a small rest.
    double peaks = 0;
    double rest = 0;
    for (int64_t i = 0; i < row.count; ++i) {
      const double shifted = element(i) - peak;
      (shifted == 0 ? peaks : rest) += std::exp(shifted);
    }
    const double sum = peaks + rest;
    const double log_sum = std::log1p(rest + (peaks - 1));
    for (int64_t i = 0; i < row.count; ++i) {
      const double shifted = element(i) - peak;
      Store<T>(row.logarithm ? shifted - log_sum : std::exp(shifted) / sum, y, i);
    }
  }
}

}  // namespace

engine::KernelOr PrepareSoftmax(engine::PrepareContext& context, int threads) {
  if (SuitsSoftmaxColumns(context)) return PrepareSoftmaxColumns(context, threads);
  const engine::TensorDesc x = context.input(0);
  const int64_t axis = context.node().Int("axis");
  engine::Shape order = portable::ElementwiseOrder(x.shape, {&x, 1});
  order.erase(std::ranges::find(order, axis));
  order.push_back(axis);
  context.SetOutputOrder(0, order);
  context.AllowInPlace(0);
  order.pop_back();
  const auto rows = portable::MakeLoop<2>({context.output(0), x}, order);

  const bool logarithm = context.node().op == "LogSoftmax";
  const SoftmaxRow row{.count = x.shape[axis],
                       .stride = x.strides[axis],
                       .logarithm = logarithm,
                       .vector = logarithm ? simd::Rows().log_softmax : simd::Rows().softmax};
  const auto normalize =
      VisitFloatType(x.dtype, []<class T>(std::type_identity<T>) { return &NormalizeRow<T>; });
  const int64_t size = DTypeSize(x.dtype);
  const Partition partition(rows.size, 30 + row.count * (x.dtype == kFloat32 ? 0.7 : 20), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      ForEach(rows, chunk.begin, chunk.end, [&](const auto& offsets) {
        normalize(row, args.input(0) + offsets.of[1] * size, args.output(0) + offsets.of[0] * size);
      });
    });
  });
}

}  // namespace braid::cpu
