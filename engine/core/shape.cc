#include "engine/core/shape.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"

namespace braid::engine {

absl::StatusOr<int64_t> CheckedBytes(DType dtype, std::span<const int64_t> shape) {
  if (DTypeSize(dtype) == 0) return Invalid(static_cast<int>(dtype), " is not an element type");
  if (shape.size() > kMaxRank) {
    return Invalid("rank ", shape.size(), " is above the limit of ", kMaxRank);
  }
  // Zero extents are left out of the product, since the strides of an empty tensor must fit too.
  int64_t bytes = DTypeSize(dtype);
  bool empty = false;
  for (int64_t extent : shape) {
    if (extent < 0) return Invalid("shape ", ShapeToString(shape), " has a negative extent");
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxTensorBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(DTypeName(dtype), " ", ShapeToString(shape),
                                                       " is above the limit of 16 TiB a tensor"));
    }
  }
  return empty ? 0 : bytes;
}

int64_t ElementCount(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string ShapeToString(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

Shape RowMajorOrder(int rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Shape ChannelsLastOrder(int rank) {
  Shape order = RowMajorOrder(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

TensorDesc TensorDesc::RowMajor(DType dtype, const Shape& shape) {
  return Dense(dtype, shape, RowMajorOrder(static_cast<int>(shape.size())));
}

TensorDesc TensorDesc::Dense(DType dtype, const Shape& shape, std::span<const int64_t> order) {
  TensorDesc desc{dtype, shape, Shape(shape.size())};
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    desc.strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return desc;
}

bool TensorDesc::IsDense(std::span<const int64_t> order) const {
  if (size() == 0) return true;
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    if (shape[order[i]] != 1 && strides[order[i]] != stride) return false;
    stride *= shape[order[i]];
  }
  return true;
}

bool TensorDesc::IsRowMajor() const { return IsDense(RowMajorOrder(rank())); }

std::optional<Shape> TensorDesc::DenseOrder() const {
  Shape order = RowMajorOrder(rank());
  if (IsDense(order)) return order;
  if (Shape channels_last = ChannelsLastOrder(rank()); IsDense(channels_last)) return channels_last;
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    return strides[a] != strides[b] ? strides[a] > strides[b] : a < b;
  });
  if (IsDense(order)) return order;
  return std::nullopt;
}

TensorDesc TensorDesc::BroadcastTo(const Shape& target) const {
  TensorDesc wide{dtype, target, Shape(target.size(), 0)};
  const size_t added = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) wide.strides[added + axis] = strides[axis];
  }
  return wide;
}

std::optional<TensorDesc> TensorDesc::Reshaped(const Shape& target) const {
  TensorDesc result = RowMajor(dtype, target);
  if (IsRowMajor()) return result;
  // From the innermost axis outward, cut target axes from a run of evenly spaced elements. The run
  // grows by a source axis whenever the next target extent does not divide it.
  int source = rank();
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t axis = target.size(); axis-- > 0;) {
    while (run % target[axis] != 0) {
      --source;
      if (shape[source] == 1) continue;
      if (run == 1) {
        stride = strides[source];
      } else if (strides[source] != stride * run) {
        return std::nullopt;
      }
      run *= shape[source];
    }
    result.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return result;
}

TensorDesc::Span TensorDesc::ByteSpan() const {
  if (size() == 0) return {};
  const int64_t element = DTypeSize(dtype);
  Span span{0, element};
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t reach = (shape[axis] - 1) * strides[axis] * element;
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

bool TensorDesc::SameLayout(const TensorDesc& other) const {
  if (DTypeSize(dtype) != DTypeSize(other.dtype) || shape != other.shape) return false;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

}  // namespace braid::engine
