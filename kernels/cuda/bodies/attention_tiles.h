// A warp's two products in attention, on tensor cores or in plain float32.
//
// Both hold a result as Thread::MultiplyAdd does. Four neighbouring lanes, a quad, share two rows:
// lane / 4, and the one 8 below. `sums[tile][2 * half + i]` is in the half-th of these, and for
// scores it belongs to key 8 tile + 2 (lane % 4) + i.

#ifndef BRAID_KERNELS_CUDA_BODIES_ATTENTION_TILES_H_
#define BRAID_KERNELS_CUDA_BODIES_ATTENTION_TILES_H_

#include <cstdint>
#include <cstring>

#include "kernels/cuda/bodies/attention_args.h"
#include "kernels/cuda/bodies/warp.h"

namespace braid::cuda {

inline constexpr int kQuad = 4;
inline constexpr int kKeyTiles = kTileKeys / 8;

// Elements that move with one instruction.
template <class T, int kCount = kRunBytes / sizeof(T)>
struct alignas(kCount * sizeof(T)) Run {
  static constexpr int kLength = kCount;

  BRAID_HOST_DEVICE static const Run& At(const void* first) {
#ifndef __CUDA_ARCH__
    // A GPU faults on a misaligned access, so the host must not forgive one.
    if (reinterpret_cast<uintptr_t>(first) % alignof(Run) != 0) __builtin_trap();
#endif
    return *static_cast<const Run*>(first);
  }

  BRAID_HOST_DEVICE void StoreAt(void* first) const { const_cast<Run&>(At(first)) = *this; }

  T of[kCount];
};

// The run that starts at element `first` of the vector at `offset`, with zeros past its end.
template <class T>
BRAID_HOST_DEVICE Run<T> LoadRun(const HeadVectors& vectors, int64_t offset, int first) {
  const T* vector = static_cast<const T*>(vectors.data) + offset;
  Run<T> run = {};
  if (vectors.packed) {
    if (first < vectors.length) run = Run<T>::At(vector + first);
    return run;
  }
  BRAID_UNROLL
  for (int i = 0; i < Run<T>::kLength; ++i) {
    if (first + i < vectors.length) run.of[i] = vector[(first + i) * vectors.stride];
  }
  return run;
}

// The bits of two floats, rounded to a 16-bit type.
template <class Half>
BRAID_HOST_DEVICE uint32_t RoundPair(float low, float high) {
  uint32_t bits = 0;
  if constexpr (portable::kSame<Half, __half>) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    memcpy(&bits, &pair, sizeof(bits));
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    memcpy(&bits, &pair, sizeof(bits));
  }
  return bits;
}

// For float16 or bfloat16 heads of up to kHead elements. The weights are rounded to that type.
template <class Half, int kHead>
struct TensorCoreTiles {
  using Stored = Half;
  using Bits = uint16_t;
  static constexpr int kWidth = kHead;
  // Elements from one key to the next in shared memory. Lanes that load together miss each other's
  // banks: two keys' 64 bytes for k, and eight keys' 16 bytes for v.
  static constexpr int kKeyPitch = kWidth + 32;
  static constexpr int kValuePitch = kWidth + 8;

  // The first of the two neighbouring columns of the result that a lane has in a tile.
  BRAID_HOST_DEVICE static int Column(int tile, int lane) { return 8 * tile + 2 * (lane % kQuad); }

  // A sum may take its terms in any order that q and k share. In this one a lane's operands for
  // two products are one run.
  template <class Thread>
  BRAID_HOST_DEVICE static void Score(const Thread& thread, const Run<Bits> (&q)[2][kWidth / 32],
                                      const Bits* keys, int depth, float (&scores)[kKeyTiles][4]) {
    const int lane = thread.index % kLanes;
    const Bits* own = keys + lane / kQuad * kKeyPitch + lane % kQuad * 8;
    BRAID_UNROLL
    for (int step = 0; step < kWidth / 32; ++step) {
      if (32 * step >= depth) continue;
      uint32_t upper[4];
      uint32_t lower[4];
      memcpy(upper, &q[0][step], kRunBytes);
      memcpy(lower, &q[1][step], kRunBytes);
      BRAID_UNROLL
      for (int tile = 0; tile < kKeyTiles; ++tile) {
        const Run<Bits> run = Run<Bits>::At(own + 8 * tile * kKeyPitch + 32 * step);
        uint32_t k[4];
        memcpy(k, &run, kRunBytes);
        thread.MultiplyAdd(Half{}, {upper[0], lower[0], upper[1], lower[1]}, {k[0], k[1]},
                           scores[tile]);
        thread.MultiplyAdd(Half{}, {upper[2], lower[2], upper[3], lower[3]}, {k[2], k[3]},
                           scores[tile]);
      }
    }
  }

