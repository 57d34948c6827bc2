// The storage types by their definitions, with none of the engine's bit tricks.

#ifndef BRAID_TESTS_STORAGE_REFERENCE_H_
#define BRAID_TESTS_STORAGE_REFERENCE_H_

#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/support/helpers.h"

namespace braid::test {

using Extents = std::vector<int64_t>;
using Numbers = std::vector<double>;

inline constexpr DType kSmallIntegers[] = {kInt2, kUInt2, kInt4, kUInt4};
// Without float8e8m0, which is only for scales.
inline constexpr DType kSmallFloats[] = {kFloat4E2M1,    kFloat6E2M3,     kFloat6E3M2,
                                         kFloat8E4M3FN,  kFloat8E4M3FNUZ, kFloat8E5M2,
                                         kFloat8E5M2FNUZ};
inline constexpr DType kStorageTypes[] = {
    kInt2,           kUInt2,      kInt4,           kUInt4,      kFloat4E2M1, kFloat8E4M3FN,
    kFloat8E4M3FNUZ, kFloat8E5M2, kFloat8E5M2FNUZ, kFloat8E8M0, kFloat6E2M3, kFloat6E3M2};

// What each pattern of bits stands for, in a storage type or an 8-bit integer.
Numbers NumbersByCode(DType dtype);
// The nearest number of one of kSmallFloats, found by search.
double NearestNumber(double x, DType dtype, bool saturate);

// These take float32, int64 and the types of NumbersByCode.
Tensor TensorOf(DType dtype, const Extents& shape, const Numbers& numbers);
Numbers NumbersIn(const Tensor& tensor);
// Its elements are finite, and ordinary enough for scales if they are float32 or float8e8m0.
Tensor DrawTensor(DType dtype, const Extents& shape, std::mt19937& random);

// The index of the scale that serves an element. Blocks of 0 mean a scale for each position.
int64_t ScaleIndex(const Extents& shape, int64_t element, int64_t axis, int64_t block);

// NaNs are equal.
inline auto AreNumbers(const Numbers& numbers) {
  return testing::Pointwise(testing::NanSensitiveDoubleEq(), numbers);
}

// On the back end that BRAID_TEST_DEVICE names.
Session OpenOnTestDevice(const Graph& graph);
// One node, whose operands are inputs of the graph or else constants.
StatusOr<Graph> GraphOfNode(std::string_view op, const std::vector<Tensor>& operands,
                            const Attributes& attributes, bool are_constants);
Tensor ResultOfNode(std::string_view op, const std::vector<Tensor>& operands,
                    const Attributes& attributes = {}, bool are_constants = false);

}  // namespace braid::test

#endif  // BRAID_TESTS_STORAGE_REFERENCE_H_
