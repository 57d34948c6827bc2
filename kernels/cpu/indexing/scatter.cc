// ScatterElements and ScatterND. All the updates of an element are applied by one thread, in their
// order. Where one index serves a row, the row is updated as a whole.

#include <algorithm>
#include <string>
#include <type_traits>
#include <utility>

#include "kernels/cpu/copy.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/indexing/lookup.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/short_copy.h"
#include "kernels/cpu/simd/totals.h"
#include "kernels/generic/indexing.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::Shape;
using engine::TensorDesc;
using ScatterLoop = portable::Loop<3>;

enum ScatterCounter : int { kTarget, kTuple, kUpdate };

// Updates whose indices have been read.
struct UpdateBatch {
  static constexpr int64_t kRoom = 256;

  std::byte* result;
  const std::byte* updates;
  ScatterLoop::Axis row;
  simd::TotalFunctions::Combine combine;  // For contiguous rows, if it is not null.
  int64_t targets[kRoom];
  int64_t sources[kRoom];
};

using UpdateFunction = void (*)(const UpdateBatch& batch, int64_t count);

struct Scattering {
  ScatterLoop loop;
  generic::Lookup lookup;
  UpdateFunction apply = nullptr;
  simd::TotalFunctions::Combine combine = nullptr;
  bool has_rows = false;
  // Threads share this axis of the loop. With none, each reads all the indices, and takes those
  // that lead into its share of the `reach`.
  int shared_axis = -1;
  int64_t shares = 1;
  int64_t reach = 1;
};

struct Replace {
  template <class T>
  T operator()(T /*held*/, T offered) const {
    return offered;
  }
};

// A NaN wins, and of equal elements the one that is there stays.
template <bool kLargest>
struct KeepExtreme {
  template <class T>
  T operator()(T held, T offered) const {
    return (kLargest ? offered > held : offered < held) || portable::IsNan(offered) ? offered
                                                                                    : held;
  }
};

template <class T, class Op>
void ApplyUpdates(const UpdateBatch& batch, int64_t count) {
  constexpr int64_t kLookahead = 4;
  T* const result = reinterpret_cast<T*>(batch.result);
  const T* const updates = reinterpret_cast<const T*>(batch.updates);
  const ScatterLoop::Axis row = batch.row;
  if (row.extent == 1) {
    for (int64_t i = 0; i < count; ++i) {
      T& held = result[batch.targets[i]];
      held = Op{}(held, updates[batch.sources[i]]);
    }
    return;
  }
  const bool is_contiguous = row.strides[kTarget] == 1 && row.strides[kUpdate] == 1;
  const int64_t bytes = row.extent * int64_t{sizeof(T)};
  for (int64_t i = 0; i < count; ++i) {
    T* const to = result + batch.targets[i];
    const T* const from = updates + batch.sources[i];
    if (is_contiguous && i + kLookahead < count) {
      PrefetchRow(result + batch.targets[i + kLookahead], bytes);
    }
    if (is_contiguous && std::is_same_v<Op, Replace>) {
      CopyBytes(reinterpret_cast<const std::byte*>(from), bytes, reinterpret_cast<std::byte*>(to));
    } else if (is_contiguous && batch.combine != nullptr) {
      batch.combine(reinterpret_cast<const float*>(from), reinterpret_cast<float*>(to), row.extent);
    } else {
      for (int64_t j = 0; j < row.extent; ++j) {
        T& held = to[j * row.strides[kTarget]];
        held = Op{}(held, from[j * row.strides[kUpdate]]);
      }
    }
  }
}

template <class T>
UpdateFunction FindReduction(const std::string& reduction) {
  if (reduction == "add") return ApplyUpdates<T, portable::Add>;
  if (reduction == "mul") return ApplyUpdates<T, portable::Mul>;
  return reduction == "max" ? ApplyUpdates<T, KeepExtreme<true>>
                            : ApplyUpdates<T, KeepExtreme<false>>;
}

// Null for a reduction of a rare type.
UpdateFunction FindUpdate(const std::string& reduction, DType dtype) {
  if (reduction == "none") {
    return VisitBits(
        dtype, []<class Bits>(std::type_identity<Bits>) { return &ApplyUpdates<Bits, Replace>; });
  }
  if (dtype == kFloat32) return FindReduction<float>(reduction);
  if (dtype == kFloat64) return FindReduction<double>(reduction);
  if (dtype == kInt32) return FindReduction<int32_t>(reduction);
  return dtype == kInt64 ? FindReduction<int64_t>(reduction) : nullptr;
}

simd::TotalFunctions::Combine FindCombine(const std::string& reduction) {
  const simd::TotalFunctions& totals = simd::Totals();
  if (reduction == "add") return totals.add;
  if (reduction == "mul") return totals.multiply;
  return reduction == "max" ? totals.raise : reduction == "min" ? totals.lower : nullptr;
}

