#include "engine/passes/rewrite/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/dtype.h"
#include "engine/core/floats.h"
#include "engine/core/host_tensor.h"
#include "engine/core/reshaped.h"
#include "engine/core/shape.h"
#include "engine/core/visit_type.h"

namespace braid::engine {
namespace {

int64_t BlockCount(int64_t depth, int64_t block_size) {
  return block_size > 0 ? (depth + block_size - 1) / block_size : 1;
}

// By squares, so that both sides stay in the cache.
template <class Bits>
void TransposeElements(const Bits* from, int64_t rows, int64_t columns, Bits* to) {
  constexpr int64_t kSide = 64 / sizeof(Bits);
  for (int64_t left = 0; left < columns; left += kSide) {
    for (int64_t top = 0; top < rows; top += kSide) {
      for (int64_t column = left; column < std::min(left + kSide, columns); ++column) {
        for (int64_t row = top; row < std::min(top + kSide, rows); ++row) {
          to[column * rows + row] = from[row * columns + column];
        }
      }
    }
  }
}

// A scale or a zero point as [columns, blocks], with `shift` added to each element's bits.
Tensor ForEachBlock(const QuantizedMatrix& matrix, const Tensor& given, DType type, int shift) {
  const int64_t columns = matrix.values.shape()[1 - matrix.depth_axis];
  const int64_t blocks = BlockCount(matrix.values.shape()[matrix.depth_axis], matrix.block_size);
  const Tensor source =
      given.shape().size() == 2 && matrix.depth_axis == 0 ? TransposedMatrix(given) : given;
  return DeferTensor(type, Shape{columns, blocks}, [=](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(source));
    VisitBits(type, [&]<class Bits>(std::type_identity<Bits> /*bits*/) {
      const auto* const from = reinterpret_cast<const Bits*>(elements.get());
      const int64_t stride = source.size() == 1 ? 0 : 1;
      for (int64_t i = 0; i < columns * blocks; ++i) {
        reinterpret_cast<Bits*>(target)[i] = static_cast<Bits>(from[i * stride] + shift);
      }
    });
    return absl::OkStatus();
  });
}

// With an even number of levels, the value farthest from 0 takes the lowest, which has no opposite.
void FindScales(const float* block, int64_t rows, int64_t columns, IntegerRange range,
                float* scales) {
  std::vector<float> farthest(columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      const float x = block[row * columns + i];
      if (!(std::abs(x) <= std::abs(farthest[i])) && !std::isnan(farthest[i])) farthest[i] = x;
    }
  }
  for (int64_t i = 0; i < columns; ++i) {
    scales[i] = std::isfinite(farthest[i]) ? farthest[i] / static_cast<float>(range.lowest) : NAN;
  }
}

// Where the value farthest from 0 has an opposite nearly as far, that one is clamped.
void RoundRow(const float* row, const float* scales, int64_t columns, IntegerRange range,
              int8_t* to) {
  // Adding 1.5 * 2^23 rounds to an integer.
  constexpr float kMagic = 12582912;
  for (int64_t i = 0; i < columns; ++i) {
    const float steps = row[i] / scales[i];
    const float clamped = std::min(static_cast<float>(range.highest),
                                   std::max(static_cast<float>(range.lowest), steps));
    to[i] = static_cast<int8_t>(clamped + kMagic - kMagic);
  }
}

}  // namespace

Tensor TransposedMatrix(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const auto fill = [=](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(matrix));
    VisitBits(matrix.dtype(), [&]<class Bits>(std::type_identity<Bits> /*bits*/) {
      TransposeElements(reinterpret_cast<const Bits*>(elements.get()), rows, columns,
                        reinterpret_cast<Bits*>(target));
    });
    return absl::OkStatus();
  };
  return DeferTensor(matrix.dtype(), Shape{columns, rows}, fill, StoredType(matrix));
}

Tensor ViewedTensor(const Tensor& tensor, const View& view) {
  const TensorDesc& desc = view.desc;
  if (desc.IsRowMajor() && desc.size() == tensor.size()) return ReshapeTensor(tensor, desc.shape);
  const auto fill = [=](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(tensor));
    BRAID_ASSIGN_OR_RETURN(
        const Tensor seen,
        FromPublic(Tensor::Borrow(tensor.dtype(), {desc.shape.begin(), desc.shape.end()},
                                  elements.get() + view.offset * DTypeSize(tensor.dtype()),
                                  {desc.strides.begin(), desc.strides.end()})));
    PackElements(seen, target);
    return absl::OkStatus();
  };
  return DeferTensor(tensor.dtype(), desc.shape, fill, StoredType(tensor));
}

Tensor GatheredTensor(const Tensor& tensor, int64_t axis, const Shape& indices,
                      const Shape& shape) {
  const int64_t slice = ElementCount(tensor.shape().subspan(axis + 1)) * DTypeSize(tensor.dtype());
  const auto fill = [=](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(tensor));
    for (int64_t start = 0; start < tensor.bytes(); start += tensor.shape()[axis] * slice) {
      for (const int64_t index : indices) {
        target = std::copy_n(elements.get() + start + index * slice, slice, target);
      }
    }
    return absl::OkStatus();
  };
  return DeferTensor(tensor.dtype(), shape, fill, StoredType(tensor));
}

