// The matmuls, convolutions and tables that all quantized operators and QDQ regions come to. Only
// the engine makes them, from operands that it has checked.

#include <utility>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/fused_operands.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/sharding.h"
#include "engine/ops/window.h"

namespace braid::engine {
namespace {

using Q = QuantizedOperand;

DType QuantizedResultType(const InferContext& context) {
  if (context.has_input(Q::kYZero)) return context.dtype(Q::kYZero);
  return context.has_input(Q::kBScale) ? kFloat32 : kInt32;
}

absl::Status InferIntegerMatMul(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {context.shape(0), context.shape(1)}));
  context.SetOutput(0, QuantizedResultType(context), shape);
  return absl::OkStatus();
}

absl::Status InferIntegerConv(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ConvolvedShape(context, Q::kBias));
  context.SetOutput(0, QuantizedResultType(context), shape);
  return absl::OkStatus();
}

absl::Status InferFusedNBits(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const Dims blocks, context.Ranked(NBitsOperand::kB, 3));
  const Dims weights = {context.node().Int("K"), blocks[0]};
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {context.shape(0), weights}));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferByteLookup(InferContext& context) {
  context.SetOutput(0, context.dtype(1), context.shape(0));
  return absl::OkStatus();
}

absl::Status InferDequantizeWeights(InferContext& context) {
  context.SetOutput(0, kFloat32, ToDims(context.node().Ints("extents")));
  return absl::OkStatus();
}

// The scheduler's rates are those of float32, and an integer takes about half as long.
double IntegerMatMulFlops(const Graph& graph, const Node& node) {
  return static_cast<double>(ConcreteShape(graph, node.inputs[0]).back());
}

double IntegerConvFlops(const Graph& graph, const Node& node) {
  const Shape weights = ConcreteShape(graph, node.inputs[1]);
  return static_cast<double>(ElementCount(std::span(weights).subspan(1)));
}

double NBitsFlops(const Graph& /*graph*/, const Node& node) {
  return 2 * static_cast<double>(node.Int("K"));
}

// Puts in the last sharded axis a list with an element for each column or filter, unless one
// element serves them all.
void ShardList(ShardingAxes& axes, int index) {
  for (int axis = 0; axes.node.HasInput(index) && axis < axes.rank(index); ++axis) {
    if (axes.in(index)[axis] != 1) axes.found.back().inputs[index] = axis;
  }
}

// `factors` has the axes of a and b that lead to this axis of the result.
void ShardColumns(ShardingAxes& axes, int output, std::vector<int> factors) {
  axes.Add(output, std::move(factors));
  for (const int list : {Q::kBias, Q::kBScale, Q::kBZero}) ShardList(axes, list);
  axes.Broadcast(Q::kResidual);
}

// Whether the result is a sum over the depth, and perhaps a bias.
bool IsLinearInA(const ShardingAxes& axes) {
  const Node& node = axes.node;
  return node.String("activation") == "none" && !node.Has("min") && !node.Has("max") &&
         !node.HasInput(Q::kResidual) && !node.HasInput(Q::kYScale) && !node.HasInput(Q::kSumScale);
}

void ShardRowsOfA(ShardingAxes& axes) {
  for (int axis = 0; axis + 1 < axes.out_rank(); ++axis) axes.Add(axis, {axis});
}

void ShardIntegerMatMul(ShardingAxes& axes) {
  axes.has_rule = axes.rank(Q::kB) == 2;
  for (const int index : {Q::kAScale, Q::kAZero}) {
    axes.has_rule &= !axes.node.HasInput(index) || Product(axes.in(index)) == 1;
  }
  if (!axes.has_rule) return;
  ShardColumns(axes, axes.out_rank() - 1, {kNoAxis, 1});
  ShardRowsOfA(axes);
  // A float a is quantized by the range of a whole row.
  if (IsLinearInA(axes) && axes.graph.facts(axes.node.inputs[Q::kA]).dtype != kFloat32) {
    axes.Add(kNoAxis, {axes.rank(Q::kA) - 1, 0});
  }
}

