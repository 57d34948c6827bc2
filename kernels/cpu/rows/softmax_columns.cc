// Softmax and LogSoftmax in float32, with vectors across many of the normalized rows.

#include <algorithm>
#include <array>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/simd/columns.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

// A contiguous row up to this long takes less time to transpose twice than to reduce by itself.
constexpr int64_t kMostTransposed = 31;
constexpr int64_t kSoftmaxBlock = 128;
constexpr int64_t kFewestSoftmaxColumns = 4;

// Over all axes of `x` but one.
portable::Loop<2> LoopBeside(const engine::TensorDesc& y, const engine::TensorDesc& x,
                             int64_t axis) {
  engine::Shape order = portable::MemoryOrder(y);
  order.erase(std::ranges::find(order, axis));
  return portable::MakeLoop<2>({y, x}, order);
}

}  // namespace

bool SuitsSoftmaxColumns(const engine::PrepareContext& context) {
  const engine::TensorDesc& x = context.input(0);
  const int64_t axis = context.node().Int("axis");
  if (x.dtype != kFloat32 || !x.DenseOrder()) return false;
  const auto beside = LoopBeside(x, x, axis).axes[0];
  if (beside.strides[1] == 1) return beside.extent >= kFewestSoftmaxColumns;
  return x.shape[axis] <= kMostTransposed && beside.extent >= kLineFloats;
}

engine::KernelOr PrepareSoftmaxColumns(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc x = context.input(0);
  const int64_t axis = context.node().Int("axis");
  context.SetOutputOrder(0, portable::MemoryOrder(x));
  context.AllowInPlace(0);
  const portable::Loop<2> beside = LoopBeside(context.output(0), x, axis);
  const int64_t count = x.shape[axis];
  const int64_t stride = x.strides[axis];
  const auto softmax = context.node().op == "LogSoftmax" ? simd::AcrossColumns().log_softmax
                                                         : simd::AcrossColumns().softmax;
  const auto transpose = simd::Tiles().transpose;
  const Partition partition(beside.size, 1 + 0.7 * static_cast<double>(count), threads,
                            kLineFloats);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      ForEachRow(beside, chunk.begin, chunk.end, [&](const auto& first, int64_t columns) {
        const float* const from = args.input<float>(0) + first.of[1];
        float* const to = args.output<float>(0) + first.of[0];
        if (beside.axes[0].strides[1] == 1)
          return softmax({from, count, stride, columns}, to, stride);
        std::array<float, kMostTransposed * kSoftmaxBlock> turned;
        for (int64_t i = 0; i < columns; i += kSoftmaxBlock) {
          const int64_t some = std::min(kSoftmaxBlock, columns - i);
          transpose(from + i * count, count, count, some, turned.data(), kSoftmaxBlock);
          softmax({turned.data(), count, kSoftmaxBlock, some}, turned.data(), kSoftmaxBlock);
          transpose(turned.data(), kSoftmaxBlock, some, count, to + i * count, count);
        }
      });
    });
  });
}

}  // namespace braid::cpu
