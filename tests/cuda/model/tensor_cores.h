// The warp-wide matrix instructions, from their definitions in the PTX manual.

#ifndef BRAID_TESTS_CUDA_MODEL_TENSOR_CORES_H_
#define BRAID_TESTS_CUDA_MODEL_TENSOR_CORES_H_

#include <array>
#include <cstdint>

#include "kernels/cuda/bodies/warp.h"

namespace braid::cuda::model {

// Each lane's operands for one instruction.
using WarpOperands = std::array<const void*, kLanes>;

struct MultiplyAddOperands {
  bool is_bfloat16 = false;
  const uint32_t* a = nullptr;
  const uint32_t* b = nullptr;
  float* sums = nullptr;
};

// mma.sync.aligned.m16n8k16.row.col with float32 sums.
void MultiplyAddInWarp(const WarpOperands& lanes);

struct LoadTransposedOperands {
  const uint16_t* row = nullptr;
  uint32_t* pairs = nullptr;
};

// ldmatrix.sync.aligned.m8n8.x4.trans.b16.
void LoadTransposedInWarp(const WarpOperands& lanes);

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_TENSOR_CORES_H_
