// The bodies of FusedMatMulNBits. They read the weights as the model stores them.

#ifndef BRAID_KERNELS_CUDA_BODIES_NBITS_H_
#define BRAID_KERNELS_CUDA_BODIES_NBITS_H_

#include <cstdint>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/team.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

// Every operand is row-major.
struct NBitsArgs {
  // A thread takes so many weights at once. They fill `bits` bytes, and lie in one block.
  static constexpr int kRunLength = 8;

  // Calls `visit(k, weight)` for those of a run that are below the depth.
  template <class Visitor>
  BRAID_HOST_DEVICE void ForEachWeight(int64_t column, int64_t run, Visitor visit) const {
    const int64_t index = column * blocks * block_runs.value + run;
    uint64_t word = 0;
    for (int i = 0; i < bits; ++i) word |= uint64_t{b[index * bits + i]} << (8 * i);
    int64_t block = index;
    block_runs.Split(block);
    const float scale = Floats::Load(scales, block);
    const int zero = zeros != nullptr ? zeros[block] : 1 << (bits - 1);
    BRAID_UNROLL
    for (int i = 0; i < kRunLength; ++i, word >>= bits) {
      const int steps = static_cast<int>(word & ((1U << bits) - 1)) - zero;
      const int64_t k = run * kRunLength + i;
      if (k < depth) visit(k, static_cast<float>(steps) * scale);
    }
  }

  Operand y;
  Operand a;
  const uint8_t* b = nullptr;
  Operand scales;
  const uint8_t* zeros = nullptr;
  int bits = 4;
  int64_t depth = 0;
  int64_t blocks = 0;  // Of a column.
  Divisor block_runs;
  Divisor runs;  // That cover the depth.
  Divisor rows;
  TeamShape team;
  // The columns that this launch takes.
  int64_t first_column = 0;
  int64_t columns = 0;
};

// y = a b, with a team for each element. Neighbouring teams share a column, so that the cache
// serves all but the first of them.
struct MultiplyNBits {
  using Args = NBitsArgs;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const int64_t elements = args.rows.value * args.columns;
    ForEachRow(thread, args.team, elements, [&](const Team<Thread>& team, int64_t element) {
      int64_t column = element;
      const int64_t row = args.rows.Split(column);
      const float total = team.Reduce(args.runs.value, 0.0F, portable::Add{}, [&](int64_t run) {
        float sum = 0;
        args.ForEachWeight(column, run, [&](int64_t k, float weight) {
          sum += Floats::Load(args.a, row * args.depth + k) * weight;
        });
        return sum;
      });
      if (team.leads()) Floats::Store(args.y, row * args.columns + column, total);
    });
  }
};

// y[columns, depth] = the weights, as floats.
struct DequantizeNBits {
  using Args = NBitsArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.columns * args.runs.value, [&](int64_t item) {
      int64_t column = item;
      const int64_t run = args.runs.Split(column);
      args.ForEachWeight(args.first_column + column, run, [&](int64_t k, float weight) {
        Floats::Store(args.y, column * args.depth + k, weight);
      });
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_NBITS_H_