template <class Reader>
void ScatterChunk(const Scattering& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  UpdateBatch batch;  // NOLINT(*-member-init): its lists are filled as far as they are read.
  batch.result = args.output(0);
  batch.updates = args.input(2);
  batch.combine = plan.combine;
  ScatterLoop loop;
  portable::Offsets<3> first;
  for (int i = 0; i < plan.loop.rank; ++i) {
    ScatterLoop::Axis axis = plan.loop.axes[i];
    if (i == plan.shared_axis) {
      axis.extent = chunk.end - chunk.begin;
      for (int counter : {kTarget, kTuple, kUpdate})
        first.of[counter] = chunk.begin * axis.strides[counter];
    }
    if (i == 0 && plan.has_rows) {
      batch.row = axis;
    } else {
      loop.AddOuter(axis);
    }
  }
  const bool owns_all = plan.shared_axis >= 0;
  const uint64_t low = owns_all ? 0 : plan.reach * chunk.begin / plan.shares;
  const uint64_t owned = (owns_all ? plan.reach : plan.reach * chunk.end / plan.shares) - low;

  const Reader reader(plan.lookup, args);
  const ScatterLoop::Axis inner = loop.axes[0];
  int64_t filled = 0;
  ForEachRow(loop, 0, loop.size, [&](const portable::Offsets<3>& at, int64_t count) {
    int64_t target = first.of[kTarget] + at.of[kTarget];
    int64_t tuple = first.of[kTuple] + at.of[kTuple];
    int64_t update = first.of[kUpdate] + at.of[kUpdate];
    int64_t next = filled;
    for (; count > 0; --count) {
      if (int64_t offset = 0; reader.Find(tuple, offset)) [[likely]] {
        batch.targets[next] = target + offset;
        batch.sources[next] = update;
        next += static_cast<int64_t>(offset - low < owned);
        if (next == UpdateBatch::kRoom) plan.apply(batch, std::exchange(next, 0));
      }
      target += inner.strides[kTarget];
      tuple += inner.strides[kTuple];
      update += inner.strides[kUpdate];
    }
    filled = next;
  });
  plan.apply(batch, filled);
}

// The outermost axis along which no updates meet, and whose shares are even and far enough apart.
int FindSharedAxis(const ScatterLoop& loop, int64_t size, int threads) {
  constexpr int64_t kLeastShareBytes = 1024;
  for (int i = loop.rank; i-- > 0;) {
    const ScatterLoop::Axis& axis = loop.axes[i];
    const bool is_even = SharesEvenly(axis.extent, threads) || axis.extent >= 2 * threads;
    const int64_t share_bytes = axis.extent / threads * axis.strides[kTarget] * size;
    if (is_even && share_bytes >= kLeastShareBytes) return i;
  }
  return -1;
}

}  // namespace

engine::KernelOr PrepareScatter(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const TensorDesc& x = context.input(0);
  const TensorDesc& indices = context.input(1);
  const TensorDesc& updates = context.input(2);
  const std::string& reduction = node.String("reduction");
  Scattering plan{.apply = FindUpdate(reduction, x.dtype)};
  if (plan.apply == nullptr) return PrepareGeneric(context, threads);

  // The result lies as the data does. If that is a broadcast, it can lie as the updates do.
  const bool by_tuples = node.op == "ScatterND";
  const TensorDesc& model = by_tuples || x.DenseOrder() || updates.size() == 0 ? x : updates;
  Shape order = portable::ElementwiseOrder(model.shape, {&model, 1});
  context.SetOutputOrder(0, order);
  context.AllowInPlace(0);
  const TensorDesc& y = context.output(0);
  if (by_tuples) {
    // The tuples go in their own order, and the axes of a slice in the result's.
    const int64_t length = indices.shape.back();
    Shape axes = engine::RowMajorOrder(indices.rank() - 1);
    for (int64_t axis : order) {
      if (axis >= length) axes.push_back(axis - length + indices.rank() - 1);
    }
    order = axes;
  }
  const generic::Indexing indexing = generic::DescribeIndexing(node, y, indices);
  plan.lookup = indexing.lookup;
  plan.loop =
      portable::MakeLoop<3>({TensorDesc{y.dtype, updates.shape, indexing.data_strides},
                             TensorDesc{kInt64, updates.shape, indexing.index_strides}, updates},
                            order);
  for (int i = 0; i < plan.lookup.length; ++i) {
    plan.reach += (plan.lookup.extents[i] - 1) * plan.lookup.strides[i];
  }
  const int64_t size = DTypeSize(y.dtype);
  const ScatterLoop::Axis& inner = plan.loop.axes[0];
  plan.has_rows = inner.strides[kTuple] == 0 && inner.strides[kTarget] != 0;
  const int64_t row_bytes = plan.has_rows && inner.extent > 0 ? inner.extent * size : size;
  if (y.dtype == kFloat32 && row_bytes >= 32) plan.combine = FindCombine(reduction);
  plan.shared_axis = FindSharedAxis(plan.loop, size, threads);
  // Each further share reads the indices again, which only longer rows pay for.
  plan.shares = plan.shared_axis >= 0 ? plan.loop.axes[plan.shared_axis].extent
                                      : std::clamp<int64_t>(row_bytes / 16, 1, threads);
  const double total_ns = static_cast<double>(updates.bytes()) * (0.08 + 2.0 / row_bytes);
  const Partition partition(plan.shares,
                            total_ns / static_cast<double>(std::max<int64_t>(plan.shares, 1)),
                            threads, plan.shared_axis == 0 ? 4 * kLineFloats : 1);
  const auto scatter = VisitIndexReader(
      plan.lookup, indices.dtype,
      []<class Reader>(std::type_identity<Reader>) { return &ScatterChunk<Reader>; });
  const Copier copier(x, y, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    if (args.input(0) != args.output(0)) copier.Run(device, args.input(0), args.output(0));
    if (plan.loop.size == 0) return;
    partition.Run(device, [&](const Chunk& chunk) { scatter(plan, args, chunk); });
  });
}

}  // namespace braid::cpu
