// Concrete shapes, and how a tensor's elements lie in memory.

#ifndef BRAID_ENGINE_CORE_SHAPE_H_
#define BRAID_ENGINE_CORE_SHAPE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "engine/core/dtype.h"
#include "engine/core/status.h"

namespace braid::engine {

inline constexpr int kMaxRank = 32;
// Far above any memory, and low enough that sums of sizes cannot overflow.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 44;

// Extents, strides or axes.
using Shape = absl::InlinedVector<int64_t, 6>;

inline Shape ToShape(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }

// The size in bytes, or why there can be no such tensor.
absl::StatusOr<int64_t> CheckedBytes(DType dtype, std::span<const int64_t> shape);

// For a shape that CheckedBytes accepts.
int64_t ElementCount(std::span<const int64_t> shape);

// Such as "[1, 128]".
std::string ShapeToString(std::span<const int64_t> shape);

// An order lists the axes from the outermost in memory to the innermost.
Shape RowMajorOrder(int rank);
// Axis 1 innermost: NHWC memory for an NCHW shape.
Shape ChannelsLastOrder(int rank);

// The layout of a tensor. Strides count elements, and may be zero (a broadcast) or negative (a
// reversed slice). The stride of an axis of extent 1 means nothing and may be anything.
struct TensorDesc {
  DType dtype = kFloat32;
  Shape shape;
  Shape strides;

  static TensorDesc RowMajor(DType dtype, const Shape& shape);
  static TensorDesc Dense(DType dtype, const Shape& shape, std::span<const int64_t> order);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return ElementCount(shape); }
  int64_t bytes() const { return size() * DTypeSize(dtype); }

  // Whether the elements fill one block, with no gap or repeat, in that order.
  bool IsDense(std::span<const int64_t> order) const;
  bool IsRowMajor() const;
  // The order in which the elements are dense, if there is one. Row-major wins a tie, and
  // channels-last comes next.
  std::optional<Shape> DenseOrder() const;

  // The same elements seen under a shape that this one broadcasts to.
  TensorDesc BroadcastTo(const Shape& target) const;
  // The same elements, in row-major sequence, under another shape, if strides can express that.
  std::optional<TensorDesc> Reshaped(const Shape& target) const;

  // The bytes that the elements span, relative to the first element.
  struct Span {
    int64_t begin = 0;
    int64_t end = 0;
  };
  Span ByteSpan() const;

  // Whether both put every element in the same bytes.
  bool SameLayout(const TensorDesc& other) const;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_SHAPE_H_
