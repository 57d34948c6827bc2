// Gather and Range: the operators that work with positions.

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;

// The operands of the loop, which runs over the row-major result.
constexpr int kResult = 0;
constexpr int kTable = 1;  // Where index 0 would lead.
constexpr int kIndices = 2;

struct Gathering {
  portable::Loop<3> loop;
  bool wide_indices = false;
  int64_t choices = 0;  // The extent and stride of the axis that is indexed.
  int64_t choice_stride = 0;
};

template <class Bits>
void GatherChunk(const Gathering& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const int64_t table_stride = plan.loop.axes[0].strides[kTable];
  const int64_t index_stride = plan.loop.axes[0].strides[kIndices];
  ForEachRow(plan.loop, chunk.begin, chunk.end, [&](const auto& offsets, int64_t count) {
    // Either one index serves the whole row, or each element has its own.
    const int64_t run = index_stride == 0 ? count : 1;
    for (int64_t i = 0; i < count; i += run) {
      const int64_t position = offsets.of[kIndices] + i * index_stride;
      const int64_t index = plan.wide_indices ? Load<int64_t>(args.input(1), position)
                                              : Load<int32_t>(args.input(1), position);
      Bits* target = args.output<Bits>(0) + offsets.of[kResult] + i;
      if (index < -plan.choices || index >= plan.choices) {
        args.faults.Report(engine::Fault::kIndexOutOfRange);
        std::fill_n(target, run, Bits{0});
        continue;
      }
      const Bits* source = args.input<Bits>(0) + offsets.of[kTable] + i * table_stride +
                           (index < 0 ? index + plan.choices : index) * plan.choice_stride;
      if (run > 1 && table_stride == 1) {
        std::memcpy(target, source, run * sizeof(Bits));
      } else {
        for (int64_t j = 0; j < run; ++j) target[j] = source[j * table_stride];
      }
    }
  });
}

template <class T>
engine::KernelOr PrepareRangeOf(engine::PrepareContext& context, int threads) {
  using Wide = SumType<T>;
  const Wide start = Load<T>(static_cast<const std::byte*>(context.constant(0).data()), 0);
  const Wide delta = Load<T>(static_cast<const std::byte*>(context.constant(2).data()), 0);
  for (int index : {0, 1, 2}) context.IgnoreInput(index);
  const Partition partition(context.output(0).size(), 1, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const Wide distance = portable::Mul{}(static_cast<Wide>(i), delta);
        Store<T>(portable::Add{}(start, distance), args.output(0), i);
      }
    });
  });
}

}  // namespace

engine::KernelOr PrepareGather(engine::PrepareContext& context, int threads) {
  if (CanGatherColumns(context)) return PrepareGatherColumns(context, threads);
  const TensorDesc& table = context.input(0);
  const TensorDesc& indices = context.input(1);
  const TensorDesc& result = context.output(0);
  const int axis = static_cast<int>(context.node().Int("axis"));

  // Both inputs, seen under the result's shape.
  TensorDesc wide_table{table.dtype, result.shape, table.strides};
  wide_table.strides.insert(wide_table.strides.erase(wide_table.strides.begin() + axis),
                            indices.rank(), 0);
  TensorDesc wide_indices{indices.dtype, result.shape, engine::Shape(result.rank(), 0)};
  std::ranges::copy(indices.strides, wide_indices.strides.begin() + axis);

  const Gathering plan{.loop = portable::MakeLoop<3>({result, wide_table, wide_indices}),
                       .wide_indices = indices.dtype == kInt64,
                       .choices = table.shape[axis],
                       .choice_stride = table.strides[axis]};
  const auto gather = VisitBits(
      table.dtype, []<class Bits>(std::type_identity<Bits>) { return &GatherChunk<Bits>; });
  const bool whole_rows = plan.loop.axes[0].strides[kIndices] == 0;
  const Partition partition(plan.loop.size, whole_rows ? 0.3 : 2, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { gather(plan, args, chunk); });
  });
}

engine::KernelOr PrepareRange(engine::PrepareContext& context, int threads) {
  switch (const DType dtype = context.output(0).dtype) {
    case kFloat16:
      return PrepareRangeOf<Float16>(context, threads);
    case kBFloat16:
      return PrepareRangeOf<BFloat16>(context, threads);
    case kFloat32:
      return PrepareRangeOf<float>(context, threads);
    case kFloat64:
      return PrepareRangeOf<double>(context, threads);
    case kInt16:
      return PrepareRangeOf<int16_t>(context, threads);
    case kInt32:
      return PrepareRangeOf<int32_t>(context, threads);
    case kInt64:
      return PrepareRangeOf<int64_t>(context, threads);
    default:
      return engine::Unsupported("Range is not defined on ", DTypeName(dtype));
  }
}

}  // namespace braid::cpu
