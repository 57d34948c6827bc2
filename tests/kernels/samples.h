// Calls of the CPU kernels, for tests of what all of them promise.

#ifndef BRAID_TESTS_KERNELS_SAMPLES_H_
#define BRAID_TESTS_KERNELS_SAMPLES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "tests/conformance/call.h"

namespace braid::conformance {

// Float32, with seeded values.
Array Filled(const Shape& shape);

// Both operands are row-major and have the same rank.
Call MatMulCall(const Shape& a, const Shape& b, bool constant);

struct Layer {
  int64_t edge = 0;  // Of a square, channels-last image, which is padded by half the kernel.
  int64_t channels = 0;
  int64_t filters = 0;  // None makes it a MaxPool.
  int64_t kernel = 1;
  int64_t stride = 1;
};

// Conv with constant weights and no bias, or MaxPool.
Call WindowCall(const Layer& layer);

struct Sample {
  Call call;
  bool uses_library = false;
};

// One for each algorithm, large enough to be shared among threads.
std::vector<Sample> Samples();

}  // namespace braid::conformance

#endif  // BRAID_TESTS_KERNELS_SAMPLES_H_
