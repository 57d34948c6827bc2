// A Gather of whole columns from weights that a matmul has packed.

#ifndef BRAID_KERNELS_CPU_COLUMN_COPIES_H_
#define BRAID_KERNELS_CPU_COLUMN_COPIES_H_

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"

namespace braid::cpu {

// The order of the result in which each column of a matrix lies in one piece.
inline engine::Shape DepthLastOrder(int rank) {
  engine::Shape order = engine::RowMajorOrder(rank);
  std::rotate(order.begin(), order.begin() + 1, order.end());
  return order;
}

// For each index, `copy(packed, column, to)` writes `bytes` of the result.
template <class Copy>
engine::KernelOr PrepareColumnCopies(engine::PrepareContext& context, int threads, int64_t columns,
                                     int64_t bytes, Copy copy) {
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
  const bool has_wide_indices = context.input(1).dtype == kInt64;
  const Partition partition(context.input(1).size(), 0.5 * static_cast<double>(bytes), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        std::byte* const to = args.output(0) + i * bytes;
        const int64_t column =
            has_wide_indices ? Load<int64_t>(args.input(1), i) : Load<int32_t>(args.input(1), i);
        if (column < -columns || column >= columns) {
          args.faults.Report(engine::Fault::kIndexOutOfRange);
          std::memset(to, 0, bytes);
          continue;
        }
        copy(args.input(0), column < 0 ? column + columns : column, to);
      }
    });
  });
}

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_COLUMN_COPIES_H_
