// The attention that the modelled cuDNN computes.

#ifndef BRAID_TESTS_CUDA_MODEL_CUDNN_ATTENTION_H_
#define BRAID_TESTS_CUDA_MODEL_CUDNN_ATTENTION_H_

#include <vector>

#include "tests/cuda/model/cudnn_engines.h"

namespace braid::cuda::model {

struct CudnnAttention {
  // The tables come last, and may be missing.
  enum Operand { kQ, kK, kY, kV, kQueryCounts, kKeyCounts, kScale, kKeyTables, kValueTables };

  // Notes the violation if not.
  bool IsValid(Machine& machine) const;
  // Like the real kernels it takes keys by whole tiles, and multiplies the hidden values by 0.
  void Compute(Machine& machine, const std::vector<void*>& data, float scale) const;

  std::vector<CudnnTensor> tensors;
};

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_CUDNN_ATTENTION_H_
