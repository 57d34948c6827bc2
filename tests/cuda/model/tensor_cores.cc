#include "tests/cuda/model/tensor_cores.h"

#include <cuda_fp16.h>

#include <bit>
#include <cstring>

namespace braid::cuda::model {
namespace {

// Element `index` of registers that hold two each, the first in the low bits.
float Element(const uint32_t* registers, int index, bool is_bfloat16) {
  const auto bits = static_cast<uint16_t>(registers[index / 2] >> (16 * (index % 2)));
  if (is_bfloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  return __half2float(__ushort_as_half(bits));
}

}  // namespace

void MultiplyAddInWarp(const WarpOperands& lanes) {
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<const MultiplyAddOperands*>(lanes[lane]);
    const int group = lane >> 2;
    const int place = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][place * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = Element(own.a, i, own.is_bfloat16);
    }
    for (int i = 0; i < 4; ++i) {
      b[place * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = Element(own.b, i, own.is_bfloat16);
    }
  }
  float products[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) products[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = *static_cast<const MultiplyAddOperands*>(lanes[lane]);
    for (int i = 0; i < 4; ++i) {
      own.sums[i] += products[(lane >> 2) + (i >= 2 ? 8 : 0)][lane % 4 * 2 + (i & 1)];
    }
  }
}

void LoadTransposedInWarp(const WarpOperands& lanes) {
  const auto operands = [&](int lane) {
    return *static_cast<const LoadTransposedOperands*>(lanes[lane]);
  };
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const int row = 8 * matrix + lane % 4 * 2;
      const uint16_t pair[] = {operands(row).row[lane >> 2], operands(row + 1).row[lane >> 2]};
      std::memcpy(&operands(lane).pairs[matrix], pair, sizeof(pair));
    }
  }
}

}  // namespace braid::cuda::model
