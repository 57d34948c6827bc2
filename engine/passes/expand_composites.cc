#include <cmath>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

// Writes the nodes that stand for one node. They keep its name, so errors and plans still show it.
class Speller {
 public:
  Speller(Graph& graph, const Node& node, std::vector<Node>& nodes)
      : graph_(graph), node_(node), nodes_(nodes), first_(nodes.size()) {}

  const Node& node() const { return node_; }
  ValueId input(int index) const { return node_.inputs[index]; }
  DType dtype(int index) const { return graph_.facts(input(index)).dtype; }

  std::optional<int64_t> rank(int index) const {
    const std::optional<Dims>& shape = graph_.facts(input(index)).shape;
    return shape ? std::optional(std::ssize(*shape)) : std::nullopt;
  }

  ValueId Op(std::string op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    const ValueId output = graph_.AddValue(absl::StrCat(node_.name, "/", op));
    nodes_.push_back(
        {node_.name, std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

  ValueId Constant(const Tensor& tensor) {
    return graph_.AddConstant(absl::StrCat(node_.name, "/constant"), tensor);
  }

  ValueId Cast(ValueId id, DType from, DType to) {
    return from == to ? id : Op("Cast", {id}, {{"to", int64_t{to}}});
  }

  ValueId Scalar(float value, DType dtype) {
    return Cast(Constant(ScalarTensor(value)), kFloat32, dtype);
  }

  ValueId Reshape(ValueId id, const Shape& shape) {
    return Op("Reshape", {id, Constant(IntsTensor(shape))});
  }

  // Makes `id`, which nothing new reads, an output of the node.
  void Return(ValueId id, int output = 0) {
    if (nodes_.size() == first_ || nodes_.back().outputs[0] != id) Op("Identity", {id});
    nodes_.back().outputs[0] = node_.outputs[output];
  }

 private:
  Graph& graph_;
  const Node& node_;
  std::vector<Node>& nodes_;
  const size_t first_;
};

void SpellChain(Speller& out, const std::string& op) {
  ValueId result = out.input(0);
  for (int i = 1; i < std::ssize(out.node().inputs); ++i) {
    result = out.Op(op, {result, out.input(i)});
  }
  out.Return(result);
}

void SpellClip(Speller& out) {
  ValueId result = out.input(0);
  if (out.node().HasInput(1)) result = out.Op("Max", {result, out.Reshape(out.input(1), {})});
  if (out.node().HasInput(2)) result = out.Op("Min", {result, out.Reshape(out.input(2), {})});
  out.Return(result);
}

void SpellDropout(Speller& out) {
  out.Return(out.input(0));
  if (!out.node().HasOutput(1)) return;
  out.Return(out.Op("Expand", {out.Scalar(1, kBool), out.Op("Shape", {out.input(0)})}), 1);
}

void SpellConstantOfShape(Speller& out) {
  const Node& node = out.node();
  const Tensor value = node.Has("value") ? node.TensorValue("value") : ScalarTensor(0);
  out.Return(out.Op("Expand", {out.Reshape(out.Constant(value), {}), out.input(0)}));
}

absl::Status SpellGemm(Speller& out) {
  const Node& node = out.node();
  const auto operand = [&](int index, std::string_view flag) {
    if (node.Int(flag) == 0) return out.input(index);
    return out.Op("Transpose", {out.input(index)}, {{"perm", std::vector<int64_t>{1, 0}}});
  };
  const auto scaled = [&](ValueId id, std::string_view name) -> absl::StatusOr<ValueId> {
    const float factor = node.Float(name);
    if (factor == 1) return id;
    if (!IsFloat(out.dtype(0)) && factor != std::trunc(factor)) {
      return Unsupported(node.Label(), ": ", name, " must be a whole number for integer operands");
    }
    return out.Op("Mul", {id, out.Scalar(factor, out.dtype(0))});
  };
  BRAID_ASSIGN_OR_RETURN(
      ValueId result,
      scaled(out.Op("MatMul", {operand(0, "transA"), operand(1, "transB")}), "alpha"));
  if (node.HasInput(2) && node.Float("beta") != 0) {
    BRAID_ASSIGN_OR_RETURN(const ValueId addend, scaled(out.input(2), "beta"));
    result = out.Op("Add", {result, addend});
  }
  out.Return(result);
  return absl::OkStatus();
}

// y = x * factor + (shift - mean * factor), where factor = scale / sqrt(variance + epsilon).
void SpellBatchNormalization(Speller& out, int64_t rank) {
  const DType work = out.dtype(0) == kFloat64 ? kFloat64 : kFloat32;
  const auto input = [&](int index) { return out.Cast(out.input(index), out.dtype(index), work); };
  const ValueId epsilon = out.Scalar(out.node().Float("epsilon"), work);
  const ValueId deviation = out.Op("Sqrt", {out.Op("Add", {input(4), epsilon})});
  const ValueId factor = out.Op("Div", {input(1), deviation});
  const ValueId offset = out.Op("Sub", {input(2), out.Op("Mul", {input(3), factor})});
  Shape per_channel(rank - 1, 1);
  per_channel[0] = -1;
  const ValueId product = out.Op("Mul", {input(0), out.Reshape(factor, per_channel)});
  const ValueId sum = out.Op("Add", {product, out.Reshape(offset, per_channel)});
  out.Return(out.Cast(sum, work, out.dtype(0)));
}

void SpellGlobalPool(Speller& out, int64_t rank, const std::string& reduction) {
  std::vector<int64_t> axes(rank - 2);
  std::iota(axes.begin(), axes.end(), 2);
  out.Return(out.Op(reduction, {out.input(0)}, {{"axes", axes}, {"noop_with_empty_axes", 1}}));
}

void SpellFlatSoftmax(Speller& out, int64_t rank) {
  const Node& node = out.node();
  const Attributes axis = {{"axis", node.Int("axis")}};
  if (node.Int("flatten") == 0 || node.Int("axis") == rank - 1) {
    out.Return(out.Op(node.op, {out.input(0)}, axis));
    return;
  }
  const ValueId rows = out.Op(node.op, {out.Op("Flatten", {out.input(0)}, axis)});
  out.Return(out.Op("Reshape", {rows, out.Op("Shape", {out.input(0)})}, {{"allowzero", 1}}));
}

// Writes nothing for a node that is to stay.
absl::Status Spell(Speller& out) {
  const Node& node = out.node();
  const std::string& op = node.op;
  // Gemm waits for ranks because MatMul would accept operands that are not matrices.
  if (op == "Gemm" && out.rank(0) && out.rank(1)) return SpellGemm(out);
  if (op == "Sum") SpellChain(out, "Add");
  if ((op == "Min" || op == "Max") && node.inputs.size() != 2) SpellChain(out, op);
  if (op == "Clip") SpellClip(out);
  if (op == "Dropout") SpellDropout(out);
  if (op == "ConstantOfShape") SpellConstantOfShape(out);
  if (const std::optional<int64_t> rank = out.rank(0)) {
    if (op == "BatchNormalization") SpellBatchNormalization(out, *rank);
    if (op == "GlobalAveragePool") SpellGlobalPool(out, *rank, "ReduceMean");
    if (op == "GlobalMaxPool") SpellGlobalPool(out, *rank, "ReduceMax");
    if (node.Has("flatten")) SpellFlatSoftmax(out, *rank);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> ExpandComposites(Graph& graph) {
  std::vector<Node> nodes;
  bool expanded = false;
  for (Node& node : graph.nodes) {
    const size_t before = nodes.size();
    Speller speller(graph, node, nodes);
    BRAID_RETURN_IF_ERROR(Spell(speller));
    expanded |= nodes.size() > before;
    if (nodes.size() == before) nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
  return expanded;
}

}  // namespace braid::engine
