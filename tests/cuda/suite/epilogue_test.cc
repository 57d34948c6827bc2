#include "kernels/cuda/epilogue.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "tests/cuda/fixture.h"

namespace braid::cuda::test {
namespace {

using engine::TensorDesc;

Real Activated(std::string_view activation, Real x) {
  if (activation == "Relu") return std::max<Real>(x, 0);
  if (activation == "Gelu") return x * (1 + std::erf(x / std::sqrt(2.0L))) / 2;
  if (activation == "Tanh") return std::tanh(x);
  return activation == "Sigmoid" ? 1 / (1 + std::exp(-x)) : x;
}

class EpilogueTest : public CudaTest {
 protected:
  const CudaDevice& cuda() { return static_cast<CudaDevice&>(device()); }

  // Row-major, where the host can read it too.
  engine::Memory Stored(const Array& array) {
    const int64_t bytes = DTypeSize(array.dtype);
    engine::Memory memory =
        Must(device().Allocate(bytes * std::ssize(array.values), engine::MemoryUse::kShared));
    for (int64_t i = 0; i < std::ssize(array.values); ++i) {
      conformance::Encode(array.dtype, array.values[i], memory.get() + i * bytes);
    }
    return memory;
  }

  void Check(DType dtype, int64_t columns, std::string_view activation, bool has_bias,
             bool has_residual) {
    SCOPED_TRACE(absl::StrCat(DTypeName(dtype), " ", activation, " ", has_bias, has_residual));
    const Shape shape = {5, columns};
    const Array x = Random(shape, dtype).array;
    const Array bias = Random({columns}, dtype).array;
    const Array residual = Random(shape, dtype).array;
    const TensorDesc desc = TensorDesc::RowMajor(dtype, shape);
    const TensorDesc repeated{dtype, shape, {0, 1}};
    const Epilogue epilogue =
        Must(Epilogue::Prepare(cuda(), desc, has_bias ? std::optional(repeated) : std::nullopt,
                               has_residual ? std::optional(desc) : std::nullopt, activation));
    const engine::Memory memory[] = {Stored(x), Stored(bias), Stored(residual)};
    ASSERT_OK(epilogue.Launch(context(), memory[0].get(), has_bias ? memory[1].get() : nullptr,
                              has_residual ? memory[2].get() : nullptr));
    ASSERT_OK(Drain({&context()}));

    // The terms are at most 1, and the result is rounded once more to be stored.
    const Real computed = 8 * conformance::Epsilon(dtype == kFloat64 ? kFloat64 : kFloat32);
    for (int64_t i = 0; i < desc.size(); ++i) {
      const Real wanted = Activated(activation, x.values[i] + has_bias * bias.values[i % columns] +
                                                    has_residual * residual.values[i]);
      const Real got = conformance::Decode(dtype, memory[0].get() + i * DTypeSize(dtype));
      ASSERT_LE(std::abs(got - wanted), computed + conformance::Epsilon(dtype) * std::abs(wanted));
    }
  }
};

TEST_F(EpilogueTest, AddsWhatItIsGivenAndActivates) {
  for (DType dtype : conformance::kFloatTypes) {
    for (const char* activation : {"none", "Relu", "Gelu", "Tanh", "Sigmoid"}) {
      for (int given = 0; given < 4; ++given) {
        for (int64_t columns : {7, 12}) Check(dtype, columns, activation, given & 1, given & 2);
      }
    }
  }
}

TEST_F(EpilogueTest, RefusesOtherActivationsAndIntegers) {
  const auto prepare = [&](DType dtype, const char* activation) {
    return Epilogue::Prepare(cuda(), TensorDesc::RowMajor(dtype, {4}), {}, {}, activation).status();
  };
  EXPECT_EQ(prepare(kFloat32, "Swish").message(), "CUDA has no activation named Swish");
  EXPECT_EQ(prepare(kInt32, "Relu").message(), "CUDA has no kernel for int32");
}

}  // namespace
}  // namespace braid::cuda::test
