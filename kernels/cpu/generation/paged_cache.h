#ifndef BRAID_KERNELS_CPU_GENERATION_PAGED_CACHE_H_
#define BRAID_KERNELS_CPU_GENERATION_PAGED_CACHE_H_

#include <cstdint>

#include "engine/device/kernel.h"
#include "engine/ops/generation.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/generation.h"

namespace braid::cpu {

// [tokens, heads, size], with contiguous heads.
struct HeadVectors {
  static absl::StatusOr<HeadVectors> Prepare(engine::PrepareContext& context, int input) {
    if (context.input(input).strides.back() != 1)
      BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
    const engine::Shape& strides = context.input(input).strides;
    return HeadVectors{input, strides[0], strides[1]};
  }

  const float* At(const engine::LaunchArgs& args, int64_t token, int64_t head) const {
    return args.input<float>(input) + token * token_stride + head * head_stride;
  }

  int input = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
};

// A layer's part of the KV cache, and the operands that say where each token is in it.
struct PagedCache {
  using Operand = engine::PagedOperand;

  static PagedCache Of(const engine::PrepareContext& context) {
    const auto type = static_cast<DType>(context.node().Int("type"));
    const simd::TileFunctions& tiles = simd::Tiles();
    return {portable::KvLayout::Of(context.node(), context.input(Operand::kCache).shape[1]),
            type == kFloat16    ? &tiles.float16
            : type == kBFloat16 ? &tiles.bfloat16
                                : nullptr,
            context.input(Operand::kPositions).size(), context.input(Operand::kTables).shape[1]};
  }

  static int64_t PositionOf(const engine::LaunchArgs& args, int64_t token) {
    return args.input<int64_t>(Operand::kPositions)[token];
  }
  const int32_t* BlocksOf(const engine::LaunchArgs& args, int64_t token) const {
    return args.input<int32_t>(Operand::kTables) +
           args.input<int64_t>(Operand::kRows)[token] * table_size;
  }

  portable::KvLayout layout;
  const simd::HalfFunctions* halves = nullptr;  // Null for float32.
  int64_t tokens = 0;
  int64_t table_size = 0;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_GENERATION_PAGED_CACHE_H_
