// The bodies of QuantizedMatMul and QuantizedConv. Both multiply rows by columns of weights: a row
// of a convolution is the window of one output pixel, and a matmul is one with no spatial axis.
//
// cuBLASLt has only signed factors, so 128 is taken off unsigned values and off their zero points.
// Over a depth of K, the sum of (a - za) (b - zb) is then sum(a b) - zb sum(a) - za (sum(b) - K
// zb).

#ifndef BRAID_KERNELS_CUDA_BODIES_QUANTIZED_PRODUCTS_H_
#define BRAID_KERNELS_CUDA_BODIES_QUANTIZED_PRODUCTS_H_

#include <cstdint>

#include "kernels/cuda/bodies/map.h"
#include "kernels/cuda/bodies/quantize.h"
#include "kernels/portable/window.h"

namespace braid::cuda {

// An element of an 8-bit operand, less 128 if it is unsigned. An omitted operand holds zeros.
BRAID_HOST_DEVICE inline int32_t LoadAsSigned(const Operand& operand, int64_t offset) {
  const int32_t value =
      operand.data != nullptr ? SeenAs<int32_t, uint8_t, int8_t>::Load(operand, offset) : 0;
  return operand.element == kElementOf<uint8_t> ? value - 128 : value;
}

// The rows of a. A row's terms go by tap, and within a tap by channel.
struct QuantizedRows {
  static constexpr int kMostAxes = 3;

  struct Axis {
    portable::WindowAxis window;
    Divisor output;
    Divisor kernel;
    int64_t stride = 0;  // Of a.
  };

  // Where a row's window lies.
  struct Origin {
    int64_t offset = 0;  // Of its image.
    int64_t starts[kMostAxes] = {};
  };

  BRAID_HOST_DEVICE Origin OriginOf(int64_t row) const {
    Origin origin;
    BRAID_UNROLL
    for (int i = 0; i < kMostAxes; ++i) {
      if (i < rank) origin.starts[i] = axes[i].window.Start(axes[i].output.Split(row));
    }
    origin.offset = images.At(row).of[0];
    return origin;
  }

  // For an 8-bit a. The padding holds its zero point.
  BRAID_HOST_DEVICE int32_t Term(const Origin& origin, int64_t term, int32_t zero) const {
    int64_t offset = origin.offset + channels.Split(term) * channel_stride;
    BRAID_UNROLL
    for (int i = 0; i < kMostAxes; ++i) {
      if (i >= rank) continue;
      const Axis& axis = axes[i];
      const int64_t at = origin.starts[i] + axis.kernel.Split(term) * axis.window.dilation;
      if (at < 0 || at >= axis.window.input) return zero;
      offset += at * axis.stride;
    }
    return LoadAsSigned(values, offset);
  }

  BRAID_HOST_DEVICE float Scale() const { return whole.scale != nullptr ? *whole.scale : 1.0F; }

  Operand values;
  Quantization whole;  // A float32 a has none.
  Divisor channels;    // Of one group.
  int64_t channel_stride = 0;
  int rank = 0;
  Axis axes[kMostAxes];  // The innermost first.
  Walk<1> images;        // Over the axes before the channels.
};

// One element for each column, or with a stride of 0 one for all.
struct PerColumn {
  Operand values;
  int64_t stride = 0;
};

struct QuantizedEpilogue {
  // Stores an element of y, from its sum. Sums wrap around, as int32 does.
  BRAID_HOST_DEVICE void Finish(int64_t item, int64_t column, uint32_t sum, float a_scale) const {
    const bool has_bias = bias.values.data != nullptr;
    const bool has_float_bias = has_bias && bias.values.element == kElementOf<float>;
    if (has_bias && !has_float_bias) {
      sum += static_cast<const uint32_t*>(bias.values.data)[column * bias.stride];
    }
    if (b_scale.values.data == nullptr) {
      static_cast<uint32_t*>(y.data)[item] = sum;
      return;
    }
    const float factor = a_scale * FloatsOrBytes::Load(b_scale.values, column * b_scale.stride);
    float x = static_cast<float>(static_cast<int32_t>(sum));
    if (only_requantizes) {
      return FloatsOrBytes::Store(y, item, of_y.FromSteps(x * (factor / *of_y.scale)));
    }
    x *= factor;
    if (has_float_bias) x += FloatsOrBytes::Load(bias.values, column * bias.stride);
    if (of_sum.scale != nullptr) x = of_sum.Dequantize(of_sum.Quantize(x));
    if (residual.data != nullptr) {
      const float addend = FloatsOrBytes::Load(residual, residual_walk.At(item).of[0]);
      x += of_residual.scale != nullptr ? of_residual.Dequantize(addend) : addend;
    }
    x = portable::Min{}(portable::Max{}(Activate(activation, x), lowest), highest);
    FloatsOrBytes::Store(y, item, of_y.scale != nullptr ? of_y.Quantize(x) : x);
  }