void ShardIntegerConv(ShardingAxes& axes) {
  shard::Batch(axes);
  const int64_t groups = axes.node.Int("group");
  if (groups == 1) {
    ShardColumns(axes, 1, {kNoAxis, 0});
    if (IsLinearInA(axes)) axes.Add(kNoAxis, {1, 1});
  } else if (axes.in(Q::kA)[1] == groups && axes.out()[1] == groups) {
    ShardColumns(axes, 1, {1, 0});
  }
}

void ShardNBits(ShardingAxes& axes) {
  ShardRowsOfA(axes);
  axes.Add(axes.out_rank() - 1, {kNoAxis, 0, 0, axes.out_rank() - 1, 0, 0});
  // The depth is cut between blocks, if they are all whole.
  if (IsLinearInA(axes) && axes.node.Int("K") % axes.node.Int("block_size") == 0) {
    axes.Add(kNoAxis, {axes.rank(NBitsOperand::kA) - 1, 1, kNoAxis, kNoAxis, 1, 1});
  }
}

}  // namespace

std::vector<Schema> QuantizedProductSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  constexpr auto kRequired = AttributeSpec::kRequired;
  constexpr uint32_t kTraits = Schema::kInternal | Schema::kQuantized;
  // The bounds follow the activation. Only the last rewrites set "dynamic".
  const std::vector<AttributeSpec> epilogue = {{"activation", "none"},
                                               {"min", 0.0F, kOptional},
                                               {"max", 0.0F, kOptional},
                                               {"dynamic", 1, kOptional}};
  std::vector<AttributeSpec> window = WindowAttributes(kOptional, epilogue);
  window.push_back({"group", 1});
  const std::vector<std::string_view> operands = {
      "a",      "b",       "bias",   "residual",       "a_scale",       "a_zero",    "b_scale",
      "b_zero", "y_scale", "y_zero", "residual_scale", "residual_zero", "sum_scale", "sum_zero"};
  return {
      {.op = "QuantizedMatMul",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = Q::kCount,
       .attributes = epilogue,
       .infer = InferIntegerMatMul,
       .flops_per_element = IntegerMatMulFlops,
       .traits = kTraits | Schema::kKeepsTypes,
       .operands = operands,
       .sharding = ShardIntegerMatMul,
       .with_epilogue = "QuantizedMatMul"},
      {.op = "QuantizedConv",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = Q::kCount,
       .attributes = window,
       .infer = InferIntegerConv,
       .flops_per_element = IntegerConvFlops,
       .traits = kTraits | Schema::kKeepsTypes | Schema::kConv,
       .operands = operands,
       .sharding = ShardIntegerConv,
       .with_epilogue = "QuantizedConv"},
      // It has 2, 4 or 8 bits, and blocks of a multiple of 16. With "rounds_a", a kernel may round
      // each block of a to 8 bits.
      {.op = "FusedMatMulNBits",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = NBitsOperand::kCount,
       .attributes = {{"K", 0, kRequired},
                      {"bits", 4},
                      {"block_size", 0, kRequired},
                      AttributeSpec::Switch("rounds_a", false),
                      {"activation", "none"}},
       .infer = InferFusedNBits,
       .flops_per_element = NBitsFlops,
       .traits = kTraits,
       .operands = {"a", "b", "bias", "residual", "scales", "zeros"},
       .sharding = ShardNBits,
       .with_epilogue = "FusedMatMulNBits"},
      // The entry of input 1, which has 256 bytes, for each byte of input 0.
      {.op = "ByteLookup",
       .kind = Schema::kFused,
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = InferByteLookup,
       .sharding = shard::FirstInput},
      {.op = kDequantizeWeightsOp,
       .kind = Schema::kFused,
       .min_inputs = 3,
       .max_inputs = WeightsOperand::kCount,
       .attributes = {{"extents", std::vector<int64_t>(), kRequired}, {"block_size", 1}},
       .infer = InferDequantizeWeights,
       .traits = Schema::kKeepsTypes},
  };
}

}  // namespace braid::engine
