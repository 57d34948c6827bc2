// Calls of the operators that multiply, and NumPy's matmul by its definition.

#ifndef BRAID_TESTS_CUDA_PRODUCTS_H_
#define BRAID_TESTS_CUDA_PRODUCTS_H_

#include <gtest/gtest.h>

#include <optional>

#include "tests/cuda/fixture.h"

namespace braid::cuda::test {

// Row-major.
Input Filled(DType dtype, const Shape& shape, Real value);

Call MatMulCall(const Input& a, const Input& b);
Call FusedMatMulCall(const Input& a, const Input& b, const std::optional<Input>& bias,
                     const std::optional<Input>& residual, const char* activation = "none");
// With strides and dilations of 1. The channels of `w` settle the groups.
Call ConvCall(const Input& x, const Input& w, Shape pads = {});

// CudaTest::Compute, on a device with other options or libraries.
absl::StatusOr<Array> ComputeOn(engine::Device& device, const Call& call,
                                const conformance::BoundCall::Options& options = {});

// Whether `c` is the result of a MatMulCall whose floats lie within [-1, 1].
testing::AssertionResult IsProduct(const absl::StatusOr<Array>& c, const Call& call);

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_PRODUCTS_H_