  Operand y;  // Dense, row by row.
  PerColumn b_scale;
  PerColumn bias;
  Operand residual;
  Quantization of_y;
  Quantization of_sum;
  Quantization of_residual;
  // No stage lies between the sums and y's quantization, so one factor stands for three scales.
  bool only_requantizes = false;
  Activation activation = Activation::kNone;
  float lowest = -INFINITY;
  float highest = INFINITY;
  Walk<1> residual_walk;  // In y's order.
};

// What the epilogue needs to know of a row that was made signed.
struct RowFacts {
  int32_t sum = 0;
  int32_t zero = 0;
  float scale = 1;
};

struct QuantizedProductArgs {
  BRAID_HOST_DEVICE int32_t ZeroOf(int64_t column) const {
    return LoadAsSigned(b_zero.values, column * b_zero.stride);
  }

  QuantizedRows a;
  int64_t depth = 0;
  Divisor columns;
  Divisor group_columns;
  // The extents that cuBLASLt sees. The padding holds zeros.
  int64_t padded_depth = 0;
  int64_t padded_columns = 0;
  const int8_t* weights = nullptr;  // [padded_columns, padded_depth]
  const int32_t* column_sums = nullptr;
  PerColumn b_zero;

  // The rows that this launch takes, and their scratch.
  int64_t first_row = 0;
  int64_t rows = 0;
  TeamShape team;
  int8_t* signed_rows = nullptr;  // [rows, padded_depth]
  int32_t* products = nullptr;    // [rows, padded_columns]
  RowFacts* facts = nullptr;

  QuantizedEpilogue epilogue;
};

// Before the GEMM: im2col, or the quantization of a float32 a by the range of each row.
struct GatherSignedRows {
  using Args = QuantizedProductArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const QuantizedRows& a = args.a;
    ForEachRow(thread, args.team, args.rows, [&](const Team<Thread>& team, int64_t row) {
      const QuantizedRows::Origin origin = a.OriginOf(args.first_row + row);
      if (a.values.element != kElementOf<float>) {
        const int32_t zero = LoadAsSigned(a.whole.zero, 0);
        return Write(team, args, row, zero, a.Scale(),
                     [&](int64_t term) { return a.Term(origin, term, zero); });
      }
      const auto value = [&](int64_t term) {
        return static_cast<const float*>(a.values.data)[origin.offset + term * a.channel_stride];
      };
      const ValueRange range = ValueRange::Of(team, args.depth, value);
      const float scale = portable::Max{}(range.high - range.low, 0x1p-100F) / 255;
      const auto steps = [&](float x) {
        return portable::Convert<int32_t>(portable::Round{}(x / scale));
      };
      const int32_t zero = -128 - steps(range.low);
      Write(team, args, row, zero, scale,
            [&](int64_t term) { return portable::Min{}(steps(value(term)) + zero, 127); });
    });
  }

  template <class Thread, class Term>
  BRAID_HOST_DEVICE static void Write(const Team<Thread>& team, const Args& args, int64_t row,
                                      int32_t zero, float scale, Term term) {
    const int32_t sum = team.Reduce(args.padded_depth, 0, portable::Add{}, [&](int64_t i) {
      const int32_t value = i < args.depth ? term(i) : 0;
      args.signed_rows[row * args.padded_depth + i] = static_cast<int8_t>(value);
      return value;
    });
    if (team.leads()) args.facts[row] = {sum, zero, scale};
  }
};

// After the GEMM: corrects its sums for the zero points, and applies the epilogue.
struct FinishQuantizedSums {
  using Args = QuantizedProductArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.rows * args.columns.value, [&](int64_t item) {
      int64_t row = item;
      const int64_t column = args.columns.Split(row);
      const RowFacts facts = args.facts[row];
      const int64_t b_zero = args.ZeroOf(column);
      const int64_t sum = args.products[row * args.padded_columns + column] - b_zero * facts.sum -
                          facts.zero * (args.column_sums[column] - args.depth * b_zero);
      args.epilogue.Finish(args.first_row * args.columns.value + item, column,
                           static_cast<uint32_t>(sum), facts.scale);
    });
  }
};

// A convolution with groups: one thread for each element of the result, and no GEMM.
struct DirectQuantizedConv {
  using Args = QuantizedProductArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const QuantizedRows& a = args.a;
    const int32_t a_zero = LoadAsSigned(a.whole.zero, 0);
    ForEachItem(thread, args.rows * args.columns.value, [&](int64_t item) {
      int64_t row = item;
      const int64_t column = args.columns.Split(row);
      int64_t group = column;
      args.group_columns.Split(group);
      QuantizedRows::Origin origin = a.OriginOf(row);
      origin.offset += group * a.channels.value * a.channel_stride;
      const int8_t* weights = args.weights + column * args.padded_depth;
      const int32_t b_zero = args.ZeroOf(column);
      uint32_t sum = 0;
      for (int64_t term = 0; term < args.depth; ++term) {
        sum += (a.Term(origin, term, a_zero) - a_zero) * (weights[term] - b_zero);
      }
      args.epilogue.Finish(item, column, sum, a.Scale());
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_QUANTIZED_PRODUCTS_H_
