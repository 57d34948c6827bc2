#include "kernels/portable/matmul.h"

#include <algorithm>

namespace braid::portable {
namespace {

using engine::TensorDesc;

// Inserts an axis of extent 1, with `following` axes after it.
void InsertAxis(TensorDesc& desc, int following) {
  desc.shape.insert(desc.shape.end() - following, 1);
  desc.strides.insert(desc.strides.end() - following, 0);
}

// Takes the last two axes off, leaving the batch.
Matrix PopMatrix(TensorDesc& desc) {
  const int row = desc.rank() - 2;
  const Matrix matrix{desc.shape[row], desc.shape[row + 1], desc.strides[row],
                      desc.strides[row + 1]};
  desc.shape.resize(row);
  desc.strides.resize(row);
  return matrix;
}

// A batch axis that keeps b, and carries on where the rows of a and c end, is only more rows.
bool FoldIntoRows(const Loop<3>::Axis& axis, MatMulLowering& product) {
  if (axis.strides[MatMulLowering::kB] != 0) return false;
  Matrix a = product.a;
  Matrix c = product.c;
  const auto extend = [&](Matrix& matrix, int64_t stride) {
    if (matrix.rows == 1) matrix.row_stride = stride;
    const bool continues = stride == matrix.rows * matrix.row_stride;
    matrix.rows *= axis.extent;
    return continues;
  };
  if (!extend(a, axis.strides[MatMulLowering::kA]) ||
      !extend(c, axis.strides[MatMulLowering::kC])) {
    return false;
  }
  // Fewer products are not worth a copy.
  if ((product.a.Blas() && !a.Blas()) || (product.c.Blas() && !c.Blas())) return false;
  product.a = a;
  product.c = c;
  return true;
}

}  // namespace

std::optional<BlasLayout> Matrix::Blas() const {
  const int64_t row_length = std::max<int64_t>(columns, 1);
  if (rows == 0 || columns == 0) return BlasLayout{false, row_length};
  if (columns == 1 || column_stride == 1) {
    if (rows == 1) return BlasLayout{false, row_length};
    if (row_stride >= columns) return BlasLayout{false, row_stride};
  }
  if ((rows == 1 || row_stride == 1) && column_stride >= rows)
    return BlasLayout{true, column_stride};
  return std::nullopt;
}

MatMulLowering LowerMatMul(const TensorDesc& a, const TensorDesc& b, const TensorDesc& c) {
  TensorDesc left = a;
  TensorDesc right = b;
  TensorDesc result = c;
  if (b.rank() == 1) {
    InsertAxis(right, 0);
    InsertAxis(result, 0);
  }
  if (a.rank() == 1) {
    InsertAxis(left, 1);
    InsertAxis(result, 1);
  }
  MatMulLowering product{PopMatrix(left), PopMatrix(right), PopMatrix(result), {}};
  left = left.BroadcastTo(result.shape);
  right = right.BroadcastTo(result.shape);
  for (int i = result.rank(); i-- > 0;) {
    const Loop<3>::Axis axis{result.shape[i],
                             {left.strides[i], right.strides[i], result.strides[i]}};
    if (axis.extent != 1 && !FoldIntoRows(axis, product)) product.batch.AddOuter(axis);
  }
  return product;
}

}  // namespace braid::portable
