#include "kernels/cuda/epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <string_view>

#include "tests/cuda/fixture.h"
#include "tests/cuda/products.h"

namespace braid::cuda::test {
namespace {

using engine::TensorDesc;

Real Activated(std::string_view activation, Real x) {
  if (activation == "Relu") return std::max<Real>(x, 0);
  if (activation == "Gelu") return x * (1 + std::erf(x / std::sqrt(2.0L))) / 2;
  if (activation == "GeluTanh") {
    return x *
           (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x))) /
           2;
  }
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

// Through cuBLASLt's own activations, where this GPU's pass their trial, and past them. The sums
// are exact in every type, so only the activation rounds.
TEST_F(EpilogueTest, ProductsOfEveryTypeActivateExactlyAndKeepANaN) {
  for (DType dtype : conformance::kFloatTypes) {
    const auto small = [&](const Shape& shape, Real unit) {
      Array array = random_.Independent(kInt8, shape, -1, 1);
      array.dtype = dtype;
      for (Real& value : array.values) value *= unit;
      return Input::RowMajor(array);
    };
    const Real computed = 8 * conformance::Epsilon(dtype == kFloat64 ? kFloat64 : kFloat32);
    for (const char* activation : {"none", "Relu", "Gelu", "GeluTanh", "Tanh", "Sigmoid"}) {
      for (const auto& [rows, depth, columns] :
           {std::array<int64_t, 3>{128, 32, 64}, {1, 512, 32}, {7, 5, 3}}) {
        Input a = small({rows, depth}, 0.25);
        if (rows > 1) a.array.values[0] = conformance::kNaN;
        const Input b = small({depth, columns}, 1);
        Input bias = small({columns}, 0.5);
        bias.array.values[1] = conformance::kNaN;
        const Input residual = small({rows, columns}, 1);
        const Call call = FusedMatMulCall(a, b, bias, residual, activation);
        for (int64_t misalignment : {0, 1}) {
          const Array c = Must(Compute(call, {.misalignment = misalignment}));
          for (int64_t i = 0; i < rows * columns; ++i) {
            Real sum = bias.array.values[i % columns] + residual.array.values[i];
            for (int64_t k = 0; k < depth; ++k) {
              sum += a.array.values[i / columns * depth + k] *
                     b.array.values[k * columns + i % columns];
            }
            ASSERT_EQ(std::isnan(c.values[i]), std::isnan(sum)) << call.Describe() << " at " << i;
            if (std::isnan(sum)) continue;
            const Real wanted = Activated(activation, sum);
            ASSERT_LE(
                std::abs(c.values[i] - wanted),
                computed * (1 + std::abs(sum)) + conformance::Epsilon(dtype) * std::abs(wanted))
                << call.Describe() << " at " << i;
          }
        }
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
