// The numbers that the storage types stand for. GPU code includes this.

#ifndef BRAID_ENGINE_CORE_STORAGE_FORMAT_H_
#define BRAID_ENGINE_CORE_STORAGE_FORMAT_H_

#include <math.h>

#include <cstdint>

#include "engine/core/half.h"

namespace braid::engine {

// Cast's attributes. Only the 8-bit floats heed `saturate`, and only float8e8m0 heeds `mode`.
struct StorageRounding {
  enum Mode : int { kUp, kDown, kNearest };

  bool saturate = true;
  Mode mode = kUp;
};

struct StorageFormat {
  enum Kind : int {
    kNone,  // Not a storage type.
    kSigned,
    kUnsigned,
    kIeee,          // A float with infinities and NaNs.
    kFinite,        // No infinity. The largest magnitude is NaN.
    kUnsignedZero,  // No infinity. NaN takes the place of -0.
    kNoNan,         // No infinity and no NaN.
    kPowerOfTwo,    // No sign and no zero. The largest exponent is NaN.
  };

  BRAID_HOST_DEVICE bool IsInteger() const { return kind == kSigned || kind == kUnsigned; }
  BRAID_HOST_DEVICE bool IsFloat() const { return kind >= kIeee; }

  // The low bits, as the byte that a Tensor holds.
  BRAID_HOST_DEVICE uint8_t Extend(uint64_t code) const {
    const unsigned low = code & ((1U << bits) - 1);
    return static_cast<uint8_t>(kind == kSigned ? (low ^ Sign()) - Sign() : low);
  }

  // Reads only the low bits. A float holds every result exactly.
  BRAID_HOST_DEVICE double Decode(uint8_t code) const {
    if (kind == kSigned) return static_cast<int8_t>(Extend(code));
    if (kind == kUnsigned) return Extend(code);
    if (kind == kPowerOfTwo) return code == 0xff ? NAN : PowerOfTwo(code - bias);
    if (kind == kUnsignedZero && code == Sign()) return NAN;
    const unsigned magnitude = code & (Sign() - 1);
    const int exponent = static_cast<int>(magnitude >> fraction_bits);
    const int above_subnormals = exponent > 0 ? exponent - 1 : 0;
    double size = (magnitude - (above_subnormals << fraction_bits)) *
                  PowerOfTwo(above_subnormals + 1 - bias - fraction_bits);
    if (magnitude > Largest()) size = kind == kIeee && magnitude == Largest() + 1 ? INFINITY : NAN;
    return (code & Sign()) != 0 ? -size : size;
  }

  // To the nearest, with ties to even. An integer then wraps around, and is 0 if it is not finite.
  BRAID_HOST_DEVICE uint8_t Encode(double x, StorageRounding rounding = {}) const {
    if (IsInteger()) return Extend(::fabs(x) < 0x1p62 ? static_cast<int64_t>(::rint(x)) : 0);
    if (kind == kPowerOfTwo) return EncodePowerOfTwo(x, rounding);
    const unsigned sign = BitCast<uint64_t>(x) >> 63 != 0 ? Sign() : 0;
    // ONNX's tests want -0 from the type that has no NaN.
    const unsigned nan = kind == kUnsignedZero || kind == kNoNan ? Sign() : sign | (Sign() - 1);
    if (!(::fabs(x) >= 0)) return nan;
    const double size = ::fmin(::fabs(x), 0x1p32);
    const int exponent = ExponentOf(size) > 1 - bias ? ExponentOf(size) : 1 - bias;
    // A carry out of the fraction goes into the exponent.
    unsigned magnitude = ((exponent + bias - 1) << fraction_bits) +
                         static_cast<unsigned>(::rint(size * PowerOfTwo(fraction_bits - exponent)));
    if (magnitude > Largest()) {
      const bool saturates = rounding.saturate || kind == kNoNan;
      if (!saturates && kind != kIeee) return nan;
      magnitude = saturates ? Largest() : Largest() + 1;
    }
    return kind == kUnsignedZero && magnitude == 0 ? 0 : sign | magnitude;
  }

  Kind kind = kNone;
  int bits = 0;
  int fraction_bits = 0;
  int bias = 0;

 private:
  BRAID_HOST_DEVICE static double PowerOfTwo(int exponent) {
    return BitCast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }
  BRAID_HOST_DEVICE static int ExponentOf(double size) {
    return static_cast<int>(BitCast<uint64_t>(size) >> 52) - 1023;
  }

  BRAID_HOST_DEVICE unsigned Sign() const { return 1U << (bits - 1); }

  // The code of a float's largest finite number.
  BRAID_HOST_DEVICE unsigned Largest() const {
    return Sign() - 1 - (kind == kIeee ? 1U << fraction_bits : kind == kFinite ? 1 : 0);
  }

  BRAID_HOST_DEVICE uint8_t EncodePowerOfTwo(double x, StorageRounding rounding) const {
    if (x < PowerOfTwo(-bias)) return rounding.saturate ? 0 : 0xff;
    if (x > PowerOfTwo(bias)) return rounding.saturate ? 0xfe : 0xff;
    if (!(x > 0)) return 0xff;
    const double below = PowerOfTwo(ExponentOf(x));
    const bool rounds_up = (rounding.mode == StorageRounding::kUp && x > below) ||
                           (rounding.mode == StorageRounding::kNearest && x >= 1.5 * below);
    return ExponentOf(x) + bias + (rounds_up ? 1 : 0);
  }
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_STORAGE_FORMAT_H_
