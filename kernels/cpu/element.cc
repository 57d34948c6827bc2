#include "kernels/cpu/element.h"

#include <bit>
#include <cmath>

namespace braid::cpu {
namespace {

constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kInfinity = 0x7f800000;
// The difference between the exponent biases of float32 and float16, in float32's exponent field.
constexpr uint32_t kRebias = uint32_t{127 - 15} << 23;

// The bits of `x` cut to float32, with the last one set if anything was lost. Rounding these to
// fewer bits gives what rounding `x` itself would.
uint32_t RoundToOdd(double x) {
  const auto nearest = static_cast<float>(x);
  const auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest == x || std::isnan(x)) return bits;
  return (std::fabs(nearest) > std::fabs(x) ? bits - 1 : bits) | 1;
}

// Drops the low bits, to the nearest and with ties to even.
uint32_t RoundOff(uint32_t bits, int dropped) {
  return (bits + (uint32_t{1} << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

}  // namespace

Float16 Float16::Round(double x) {
  const uint32_t bits = RoundToOdd(x);
  const auto with_sign = [&](uint32_t magnitude) {
    return Float16{static_cast<uint16_t>((bits & kSign) >> 16 | magnitude)};
  };
  if (std::isnan(x)) return with_sign(0x7e00);
  if (std::fabs(x) >= 65520) return with_sign(0x7c00);
  if (std::fabs(x) < 0x1p-14) return with_sign(std::lrint(std::fabs(x) * 0x1p24));
  return with_sign(RoundOff((bits & ~kSign) - kRebias, 13));
}

float Float16::Widen() const {
  const uint32_t magnitude = bits & 0x7fff;
  uint32_t wide = (magnitude << 13) + kRebias;
  if (magnitude >= 0x7c00) wide |= kInfinity;
  if (magnitude < 0x0400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>((uint32_t{bits} << 16 & kSign) | wide);
}

BFloat16 BFloat16::Round(double x) {
  const uint32_t bits = RoundToOdd(x);
  return {static_cast<uint16_t>(std::isnan(x) ? bits >> 16 | 0x40 : RoundOff(bits, 16))};
}

float BFloat16::Widen() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace braid::cpu
