#include "kernels/cpu/signal/fft.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <numbers>
#include <utility>

namespace braid::cpu {
namespace {

using simd::Complex;

// A longer transform's buffers would leave the second-level cache.
constexpr int64_t kLongestWhole = 4096;
// A shorter one is not worth two steps, even if it fills one lane only.
constexpr int64_t kShortestSplit = 1024;
// Keeps one thread's prefetcher off its neighbour's buffers. In doubles.
constexpr int64_t kBufferGap = 512;

Complex Conjugate(Complex z) { return {z.real, -z.imaginary}; }

// exp(-2 pi i k / n). The angle is reduced in integers, so quarter turns are exact.
Complex Root(int64_t k, int64_t n) {
  const int64_t quarters = (8 * k + n) / (2 * n);
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  constexpr Complex kQuarterTurns[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  return kQuarterTurns[quarters % 4] * Complex{std::cos(angle), -std::sin(angle)};
}

// Their product is `length`, unless that has a prime factor above the largest radix.
std::vector<int64_t> RadicesOf(int64_t length) {
  std::vector<int64_t> radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= simd::kLargestRadix && length > 1; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

// The length itself if the butterflies reach it, or else one that holds Bluestein's convolution.
int64_t PaddedLength(int64_t length) {
  int64_t rest = length;
  for (int64_t radix : RadicesOf(length)) rest /= radix;
  if (rest == 1) return length;
  int64_t best = 4 * length;
  for (int64_t padded : {1, 3, 5, 9, 15, 25}) {
    while (padded < 2 * length - 1) padded *= 2;
    best = std::min(best, padded);
  }
  return best;
}

int64_t RowLength(int64_t length, int64_t transforms, int64_t lanes) {
  if (length <= kLongestWhole && (length < kShortestSplit || 2 * transforms >= lanes)) return 1;
  auto row = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  while (length % row != 0) --row;
  return row;
}

void RunGroups(engine::Context* context, const Partition& partition, int64_t lines,
               absl::FunctionRef<void(const Chunk&)> body) {
  if (context == nullptr) return body({0, lines, 0});
  partition.Run(*context, body);
}

}  // namespace

// The lines that one thread has in the lanes of its buffer.
class Fft::Group {
 public:
  Group(const Fft& fft, std::byte* scratch, int slot)
      : fft_(fft),
        lanes_(fft.butterflies_.lanes),
        own_(reinterpret_cast<double*>(scratch) + fft.BuffersAt(slot)) {}

  // Moves on to the lines from `first`, of which `end` may leave fewer than the lanes. Their
  // elements are in `data` already, if that is given.
  void Select(const Factor& factor, int64_t first, int64_t end, double* data = nullptr) {
    factor_ = &factor;
    first_ = first;
    count_ = std::min(lanes_, end - first);
    data_ = data != nullptr ? data : own_;
    spare_ = own_ + fft_.BufferSize();
    // Whatever the scratch held might be subnormal, and slow.
    for (int64_t lane = count_; lane < lanes_; ++lane) Clear(Line(lane), 0);
  }

  void set_transform(int64_t transform) { transform_ = transform; }

  void Read(LineAccess read) const {
    for (int64_t lane = 0; lane < count_; ++lane) {
      const FftLine line = Unpadded(lane);
      read(line);
      if (!fft_.convolves()) continue;
      for (int64_t i = 0; i < line.count; ++i) {
        line.Set(i, line.Get(i) * fft_.chirp_[line.IndexOf(i)]);
      }
      Clear(Line(lane), line.count);
    }
  }

  void Transform() {
    simd::FftPass pass{.length = factor_->length, .roots = factor_->roots.data()};
    for (int64_t radix : factor_->radices) {
      pass.radix = radix;
      fft_.butterflies_.run(pass, data_, spare_);
      pass.stride *= radix;
      std::swap(data_, spare_);
    }
  }

  // Between conjugations, the forward transform that follows is an inverse one.
  void Filter() const {
    for (int64_t lane = 0; lane < count_; ++lane) {
      const FftLine line = Line(lane);
      for (int64_t i = 0; i < line.count; ++i) {
        line.Set(i, Conjugate(line.Get(i) * fft_.filter_spectrum_[line.IndexOf(i)]));
      }
    }
  }

  // Applies the twiddle factors, and transposes into the groups of the next step.
  void Scatter(double* matrix) const {
    const int64_t lines = fft_.padded_length_ / factor_->length;
    for (int64_t start = 0; start < factor_->length; start += lanes_) {
      const int64_t end = std::min(start + lanes_, factor_->length);
      for (int64_t lane = 0; lane < count_; ++lane) {
        const FftLine line = Line(lane);
        double* const to = matrix + 2 * (start * lines + line.first * lanes_);
        for (int64_t i = start; i < end; ++i) {
          const Complex value = line.Get(i) * fft_.twiddles_[i * line.first];
          to[i - start] = value.real;
          to[i - start + lanes_] = value.imaginary;
        }
      }
    }
  }

  void Write(LineAccess write) const {
    for (int64_t lane = 0; lane < count_; ++lane) {
      const FftLine line = Unpadded(lane);
      for (int64_t i = 0; fft_.convolves() && i < line.count; ++i) {
        line.Set(i, Conjugate(line.Get(i)) * fft_.chirp_[line.IndexOf(i)]);
      }
      write(line);
    }
  }

 private:
  static void Clear(const FftLine& line, int64_t first) {
    for (int64_t i = first; i < line.count; ++i) line.Set(i, {});
  }

  FftLine Line(int64_t lane) const {
    FftLine line{.count = factor_->length, .lane = data_ + lane, .lanes = lanes_};
    line.transform = fft_.is_split() ? transform_ : first_ + lane;
    if (fft_.is_split()) {
      line.first = first_ + lane;
      line.step = (factor_ == &fft_.rows_ ? fft_.columns_ : fft_.rows_).length;
    }
    return line;
  }

  FftLine Unpadded(int64_t lane) const {
    FftLine line = Line(lane);
    if (fft_.convolves()) line.count = line.CountBelow(fft_.length_);
    return line;
  }

  const Fft& fft_;
  const int64_t lanes_;
  double* const own_;
  const Factor* factor_ = nullptr;
  int64_t transform_ = 0;
  int64_t first_ = 0;
  int64_t count_ = 0;
  double* data_ = nullptr;
  double* spare_ = nullptr;
};

Fft::Factor::Factor(int64_t count) : length(count), radices(RadicesOf(count)), roots(count) {
  for (int64_t k = 0; k < count; ++k) {
    roots[k] = 2 * k <= count ? Root(k, count) : Conjugate(roots[count - k]);
  }
}

Fft::RootTable::RootTable(int64_t n) : shift_(std::bit_width(static_cast<uint64_t>(n)) / 2) {
  for (int64_t k = 0; k < n; k += int64_t{1} << shift_) coarse_.push_back(Root(k, n));
  for (int64_t k = 0; k < int64_t{1} << shift_; ++k) fine_.push_back(Root(k, n));
}

Fft::Fft(int64_t length, int64_t transforms, int threads)
    : length_(length),
      transforms_(transforms),
      padded_length_(PaddedLength(length)),
      rows_(RowLength(padded_length_, transforms, butterflies_.lanes)),
      columns_(padded_length_ / rows_.length),
      twiddles_(is_split() ? padded_length_ : 1),
      column_groups_(Share(is_split() ? rows_.length : transforms, threads)),
      row_groups_(Share(columns_.length, is_split() ? threads : 1)) {
  if (convolves()) PrepareConvolution();
}

Partition Fft::Share(int64_t lines, int threads) const {
  constexpr double kElementNs = 3;
  const int64_t elements = is_split() ? padded_length_ / lines : padded_length_;
  return {lines, 10 + kElementNs * static_cast<double>(elements), threads, butterflies_.lanes};
}

// With c(k) = exp(-pi i k^2 / n), bin k is c(k) times the sum of x(j) c(j) / c(k - j).
void Fft::PrepareConvolution() {
  const RootTable roots(2 * length_);
  chirp_.resize(length_);
  for (int64_t k = 0, square = 0; k < length_; ++k) {
    chirp_[k] = roots[square];
    square += 2 * k + 1;
    if (square >= 2 * length_) square -= 2 * length_;
  }
  filter_spectrum_.resize(padded_length_);
  const double scale = 1 / static_cast<double>(padded_length_);
  const auto read = [&](FftLine line) {
    for (int64_t i = 0; i < line.count; ++i) {
      const int64_t distance = std::min(line.IndexOf(i), padded_length_ - line.IndexOf(i));
      line.Set(i, distance < length_ ? Conjugate(chirp_[distance]) * Complex{scale} : Complex());
    }
  };
  const auto write = [&](FftLine line) {
    for (int64_t i = 0; i < line.count; ++i) filter_spectrum_[line.IndexOf(i)] = line.Get(i);
  };
  const Fft plain(padded_length_, 1, 1);
  struct alignas(engine::kScratchAlignment) Block {
    std::byte bytes[engine::kScratchAlignment];
  };
  const auto scratch = std::make_unique_for_overwrite<Block[]>(
      portable::CeilDiv(plain.scratch_bytes(), engine::kScratchAlignment));
  plain.Run(nullptr, reinterpret_cast<std::byte*>(scratch.get()), read, write);
}

int64_t Fft::MatrixSize() const {
  if (!is_split()) return 0;
  return 2 * portable::RoundUp(rows_.length, butterflies_.lanes) *
         portable::RoundUp(columns_.length, butterflies_.lanes);
}

int64_t Fft::BuffersAt(int slot) const {
  return (convolves() ? 2 : 1) * MatrixSize() + slot * (2 * BufferSize() + kBufferGap);
}

int64_t Fft::scratch_bytes() const {
  return BuffersAt(std::max(column_groups_.slots(), row_groups_.slots())) * int64_t{sizeof(double)};
}

int64_t Fft::heap_bytes() const {
  return (rows_.length + columns_.length + twiddles_.size() + std::ssize(chirp_) +
          std::ssize(filter_spectrum_)) *
         int64_t{sizeof(Complex)};
}

void Fft::Run(engine::Context* context, std::byte* scratch, LineAccess read,
              LineAccess write) const {
  if (is_split()) {
    for (int64_t i = 0; i < transforms_; ++i) RunSplit(context, scratch, i, read, write);
    return;
  }
  RunGroups(context, column_groups_, transforms_, [&](const Chunk& chunk) {
    Group group(*this, scratch, chunk.slot);
    for (int64_t first = chunk.begin; first < chunk.end; first += butterflies_.lanes) {
      group.Select(columns_, first, chunk.end);
      group.Read(read);
      group.Transform();
      if (convolves()) {
        group.Filter();
        group.Transform();
      }
      group.Write(write);
    }
  });
}

// A row's results are evenly spaced, as a column's inputs are. So a convolution's second transform
// starts with the rows, while they are still in the buffer, and ends with the columns.
void Fft::RunSplit(engine::Context* context, std::byte* scratch, int64_t transform, LineAccess read,
                   LineAccess write) const {
  auto* const by_rows = reinterpret_cast<double*>(scratch);
  double* const by_columns = by_rows + MatrixSize();
  // Reads the signal if there is no matrix to start from.
  const auto step = [&](const Factor& factor, double* matrix,
                        absl::FunctionRef<void(Group&)> finish) {
    const Partition& groups = &factor == &rows_ ? row_groups_ : column_groups_;
    RunGroups(context, groups, padded_length_ / factor.length, [&](const Chunk& chunk) {
      Group group(*this, scratch, chunk.slot);
      group.set_transform(transform);
      for (int64_t first = chunk.begin; first < chunk.end; first += butterflies_.lanes) {
        group.Select(factor, first, chunk.end,
                     matrix != nullptr ? matrix + 2 * first * factor.length : nullptr);
        if (matrix == nullptr) group.Read(read);
        group.Transform();
        finish(group);
      }
    });
  };
  const auto deliver = [&](Group& group) { group.Write(write); };
  step(columns_, nullptr, [&](Group& group) { group.Scatter(by_rows); });
  if (!convolves()) return step(rows_, by_rows, deliver);
  step(rows_, by_rows, [&](Group& group) {
    group.Filter();
    group.Transform();
    group.Scatter(by_columns);
  });
  step(columns_, by_columns, deliver);
}

}  // namespace braid::cpu
