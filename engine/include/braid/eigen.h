// Tensors as Eigen matrices and the reverse, with no copy. braid.h leaves this header out, since it
// needs Eigen, of version 3.4 or later.

#ifndef BRAID_EIGEN_H_
#define BRAID_EIGEN_H_

#include <Eigen/Core>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {
namespace internal {

template <class T>
constexpr DType DTypeOfScalar() {
  if constexpr (std::is_same_v<T, Eigen::half>) {
    return kFloat16;
  } else if constexpr (std::is_same_v<T, Eigen::bfloat16>) {
    return kBFloat16;
  } else {
    return DTypeOf<T>();
  }
}

}  // namespace internal

template <class T, class Matrix = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic,
                                                Eigen::Dynamic, Eigen::RowMajor>>
using EigenMap = Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>,
                            Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

// A host tensor's elements, which must outlive the map. Its last axis gives the columns, and the
// others together give the rows. With more than two axes it must be row-major. A read-only tensor
// needs a const T.
template <class T>
StatusOr<EigenMap<T>> AsEigen(const Tensor& tensor) {
  const auto refuse = [](const std::string& cause) {
    return Status(StatusCode::kInvalidArgument, "no Eigen map can view a tensor that " + cause);
  };
  constexpr DType kWanted = internal::DTypeOfScalar<std::remove_const_t<T>>();
  if (!tensor.has_value()) return refuse("has no value");
  if (tensor.is_read_only() && !std::is_const_v<T>) return refuse("is read-only as writable");
  if (tensor.dtype() != kWanted) {
    return refuse("holds " + std::string(DTypeName(tensor.dtype())) + " as " +
                  std::string(DTypeName(kWanted)));
  }
  if (!tensor.is_on_host()) return refuse("is on " + tensor.device());
  if (reinterpret_cast<uintptr_t>(tensor.data()) % alignof(T) != 0) return refuse("is not aligned");
  const std::span<const int64_t> shape = tensor.shape();
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
  const int64_t columns = shape.empty() ? 1 : shape.back();
  int64_t row_stride = columns;
  int64_t column_stride = 1;
  if (!tensor.is_row_major()) {
    if (shape.size() > 2) return refuse("has over two axes and is not row-major");
    row_stride = tensor.strides().front();
    column_stride = tensor.strides().back();
    if (row_stride < 0 || column_stride < 0) return refuse("has a negative stride");
  }
  return EigenMap<T>(static_cast<T*>(tensor.data()), rows, columns, {row_stride, column_stride});
}

// A view of a matrix, an array, a map or a block of one, which must outlive every use of the
// handle. A type that is always a vector gives one axis, and any other two.
template <class Derived>
  requires((Derived::Flags & Eigen::DirectAccessBit) != 0)
StatusOr<Tensor> FromEigen(const Eigen::DenseBase<Derived>& dense) {
  const Derived& source = dense.derived();
  constexpr DType kType = internal::DTypeOfScalar<typename Derived::Scalar>();
  if constexpr (Derived::IsVectorAtCompileTime) {
    return Tensor::Borrow(kType, {source.size()}, source.data(), {source.innerStride()});
  } else {
    return Tensor::Borrow(kType, {source.rows(), source.cols()}, source.data(),
                          {source.rowStride(), source.colStride()});
  }
}

// A temporary matrix would be gone before the tensor is used.
template <class Derived>
void FromEigen(Eigen::PlainObjectBase<Derived>&& temporary) = delete;

}  // namespace braid

#endif  // BRAID_EIGEN_H_
