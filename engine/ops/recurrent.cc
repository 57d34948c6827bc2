// RNN, GRU, LSTM and ONNX Runtime's DynamicQuantizeLSTM. `activations` is one string, with commas
// between the names.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/quantized_operands.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

// Settles `activations` into ONNX's spelling, with a name for each use in each direction.
absl::Status SettleActivations(Context& context, const std::string& usual, int64_t directions) {
  constexpr std::string_view kKnown[] = {
      "Relu",       "Tanh",        "Sigmoid", "Affine",   "LeakyRelu", "ThresholdedRelu",
      "ScaledTanh", "HardSigmoid", "Elu",     "Softsign", "Softplus"};
  const Node& node = context.node();
  const std::string fallback = directions == 1 ? usual : usual + "," + usual;
  std::vector<std::string> names =
      absl::StrSplit(node.Has("activations") ? node.String("activations") : fallback, ',');
  const size_t wanted = std::ranges::count(fallback, ',') + 1;
  // RNN's default in ONNX lists two, whatever the direction, and exporters copy it.
  if (node.op == "RNN" && names.size() == 2) names.resize(wanted);
  if (names.size() != wanted) return Invalid("needs ", wanted, " activations, not ", names.size());
  for (std::string& name : names) {
    const auto* known =
        std::ranges::find(kKnown, absl::AsciiStrToLower(name),
                          [](std::string_view op) { return absl::AsciiStrToLower(op); });
    if (known == std::end(kKnown)) return Invalid("\"", name, "\" is not an activation");
    name = *known;
  }
  context.Settle("activations", absl::StrJoin(names, ","));
  return absl::OkStatus();
}

// Checks the first eight inputs, but for the types of the first four. Quantized weights are
// transposed.
template <int kGates>
absl::Status InferLayer(Context& context, bool is_quantized) {
  const Node& node = context.node();
  BRAID_RETURN_IF_ERROR(context.RequireType(4, Context::kIndices));
  for (int index : {5, 6, 7}) BRAID_RETURN_IF_ERROR(context.RequireType(index, Context::kFloats));
  BRAID_RETURN_IF_ERROR(
      context.RequireChoice("direction", {"forward", "reverse", "bidirectional"}));
  if (node.Has("clip") && !(node.Float("clip") > 0)) return Invalid("clip must be positive");
  const int64_t directions = node.String("direction") == "bidirectional" ? 2 : 1;
  BRAID_RETURN_IF_ERROR(SettleActivations(context,
                                          kGates == 1   ? "Tanh"
                                          : kGates == 3 ? "Sigmoid,Tanh"
                                                        : "Sigmoid,Tanh,Tanh",
                                          directions));

  const bool batch_first = node.Int("layout") != 0;
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 3));
  BRAID_ASSIGN_OR_RETURN(const Dims recurrence, context.Ranked(2, 3));
  const Dim& steps = x[batch_first ? 1 : 0];
  const Dim& batch = x[batch_first ? 0 : 1];
  Dim hidden = recurrence[is_quantized ? 1 : 2];
  if (node.Has("hidden_size")) {
    BRAID_ASSIGN_OR_RETURN(hidden, context.Count("hidden_size"));
  }
  const Dims state =
      batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  Dims inputs[] = {x,
                   {directions, hidden * kGates, x[2]},
                   {directions, hidden * kGates, hidden},
                   {directions, hidden * kGates * 2},
                   {batch},
                   state,
                   state,
                   {directions, hidden * 3}};
  for (int index = 1; index < std::ssize(inputs); ++index) {
    if (is_quantized && index <= 2) std::swap(inputs[index][1], inputs[index][2]);
    BRAID_RETURN_IF_ERROR(context.RequireShape(index, inputs[index]));
  }
  context.SetOutput(0, context.dtype(0),
                    batch_first ? Dims{batch, steps, directions, hidden}
                                : Dims{steps, directions, batch, hidden});
  for (int index : {1, 2}) context.SetOutput(index, context.dtype(0), state);
  return absl::OkStatus();
}

template <int kGates>
absl::Status InferRecurrent(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 3, Context::kFloats));
  return InferLayer<kGates>(context, /*is_quantized=*/false);
}

