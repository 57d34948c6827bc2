// The bodies that normalize rows. A team takes a row at a time, and its members share the columns.

#ifndef BRAID_KERNELS_CUDA_BODIES_ROWS_H_
#define BRAID_KERNELS_CUDA_BODIES_ROWS_H_

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/team.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

// The loops walk y and x, in that order.
struct SoftmaxArgs {
  Operand y;
  Operand x;
  bool logarithm = false;
  TeamShape team;
  portable::Loop<2>::Axis columns;
  Walk<2> rows;
};

template <class Class>
struct SoftmaxRows {
  using Args = SoftmaxArgs;
  using T = typename Class::Type;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const int64_t columns = args.columns.extent;
    ForEachRow(thread, args.team, args.rows.size, [&](const Team<Thread>& team, int64_t row) {
      const portable::Offsets<2> start = args.rows.At(row);
      const auto x = [&](int64_t column) {
        return Class::Load(args.x, start.of[1] + column * args.columns.strides[1]);
      };
      // Less the row's peak, no exponent is positive, so nothing overflows.
      const T peak = team.Reduce(columns, static_cast<T>(-INFINITY), portable::Max{}, x);
      const T sum = team.Reduce(columns, T{0}, portable::Add{},
                                [&](int64_t column) { return ::exp(x(column) - peak); });
      const T log_sum = ::log(sum);
      team.ForEachColumn(columns, [&](int64_t column) {
        const T shifted = x(column) - peak;
        Class::Store(args.y, start.of[0] + column * args.columns.strides[0],
                     args.logarithm ? shifted - log_sum : ::exp(shifted) / sum);
      });
    });
  }
};

// The loops walk y, x, scale and bias, in that order.
struct LayerNormArgs {
  Operand y;
  Operand x;
  Operand scale;
  Operand bias;
  // One for each iteration of `rows`. Either may be null.
  float* mean = nullptr;
  float* inverse_deviation = nullptr;
  float epsilon = 0;
  TeamShape team;
  Walk<4> columns;
  Walk<4> rows;
};

template <class Class>
struct LayerNormRows {
  using Args = LayerNormArgs;
  using T = typename Class::Type;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const int64_t columns = args.columns.size;
    ForEachRow(thread, args.team, args.rows.size, [&](const Team<Thread>& team, int64_t row) {
      const auto average = [&](auto term) {
        return team.Reduce(columns, T{0}, portable::Add{}, term) / static_cast<T>(columns);
      };
      const portable::Offsets<4> start = args.rows.At(row);
      const auto x = [&](int64_t column) {
        return Class::Load(args.x, start.of[1] + args.columns.At(column).of[1]);
      };
      // When the mean is large, E[x^2] - E[x]^2 cancels, and so does x less a rounded mean. So the
      // mean is kept in two parts, of which the second is what the first lost.
      const T rough = average(x);
      const T rest = average([&](int64_t column) { return x(column) - rough; });
      const T variance = average([&](int64_t column) {
        const T centred = x(column) - rough - rest;
        return centred * centred;
      });
      const T inverse_deviation = T{1} / ::sqrt(variance + static_cast<T>(args.epsilon));

      team.ForEachColumn(columns, [&](int64_t column) {
        const portable::Offsets<4> at = args.columns.At(column);
        T y = (Class::Load(args.x, start.of[1] + at.of[1]) - rough - rest) * inverse_deviation *
              Class::Load(args.scale, start.of[2] + at.of[2]);
        if (args.bias.data != nullptr) y += Class::Load(args.bias, start.of[3] + at.of[3]);
        Class::Store(args.y, start.of[0] + at.of[0], y);
      });
      if (!team.leads()) return;
      if (args.mean != nullptr) args.mean[row] = static_cast<float>(rough + rest);
      if (args.inverse_deviation != nullptr) {
        args.inverse_deviation[row] = static_cast<float>(inverse_deviation);
      }
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ROWS_H_
