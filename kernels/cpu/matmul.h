// The ways to compute MatMul and FusedMatMul, among which matmul.cc chooses.

#ifndef BRAID_KERNELS_CPU_MATMUL_H_
#define BRAID_KERNELS_CPU_MATMUL_H_

#include <cstdint>
#include <functional>

#include "engine/device/kernel.h"
#include "kernels/portable/matmul.h"

namespace braid::cpu {

// The inputs of FusedMatMul and FusedConv.
inline constexpr int kBiasInput = 2;
inline constexpr int kResidualInput = 3;

// A rough rate of one thread, by which to share out work.
inline constexpr double kMultiplyAddsPerNs = 40;

// Float32, by oneDNN. Not for FusedMatMul.
bool SuitsLibrary(const portable::MatMulLowering& product);
engine::KernelOr PrepareLibraryMatMul(engine::PrepareContext& context, int threads,
                                      const portable::MatMulLowering& product);

// The order of a product's axes: row-major, unless the batch of `like` is
// interleaved with its rows, as attention's heads are. A result laid out the same way has its heads
// merged again without a copy.
engine::Shape ResultOrder(const engine::TensorDesc& like, const engine::TensorDesc& result);

// The result's rows and the bias are contiguous, and the residual is laid out like the result.
struct TiledProduct {
  // Writes dense rows of a, which are numbered through the batch, from input 0.
  using Gather =
      std::function<void(const float* x, int64_t first, int64_t rows, float* to, int64_t stride)>;

  portable::MatMulLowering product;
  DType operand_type = kFloat32;  // What the operands may be rounded to.
  // If not 0, input 1 holds constant filters of this many taps. Each group of them is a matrix b
  // with a bias of its own, whose rows go through the channels of each tap in turn.
  int64_t taps = 0;
  Gather gather = nullptr;  // Without it, a is input 0.
};

// Float32, by Highway.
engine::KernelOr PrepareTiledMatMul(engine::PrepareContext& context, int threads,
                                    const TiledProduct& tiled);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_MATMUL_H_
