#include "engine/passes/raise/quantized.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/fused_operands.h"
#include "engine/ops/infer.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/schema.h"
#include "engine/passes/raise/hoist_quantization.h"
#include "engine/passes/raise/lookup_tables.h"
#include "engine/passes/raise/narrow_weights.h"
#include "engine/passes/raise/quantized_tables.h"
#include "engine/passes/raise/sink_dequantization.h"
#include "engine/passes/raise/unsigned_activations.h"
#include "engine/passes/rewrite/formula.h"
#include "engine/passes/rewrite/new_forms.h"
#include "engine/passes/rewrite/weights.h"
#include "engine/passes/simplify/control_flow.h"

namespace braid::engine {
namespace {

using Q = QuantizedOperand;

// Weights that were trained for quantization are floats, and constant integers only once their
// QuantizeLinear has been folded.
bool MayDequantizeWeights(const Graph& graph, const Node& node) {
  if (node.op != "DequantizeLinear") return false;
  const Facts& values = graph.facts(node.inputs[0]);
  return DTypeBits(values.dtype) <= 8 && values.shape && values.shape->size() >= 2;
}

bool DequantizesWeights(const Graph& graph, const Node& node) {
  const auto is_constant = [&](ValueId id) { return id == kNoValue || graph.IsConstant(id); };
  return MayDequantizeWeights(graph, node) && std::ranges::all_of(node.inputs, is_constant) &&
         graph.facts(node.inputs[0]).constant.size() > 0 &&
         RangeOfInteger(graph.facts(node.inputs[0]).dtype) &&
         graph.facts(node.inputs[1]).dtype == graph.facts(node.outputs[0]).dtype;
}

// A FusedMatMulNBits without its `a`.
Node NBitsNode(Graph& graph, std::string_view weights_name, const BlockWeights& weights,
               bool rounds_a) {
  const std::string name(weights_name);
  Node node{.op = "FusedMatMulNBits",
            .inputs = std::vector(NBitsOperand::kCount, kNoValue),
            .attributes = {{"K", weights.depth},
                           {"bits", weights.bits},
                           {"block_size", weights.block_size},
                           {"rounds_a", int64_t{rounds_a}},
                           {"activation", "none"}}};
  node.inputs[NBitsOperand::kB] = graph.AddConstant(name + "/blocks", weights.b);
  node.inputs[NBitsOperand::kScales] = graph.AddConstant(name + "/scales", weights.scales);
  if (weights.zeros.has_value())
    node.inputs[NBitsOperand::kZeros] = graph.AddConstant(name + "/zeros", weights.zeros);
  return node;
}

class QuantizedRaiser {
 public:
  QuantizedRaiser(Graph& graph, const Target& target, NewForms& forms)
      : graph_(graph), target_(target), forms_(forms) {}

  void Run() {
    const Formula weights = Formula("DequantizeLinear", {})
                                .If([](const GraphIndex& index, const Node& node) {
                                  return DequantizesWeights(index.graph(), node);
                                })
                                .As(kWeights);
    const Formula turned = Apply("Transpose", weights).If([](const GraphIndex&, const Node& node) {
      return node.Ints("perm") == std::vector<int64_t>{1, 0};
    });
    const Formula a = Formula::Variable(kInput);
    const Formula matmul = Formula("MatMul", {a, Formula::AnyOf({weights, turned.As(kTurned)})});
    Replace(Formula::AnyOf({matmul, Formula("Conv", {a, weights})}).As(kProduct),
            &QuantizedRaiser::OnIntegers);
    Replace(matmul, &QuantizedRaiser::OnIntegerWeights);

    const auto gives_sums = [](const GraphIndex& index, const Node& node) {
      return HasTrait(node, Schema::kQuantized) &&
             index.graph().facts(node.outputs[0]).dtype == kInt32;
    };
    const Formula sums =
        Apply("Cast", Formula::AnyNode(gives_sums).Private().As(kProduct)).Private();
    const Formula b_scale = Formula::Variable(kScaleOfB);
    Replace(sums * Formula::AnyOf({Formula::Variable(kScaleOfA) * b_scale, b_scale}),
            &QuantizedRaiser::WithScales);
  }

 private:
  enum Variable { kProduct, kInput, kWeights, kTurned, kScaleOfA, kScaleOfB };
  using Maker = std::optional<Node> (QuantizedRaiser::*)(const GraphIndex&, const Formula::Values&);

  void Replace(const Formula& formula, Maker make) {
    ReplaceMatches(graph_, formula, std::bind_front(&Target::SupportsOnceWidened, &target_),
                   std::bind_front(make, this));
  }

