// NumPy's matmul, by its definition.

#ifndef BRAID_TESTS_CUDA_PRODUCTS_H_
#define BRAID_TESTS_CUDA_PRODUCTS_H_

#include <gtest/gtest.h>

#include "tests/cuda/array.h"
#include "tests/cuda/fixture.h"

namespace braid::cuda::test {

Call MatMulCall(const Array& a, const Array& b);

// For floats within [-1, 1], and for any integers.
testing::AssertionResult IsProduct(const Array& c, const Array& a, const Array& b);

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_PRODUCTS_H_