  template <class Thread>
  BRAID_HOST_DEVICE static void Mix(const Thread& thread, const float (&terms)[kKeyTiles][4],
                                    const Bits* values, int width, float (&sums)[kWidth / 8][4]) {
    const int lane = thread.index % kLanes;
    const Bits* own = values + lane % 16 * kValuePitch + lane / 16 * 8;
    BRAID_UNROLL
    for (int step = 0; step < kKeyTiles / 2; ++step) {
      const float (&left)[4] = terms[2 * step];
      const float (&right)[4] = terms[2 * step + 1];
      const uint32_t weights[4] = {
          RoundPair<Half>(left[0], left[1]), RoundPair<Half>(left[2], left[3]),
          RoundPair<Half>(right[0], right[1]), RoundPair<Half>(right[2], right[3])};
      BRAID_UNROLL
      for (int tile = 0; tile < kWidth / 8; tile += 2) {
        if (8 * tile >= width) continue;
        uint32_t v[4];
        thread.LoadTransposed(own + 16 * step * kValuePitch + 8 * tile, v);
        thread.MultiplyAdd(Half{}, weights, {v[0], v[1]}, sums[tile]);
        thread.MultiplyAdd(Half{}, weights, {v[2], v[3]}, sums[tile + 1]);
      }
    }
  }
};

// For float32 heads of up to 64 elements. A quad's lanes pass their parts of a row around, so
// that neither q nor the weights go through shared memory.
struct FloatTiles {
  using Stored = float;
  using Bits = float;
  static constexpr int kWidth = 64;
  // A quad's four loads then miss each other's banks.
  static constexpr int kKeyPitch = kWidth + 4;
  static constexpr int kValuePitch = kWidth + 4;

  BRAID_HOST_DEVICE static int Column(int tile, int lane) {
    return 16 * (tile / 2) + 4 * (lane % kQuad) + 2 * (tile % 2);
  }

  template <class Thread>
  BRAID_HOST_DEVICE static void Score(const Thread& thread, const Run<float> (&q)[2][kWidth / 16],
                                      const float* keys, int depth, float (&scores)[kKeyTiles][4]) {
    const int place = thread.index % kQuad;
    BRAID_NO_UNROLL
    for (int partner = 0; partner < kQuad; ++partner) {
      const float* own = keys + 2 * place * kKeyPitch + 4 * (place ^ partner);
      BRAID_UNROLL
      for (int step = 0; step < kWidth / 16; ++step) {
        if (16 * step >= depth) continue;
        float theirs[2][4];
        BRAID_UNROLL
        for (int i = 0; i < 8; ++i) {
          theirs[i / 4][i % 4] = thread.Shuffle(q[i / 4][step].of[i % 4], partner);
        }
        BRAID_UNROLL
        for (int key = 0; key < 2 * kKeyTiles; ++key) {
          const Run<float> k =
              Run<float>::At(own + (key / 2 * 8 + key % 2) * kKeyPitch + 16 * step);
          BRAID_UNROLL
          for (int i = 0; i < 4; ++i) {
            scores[key / 2][key % 2] += theirs[0][i] * k.of[i];
            scores[key / 2][2 + key % 2] += theirs[1][i] * k.of[i];
          }
        }
      }
    }
  }

  template <class Thread>
  BRAID_HOST_DEVICE static void Mix(const Thread& thread, const float (&terms)[kKeyTiles][4],
                                    const float* values, int width, float (&sums)[kWidth / 8][4]) {
    const int place = thread.index % kQuad;
    BRAID_NO_UNROLL
    for (int partner = 0; partner < kQuad; ++partner) {
      const float* own = values + 2 * (place ^ partner) * kValuePitch + 4 * place;
      BRAID_UNROLL
      for (int key = 0; key < 2 * kKeyTiles; ++key) {
        const float upper = thread.Shuffle(terms[key / 2][key % 2], partner);
        const float lower = thread.Shuffle(terms[key / 2][2 + key % 2], partner);
        BRAID_UNROLL
        for (int step = 0; step < kWidth / 16; ++step) {
          if (step >= 2 && width <= 32) continue;
          const Run<float> v =
              Run<float>::At(own + (key / 2 * 8 + key % 2) * kValuePitch + 16 * step);
          BRAID_UNROLL
          for (int i = 0; i < 4; ++i) {
            sums[2 * step + i / 2][i % 2] += upper * v.of[i];
            sums[2 * step + i / 2][2 + i % 2] += lower * v.of[i];
          }
        }
      }
    }
  }
};

// Calls `visit(Tiles{})` for each kind that is compiled, the narrower first.
template <class Visitor>
void ForEachAttentionTiles(Visitor visit) {
  visit(FloatTiles{});
  visit(TensorCoreTiles<__half, 64>{});
  visit(TensorCoreTiles<__half, 128>{});
  visit(TensorCoreTiles<__nv_bfloat16, 64>{});
  visit(TensorCoreTiles<__nv_bfloat16, 128>{});
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ATTENTION_TILES_H_
