#include "tests/operators/runner.h"

#include <cmath>
#include <cstdlib>

#include "braid/graph_builder.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

std::byte* ElementOf(const Tensor& tensor, int64_t index) {
  return static_cast<std::byte*>(tensor.data()) + index * DTypeSize(tensor.dtype());
}

Tensor ToTensor(const Array& array) {
  const Tensor tensor =
      Must(Tensor::Allocate(array.dtype, {array.shape.begin(), array.shape.end()}));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    conformance::Encode(array.dtype, array.values[i], ElementOf(tensor, i));
  }
  return tensor;
}

Array ToArray(const Tensor& tensor) {
  Array array{tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}, {}};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    array.values.push_back(conformance::Decode(array.dtype, ElementOf(tensor, i)));
  }
  return array;
}

Value Declare(GraphBuilder& g, const std::string& name, const Array& array, Told told,
              TensorMap& inputs) {
  if (told == Told::kValues) return g.Constant(ToTensor(array));
  inputs.Set(name, ToTensor(array));
  std::vector<Dimension> shape(array.shape.begin(), array.shape.end());
  for (size_t axis = 0; told == Told::kSymbols && axis < shape.size(); ++axis) {
    shape[axis] = name + "_" + std::to_string(axis);
  }
  const Value x = g.Input(name, array.dtype, shape);
  if (told != Told::kTypes) return x;
  inputs.Set(name + "_shape",
             Int64s({std::ssize(shape)}, {array.shape.begin(), array.shape.end()}));
  return g.Op("Reshape", {x, g.Input(name + "_shape", kInt64, {name + "_rank"})},
              {{"allowzero", 1}});
}

testing::AssertionResult Failure(const NodeCall& call, Told told) {
  testing::AssertionResult failure = testing::AssertionFailure() << call.op;
  for (const std::optional<Array>& input : call.inputs) {
    if (input) failure << " " << DTypeName(input->dtype) << engine::ShapeToString(input->shape);
  }
  return failure << ", telling " << static_cast<int>(told) << ": ";
}

}  // namespace

StatusOr<Session> OpenSession(const Graph& graph) {
  const char* device = std::getenv("BRAID_TEST_DEVICE");
  return Session::Create(graph, {.devices = device != nullptr ? device : "cpu", .fallback = false});
}

StatusOr<std::vector<Array>> RunNode(const NodeCall& call, int outputs, Told told) {
  GraphBuilder g;
  TensorMap inputs;
  std::vector<Value> operands;
  for (const std::optional<Array>& input : call.inputs) {
    const std::string name = "x" + std::to_string(operands.size());
    operands.push_back(input ? Declare(g, name, *input, told, inputs) : Value());
  }
  const std::vector<Value> results = g.MultiOutputOp(call.op, operands, outputs, call.attributes);
  for (int i = 0; i < outputs; ++i) g.Output("y" + std::to_string(i), results[i]);
  BRAID_ASSIGN_OR_RETURN(const Graph graph, g.Build());
  BRAID_ASSIGN_OR_RETURN(Session session, OpenSession(graph));
  BRAID_ASSIGN_OR_RETURN(const TensorMap tensors, session.Run(inputs));
  std::vector<Array> arrays;
  for (const TensorMap::Entry& entry : tensors) arrays.push_back(ToArray(entry.tensor));
  return arrays;
}

testing::AssertionResult Matches(const Array& actual, const Array& expected, Real tolerance) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return testing::AssertionFailure()
           << "is " << DTypeName(actual.dtype) << engine::ShapeToString(actual.shape) << ", not "
           << DTypeName(expected.dtype) << engine::ShapeToString(expected.shape);
  }
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const Real a = actual.values[i];
    const Real b = expected.values[i];
    if (a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b))) continue;
    return testing::AssertionFailure() << "has " << a << " at " << i << ", not " << b;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Gives(const NodeCall& call, const std::vector<Array>& expected,
                               Real tolerance) {
  for (Told told : kEveryTelling) {
    const auto actual = RunNode(call, static_cast<int>(expected.size()), told);
    if (!actual.ok()) return Failure(call, told) << actual.status().message();
    for (size_t i = 0; i < expected.size(); ++i) {
      const testing::AssertionResult match = Matches((*actual)[i], expected[i], tolerance);
      if (!match) return Failure(call, told) << "output " << i << " " << match.message();
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult IsRefused(const NodeCall& call, std::string_view text) {
  for (Told told : kEveryTelling) {
    const auto actual = RunNode(call, 1, told);
    if (actual.ok()) return Failure(call, told) << "it runs";
    if (actual.status().message().find(text) == std::string_view::npos) {
      return Failure(call, told) << actual.status().message();
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace braid::test
