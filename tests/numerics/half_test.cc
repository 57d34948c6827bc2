// The 16-bit conversions that every back end shares, against the definition of the formats.

#include "engine/core/half.h"

#include <cmath>
#include <cstdint>

#include "gtest/gtest.h"

namespace braid::engine {
namespace {

// The value of a bit pattern without its sign, as if the highest exponent were an ordinary one.
double Defined(int bits, int fraction_bits) {
  const int exponent = bits >> fraction_bits;
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  return exponent == 0
             ? std::ldexp(fraction, 1 - bias - fraction_bits)
             : std::ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
}

template <class Half>
void CheckEveryValue(int fraction_bits) {
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  for (int sign : {0, 0x8000}) {
    const double unit = sign == 0 ? 1 : -1;
    const auto widened = [&](int bits) { return Half{static_cast<uint16_t>(sign | bits)}.Widen(); };
    for (int bits = 0; bits < infinity; ++bits) {
      const double value = unit * Defined(bits, fraction_bits);
      const double tie = (value + unit * Defined(bits + 1, fraction_bits)) / 2;
      ASSERT_EQ(widened(bits), value) << bits;
      ASSERT_EQ(Half::Round(value).bits, sign | bits);
      ASSERT_EQ(Half::Round(tie).bits, sign | (bits + bits % 2));
      // As floats, these two would be the tie.
      ASSERT_EQ(Half::Round(std::nextafter(tie, 0)).bits, sign | bits);
      ASSERT_EQ(Half::Round(std::nextafter(tie, 2 * tie)).bits, sign | (bits + 1));
    }
    EXPECT_EQ(widened(infinity), unit * INFINITY);
    EXPECT_EQ(Half::Round(unit * INFINITY).bits, sign | infinity);
    EXPECT_EQ(Half::Round(unit * 1e300).bits, sign | infinity);
    EXPECT_EQ(Half::Round(unit * 1e-300).bits, sign);
    for (int bits = infinity + 1; bits <= 0x7fff; ++bits) {
      ASSERT_TRUE(std::isnan(widened(bits))) << bits;
      ASSERT_GT(Half::Round(widened(bits)).bits & 0x7fff, infinity) << bits;
    }
  }
}

TEST(HalfTest, Float16RoundsOnceToTheNearestWithTiesToEven) { CheckEveryValue<Float16>(10); }
TEST(HalfTest, BFloat16RoundsOnceToTheNearestWithTiesToEven) { CheckEveryValue<BFloat16>(7); }

}  // namespace
}  // namespace braid::engine
