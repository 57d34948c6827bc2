// From a chain to CUDA C++, and from layouts to that kernel's arguments. Nothing here needs a GPU.

#ifndef BRAID_KERNELS_CUDA_FUSION_SOURCE_H_
#define BRAID_KERNELS_CUDA_FUSION_SOURCE_H_

#include <span>
#include <string>
#include <string_view>

#include "engine/core/shape.h"
#include "engine/core/status.h"
#include "engine/ops/pointwise_chain.h"
#include "kernels/cuda/fusion/device_code.h"

namespace braid::cuda::fusion {

// The kernel's symbol. It takes one Args, on any grid of blocks of kThreads along x.
inline constexpr char kEntryName[] = "braid_fused";
inline constexpr int kThreads = 128;

// The text of the portable functors and of device_code.h, which the build embeds.
std::string_view Prelude();

struct Source {
  std::string text;  // To follow the prelude. It depends on operators and types, never on shapes.
  int width = 1;     // The elements in an item.
};

absl::StatusOr<Source> Generate(std::span<const DType> inputs,
                                std::span<const engine::ChainStep> steps);

// All but the pointers. The output is dense and not empty, and the inputs broadcast to it.
absl::StatusOr<Args> MakeArgs(const engine::TensorDesc& output,
                              std::span<const engine::TensorDesc> inputs, int width);

}  // namespace braid::cuda::fusion

#endif  // BRAID_KERNELS_CUDA_FUSION_SOURCE_H_
