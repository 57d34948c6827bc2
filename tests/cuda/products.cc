#include "tests/cuda/products.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace braid::cuda::test {
namespace {

// The result's shape, with the axes that a vector operand lacks.
Shape FullShape(Shape a, Shape b) {
  if (b.size() == 1) b.push_back(1);
  const size_t rank = std::max(a.size(), b.size());
  a.insert(a.begin(), rank - a.size(), 1);
  b.insert(b.begin(), rank - b.size(), 1);
  for (size_t axis = 0; axis + 2 < rank; ++axis) a[axis] = std::max(a[axis], b[axis]);
  a.back() = b.back();
  return a;
}

// A few roundings of the type. The 16-bit ones are summed in float32, and rounded only once.
Real Tolerance(DType dtype) {
  return conformance::Epsilon(dtype) * (DTypeSize(dtype) == 2 ? 0.5 : 8);
}

}  // namespace

Input Filled(DType dtype, const Shape& shape, Real value) {
  return Input::RowMajor(Array::Of(dtype, shape, std::vector(engine::ElementCount(shape), value)));
}

Call MatMulCall(const Input& a, const Input& b) {
  Shape shape = FullShape(a.array.shape, b.array.shape);
  if (a.array.shape.size() == 1) shape.erase(shape.end() - 2);
  if (b.array.shape.size() == 1) shape.pop_back();
  return {"MatMul", {a, b}, {}, {engine::TensorDesc::RowMajor(a.array.dtype, shape)}};
}

Call FusedMatMulCall(const Input& a, const Input& b, const std::optional<Input>& bias,
                     const std::optional<Input>& residual, const char* activation) {
  return {"FusedMatMul",
          {a, b, bias, residual},
          {{"activation", activation}},
          MatMulCall(a, b).outputs};
}

Call ConvCall(const Input& x, const Input& w, Shape pads) {
  const Shape& filters = w.array.shape;
  const std::vector<int64_t> kernel(filters.begin() + 2, filters.end());
  const size_t axes = kernel.size();
  pads.resize(2 * axes);
  Shape shape = x.array.shape;
  shape[1] = filters[0];
  for (size_t i = 0; i < axes; ++i) shape[2 + i] += pads[i] + pads[axes + i] - kernel[i] + 1;
  return {"Conv",
          {x, w},
          {{"kernel_shape", kernel},
           {"strides", std::vector<int64_t>(axes, 1)},
           {"dilations", std::vector<int64_t>(axes, 1)},
           {"pads", std::vector(pads.begin(), pads.end())},
           {"group", x.array.shape[1] / filters[1]}},
          {engine::TensorDesc::RowMajor(x.array.dtype, shape)}};
}

absl::StatusOr<Array> ComputeOn(engine::Device& device, const Call& call,
                                const conformance::BoundCall::Options& options) {
  BRAID_ASSIGN_OR_RETURN(const Preparation prepared, Prepare(device, call));
  BRAID_ASSIGN_OR_RETURN(const auto bound,
                         conformance::BoundCall::Bind(device, call, prepared, options));
  BRAID_RETURN_IF_ERROR(bound->Launch());
  BRAID_RETURN_IF_ERROR(bound->CheckBounds());
  return std::move(bound->Outputs()[0]);
}

testing::AssertionResult IsProduct(const absl::StatusOr<Array>& c, const Call& call) {
  if (!c.ok()) return testing::AssertionFailure() << call.Describe() << ": " << c.status();
  const Array& a = call.inputs[0]->array;
  Array b = call.inputs[1]->array;
  if (b.shape.size() == 1) b.shape.push_back(1);
  const int64_t depth = a.shape.back();
  std::vector<Real> expected;
  conformance::ForEachIndex(FullShape(a.shape, b.shape), [&](const Shape& at) {
    Shape left = at;
    Shape right = at;
    Real sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      left.back() = right[at.size() - 2] = k;
      sum += a[left] * b[right];
    }
    expected.push_back(engine::IsFloat(a.dtype) ? sum : conformance::Round(a.dtype, sum));
  });
  for (size_t i = 0; i < expected.size(); ++i) {
    const Real want = expected[i];
    // Partial sums wander about as far as the root of their length, and their roundings with them.
    const Real scale = std::abs(want) + std::sqrt(static_cast<Real>(depth));
    if (std::abs(c->values.at(i) - want) <= Tolerance(a.dtype) * scale) continue;
    return testing::AssertionFailure()
           << call.Describe() << ": element " << i << " is " << c->values[i] << ", not " << want;
  }
  return testing::AssertionSuccess();
}

}  // namespace braid::cuda::test
