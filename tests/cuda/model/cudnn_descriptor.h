// The objects of the modelled cuDNN.

#ifndef BRAID_TESTS_CUDA_MODEL_CUDNN_DESCRIPTOR_H_
#define BRAID_TESTS_CUDA_MODEL_CUDNN_DESCRIPTOR_H_

#include <cudnn_graph.h>

#include <cstddef>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tests/cuda/model/cudnn_attention.h"
#include "tests/cuda/model/cudnn_engines.h"
#include "tests/cuda/model/machine.h"

// What a cudnnHandle_t points to.
struct cudnnContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace braid::cuda::model {

// Finalizing reads the attributes into whichever of the later members the type has.
struct CudnnDescriptor {
  using Value = std::pair<cudnnBackendAttributeType_t, std::vector<std::byte>>;

  cudnnStatus_t Finalize(Machine& machine);

  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  std::map<cudnnBackendAttributeName_t, Value> attributes = {};

  CudnnTensor tensor = {};
  CudnnConvolution convolution = {};
  std::optional<CudnnAttention> attention = {};  // In place of the convolution.
  CudnnStep step = {};
  std::vector<CudnnEngine> engines = {};  // One, but for the heuristics.
  cudnnHandle_t handle = nullptr;
  std::map<int64_t, void*> pointers = {};
  void* workspace = nullptr;
};

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_CUDNN_DESCRIPTOR_H_
