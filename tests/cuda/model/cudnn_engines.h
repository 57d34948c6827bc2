// The convolution that the modelled cuDNN computes, and the engines that it offers for one.

#ifndef BRAID_TESTS_CUDA_MODEL_CUDNN_ENGINES_H_
#define BRAID_TESTS_CUDA_MODEL_CUDNN_ENGINES_H_

#include <cudnn_graph.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "tests/cuda/model/machine.h"

namespace braid::cuda::model {

struct CudnnTensor {
  int64_t bytes() const;

  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t id = 0;
  int64_t alignment = 0;
  bool is_virtual = false;
  bool is_by_value = false;

  bool operator==(const CudnnTensor&) const = default;
};

struct CudnnEngine;

// y = alpha conv(x, w) + beta y, or with a bias relu(conv(x, w) + residual + bias).
struct CudnnConvolution {
  // Notes the violation if not.
  bool IsValid(Machine& machine) const;
  // x, w, y, and then the bias and the residual, as far as there are any.
  std::vector<CudnnTensor> Tensors() const;
  // `data` is in that order.
  void Compute(const std::vector<void*>& data, const CudnnEngine& engine) const;

  CudnnTensor x;
  CudnnTensor w;
  CudnnTensor y;
  cudnnDataType_t sums = CUDNN_DATA_FLOAT;
  std::vector<int64_t> pads_before;
  std::vector<int64_t> pads_after;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  double alpha = 1;
  double beta = 0;
  std::optional<CudnnTensor> bias = {};
  std::optional<CudnnTensor> residual = {};
  bool relu = false;
  bool asks_for_nans = false;  // Of the ReLU.
};

struct CudnnEngine {
  const char* name = "";  // Its launches count as calls of this.
  std::vector<cudnnBackendNumericalNote_t> numerics = {};
  std::vector<cudnnBackendBehaviorNote_t> habits = {};
  std::optional<int64_t> workspace_bytes = 0;  // Absent if it refuses once a plan is made of it.
  int dropped_bits = 0;
  bool drops_nans = false;  // In a ReLU, even if it is asked not to.
  int64_t number = 0;
};

// The heuristics' list. Engines that no careful caller wants come first, and round badly.
std::vector<CudnnEngine> EnginesFor(const CudnnConvolution& convolution,
                                    cudnnBackendHeurMode_t mode);

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_CUDNN_ENGINES_H_