Tensor JoinedTensor(const std::vector<Tensor>& parts, int64_t axis) {
  Shape shape = ToShape(parts[0].shape());
  const int64_t rows = ElementCount(std::span(shape).first(axis));
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.shape()[axis];
  const int64_t stride = ElementCount(shape) / rows * DTypeSize(parts[0].dtype());
  const auto is_stored_alike = [&](const Tensor& part) {
    return StoredType(part) == StoredType(parts[0]);
  };
  const DType stored =
      std::ranges::all_of(parts, is_stored_alike) ? StoredType(parts[0]) : parts[0].dtype();
  const auto fill = [=](std::byte* to) -> absl::Status {
    for (const Tensor& part : parts) {
      BRAID_ASSIGN_OR_RETURN(const auto from, HoldElements(part));
      const int64_t width = part.bytes() / rows;
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(to + row * stride, from.get() + row * width, width);
      }
      to += width;
    }
    return absl::OkStatus();
  };
  return DeferTensor(parts[0].dtype(), shape, fill, stored);
}

BlockWeights ToBlockWeights(const QuantizedMatrix& matrix) {
  const Tensor by_column = matrix.depth_axis == 0 ? TransposedMatrix(matrix.values) : matrix.values;
  const int64_t columns = by_column.shape()[0];
  const int64_t depth = by_column.shape()[1];
  const int64_t bits = DTypeBits(by_column.dtype());
  const int64_t block_size = matrix.block_size > 0 ? matrix.block_size : BlockCount(depth, 32) * 32;
  const Shape shape = {columns, BlockCount(depth, block_size), block_size * bits / 8};
  const int shift = -RangeOfInteger(by_column.dtype()).value().lowest;
  const auto fill = [=](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(by_column));
    std::memset(target, 0, ElementCount(shape));
    for (int64_t column = 0; column < columns; ++column) {
      const auto* const from = reinterpret_cast<const uint8_t*>(elements.get()) + column * depth;
      auto* const to = reinterpret_cast<uint8_t*>(target) + column * shape[1] * shape[2];
      for (uint64_t k = 0, bit = 0; k < static_cast<uint64_t>(depth); ++k, bit += bits) {
        to[bit / 8] |= static_cast<uint8_t>(static_cast<uint8_t>(from[k] + shift) << bit % 8);
      }
    }
    return absl::OkStatus();
  };
  BlockWeights weights{depth, bits, block_size, DeferTensor(kUInt8, shape, fill),
                       ForEachBlock(matrix, matrix.scale, matrix.scale.dtype(), 0)};
  // Signed integers with no zero point have theirs in the middle, once they are shifted.
  if (matrix.zero.has_value() || shift == 0) {
    const Tensor zero =
        matrix.zero.has_value() ? matrix.zero : *Tensor::FromValues<uint8_t>({}, {0});
    weights.zeros = ForEachBlock(matrix, zero, kUInt8, shift);
  }
  return weights;
}

QuantizedMatrix QuantizeMatrix(const Tensor& floats, DType type, int64_t block_size) {
  const int64_t depth = floats.shape()[0];
  const int64_t columns = floats.shape()[1];
  const int64_t rows = block_size > 0 ? block_size : depth;
  const IntegerRange range = RangeOfInteger(type).value();
  const Tensor wide = floats.dtype() == kFloat32 ? floats : ToFloat32(floats);
  // Shows `use` each block of rows, with its scales as their type holds them.
  const auto for_each_block = [=](const auto& use) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(wide));
    VisitFloatType(floats.dtype(), [&]<class T>(std::type_identity<T> /*type*/) {
      std::vector<float> scales(columns);
      std::vector<T> stored(columns);
      for (int64_t first = 0; first < depth; first += rows) {
        const float* const block = reinterpret_cast<const float*>(elements.get()) + first * columns;
        FindScales(block, std::min(rows, depth - first), columns, range, scales.data());
        for (int64_t i = 0; i < columns; ++i) {
          if constexpr (std::is_arithmetic_v<T>) {
            stored[i] = scales[i];
          } else {
            stored[i] = T::Round(scales[i]);
          }
          scales[i] = static_cast<float>(Widened(stored[i]));
        }
        use(first, block, scales.data(), std::as_bytes(std::span(stored)));
      }
    });
    return absl::OkStatus();
  };
  const auto fill_values = [=](std::byte* target) {
    return for_each_block([&](int64_t first, const float* block, const float* scales,
                              std::span<const std::byte> /*stored*/) {
      for (int64_t row = 0; row < std::min(rows, depth - first); ++row) {
        RoundRow(block + row * columns, scales, columns, range,
                 reinterpret_cast<int8_t*>(target) + (first + row) * columns);
      }
    });
  };
  const auto fill_scales = [=](std::byte* target) {
    return for_each_block([&](int64_t first, const float* /*block*/, const float* /*scales*/,
                              std::span<const std::byte> stored) {
      std::ranges::copy(stored, target + first / rows * stored.size());
    });
  };
  const Shape scales =
      block_size > 0 ? Shape{BlockCount(depth, block_size), columns} : Shape{columns};
  return {.values = DeferTensor(type, floats.shape(), fill_values),
          .scale = DeferTensor(floats.dtype(), scales, fill_scales),
          .block_size = block_size};
}

}  // namespace braid::engine
