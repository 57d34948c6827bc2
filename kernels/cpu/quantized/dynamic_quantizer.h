#ifndef BRAID_KERNELS_CPU_QUANTIZED_DYNAMIC_QUANTIZER_H_
#define BRAID_KERNELS_CPU_QUANTIZED_DYNAMIC_QUANTIZER_H_

#include <cstdint>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/bytes.h"

namespace braid::cpu {

// The two passes of DynamicQuantizeLinear, over dense elements.
class DynamicQuantizer {
 public:
  DynamicQuantizer(int64_t count, int threads);

  int64_t scratch_bytes() const { return elements_.ScratchBytes<simd::Interval>(1); }

  // It uses the start of the step's scratch.
  simd::ByteFormat Measure(engine::Context& device, const engine::LaunchArgs& args,
                           const float* x) const;
  void Quantize(engine::Context& device, const float* x, const simd::ByteFormat& format,
                uint8_t* y) const;

 private:
  const simd::ByteFunctions& bytes_ = simd::Bytes();
  Partition elements_;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_QUANTIZED_DYNAMIC_QUANTIZER_H_
