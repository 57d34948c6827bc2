// A matmul or a convolution takes in the steps after it, one at a time and in the order of Stage.
// Its schema says which of them it has operands for, and the device which it can compute.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/formula.h"
#include "engine/passes/shapes/guards.h"

namespace braid::engine {
namespace {

class EpilogueFuser {
 public:
  EpilogueFuser(Graph& graph, const Target& target, Guards& guards)
      : graph_(graph), index_(graph), target_(target), guards_(guards) {}

  absl::Status FuseSteps() {
    const Formula value = Formula::AnyOf({open_, dequantized_});
    const Formula other = Formula::Variable(kOther);
    const auto is_activation = [](const GraphIndex&, const Node& node) {
      return HasTrait(node, Schema::kEpilogue);
    };
    const Formula bound = Formula::Scalar(kOther);
    const Formula step = Formula::AnyOf(
        {value + other, Formula::AnyNode(is_activation, {value}), Formula("Max", {value, bound}),
         Formula("Min", {value, bound}), Apply("QuantizeLinear", value)});
    for (Node& node : graph_.nodes) {
      Unflatten(node);
      BRAID_RETURN_IF_ERROR(Fuse(node, step));
    }
    return absl::OkStatus();
  }

  // For results that are quantized only to be dequantized for an operator on floats.
  void FuseDequantization() {
    const Formula last = Apply("DequantizeLinear", open_).As(kDequantized);
    for (Node& node : graph_.nodes) {
      last.Match(index_, node.outputs[0], [&](const Formula::Values& values) {
        const std::optional<Node> fused = Open(values);
        return fused && Replace(node, *fused);
      });
    }
  }

 private:
  enum Variable { kProduct, kDequantized, kOther };
  enum Stage { kSums, kBias, kRounding, kResidual, kActivation, kMin, kMax, kQuantization };

  const Dims& ShapeOf(ValueId id) const { return graph_.facts(id).shape.value(); }

  static ValueId& Slot(Node& node, std::string_view name) {
    return node.inputs[OperandIndex(node, name)];
  }

  static Stage LastStage(const Node& fused) {
    const auto has = [&](std::string_view name) { return OperandOf(fused, name) != kNoValue; };
    if (has("y_scale")) return kQuantization;
    if (fused.Has("max") || fused.Has("min")) return fused.Has("max") ? kMax : kMin;
    if (fused.String("activation") != "none") return kActivation;
    return has("residual") ? kResidual : has("sum_scale") ? kRounding : has("bias") ? kBias : kSums;
  }

  absl::Status Fuse(Node& node, const Formula& step) {
    std::vector<Formula::Values> matches;
    step.Match(index_, node.outputs[0], [&](const Formula::Values& values) {
      matches.push_back(values);
      return false;
    });
    // Values are numbered as they are computed. Of two matmuls the later one takes the sum, so that
    // the earlier one's input need not live on.
    std::ranges::sort(matches, std::greater<>());
    for (const Formula::Values& values : matches) {
      std::optional<Node> fused = Open(values);
      if (!fused) continue;
      BRAID_ASSIGN_OR_RETURN(const bool fits, Absorb(*fused, node, values));
      if (fits && Replace(node, *std::move(fused))) break;
    }
    return absl::OkStatus();
  }

  // The matched node in its form with an epilogue, with room for every operand, giving floats.
  std::optional<Node> Open(const Formula::Values& values) const {
    Node fused = *index_.Producer(values[kProduct]);
    fused.op = SchemaOf(fused).with_epilogue;
    fused.inputs.resize(SchemaOf(fused).operands.size(), kNoValue);
    fused.attributes.try_emplace("activation", "none");
    const DType type = graph_.facts(values[kProduct]).dtype;
    if (values[kDequantized] == kNoValue)
      return IsFloat(type) ? std::optional(fused) : std::nullopt;
    const std::optional<PerTensor> after =
        PerTensor::Of(graph_, *index_.Producer(values[kDequantized]));
    if (!after || OperandOf(fused, "y_scale") == kNoValue) return std::nullopt;
    const PerTensor own{type, std::exchange(Slot(fused, "y_scale"), kNoValue),
                        std::exchange(Slot(fused, "y_zero"), kNoValue)};
    if (LastStage(fused) >= kRounding || !after->Undoes(graph_, own)) return std::nullopt;
    Slot(fused, "sum_scale") = own.scale;
    Slot(fused, "sum_zero") = own.zero;
    return fused;
  }

  absl::StatusOr<bool> Absorb(Node& fused, const Node& step, const Formula::Values& values) {
    const Stage last = LastStage(fused);
    if (step.op == "Add") return AbsorbAddend(fused, values[kOther]);
    if (HasTrait(step, Schema::kEpilogue)) {
      const bool is_tanh_gelu = step.op == "Gelu" && step.String("approximate") != "none";
      fused.attributes["activation"] = is_tanh_gelu ? std::string("GeluTanh") : step.op;
      return last < kActivation;
    }
    if (OperandIndex(fused, "y_scale") < 0) return false;
    if (values[kOther] != kNoValue) {
      const float bound = graph_.facts(values[kOther]).constant.values<float>()[0];
      fused.attributes[step.op == "Max" ? "min" : "max"] = bound;
      return last < (step.op == "Max" ? kMin : kMax) && !std::isnan(bound);
    }
    const std::optional<PerTensor> result = PerTensor::Of(graph_, step);
    if (!result) return false;
    Slot(fused, "y_scale") = result->scale;
    Slot(fused, "y_zero") = result->ExplicitZero(graph_);
    return true;
  }

