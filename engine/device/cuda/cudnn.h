// What kernels see of cuDNN. Its own headers stay in cudnn/, since a toolkit may lack them.

#ifndef BRAID_ENGINE_DEVICE_CUDA_CUDNN_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUDNN_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "engine/core/shape.h"

namespace braid::cuda {

// y = conv(x, w), summed in float32, or float64 for that type. The tensors have one floating-point
// type, one to three spatial axes, and elements. All are row-major, or all channels-last.
struct ConvolutionProblem {
  engine::TensorDesc x;
  engine::TensorDesc w;  // Its second extent settles the groups.
  engine::TensorDesc y;
  engine::Shape pads;  // One for each spatial axis, which gets it on both sides.
  engine::Shape strides;
  engine::Shape dilations;
  bool accumulate = false;  // Adds to y, before rounding.
  bool tf32 = false;
  int64_t alignment = 16;  // Of every operand, in bytes.
  int64_t max_workspace_bytes = 0;

  // y = relu(conv(x, w) + residual + bias), rounded once. The bias is a dense vector, and the
  // residual lies as y does. The others need the bias, and it excludes `accumulate`.
  bool bias = false;
  bool residual = false;
  bool relu = false;

  // How many suitable engines to pass over, as far as there are further ones.
  int64_t passed_over = 0;
  std::optional<int64_t> engine = {};  // If set, no other is suitable.
  // If set, only those that the heuristics name before this one are.
  std::optional<int64_t> ranked_above = {};
};

// In device memory. The workspace is aligned like scratch, and nothing else uses it meanwhile.
struct ConvolutionOperands {
  std::byte* x = nullptr;
  std::byte* w = nullptr;
  std::byte* y = nullptr;
  std::byte* workspace = nullptr;
  std::byte* bias = nullptr;  // These are null unless the problem has them.
  std::byte* residual = nullptr;

  bool operator==(const ConvolutionOperands&) const = default;
};

// y = softmax(scale q kᵀ) v in a 16-bit type, over each sequence's first queries and keys. Tensors
// are [sequences, heads, tokens, size], and contiguous along the last. y lies as q does, and v as
// k, which may have fewer heads. Values beyond a sequence's length must be finite.
struct AttentionProblem {
  int64_t bias_bytes() const {
    return bias.empty() ? 0 : engine::TensorDesc::RowMajor(kFloat32, bias).bytes();
  }

  engine::TensorDesc q;
  engine::TensorDesc k;
  // If positive, the first axis of k and v counts blocks, and each sequence has a table of so many.
  int64_t table_size = 0;
  // Unless empty, the shape of a row-major float32 tensor that is added to the scaled scores. Any
  // extent but the last may be 1. There are then no lengths or tables: every token counts.
  engine::Shape bias = {};
};

// Aligned to 16 bytes, and in device memory but for the scale.
struct AttentionOperands {
  std::byte* q = nullptr;
  std::byte* k = nullptr;
  std::byte* v = nullptr;
  std::byte* y = nullptr;
  // These four are null unless the problem has them.
  int32_t* query_counts = nullptr;  // For each sequence.
  int32_t* key_counts = nullptr;
  int32_t* tables = nullptr;
  float* bias = nullptr;
  const float* scale = nullptr;
  std::byte* workspace = nullptr;

  bool operator==(const AttentionOperands&) const = default;
};

class Cudnn;

// A problem with its engine chosen. It goes before the handle that planned it does.
template <class Operands>
class CudnnPlan {
 public:
  virtual ~CudnnPlan() = default;

  virtual int64_t workspace_bytes() const = 0;
  // cuDNN's number for the engine, among those for graphs of this kind.
  virtual int64_t engine() const = 0;

  // Queues it on the stream of any handle of the same device. Any thread may call it.
  virtual absl::Status Execute(Cudnn& handle, const Operands& operands) const = 0;
};

using ConvolutionPlan = CudnnPlan<ConvolutionOperands>;
using AttentionPlan = CudnnPlan<AttentionOperands>;

// A pooled handle, bound to one stream. Its device must be current.
class Cudnn {
 public:
  virtual ~Cudnn() = default;

  // Takes the first engine that the heuristics name among those that repeat their results and keep
  // full precision. Null if there is none. Any thread may call it, on a handle that executes
  // nothing.
  virtual absl::StatusOr<std::unique_ptr<ConvolutionPlan>> Plan(
      const ConvolutionProblem& problem) = 0;
  // This compiles a kernel, in about half a second. Null also if cuDNN is older than 9.15.
  virtual absl::StatusOr<std::unique_ptr<AttentionPlan>> Plan(const AttentionProblem& problem) = 0;
};

// Loads the library if need be. Any thread may create and destroy a handle, and both may wait for
// the device.
using CudnnFactory =
    std::function<absl::StatusOr<std::unique_ptr<Cudnn>>(int device, cudaStream_t stream)>;

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUDNN_H_
