// The ways to compute MatMul and FusedMatMul, among which matmul.cc chooses.

#ifndef BRAID_KERNELS_CPU_MATMUL_H_
#define BRAID_KERNELS_CPU_MATMUL_H_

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

// Float32, by Highway. The result's rows and the bias are contiguous, and the residual is laid out
// like the result. Where input 1 is `transposed`, its row-major contents are b's columns.
engine::KernelOr PrepareTiledMatMul(engine::PrepareContext& context, int threads,
                                    const portable::MatMulLowering& product,
                                    bool transposed = false);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_MATMUL_H_
