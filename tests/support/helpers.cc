#include "tests/support/helpers.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace braid::test {

Tensor Floats(std::vector<int64_t> shape, const std::vector<float>& values) {
  return Must(Tensor::FromValues(std::move(shape), values));
}

Tensor Int64s(std::vector<int64_t> shape, const std::vector<int64_t>& values) {
  return Must(Tensor::FromValues(std::move(shape), values));
}

Tensor RandomFloats(std::vector<int64_t> shape, uint64_t seed) {
  Tensor tensor = Must(Tensor::Allocate(kFloat32, std::move(shape)));
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& value : tensor.values<float>()) value = uniform(random);
  return tensor;
}

std::vector<float> ToVector(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

testing::AssertionResult SameBits(const TensorMap& a, const TensorMap& b) {
  if (a.size() != b.size()) return testing::AssertionFailure() << "the counts of tensors differ";
  for (const auto& [name, tensor] : a) {
    const Tensor other = b[name];
    if (!other.has_value() || tensor.dtype() != other.dtype() ||
        !std::ranges::equal(tensor.shape(), other.shape()) ||
        (tensor.size() > 0 && std::memcmp(tensor.data(), other.data(), tensor.bytes()) != 0)) {
      return testing::AssertionFailure() << '"' << name << "\" differs";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace braid::test
