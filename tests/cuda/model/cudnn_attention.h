// The attention that the modelled cuDNN computes.

#ifndef BRAID_TESTS_CUDA_MODEL_CUDNN_ATTENTION_H_
#define BRAID_TESTS_CUDA_MODEL_CUDNN_ATTENTION_H_

#include <optional>
#include <vector>

#include "tests/cuda/model/cudnn_engines.h"

namespace braid::cuda::model {

// An operation y = f(x, b), or f(x), of a graph that is spelled out.
struct CudnnStep {
  cudnnBackendDescriptorType_t type = CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR;
  int mode = 0;  // Of a pointwise operation or a reduction.
  bool asks_for_nans = false;
  CudnnTensor x = {};
  CudnnTensor b = {};
  CudnnTensor y = {};
};

struct CudnnAttention {
  // After the scale comes the bias alone, or the counts and perhaps the tables.
  enum Operand {
    kQ,
    kK,
    kY,
    kV,
    kScale,
    kBias,
    kQueryCounts = kBias,
    kKeyCounts,
    kKeyTables,
    kValueTables
  };

  // The graph with a bias that the real fused engines match. Any other is a violation.
  static std::optional<CudnnAttention> Match(Machine& machine, const std::vector<CudnnStep>& steps);

  // Notes the violation if not.
  bool IsValid(Machine& machine) const;
  // Like the real kernels it takes keys by whole tiles, and multiplies the hidden values by 0.
  // What cuDNN leaves open is done badly: a row with no key gives zeros, and a score near the
  // lowest float counts as minus infinity.
  void Compute(Machine& machine, const std::vector<void*>& data, float scale) const;

  std::vector<CudnnTensor> tensors;
};

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_CUDNN_ATTENTION_H_
