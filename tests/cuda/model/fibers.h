// Runs the threads of a kernel on the host, as the Threads of kernels/cuda/bodies/warp.h.

#ifndef BRAID_TESTS_CUDA_MODEL_FIBERS_H_
#define BRAID_TESTS_CUDA_MODEL_FIBERS_H_

#include <cuda_bf16.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <random>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cuda/bodies/warp.h"

namespace braid::cuda::model {

// For a body that does not cooperate, and so can run as a plain call.
struct PlainThread {
  static void Report(const FaultReport& fault) {
    uint32_t none = 0;
    std::atomic_ref(*fault.word).compare_exchange_strong(none, fault.code);
  }

  int64_t block = 0;
  int64_t blocks = 1;
  int index = 0;
};

class FiberBlock;

// A call's line tells it from others, so that threads that meet at different calls are caught.
struct FiberThread : PlainThread {
  template <class T>
  T Shuffle(T value, int mask, int line = __builtin_LINE()) const {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof(T));
    bits = ShuffleBits(bits, mask, line);
    std::memcpy(&value, &bits, sizeof(T));
    return value;
  }

  uint64_t ShuffleBits(uint64_t bits, int mask, int line) const;
  void Barrier(int line = __builtin_LINE()) const;
  void* Shared() const;

  // The target holds NaNs from the start of a copy until it is awaited.
  void StartCopy(void* to, const void* from) const;
  void AwaitCopies() const;

  template <class Half>
  void MultiplyAdd(Half /*type*/, const uint32_t (&a)[4], const uint32_t (&b)[2], float (&sums)[4],
                   int line = __builtin_LINE()) const {
    MultiplyAddAs(std::is_same_v<Half, __nv_bfloat16>, a, b, sums, line);
  }

  void MultiplyAddAs(bool is_bfloat16, const uint32_t* a, const uint32_t* b, float* sums,
                     int line) const;
  void LoadTransposed(const uint16_t* row, uint32_t (&words)[4], int line = __builtin_LINE()) const;

  FiberBlock* owner = nullptr;
};

// The blocks from `first` to `end`, of a launch of `blocks`.
struct Grid {
  int64_t blocks = 1;
  int64_t first = 0;
  int64_t end = blocks;
  int shared_bytes = kSharedBytes;
};

// Runs each thread to its end. Blocks, and the threads of each, take turns in a seeded order.
void RunPlainly(const Grid& grid, std::mt19937_64& random,
                absl::FunctionRef<void(const PlainThread&)> body);

// The same with a fiber for each thread of a block. A warp runs as far ahead of the others as
// barriers let it, and a lane as far as shuffles do. Shared memory starts as NaNs. Stops with an
// error when threads that must meet do not; their stacks are dropped without being unwound.
absl::Status RunOnFibers(const Grid& grid, std::mt19937_64& random,
                         absl::FunctionRef<void(const FiberThread&)> body);

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_FIBERS_H_
