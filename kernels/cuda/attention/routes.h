// The ways to compute FusedAttention. Each finds the output's order settled.

#ifndef BRAID_KERNELS_CUDA_ATTENTION_ROUTES_H_
#define BRAID_KERNELS_CUDA_ATTENTION_ROUTES_H_

#include "kernels/cuda/bodies/attention_args.h"
#include "kernels/cuda/families.h"

namespace braid::cuda {

inline constexpr int kQueryInput = 0;
inline constexpr int kKeyInput = 1;
inline constexpr int kValueInput = 2;
inline constexpr int kMaskInput = 3;
inline constexpr int kKeepInput = 4;
inline constexpr int kOffsetsInput = portable::KeyLimits::kOffsetsInput;
inline constexpr int kLengthsInput = portable::KeyLimits::kLengthsInput;

// A node's attributes and masks, seen as scores of some shape.
struct Masks {
  static Masks Of(const engine::PrepareContext& context, const engine::Shape& scores);
  static void Bind(const engine::LaunchArgs& launch, ScoreRules& rules);

  ScoreRules rules;
  // An omitted one has strides of 0.
  engine::TensorDesc mask;
  engine::TensorDesc keep;
  engine::TensorDesc offsets;
  engine::TensorDesc lengths;
};

// Null if cuDNN does not take the node, or if staging would copy a KV cache or need a huge bias.
engine::KernelOr PrepareCudnnAttention(CudaDevice& device, engine::PrepareContext& context);

// Null if the heads are too wide, the GPU too old, or cuBLAS is likely to be faster.
engine::KernelOr PrepareTiledAttention(CudaDevice& device, engine::PrepareContext& context);

// Two products and a masked softmax, through scratch. Takes any node.
engine::KernelOr PrepareStagedAttention(CudaDevice& device, engine::PrepareContext& context);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_ATTENTION_ROUTES_H_