// W and R have a scale and a zero point for each direction, or for each of a direction's columns.
absl::Status InferQuantizedLstm(Context& context) {
  if (context.dtype(0) != kFloat32) return Invalid("the input must be float32");
  BRAID_RETURN_IF_ERROR(RequirePresent(context, {8, 9, 10, 11}));
  BRAID_RETURN_IF_ERROR(context.RequireType(3, Context::kFloats));
  BRAID_RETURN_IF_ERROR(InferLayer<4>(context, /*is_quantized=*/true));
  for (const QuantizedInputs& operand : {QuantizedInputs{1, 8, 9}, {2, 10, 11}}) {
    BRAID_RETURN_IF_ERROR(RequireBytes(context, operand));
    BRAID_ASSIGN_OR_RETURN(const Dims weights, context.Ranked(operand.values, 3));
    for (const int index : {operand.scale, operand.zero_point}) {
      Dims wanted = {weights[0]};
      if (context.shape(index).value_or(Dims()).size() > 1) wanted.push_back(weights[2]);
      BRAID_RETURN_IF_ERROR(context.RequireShape(index, wanted));
    }
  }
  return absl::OkStatus();
}

// The rows of the batch never meet.
void ShardLayer(ShardingAxes& axes) {
  const int batch = axes.node.Int("layout") != 0 ? 0 : 1;
  axes.Add(2 * batch, {batch, kNoAxis, kNoAxis, kNoAxis, 0, batch, batch});
  axes.found.back().later_output = batch;
}

double LayerFlops(const Graph& graph, const Node& node) {
  const Shape w = ConcreteShape(graph, node.inputs[1]);
  const int64_t hidden = ConcreteShape(graph, node.inputs[2])[2];
  return 2.0 * static_cast<double>(w[1] * (w[2] + hidden)) / static_cast<double>(hidden);
}

template <int kGates>
Schema Layer(std::string_view op, std::vector<AttributeSpec> attributes) {
  constexpr auto kOptional = AttributeSpec::kOptional;
  attributes.insert(attributes.end(), {{"activation_alpha", std::vector<float>()},
                                       {"activation_beta", std::vector<float>()},
                                       {"activations", "", kOptional},
                                       {"clip", 0.0F, kOptional},
                                       {"direction", "forward"},
                                       {"hidden_size", 0, kOptional},
                                       AttributeSpec::Switch("layout", false)});
  return {.op = op,
          .kind = Schema::kComposite,
          .min_inputs = 3,
          .max_inputs = kGates == 4 ? 8 : 6,
          .max_outputs = kGates == 4 ? 3 : 2,
          .attributes = std::move(attributes),
          .infer = InferRecurrent<kGates>,
          .flops_per_element = LayerFlops,
          .sharding = ShardLayer};
}

}  // namespace

std::vector<Schema> RecurrentSchemas() {
  const AttributeSpec input_forget = AttributeSpec::Switch("input_forget", false);
  Schema quantized = Layer<4>("com.microsoft.DynamicQuantizeLSTM", {input_forget});
  quantized.max_inputs = 12;
  quantized.infer = InferQuantizedLstm;
  quantized.flops_per_element = nullptr;
  quantized.sharding = nullptr;  // All the rows of its input share one scale.
  quantized.operands = {"x", "w", "r",       "b",      "lengths", "h",
                        "c", "p", "w_scale", "w_zero", "r_scale"};
  // Only its decomposition sets this. Each row of the state is then rounded to 255 steps of its own
  // range before it is multiplied.
  const AttributeSpec rounds_state = {"rounds_state", 0, AttributeSpec::kOptional};
  // With it, R is small integers times these: one for each direction, or for each row.
  const AttributeSpec r_scales = {"r_scales", std::vector<float>(), AttributeSpec::kOptional};
  return {Layer<1>("RNN", {}),
          Layer<3>("GRU", {AttributeSpec::Switch("linear_before_reset", false)}),
          Layer<4>("LSTM", {input_forget, rounds_state, r_scales}), quantized};
}

}  // namespace braid::engine
