#include "engine/passes/decompose/decomposer.h"

#include <algorithm>
#include <cmath>

#include "engine/core/host_tensor.h"
#include "engine/ops/schema.h"

namespace braid::engine {

std::optional<int64_t> Decomposer::rank(int index) const {
  const std::optional<Dims>& shape = graph_.facts(input(index)).shape;
  return shape ? std::optional(std::ssize(*shape)) : std::nullopt;
}

Shape Decomposer::shape(int index) const { return ConcreteShape(graph_, input(index)); }

ValueId Decomposer::Op(std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  const ValueId output = graph_.AddValue(absl::StrCat(node_.name, "/", op));
  nodes_.push_back(
      {node_.name, std::move(op), std::move(inputs), {output}, std::move(attributes), node_.place});
  return output;
}

ValueId Decomposer::AddOutput(ValueId first, int output) {
  Node& node = *std::ranges::find(nodes_, first, [](const Node& n) { return n.outputs[0]; });
  if (output >= std::ssize(node.outputs)) node.outputs.resize(output + 1, kNoValue);
  return node.outputs[output] =
             graph_.AddValue(absl::StrCat(node_.name, "/", node.op, "/", output));
}

ValueId Decomposer::Constant(const Tensor& tensor) {
  return graph_.AddConstant(absl::StrCat(node_.name, "/constant"), tensor);
}

ValueId Decomposer::Ints(const Shape& values) { return Constant(IntsTensor(values)); }

ValueId Decomposer::Scalar(double value, DType dtype) {
  if (dtype == kFloat32) return Constant(ScalarTensor(static_cast<float>(value)));
  if (dtype == kInt64 && std::abs(value) < 0x1p63) {
    return Constant(*Tensor::FromValues<int64_t>({}, {static_cast<int64_t>(value)}));
  }
  return Cast(Constant(*Tensor::FromValues<double>({}, {value})), kFloat64, dtype);
}

ValueId Decomposer::Cast(ValueId id, DType from, DType to) {
  return from == to ? id : Op("Cast", {id}, {{"to", int64_t{to}}});
}

ValueId Decomposer::Reshape(ValueId id, const Shape& shape) {
  return Op("Reshape", {id, Ints(shape)});
}

void Decomposer::Return(ValueId id, int output) {
  if (!node_.HasOutput(output)) return;
  const bool is_new =
      std::ranges::any_of(nodes_, [&](const Node& n) { return n.outputs[0] == id; });
  const bool taken = std::ranges::any_of(returned_, [&](const auto& r) { return r.first == id; });
  returned_.emplace_back(is_new && !taken ? id : Op("Identity", {id}), node_.outputs[output]);
}

std::vector<Node> Decomposer::Finish() && {
  if (returned_.empty()) return {};
  for (const auto& [id, output] : returned_) {
    for (Node& node : nodes_) {
      std::ranges::replace(node.inputs, id, output);
      std::ranges::replace(node.outputs, id, output);
    }
  }
  return std::move(nodes_);
}

}  // namespace braid::engine
