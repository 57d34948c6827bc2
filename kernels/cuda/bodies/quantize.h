// The bodies that convert between float32 and 8 bits, with one scale and zero point for a tensor,
// and those that look bytes up in a table.

#ifndef BRAID_KERNELS_CUDA_BODIES_QUANTIZE_H_
#define BRAID_KERNELS_CUDA_BODIES_QUANTIZE_H_

#include <cstdint>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/team.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

// The two sides of a conversion.
using FloatsOrBytes = SeenAs<float, float, uint8_t, int8_t>;

// A scale and a zero point in device memory. The integers come and go as floats.
struct Quantization {
  BRAID_HOST_DEVICE float Quantize(float x) const { return FromSteps(x / *scale); }
  BRAID_HOST_DEVICE float Dequantize(float q) const { return (q - Zero()) * *scale; }

  // For a value that is already divided by the scale. Ties go to even, and the result saturates.
  BRAID_HOST_DEVICE float FromSteps(float steps) const {
    const float q = portable::Round{}(steps) + Zero();
    if (zero.element == kElementOf<int8_t>) return portable::Convert<int8_t>(q);
    return portable::Convert<uint8_t>(q);
  }

  BRAID_HOST_DEVICE float Zero() const {
    return zero.data != nullptr ? FloatsOrBytes::Load(zero, 0) : 0.0F;
  }

  const float* scale = nullptr;
  Operand zero;  // Its element is the integers' type, even if it is omitted.
};

struct ConversionArgs {
  Operand y;
  Operand x;
  Quantization quantization;
  Walk<2> walk;  // Of y and x.
};

// QuantizeLinear if x is float32, and else DequantizeLinear.
struct ConvertPerTensor {
  using Args = ConversionArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.walk.size, [&](int64_t item) {
      const portable::Offsets<2> at = args.walk.At(item);
      const float x = FloatsOrBytes::Load(args.x, at.of[1]);
      FloatsOrBytes::Store(args.y, at.of[0],
                           args.x.element == kElementOf<float> ? args.quantization.Quantize(x)
                                                               : args.quantization.Dequantize(x));
    });
  }
};

struct ByteLookupArgs {
  uint8_t* y = nullptr;
  const uint8_t* x = nullptr;
  const uint8_t* table = nullptr;
  Walk<2> walk;  // Of y and x.
};

struct LookUpBytes {
  using Args = ByteLookupArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.walk.size, [&](int64_t item) {
      const portable::Offsets<2> at = args.walk.At(item);
      args.y[at.of[0]] = args.table[args.x[at.of[1]]];
    });
  }
};

// See WeightsOperand.
struct WeightsArgs {
  float* y = nullptr;
  const uint8_t* codes = nullptr;
  const float* levels = nullptr;
  const float* scales = nullptr;
  const uint8_t* zeros = nullptr;
  int64_t size = 0;
  Divisor per_byte;
  Divisor inner;
  Divisor middle;
  Divisor block;
  int64_t strides[3] = {};  // Of the scales.
};

struct DequantizeWeights {
  using Args = WeightsArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.size, [&](int64_t item) {
      int64_t byte = item;
      const int64_t place = args.per_byte.Split(byte);
      int64_t outer = item;
      const int64_t inner = args.inner.Split(outer);
      int64_t block = args.middle.Split(outer);
      args.block.Split(block);
      const int64_t at =
          outer * args.strides[0] + block * args.strides[1] + inner * args.strides[2];
      const int64_t stride = args.per_byte.value;
      const float zero = args.zeros != nullptr ? args.levels[args.zeros[at] * stride] : 0.0F;
      args.y[item] = (args.levels[args.codes[byte] * stride + place] - zero) * args.scales[at];
    });
  }
};

// It includes 0. Both ends are NaN if any value is.
struct ValueRange {
  template <class Thread, class Term>
  BRAID_HOST_DEVICE static ValueRange Of(const Team<Thread>& team, int64_t count, Term term) {
    const float low = team.Reduce(count, 0.0F, portable::Min{}, term);
    return {low, team.Reduce(count, 0.0F, portable::Max{}, term)};
  }

  float low = 0;
  float high = 0;
};

// x is cut into `parts` runs of `part_length`, of which the last may be short.
struct ValueRangeArgs {
  const float* x = nullptr;
  ValueRange* ranges = nullptr;  // One for each part. If null there is one part, which gives:
  float* scale = nullptr;
  uint8_t* zero = nullptr;
  TeamShape team;
  int64_t parts = 1;
  int64_t part_length = 0;
  Walk<1> walk;
};

// Finds the scale and the zero point of DynamicQuantizeLinear.
struct MeasureRange {
  using Args = ValueRangeArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachRow(thread, args.team, args.parts, [&](const Team<Thread>& team, int64_t part) {
      const int64_t first = part * args.part_length;
      const ValueRange range =
          ValueRange::Of(team, portable::Min{}(args.part_length, args.walk.size - first),
                         [&](int64_t i) { return args.x[args.walk.At(first + i).of[0]]; });
      if (!team.leads()) return;
      if (args.ranges != nullptr) {
        args.ranges[part] = range;
        return;
      }
      const float width = range.high - range.low;
      const float scale = width == 0 ? 1.0F : width / 255;
      *args.scale = scale;
      *args.zero = portable::Convert<uint8_t>(portable::Round{}(-range.low / scale));
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_QUANTIZE_H_
