// Forward complex transforms of any length, in double and in O(n log n).

#ifndef BRAID_KERNELS_CPU_SIGNAL_FFT_H_
#define BRAID_KERNELS_CPU_SIGNAL_FFT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/butterflies.h"

namespace braid::cpu {

// Evenly spaced elements of one transform, in one lane of a thread's buffer.
struct FftLine {
  int64_t IndexOf(int64_t i) const { return first + i * step; }
  // How many have an index below `end`.
  int64_t CountBelow(int64_t end) const {
    return end > first ? std::min(count, portable::CeilDiv(end - first, step)) : 0;
  }

  simd::Complex Get(int64_t i) const { return {lane[2 * lanes * i], lane[2 * lanes * i + lanes]}; }
  void Set(int64_t i, simd::Complex value) const {
    lane[2 * lanes * i] = value.real;
    lane[2 * lanes * i + lanes] = value.imaginary;
  }

  int64_t transform = 0;
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
  double* lane = nullptr;
  int64_t lanes = 1;
};

// The lanes of a vector hold different transforms. One that is long, or alone, is seen as a matrix
// whose columns and then rows are transformed, and the lanes and the threads share those. A length
// with a large prime factor becomes a convolution, by Bluestein's algorithm.
class Fft {
 public:
  // Called from several threads at once. A reader sets every element of the line.
  using LineAccess = absl::FunctionRef<void(FftLine line)>;

  Fft(int64_t length, int64_t transforms, int threads);

  int64_t scratch_bytes() const;
  int64_t heap_bytes() const;

  // Without a context, it runs on this thread.
  void Run(engine::Context* context, std::byte* scratch, LineAccess read, LineAccess write) const;

 private:
  // A transform whose prime factors are small, and which fits the cache.
  struct Factor {
    explicit Factor(int64_t count);
    int64_t length;
    std::vector<int64_t> radices;
    std::vector<simd::Complex> roots;
  };

  // exp(-2 pi i k / n), as a product from two short tables.
  class RootTable {
   public:
    explicit RootTable(int64_t n);
    simd::Complex operator[](int64_t k) const {
      return coarse_[k >> shift_] * fine_[k & ((int64_t{1} << shift_) - 1)];
    }
    int64_t size() const { return std::ssize(coarse_) + std::ssize(fine_); }

   private:
    int shift_;
    std::vector<simd::Complex> coarse_;
    std::vector<simd::Complex> fine_;
  };

  class Group;

  bool is_split() const { return rows_.length > 1; }
  bool convolves() const { return padded_length_ != length_; }
  // In doubles: one of a thread's two buffers, and a whole transform between two steps.
  int64_t BufferSize() const { return 2 * butterflies_.lanes * columns_.length; }
  int64_t MatrixSize() const;
  // Scratch holds the matrices, and then each slot's buffers.
  int64_t BuffersAt(int slot) const;

  Partition Share(int64_t lines, int threads) const;
  void PrepareConvolution();
  void RunSplit(engine::Context* context, std::byte* scratch, int64_t transform, LineAccess read,
                LineAccess write) const;

  const simd::ButterflyFunctions& butterflies_ = simd::Butterflies();
  int64_t length_;
  int64_t transforms_;
  int64_t padded_length_;
  Factor rows_;     // Of length 1 unless the transform is split.
  Factor columns_;  // No shorter than the rows.
  RootTable twiddles_;
  Partition column_groups_;
  Partition row_groups_;
  std::vector<simd::Complex> chirp_;
  std::vector<simd::Complex> filter_spectrum_;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_SIGNAL_FFT_H_