  Tensor ConstantOf(const Node& node, int input) const {
    return node.HasInput(input) ? graph_.facts(node.inputs[input]).constant : Tensor();
  }

  // Whether the weights have one scale, or one for each position along `axis`.
  bool IsScaledAlong(const Node& weights, int64_t axis) const {
    const auto is_single = [&](int input) {
      return !weights.HasInput(input) || ConstantOf(weights, input).size() == 1;
    };
    return (is_single(1) && is_single(2)) ||
           (weights.Int("block_size") == 0 && weights.Int("axis") == axis);
  }

  // Both operands are dequantized from 8 bits.
  std::optional<Node> OnIntegers(const GraphIndex& index, const Formula::Values& values) {
    const Node& product = *index.Producer(values[kProduct]);
    const Node& weights = *index.Producer(values[kWeights]);
    const Node* const input = index.Producer(values[kInput], "DequantizeLinear");
    const Tensor b = ConstantOf(weights, 0);
    const bool is_conv = HasTrait(product, Schema::kConv);
    const bool is_turned = values[kTurned] != kNoValue;
    if (input == nullptr || !PerTensor::Of(graph_, *input) || DTypeBits(b.dtype()) != 8 ||
        (!is_conv && b.shape().size() != 2) ||
        !IsScaledAlong(weights, is_conv || is_turned ? 0 : 1)) {
      return std::nullopt;
    }
    Node node{.op = is_conv ? "QuantizedConv" : "QuantizedMatMul",
              .inputs = std::vector(Q::kBZero + 1, kNoValue),
              .attributes = product.attributes};
    node.attributes["activation"] = std::string("none");
    const auto take = [&](const Node& source, int first, int scale) {
      node.inputs[first] = source.inputs[0];
      std::copy(source.inputs.begin() + 1, source.inputs.end(), node.inputs.begin() + scale);
    };
    take(*input, Q::kA, Q::kAScale);
    take(weights, Q::kB, Q::kBScale);
    node.inputs[Q::kBias] = OperandOf(product, "bias");
    if (is_turned) {
      node.inputs[Q::kB] = graph_.AddConstant(
          graph_.values[values[kTurned]].name + "/integers",
          forms_.Of<Tensor>({b}, NewForms::kTransposed, [&] { return TransposedMatrix(b); }));
    }
    return node;
  }

  std::optional<Node> OnIntegerWeights(const GraphIndex& index, const Formula::Values& values) {
    const Node& weights = *index.Producer(values[kWeights]);
    QuantizedMatrix matrix{.values = ConstantOf(weights, 0),
                           .depth_axis = values[kTurned] != kNoValue ? 1 : 0,
                           .scale = ConstantOf(weights, 1),
                           .zero = ConstantOf(weights, 2)};
    if (matrix.values.shape().size() != 2) return std::nullopt;
    if (!IsScaledAlong(weights, 1 - matrix.depth_axis)) {
      matrix.block_size = weights.Int("block_size");
      if (weights.Int("axis") != matrix.depth_axis || matrix.block_size == 0 ||
          matrix.block_size % 16 != 0) {
        return std::nullopt;
      }
      if (matrix.block_size >= matrix.values.shape()[matrix.depth_axis]) matrix.block_size = 0;
    }
    const BlockWeights& blocks = forms_.Of<BlockWeights>({matrix.values, matrix.scale, matrix.zero},
                                                         2 * matrix.block_size + matrix.depth_axis,
                                                         [&] { return ToBlockWeights(matrix); });
    Node node = NBitsNode(graph_, graph_.values[values[kWeights]].name, blocks, /*rounds_a=*/false);
    node.inputs[NBitsOperand::kA] = values[kInput];
    return node;
  }

  // Dynamic quantization casts the sums, and multiplies them by the product of both scales.
  std::optional<Node> WithScales(const GraphIndex& index, const Formula::Values& values) {
    Node node = *index.Producer(values[kProduct]);
    const std::optional<Dims> shape = graph_.facts(values[kProduct]).shape;
    if (!shape || shape->empty() || graph_.facts(values[kScaleOfB]).dtype != kFloat32)
      return std::nullopt;
    const size_t columns = HasTrait(node, Schema::kConv) ? 1 : shape->size() - 1;
    if (!VariesOnlyAlong(graph_, values[kScaleOfB], *shape, columns, columns + 1) ||
        (values[kScaleOfA] != kNoValue &&
         !VariesOnlyAlong(graph_, values[kScaleOfA], *shape, 0, 0))) {
      return std::nullopt;
    }
    node.inputs.resize(Q::kCount, kNoValue);
    node.inputs[Q::kBScale] = values[kScaleOfB];
    node.inputs[Q::kAScale] = values[kScaleOfA] != kNoValue
                                  ? values[kScaleOfA]
                                  : graph_.AddConstant(node.name + "/one", ScalarTensor(1));
    return node;
  }