  absl::StatusOr<bool> AbsorbAddend(Node& fused, ValueId addend) {
    const Stage last = LastStage(fused);
    if (last < kBias && IsBias(fused, addend)) {
      BRAID_ASSIGN_OR_RETURN(Slot(fused, "bias"), AsVector(addend));
      return true;
    }
    if (last >= kResidual || !guards_.SameShape(ShapeOf(addend), ShapeOf(fused.outputs[0]))) {
      return false;
    }
    Slot(fused, "residual") = addend;
    const Node* source = index_.Producer(addend, "DequantizeLinear");
    if (source == nullptr || OperandIndex(fused, "residual_scale") < 0) return true;
    if (const std::optional<PerTensor> residual = PerTensor::Of(graph_, *source)) {
      Slot(fused, "residual") = source->inputs[0];
      Slot(fused, "residual_scale") = residual->scale;
      Slot(fused, "residual_zero") = residual->ExplicitZero(graph_);
    }
    return true;
  }

  // Whether it has one element for each column, or for each filter.
  bool IsBias(const Node& fused, ValueId addend) const {
    const Dims& shape = ShapeOf(fused.outputs[0]);
    const Dims& bias = ShapeOf(addend);
    const size_t back = HasTrait(fused, Schema::kConv) ? shape.size() - 1 : 1;
    if (ShapeOf(fused.inputs[0]).size() < 2 || ShapeOf(fused.inputs[1]).size() < 2 ||
        bias.size() < back || bias.size() > shape.size()) {
      return false;
    }
    const Dim& extent = bias[bias.size() - back];
    return (bias.size() == 1 || (graph_.IsConstant(addend) && Product(bias) == extent)) &&
           guards_.Equal(extent, shape[shape.size() - back]);
  }

  absl::StatusOr<ValueId> AsVector(ValueId id) {
    const Value value = graph_.values[id];
    const Tensor& row = value.facts.constant;
    if (!row.has_value() || row.shape().size() == 1) return id;
    BRAID_ASSIGN_OR_RETURN(const Tensor vector, AllocateTensor(row.dtype(), Shape{row.size()}));
    BRAID_RETURN_IF_ERROR(WithElements(row, [&] {
      PackElements(row, vector.data());
      return absl::OkStatus();
    }));
    return graph_.AddConstant(value.name, vector);
  }

  // Exporters flatten the leading axes for a Gemm and restore them after it, which would part the
  // matmul from its epilogue.
  void Unflatten(Node& restore) const {
    restored_.Match(index_, restore.outputs[0], [&](const Formula::Values& values) {
      Node whole = *index_.Producer(values[kProduct]);
      Dims shape = ShapeOf(values[kOther]);
      const Dims& weights = ShapeOf(whole.inputs[1]);
      if (!HasTrait(whole, Schema::kMatMul) || OperandOf(whole, "residual") != kNoValue ||
          shape.size() < 2 || weights.size() != 2 ||
          !guards_.Equal(shape.back(), weights.front())) {
        return false;
      }
      shape.back() = weights.back();
      whole.inputs[0] = values[kOther];
      return guards_.SameShape(shape, ShapeOf(restore.outputs[0])) && Replace(restore, whole);
    });
  }

  // False if the device declines it.
  bool Replace(Node& node, Node fused) const {
    DropOmittedInputs(fused);
    fused.outputs = node.outputs;
    if (!target_.Supports(graph_, fused)) return false;
    node = std::move(fused);
    return true;
  }

  static bool HasEpilogue(const GraphIndex& /*index*/, const Node& node) {
    return !SchemaOf(node).with_epilogue.empty();
  }

  Graph& graph_;
  const GraphIndex index_;
  const Target& target_;
  Guards& guards_;
  const Formula open_ = Formula::AnyNode(HasEpilogue).Private().As(kProduct);
  const Formula dequantized_ = Apply("DequantizeLinear", open_).Private().As(kDequantized);
  const Formula restored_ =
      Apply("Reshape",
            Formula::AnyNode(HasEpilogue, {Apply("Reshape", Formula::Variable(kOther)).Private()})
                .Private()
                .As(kProduct));
};

}  // namespace

absl::Status FuseEpilogues(Graph& graph, const Target& target, Guards& guards) {
  BRAID_RETURN_IF_ERROR(EpilogueFuser(graph, target, guards).FuseSteps());
  if (std::ranges::count(graph.nodes, "DequantizeLinear", &Node::op) == 0) return absl::OkStatus();
  RemoveDead(graph);
  EpilogueFuser(graph, target, guards).FuseDequantization();
  return absl::OkStatus();
}

}  // namespace braid::engine
