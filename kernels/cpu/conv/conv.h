// The ways to compute Conv and FusedConv, among which conv.cc chooses. Each finds the result
// channels-last, the residual laid out like it, and the bias contiguous.

#ifndef BRAID_KERNELS_CPU_CONV_CONV_H_
#define BRAID_KERNELS_CPU_CONV_CONV_H_

#include <cstdint>

#include "engine/device/kernel.h"
#include "kernels/cpu/elementwise/activation.h"
#include "kernels/cpu/window.h"

namespace braid::cpu {

struct Convolution {
  Window window;
  int64_t images = 0;
  int64_t groups = 1;
  int64_t channels = 0;  // Of the input, in one group.
  int64_t filters = 0;   // In one group.
  Activation activation = {};
  DType operand_type = kFloat32;  // What float32 operands may be rounded to.
};

// The geometry alone.
Convolution ReadConvolution(const engine::PrepareContext& context);

// Makes the input's channels contiguous, unless it is row-major and the kernel `reads_planes`. Lets
// a result with no residual have gaps.
absl::Status SettleLayouts(engine::PrepareContext& context, bool reads_planes = false);

// Copies part of a line of such an input, which starts at `from`, to dense pixels.
void CopyPixels(const engine::TensorDesc& x, const float* from, int64_t pixels, float* to);

// Float32 with up to three spatial axes, by oneDNN. The input must have elements.
engine::KernelOr PrepareLibraryConv(engine::PrepareContext& context, int threads,
                                    const Convolution& conv);

// These are for float32 with constant weights and up to two spatial axes, by Highway.
engine::KernelOr PrepareGatheredConv(engine::PrepareContext& context, int threads,
                                     const Convolution& conv);

engine::KernelOr PrepareDepthwiseConv(engine::PrepareContext& context, int threads,
                                      const Convolution& conv);

bool SuitsDirectConv(const Convolution& conv);
engine::KernelOr PrepareDirectConv(engine::PrepareContext& context, int threads,
                                   const Convolution& conv);

// Of all the pixels' taps, those that are not in the padding.
double ShareOfTapsInside(const Convolution& conv);
// For one group.
engine::KernelOr PrepareShiftedConv(engine::PrepareContext& context, int threads,
                                    const Convolution& conv);

bool SuitsWinograd(const Convolution& conv);
engine::KernelOr PrepareWinogradConv(engine::PrepareContext& context, int threads,
                                     const Convolution& conv);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_CONV_CONV_H_