  Graph& graph_;
  const Target& target_;
  NewForms& forms_;
};

// With 8 bits each column has one scale, so that a whole row of a can be multiplied as integers.
Node WithQuantizedWeights(Graph& graph, ValueId id, DType type, NewForms& forms) {
  constexpr int64_t kBlockSize = 32;
  const auto [name, facts] = graph.values[id];
  const QuantizedMatrix& matrix = forms.Of<QuantizedMatrix>({facts.constant}, 0, [&] {
    return QuantizeMatrix(facts.constant, type, type == kInt8 ? 0 : kBlockSize);
  });
  if (type != kInt8 || facts.dtype != kFloat32) {
    return NBitsNode(
        graph, name,
        forms.Of<BlockWeights>({facts.constant}, 0, [&] { return ToBlockWeights(matrix); }),
        /*rounds_a=*/true);
  }
  Node node{.op = "QuantizedMatMul",
            .inputs = std::vector(Q::kBScale + 1, kNoValue),
            .attributes = {{"activation", "none"}}};
  node.inputs[Q::kB] = graph.AddConstant(name + "/int8", matrix.values);
  node.inputs[Q::kBScale] = graph.AddConstant(name + "/scales", matrix.scale);
  return node;
}

absl::Status RaiseWithBodies(Graph& graph, const Target& target, NewForms& forms) {
  DequantizeInBodies(graph);
  BRAID_RETURN_IF_ERROR(
      RewriteBodies(graph, [&](Graph& body) { return RaiseWithBodies(body, target, forms); }));
  RemoveDead(graph);
  if (target.traits().multiplies_unsigned_bytes && MakeActivationsUnsigned(graph)) {
    BRAID_RETURN_IF_ERROR(InferGraph(graph));
  }
  if (SinkDequantization(graph)) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  if (GatherBeforeDequantizing(graph)) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  QuantizedRaiser(graph, target, forms).Run();
  RemoveDead(graph);
  if (KeepWeightsNarrow(graph, forms)) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  if (SplitIntegers(graph)) BRAID_RETURN_IF_ERROR(InferGraph(graph));
  HoistQuantization(graph);
  BRAID_RETURN_IF_ERROR(InferGraph(graph));
  RemoveIdentities(graph);
  MakeLookupTables(graph, target);
  RemoveDead(graph);
  return InferGraph(graph);
}

absl::Status QuantizeWithBodies(Graph& graph, const Target& target, DType type, NewForms& forms) {
  BRAID_RETURN_IF_ERROR(RewriteBodies(
      graph, [&](Graph& body) { return QuantizeWithBodies(body, target, type, forms); }));
  // Thinner matrices would gain nothing, and are often no weights at all.
  constexpr int64_t kLeastExtent = 32;
  const Formula matmul("MatMul", {Formula::Variable(0), Formula::Variable(1)});
  ReplaceMatches(graph, matmul, std::bind_front(&Target::Supports, &target),
                 [&](const GraphIndex&, const Formula::Values& values) -> std::optional<Node> {
                   const Tensor b = graph.facts(values[1]).constant;
                   if (!b.has_value() || !IsFloat(b.dtype()) || b.dtype() == kFloat64 ||
                       b.shape().size() != 2 || std::ranges::min(b.shape()) < kLeastExtent) {
                     return std::nullopt;
                   }
                   Node node = WithQuantizedWeights(graph, values[1], type, forms);
                   node.inputs[0] = values[0];
                   return node;
                 });
  RemoveDead(graph);
  return InferGraph(graph);
}

}  // namespace

bool AwaitsRaising(const Graph& graph, const Node& node) {
  return MayDequantizeWeights(graph, node) || ReadsQuantizedTable(graph, node) ||
         HasLargeBnb4Weights(graph, node) ||
         (PerTensor::Of(graph, node) && !graph.IsConstant(node.inputs[0]));
}

absl::Status RaiseQuantized(Graph& graph, const Target& target) {
  NewForms forms;
  return RaiseWithBodies(graph, target, forms);
}

absl::Status QuantizeWeights(Graph& graph, const Target& target, DType type) {
  NewForms forms;
  return QuantizeWithBodies(graph, target, type, forms);
}

}  // namespace braid::engine
