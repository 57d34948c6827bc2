// AppendToCache, a token's row at a time. The generic kernel takes rows that are not contiguous.

#include <cstring>

#include "kernels/cpu/element.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/generic/decoding.h"

namespace braid::cpu {

engine::KernelOr PrepareAppendToCache(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc past = context.input(0);
  const engine::TensorDesc added = context.input(1);
  const engine::TensorDesc y = context.output(0);
  for (const engine::TensorDesc* desc : {&past, &added, &y}) {
    if (desc->size() > 0 && desc->strides[3] != 1) return PrepareGeneric(context, threads);
  }
  const generic::Append append = generic::DescribeAppend(context);
  const int64_t start_stride = context.input(2).strides[0];
  const int64_t element = DTypeSize(y.dtype);
  const int64_t row_bytes = y.shape[3] * element;
  const int64_t rows = append.in_place ? append.tokens : y.shape[2];
  const Partition partition(y.shape[0] * y.shape[1],
                            static_cast<double>(rows) * (3 + 0.08 * static_cast<double>(row_bytes)),
                            threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t sequence = item / y.shape[1];
        const int64_t head = item % y.shape[1];
        const auto offset = [&](const engine::TensorDesc& desc, int64_t place) {
          return element *
                 (sequence * desc.strides[0] + head * desc.strides[1] + place * desc.strides[2]);
        };
        const auto row = [&](int64_t place) { return args.output(0) + offset(y, place); };
        const int64_t start = Load<int64_t>(args.input(2), sequence * start_stride);
        int64_t place = append.in_place ? start : 0;
        if (append.Allows(start)) {
          for (; place < start; ++place) {
            std::memcpy(row(place), args.input(0) + offset(past, place), row_bytes);
          }
          for (; place < start + append.tokens; ++place) {
            std::memcpy(row(place), args.input(1) + offset(added, place - start), row_bytes);
          }
        } else {
          args.faults.Report(engine::Fault::kIndexOutOfRange);
          if (append.in_place) continue;
        }
        for (; place < (append.in_place ? append.total : y.shape[2]); ++place) {
          std::memset(row(place), 0, row_bytes);
        }
      }
    });
  });
}

}  // namespace braid::cpu
