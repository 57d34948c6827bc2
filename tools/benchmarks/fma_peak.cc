// Prints the GFLOP/s of a loop of nothing but float32 fused multiply-adds:
//
//   fma_peak THREADS [avx2]

#include <immintrin.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <string_view>
#include <thread>
#include <vector>

namespace {

// Enough independent sums to hide the latency of two pipes, and few enough for AVX2's registers.
constexpr int kSums = 12;
constexpr int64_t kIterations = 5'000'000;
constexpr int kTrials = 25;

// In both loops, the empty statements keep the compiler from merging or dropping sums.
[[gnu::target("avx512f")]] void SpinAvx512() {
  const __m512 half = _mm512_set1_ps(0.5F);
  __m512 sums[kSums] = {};
  for (int64_t i = 0; i < kIterations; ++i) {
#pragma GCC unroll kSums
    for (__m512& sum : sums) {
      __m512 next = _mm512_fmadd_ps(sum, half, half);
      asm volatile("" : "+v"(next));
      sum = next;
    }
  }
}

[[gnu::target("avx2,fma")]] void SpinAvx2() {
  const __m256 half = _mm256_set1_ps(0.5F);
  __m256 sums[kSums] = {};
  for (int64_t i = 0; i < kIterations; ++i) {
#pragma GCC unroll kSums
    for (__m256& sum : sums) {
      __m256 next = _mm256_fmadd_ps(sum, half, half);
      asm volatile("" : "+x"(next));
      sum = next;
    }
  }
}

double Seconds(void (*spin)(), int threads) {
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> others;
    for (int i = 1; i < threads; ++i) others.emplace_back(spin);
    spin();
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const bool narrow = arguments.size() == 2 && arguments[1] == "avx2";
  int threads = 0;
  if (arguments.size() == 1 || narrow) {
    std::from_chars(arguments[0].begin(), arguments[0].end(), threads);
  }
  if (threads < 1 || threads > 1024) {
    std::cerr << "usage: fma_peak THREADS [avx2]\n";
    return 2;
  }
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    std::cerr << "error: this processor has no AVX2 with FMA\n";
    return 1;
  }
  const bool wide = !narrow && __builtin_cpu_supports("avx512f");
  const double flops = 2.0 * (wide ? 16 : 8) * kSums * kIterations * threads;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    best = std::max(best, flops / Seconds(wide ? SpinAvx512 : SpinAvx2, threads));
  }
  std::cout << best / 1e9 << "\n";
}
