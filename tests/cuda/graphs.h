// For tests that run whole graphs.

#ifndef BRAID_TESTS_CUDA_GRAPHS_H_
#define BRAID_TESTS_CUDA_GRAPHS_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "braid/braid.h"
#include "tools/cli/options.h"

namespace braid::cuda::test {

inline constexpr cli::Tolerance kClose = {.relative = 1e-4, .absolute = 1e-4};
inline constexpr cli::Tolerance kSame = {.relative = 0, .absolute = 0};

testing::AssertionResult Agree(const StatusOr<TensorMap>& actual, const TensorMap& expected,
                               const cli::Tolerance& tolerance);

TensorMap OnCpu(const Graph& graph, const TensorMap& inputs);

// On cuda:0, with no fallback.
Session OnCuda(const Graph& graph, int streams, std::optional<int64_t> memory_limit = {});

Tensor Floats(std::vector<int64_t> shape, int64_t seed);

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_GRAPHS_H_
