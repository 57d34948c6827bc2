// The operands of QuantizedMatMul and QuantizedConv, as the loops take them.

#ifndef BRAID_KERNELS_CPU_QUANTIZED_REQUANTIZATION_H_
#define BRAID_KERNELS_CPU_QUANTIZED_REQUANTIZATION_H_

#include <cstdint>

#include "engine/device/kernel.h"
#include "kernels/cpu/simd/bytes.h"

namespace braid::cpu {

// The scale at an input and the zero point at the next, either of which may be omitted.
simd::ByteFormat ReadByteFormat(const engine::LaunchArgs& args, int scale_input, DType type);

class Epilogue {
 public:
  // Lays out the result and the residual in `order`, whose last axis is the columns'.
  static absl::StatusOr<Epilogue> Prepare(engine::PrepareContext& context,
                                          const engine::Shape& order);

  // False if b is signed and known to have no zero point but 0.
  bool has_b_zero() const { return has_b_zero_; }

  // All but what makes up for the zero points of a and b, which depends on how the sums are made.
  simd::Requantization ForLaunch(const engine::LaunchArgs& args) const;

 private:
  simd::Requantization fixed_;
  bool has_b_zero_ = false;
  bool has_integer_bias_ = false;
  DType sum_type_ = kUInt8;
  DType residual_type_ = kFloat32;
  DType y_type_ = kInt32;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_QUANTIZED_REQUANTIZATION_H_
