// Random calls of the operators that multiply by integer weights, with what each must give.

#ifndef BRAID_TESTS_CONFORMANCE_QUANTIZED_H_
#define BRAID_TESTS_CONFORMANCE_QUANTIZED_H_

#include <cstdint>
#include <vector>

#include "tests/conformance/sliding.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {

inline constexpr DType kByteTypes[] = {kUInt8, kInt8};

// The integer that stands for so many steps. Ties go to even, and it saturates.
Real ToByte(Real steps, Real zero, DType dtype);

// What float32's roundings may move a number of steps by.
inline constexpr Real kNearATie = 1e-3L;

struct QuantizedCase {
  Call call;
  Array expected = {};
  std::vector<Real> slack = {};
};

// Whether the device would keep the call's node whole.
bool IsSupported(const engine::Device& device, const Call& call, const Array& result);

// Of QuantizedMatMul and QuantizedConv. The rest is drawn: parameters, layouts and the epilogue.
struct IntegerFactors {
  // Any signedness.
  static IntegerFactors Draw(Random& random);

  DType a = kUInt8;  // A matmul's may be float32.
  DType b = kInt8;
  bool has_b_zero = true;
  // Every value lies at an end of its range, and every zero point at the other.
  bool extreme = false;
  bool has_7_bit_b = false;  // No two of its products can saturate 16 bits.
  bool has_epilogue = true;  // Without one, the result is the int32 sums.
};

// `a` ends in the depth.
QuantizedCase DrawQuantizedMatMul(const Shape& a, int64_t columns, const IntegerFactors& factors,
                                  Random& random);

struct IntegerLayer {
  Sliding window;
  int64_t channels = 1;  // In one group, as are the filters.
  int64_t filters = 1;
  int64_t images = 1;
  int64_t groups = 1;
};

QuantizedCase DrawQuantizedConv(const IntegerLayer& layer, const IntegerFactors& factors,
                                Random& random);

struct BlockWeights {
  int64_t bits = 4;
  int64_t block_size = 32;
  bool rounds_a = false;
  DType dtype = kFloat32;
};

QuantizedCase DrawNBitsMatMul(const Shape& a, int64_t columns, const BlockWeights& weights,
                              Random& random);

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_QUANTIZED_H_
