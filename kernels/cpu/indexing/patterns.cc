// Range, OneHot and Trilu, whose elements follow from their positions.

#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/cpu/element.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/indexing/lookup.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/short_copy.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

constexpr double kWrittenByteNs = 0.04;

template <class T>
engine::KernelOr PrepareRangeOf(engine::PrepareContext& context, int threads) {
  using Wide = SumType<T>;
  const Wide start = Load<T>(static_cast<const std::byte*>(context.constant(0).data()), 0);
  const Wide delta = Load<T>(static_cast<const std::byte*>(context.constant(2).data()), 0);
  for (int index : {0, 1, 2}) context.IgnoreInput(index);
  const Partition partition(context.output(0).size(), 0.6, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      std::byte* const y = args.output(0);
      const Wide first = start;
      const Wide step = delta;
      for (int64_t i = chunk.begin, end = chunk.end; i < end; ++i) {
        const Wide distance = portable::Mul{}(static_cast<Wide>(i), step);
        Store<T>(portable::Add{}(first, distance), y, i);
      }
    });
  });
}

}  // namespace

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

bool SupportsOneHot(const engine::Graph& graph, const engine::Node& node) {
  const engine::Facts& depth = graph.facts(node.inputs[1]);
  return engine::IsIndex(graph.facts(node.inputs[0]).dtype) && graph.IsConstant(node.inputs[1]) &&
         (engine::IsIndex(depth.dtype) || depth.dtype == kFloat32);
}

// An item is a row of the result along the axes after the depth. Each thread fills its rows, and
// then sets the elements that fall in them.
engine::KernelOr PrepareOneHot(engine::PrepareContext& context, int threads) {
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  context.IgnoreInput(1);
  const engine::TensorDesc& y = context.output(0);
  const int64_t axis = context.node().Int("axis");
  const int64_t depth = y.shape[axis];
  const int64_t inner = engine::ElementCount(std::span(y.shape).subspan(axis + 1));
  const int64_t size = DTypeSize(y.dtype);
  const int64_t on_offset = context.input(2).strides[0] * size;
  const DType index_type = context.input(0).dtype;
  const Partition partition(y.size() / inner,
                            static_cast<double>(inner) * (kWrittenByteNs * size + 2.0 / depth),
                            threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    const Filler off(args.input(2), size);
    partition.Run(device, [&](const Chunk& chunk) {
      std::byte* const result = args.output(0);
      off.Fill(result + chunk.begin * inner * size, (chunk.end - chunk.begin) * inner * size);
      for (int64_t outer = chunk.begin / depth; outer * depth < chunk.end; ++outer) {
        for (int64_t i = 0; i < inner; ++i) {
          const int64_t index = LoadIndex(index_type, args.input(0), outer * inner + i);
          if (index < -depth || index >= depth) continue;
          const int64_t row = outer * depth + (index < 0 ? index + depth : index);
          if (row < chunk.begin || row >= chunk.end) continue;
          CopyBytes(args.input(2) + on_offset, size, result + (row * inner + i) * size);
        }
      }
    });
  });
}

engine::KernelOr PrepareTrilu(engine::PrepareContext& context, int threads) {
  if (context.input(0).strides.back() != 1) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  context.AllowInPlace(0);
  const engine::TensorDesc& y = context.output(0);
  const int64_t rows = y.shape[y.rank() - 2];
  const int64_t columns = y.shape.back();
  const int64_t size = DTypeSize(y.dtype);
  // Over the rows of the result and the input, and their numbers.
  const engine::TensorDesc numbers{kInt64, {rows, columns}, {1, 0}};
  const auto loop =
      portable::MakeLoop<3>({y, context.input(0), numbers}, engine::RowMajorOrder(y.rank() - 1));
  const bool upper = context.node().Int("upper") != 0;
  const bool has_k = context.node().HasInput(1);
  const DType k_type = has_k ? context.input(1).dtype : kInt64;
  const Partition partition(loop.size, 8 + kWrittenByteNs * columns * size, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    const int64_t k = has_k ? std::clamp(LoadIndex(k_type, args.input(1), 0), -rows, columns) : 0;
    const std::byte zero{0};
    const Filler zeros(&zero, 1);
    partition.Run(device, [&](const Chunk& chunk) {
      ForEach(loop, chunk.begin, chunk.end, [&](const portable::Offsets<3>& at) {
        std::byte* const to = args.output(0) + at.of[0] * size;
        const std::byte* const from = args.input(0) + at.of[1] * size;
        const int64_t left = std::clamp<int64_t>(at.of[2] + k + (upper ? 0 : 1), 0, columns) * size;
        const int64_t right = columns * size - left;
        if (upper) {
          zeros.Fill(to, left);
          if (from != to) CopyBytes(from + left, right, to + left);
        } else {
          if (from != to) CopyBytes(from, left, to);
          zeros.Fill(to + left, right);
        }
      });
    });
  });
}

}  // namespace braid::cpu
