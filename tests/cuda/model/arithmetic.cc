#include "tests/cuda/model/arithmetic.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tests/cuda/model/machine.h"

namespace braid::cuda::model {
namespace {

// A tile of sums fills twelve of AVX2's sixteen registers.
constexpr int kVectorBytes = 32;
constexpr int kTileColumns = 6;
template <class Sum>
constexpr int kTileRows = 2 * kVectorBytes / sizeof(Sum);

// tile[column][row] = the sum over k of a[k][row] b[k][column].
template <class Sum>
[[gnu::always_inline]] inline void SumTile(int64_t depth, const Sum* a, const Sum* b, Sum* tile) {
  using Vector [[gnu::vector_size(kVectorBytes)]] = Sum;
  Vector sums[kTileColumns][2] = {};
  for (int64_t k = 0; k < depth; ++k, a += kTileRows<Sum>, b += kTileColumns) {
    Vector low;
    Vector high;
    std::memcpy(&low, a, kVectorBytes);
    std::memcpy(&high, a + kTileRows<Sum> / 2, kVectorBytes);
#pragma GCC unroll 6
    for (int column = 0; column < kTileColumns; ++column) {
      sums[column][0] += low * b[column];
      sums[column][1] += high * b[column];
    }
  }
  std::memcpy(tile, sums, sizeof(sums));
}

template <class Sum>
[[gnu::target("avx2,fma")]] void SumTileWithAvx2(int64_t depth, const Sum* a, const Sum* b,
                                                 Sum* tile) {
  SumTile(depth, a, b, tile);
}

// Panels of `width` lines, each by [k][line], with zeros past the last line.
template <class T, class Sum>
std::vector<Sum> Pack(const void* data, std::span<const int64_t> lines,
                      std::span<const int64_t> depth, int64_t width, int dropped_bits) {
  using Bits = std::conditional_t<sizeof(Sum) == 4, uint32_t, uint64_t>;
  const Bits kept = ~Bits{0} << dropped_bits;
  std::vector<Sum> packed((lines.size() + width - 1) / width * width * depth.size());
  for (int64_t first = 0; first < std::ssize(lines); first += width) {
    const int64_t count = std::min(width, std::ssize(lines) - first);
    Sum* out = packed.data() + first * depth.size();
    for (int64_t offset : depth) {
      for (int64_t i = 0; i < count; ++i) {
        const auto value = static_cast<Sum>(static_cast<const T*>(data)[lines[first + i] + offset]);
        out[i] = std::bit_cast<Sum>(std::bit_cast<Bits>(value) & kept);
      }
      out += width;
    }
  }
  return packed;
}

template <class Factor, class Sum, class T = Factor>
void Multiply(const Multiplication& job) {
  constexpr int kRows = kTileRows<Sum>;
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const int64_t m = std::ssize(job.d.rows);
  const int64_t n = std::ssize(job.d.columns);
  const int64_t depth = std::ssize(job.b.rows);
  const auto a = Pack<Factor, Sum>(job.a.data, job.a.rows, job.a.columns, kRows, job.dropped_bits);
  const auto b =
      Pack<Factor, Sum>(job.b.data, job.b.columns, job.b.rows, kTileColumns, job.dropped_bits);
  const auto load = [](const void* data, int64_t at) {
    return static_cast<Sum>(static_cast<const T*>(data)[at]);
  };
  const auto store = [&](int64_t row, int64_t column, Sum sum) {
    if (job.rounds_sums) sum = static_cast<Sum>(static_cast<T>(sum));
    sum *= static_cast<Sum>(job.alpha);
    if (job.beta != 0) {
      sum += static_cast<Sum>(job.beta) * load(job.c.data, job.c.rows[row] + job.c.columns[column]);
    }
    if (job.bias != nullptr) sum += load(job.bias, job.bias_by_column ? column : row);
    if (job.activate != nullptr) sum = static_cast<Sum>(job.activate(sum));
    static_cast<T*>(const_cast<void*>(job.d.data))[job.d.rows[row] + job.d.columns[column]] =
        static_cast<T>(sum);
  };
  // A band of a stays in the cache while all of b goes by.
  constexpr int64_t kBandRows = 64;
  for (int64_t band = 0; band < m; band += kBandRows) {
    for (int64_t left = 0; left < n; left += kTileColumns) {
      for (int64_t top = band; top < std::min(band + kBandRows, m); top += kRows) {
        Sum tile[kTileColumns * kRows];
        if (has_avx2) {
          SumTileWithAvx2(depth, &a[top * depth], &b[left * depth], tile);
        } else {
          SumTile(depth, &a[top * depth], &b[left * depth], tile);
        }
        for (int64_t j = 0; j < std::min<int64_t>(kTileColumns, n - left); ++j) {
          for (int64_t i = 0; i < std::min<int64_t>(kRows, m - top); ++i) {
            store(top + i, left + j, tile[j * kRows + i]);
          }
        }
      }
    }
  }
}

}  // namespace

int64_t SizeOf(cudaDataType type) {
  if (type == CUDA_R_8I) return 1;
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F || type == CUDA_R_32I ? 4 : 2;
}

std::vector<int64_t> Steps(int64_t count, int64_t step) {
  std::vector<int64_t> steps(count);
  for (int64_t i = 0; i < count; ++i) steps[i] = i * step;
  return steps;
}

void Multiplication::Run() const {
  if (widens) {
    return type == CUDA_R_16F ? Multiply<__half, float, float>(*this)
                              : Multiply<__nv_bfloat16, float, float>(*this);
  }
  if (type == CUDA_R_64F) Multiply<double, double>(*this);
  if (type == CUDA_R_32F) Multiply<float, float>(*this);
  if (type == CUDA_R_16F) Multiply<__half, float>(*this);
  if (type == CUDA_R_16BF) Multiply<__nv_bfloat16, float>(*this);
}

void EnqueueWithWorkspace(Machine& machine, cudaStream_t stream, std::span<std::byte> workspace,
                          std::function<void()> run) {
  static uint64_t launches = 0;  // Under the machine's mutex.
  const uint64_t stamp = ++launches;
  const size_t bytes = std::min(workspace.size(), sizeof(stamp));
  const std::span<std::byte> ends[] = {workspace.first(bytes), workspace.last(bytes)};
  const auto reaches = [&machine, workspace, device = stream->device] {
    return workspace.empty() ||
           machine.Require(machine.Reaches(device, workspace.data(), workspace.size()),
                           "a workspace leaves the device's memory");
  };
  // Where the ends overlap, only the first is stamped.
  const size_t count = bytes == 0 ? 0 : workspace.size() < 2 * bytes ? 1 : 2;
  machine.Enqueue(stream, [=] {
    if (!reaches()) return;
    for (size_t i = 0; i < count; ++i) std::memcpy(ends[i].data(), &stamp, bytes);
  });
  machine.Enqueue(stream, [=, &machine, run = std::move(run)] {
    if (!reaches()) return;
    for (size_t i = 0; i < count; ++i) {
      if (!machine.Require(std::memcmp(ends[i].data(), &stamp, bytes) == 0,
                           "two streams share a workspace")) {
        return;
      }
    }
    run();
  });
}

}  // namespace braid::cuda::model
