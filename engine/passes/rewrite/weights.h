// Large constants in other forms. Each result takes memory only while it is read, as to be packed.

#ifndef BRAID_ENGINE_PASSES_REWRITE_WEIGHTS_H_
#define BRAID_ENGINE_PASSES_REWRITE_WEIGHTS_H_

#include <cstdint>
#include <vector>

#include "braid/tensor.h"
#include "engine/core/shape.h"
#include "engine/ops/schema.h"

namespace braid::engine {

// Of a row-major matrix.
Tensor TransposedMatrix(const Tensor& matrix);
// A row-major copy of a view of a tensor.
Tensor ViewedTensor(const Tensor& tensor, const View& view);
// The slices at these positions of an axis, which must exist, under a shape of that size.
Tensor GatheredTensor(const Tensor& tensor, int64_t axis, const Shape& indices, const Shape& shape);
// Tensors of one type, none of them empty, concatenated along an axis.
Tensor JoinedTensor(const std::vector<Tensor>& parts, int64_t axis);

// The operands of a FusedMatMulNBits.
struct BlockWeights {
  int64_t depth = 0;
  int64_t bits = 0;
  int64_t block_size = 0;
  Tensor b;
  Tensor scales;
  Tensor zeros = {};  // It may have no value.
};

// Integers of 2, 4 or 8 bits with their parameters, as DequantizeLinear takes them.
struct QuantizedMatrix {
  Tensor values;
  int64_t depth_axis = 0;
  Tensor scale;  // One, one for each column, or a matrix with one for each block of the depth.
  Tensor zero;   // The same, or no value.
  int64_t block_size = 0;  // A multiple of 16, or 0 if a column is one block.
};

BlockWeights ToBlockWeights(const QuantizedMatrix& matrix);

// Rounds a matrix of floats to signed integers with no zero point. The scales have its type. A
// block that is not finite gets NaN for its scale.
QuantizedMatrix QuantizeMatrix(const Tensor& floats, DType type, int64_t block_size);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_WEIGHTS_H_
