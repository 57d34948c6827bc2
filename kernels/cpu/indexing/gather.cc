// Gather, GatherElements and GatherND. Where one index serves a contiguous row, the row is moved
// as a whole.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <optional>
#include <type_traits>

#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/indexing/lookup.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/short_copy.h"
#include "kernels/generic/indexing.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::Shape;
using engine::TensorDesc;

// Longer rows are cut up, so that threads can share a few.
constexpr int64_t kLongestGatheredRow = 16384;
// Rows of a table that is larger than this are fetched kGatherLookahead items ahead.
constexpr int64_t kCachedTableBytes = 1 << 19;
constexpr int64_t kGatherLookahead = 8;

struct Gathering {
  enum Counter : int { kResult, kTable, kIndices };

  // Over the items of the dense result. Strides are in bytes, except those of the indices.
  portable::Loop<3> loop;
  generic::Lookup lookup;
  int64_t item_bytes = 0;
  bool prefetches = false;
};

// kBytes is the size of an item, or 0 for any.
template <class Reader, int64_t kBytes>
void GatherItems(const Gathering& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const auto gather_row = [&](portable::Offsets<3> at, int64_t count) {
    // A store of bytes could change anything that is not a local.
    const Reader reader(plan.lookup, args);
    const int64_t bytes = kBytes > 0 ? kBytes : plan.item_bytes;
    const int64_t table_stride = plan.loop.axes[0].strides[Gathering::kTable];
    const int64_t index_stride = plan.loop.axes[0].strides[Gathering::kIndices];
    const std::byte* const table = args.input(0);
    std::byte* const result = args.output(0);
    const bool prefetches = kBytes == 0 && plan.prefetches;
    std::byte* to = result + at.of[Gathering::kResult];
    int64_t from = at.of[Gathering::kTable];
    int64_t tuple = at.of[Gathering::kIndices];
    if (kBytes > 0 && table_stride == 0 && index_stride == 1) {
      const int64_t done = reader.template PickFromRow<kBytes>(tuple, count, table + from, to);
      count -= done;
      to += done * kBytes;
      tuple += done;
    }
    for (; count > 0; --count, to += bytes, from += table_stride, tuple += index_stride) {
      int64_t offset = 0;
      if (prefetches && count > kGatherLookahead &&
          reader.Find(tuple + kGatherLookahead * index_stride, offset)) {
        PrefetchRow(table + (from + kGatherLookahead * table_stride + offset), bytes);
      }
      if (!reader.Find(tuple, offset)) [[unlikely]] {
        std::memset(to, 0, bytes);
      } else if constexpr (kBytes > 0) {
        std::memcpy(to, table + (from + offset), kBytes);
      } else {
        CopyBytes(table + (from + offset), bytes, to);
      }
    }
  };
  ForEachRow(plan.loop, chunk.begin, chunk.end, gather_row);
}

// An item is an element of a long row.
template <class Reader>
void GatherLongRows(const Gathering& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const Reader reader(plan.lookup, args);
  ForEachRow(plan.loop, chunk.begin, chunk.end, [&](portable::Offsets<3> at, int64_t count) {
    std::byte* const to = args.output(0) + at.of[Gathering::kResult];
    if (int64_t offset = 0; reader.Find(at.of[Gathering::kIndices], offset)) {
      std::memcpy(to, args.input(0) + (at.of[Gathering::kTable] + offset), count * plan.item_bytes);
    } else {
      std::memset(to, 0, count * plan.item_bytes);
    }
  });
}

// Row-major, unless the table is read more closely in its own order, as a channels-last one is.
Shape GatheredOrder(const Shape& shape, const generic::Indexing& indexing) {
  if (const TensorDesc indices{kInt64, shape, indexing.index_strides};
      const std::optional<Shape> order = indices.DenseOrder()) {
    return *order;
  }
  const auto width = [&](int64_t axis) {
    const int64_t stride = indexing.data_strides[axis];
    return std::abs(stride != 0 ? stride : indexing.lookup.strides[0]);
  };
  Shape order = engine::RowMajorOrder(std::ssize(shape));
  Shape moving = order;
  moving.erase(std::ranges::remove(moving, 1, [&](int64_t axis) { return shape[axis]; }).begin(),
               moving.end());
  if (moving.empty() || width(moving.back()) <= 1) return order;
  std::ranges::stable_sort(moving, std::greater(), width);
  for (auto next = moving.begin(); int64_t& axis : order) {
    if (shape[axis] != 1) axis = *next++;
  }
  return order;
}

}  // namespace

engine::KernelOr PrepareGather(engine::PrepareContext& context, int threads) {
  if (CanGatherColumns(context)) return PrepareGatherColumns(context, threads);
  const TensorDesc& table = context.input(0);
  const Shape shape = context.output(0).shape;
  generic::Indexing indexing = generic::DescribeIndexing(context.node(), table, context.input(1));
  const Shape order = GatheredOrder(shape, indexing);
  context.SetOutputOrder(0, order);

  const int64_t size = DTypeSize(table.dtype);
  TensorDesc result = context.output(0);
  for (int64_t& stride : result.strides) stride *= size;
  for (int64_t& stride : indexing.data_strides) stride *= size;
  for (int64_t& stride : indexing.lookup.strides) stride *= size;
  Gathering plan{
      .loop = portable::MakeLoop<3>({result, TensorDesc{table.dtype, shape, indexing.data_strides},
                                     TensorDesc{kInt64, shape, indexing.index_strides}},
                                    order),
      .lookup = indexing.lookup,
      .item_bytes = size};
  const portable::Loop<3>::Axis inner = plan.loop.axes[0];
  const bool has_rows =
      inner.strides[Gathering::kIndices] == 0 && inner.strides[Gathering::kTable] == size;
  const bool has_long_rows = has_rows && inner.extent * size > kLongestGatheredRow;
  if (has_rows && !has_long_rows) {
    plan.loop = plan.loop.Without(0);
    plan.item_bytes *= inner.extent;
  }
  const bool is_cached = table.bytes() <= kCachedTableBytes;
  plan.prefetches = !is_cached && plan.item_bytes >= 32;

  const auto gather = VisitIndexReader(
      plan.lookup, context.input(1).dtype, [&]<class Reader>(std::type_identity<Reader>) {
        if (has_long_rows) return &GatherLongRows<Reader>;
        if (plan.item_bytes == 4) return &GatherItems<Reader, 4>;
        if (plan.item_bytes == 8) return &GatherItems<Reader, 8>;
        return plan.item_bytes == 1 ? &GatherItems<Reader, 1> : &GatherItems<Reader, 0>;
      });
  const double find_ns = has_long_rows ? 0 : (is_cached ? 0.7 : 2) * plan.lookup.length;
  const Partition partition(plan.loop.size, find_ns + 0.05 * static_cast<double>(plan.item_bytes),
                            threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { gather(plan, args, chunk); });
  });
}

}  // namespace braid::cpu
