// NumPy's matmul, by its definition.

#ifndef BRAID_TESTS_CUDA_PRODUCTS_H_
#define BRAID_TESTS_CUDA_PRODUCTS_H_

#include <gtest/gtest.h>

#include "tests/cuda/fixture.h"

namespace braid::cuda::test {

Call MatMulCall(const Input& a, const Input& b);

// Whether `c` is the result of a MatMulCall whose floats lie within [-1, 1].
testing::AssertionResult IsProduct(const absl::StatusOr<Array>& c, const Call& call);

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_PRODUCTS_H_
