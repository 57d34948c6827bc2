// The bodies that normalize rows. A team takes a row at a time, and its members share the columns.

#ifndef BRAID_KERNELS_CUDA_BODIES_ROWS_H_
#define BRAID_KERNELS_CUDA_BODIES_ROWS_H_

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/pack.h"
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
      // For the logarithm the peaks' ones are summed apart, since they would swamp a small rest.
      const T sum = team.Reduce(columns, T{0}, portable::Add{}, [&](int64_t column) {
        const T shifted = x(column) - peak;
        return args.logarithm && shifted == 0 ? T{0} : ::exp(shifted);
      });
      T log_sum = 0;
      if (args.logarithm) {
        const T peaks = team.Reduce(columns, T{0}, portable::Add{}, [&](int64_t column) {
          return x(column) == peak ? T{1} : T{0};
        });
        log_sum = ::log1p(sum + (peaks - 1));
      }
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
  bool centres = true;   // If not, the mean counts as 0, which makes this RMS normalization.
  bool aligned = false;  // Every operand's rows start on a pack.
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
      const T rough = args.centres ? average(x) : T{0};
      const T rest =
          args.centres ? average([&](int64_t column) { return x(column) - rough; }) : T{0};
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

// The same for Floats whose rows are contiguous, are whole packs, and fit in the team's registers.
// It reads them once, where LayerNormRows does four times.
struct PackedNormRows {
  using Args = LayerNormArgs;
  static constexpr bool kCooperates = true;
  static constexpr int kMostPacks = 8;  // Of one thread.

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const auto columns = static_cast<int>(args.columns.size);
    const auto load = [&](const Operand& operand, int64_t offset) {
      if (args.aligned) return LoadPack(Floats{}, operand, offset);
      return MakePack<float>([&](int i) { return Floats::Load(operand, offset + i); });
    };
    ForEachRow(thread, args.team, args.rows.size, [&](const Team<Thread>& team, int64_t row) {
      const portable::Offsets<4> start = args.rows.At(row);
      const int first =
          team.member == Team<Thread>::kIdle ? columns : static_cast<int>(team.member) * kPackSize;
      Pack<float> packs[kMostPacks] = {};
      const auto for_each_pack = [&](auto visit) {
        BRAID_UNROLL
        for (int i = 0; i < kMostPacks; ++i) {
          const int column = first + i * kPackSize * args.team.size();
          if (column < columns) visit(packs[i], column);
        }
      };
      // Takes `amount` from each element, and averages `term` of what is left.
      const auto shift_and_average = [&](float amount, auto term) {
        float sum = 0;
        for_each_pack([&](Pack<float>& x, int /*column*/) {
          x = MakePack<float>([&](int i) { return x.of[i] - amount; });
          sum += (term(x.of[0]) + term(x.of[1])) + (term(x.of[2]) + term(x.of[3]));
        });
        return team.Reduce(args.team.size(), 0.0F, portable::Add{}, [&](int64_t /*member*/) {
          return sum;
        }) / static_cast<float>(columns);
      };
      for_each_pack([&](Pack<float>& x, int column) { x = load(args.x, start.of[1] + column); });
      const auto itself = [](float x) { return x; };
      const float rough = args.centres ? shift_and_average(0, itself) : 0;
      const float rest = args.centres ? shift_and_average(rough, itself) : 0;
      const float variance = shift_and_average(rest, [](float x) { return x * x; });
      const float inverse_deviation = 1 / ::sqrtf(variance + args.epsilon);

      for_each_pack([&](const Pack<float>& x, int column) {
        const Pack<float> scale = load(args.scale, start.of[2] + column);
        auto y = MakePack<float>([&](int i) { return x.of[i] * inverse_deviation * scale.of[i]; });
        if (args.bias.data != nullptr) {
          const Pack<float> bias = load(args.bias, start.of[3] + column);
          y = MakePack<float>([&](int i) { return y.of[i] + bias.of[i]; });
        }
        if (args.aligned) return StorePack(Floats{}, args.y, start.of[0] + column, y);
        BRAID_UNROLL
        for (int i = 0; i < kPackSize; ++i)
          Floats::Store(args.y, start.of[0] + column + i, y.of[i]);
      });
      if (!team.leads()) return;
      if (args.mean != nullptr) args.mean[row] = rough + rest;
      if (args.inverse_deviation != nullptr) args.inverse_deviation[row] = inverse_deviation;
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ROWS_H_
