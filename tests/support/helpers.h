// Small tools for tests of the engine.

#ifndef BRAID_TESTS_SUPPORT_HELPERS_H_
#define BRAID_TESTS_SUPPORT_HELPERS_H_

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "braid/tensor.h"
#include "engine/core/status.h"
#include "gtest/gtest.h"

namespace braid::test {

// The value of a StatusOr of either kind. A failure ends the test.
template <class Result>
auto Must(Result result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

// These take a status or a StatusOr, of either kind.
template <class Result>
testing::AssertionResult Succeeds(const Result& result) {
  if constexpr (requires { result.status(); }) {
    return Succeeds(result.status());
  } else {
    return testing::AssertionResult(result.ok()) << result.message();
  }
}

template <class Result>
testing::AssertionResult Fails(const Result& result, StatusCode code, std::string_view text) {
  if constexpr (requires { result.status(); }) {
    return Fails(result.status(), code, text);
  } else {
    const int actual = static_cast<int>(result.code());
    return testing::AssertionResult(actual == static_cast<int>(code) &&
                                    result.message().find(text) != std::string_view::npos)
           << "code " << actual << ": " << result.message();
  }
}

Tensor Floats(std::vector<int64_t> shape, const std::vector<float>& values);
Tensor Int64s(std::vector<int64_t> shape, const std::vector<int64_t>& values);
// Uniform from -1 to 1.
Tensor RandomFloats(std::vector<int64_t> shape, uint64_t seed);

std::vector<float> ToVector(const Tensor& tensor);

// Names, types, shapes and bytes, of row-major tensors.
testing::AssertionResult SameBits(const TensorMap& a, const TensorMap& b);

}  // namespace braid::test

#endif  // BRAID_TESTS_SUPPORT_HELPERS_H_
