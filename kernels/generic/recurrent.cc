#include "kernels/generic/recurrent.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "engine/ops/recurrent_activations.h"
#include "kernels/generic/families.h"

namespace braid::generic {
namespace {

// A dot product is cut into parts until a pass has this many items, which fill a GPU.
constexpr int64_t kEnoughItems = 1 << 16;
constexpr int64_t kMostParts = 16;
constexpr int64_t kFewestTerms = 16;

// In the order of GateActivation::Kind.
constexpr std::string_view kActivationNames[] = {
    "Sigmoid",         "Tanh",       "Relu", "HardSigmoid", "Affine",  "LeakyRelu",
    "ThresholdedRelu", "ScaledTanh", "Elu",  "Softsign",    "Softplus"};

}  // namespace

absl::StatusOr<RecurrentLayer> ReadRecurrentLayer(PrepareContext& context) {
  using Layer = RecurrentLayer;
  const engine::Node& node = context.node();
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (node.HasInput(input)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  }
  const Shape& x = context.input(Layer::kX).shape;
  const Shape& r = context.input(Layer::kR).shape;
  const bool batch_first = node.Int("layout") != 0;
  Layer layer{.cell = static_cast<Layer::Cell>(r[1] / r[2]),
              .steps = x[batch_first ? 1 : 0],
              .batch = x[batch_first ? 0 : 1],
              .inputs = x[2],
              .hidden = r[2],
              .directions = r[0],
              .reverse = node.String("direction") == "reverse",
              .batch_first = batch_first,
              .resets_first = node.op == "GRU" && node.Int("linear_before_reset") == 0,
              .couples = node.op == "LSTM" && node.Int("input_forget") != 0,
              .rounds_state = node.Has("rounds_state")};
  const std::vector<engine::RecurrentActivation> activations = engine::ReadActivations(node);
  const size_t each = activations.size() / layer.directions;
  for (size_t i = 0; i < activations.size(); ++i) {
    const auto& [op, alpha, beta, clip] = activations[i];
    const auto kind = std::ranges::find(kActivationNames, op) - std::begin(kActivationNames);
    layer.activations[i / each][i % each] = {static_cast<GateActivation::Kind>(kind), alpha, beta,
                                             clip.value_or(INFINITY)};
  }
  return layer;
}

Passes Recurrent(PrepareContext& context) {
  BRAID_ASSIGN_OR_RETURN(const RecurrentLayer layer, ReadRecurrentLayer(context));
  Recur body{layer};
  const int64_t terms = layer.inputs + layer.hidden;
  body.parts = std::clamp<int64_t>(
      std::min(kEnoughItems / (body.Units() * layer.cell), terms / kFewestTerms), 1, kMostParts);
  context.SetScratchBytes(body.ScratchDoubles() * int64_t{sizeof(double)});

  std::vector<Pass> passes;
  const auto add = [&](Recur::Stage stage, int first_gate = 0, int gates = 1) {
    const bool multiplies = stage == Recur::kMultiply;
    const bool repeats = stage != Recur::kStart && stage != Recur::kFinish;
    const Shape shape = {layer.directions, layer.batch, layer.hidden, gates,
                         multiplies ? body.parts : 1};
    body.stage = stage;
    body.first_gate = first_gate;
    passes.push_back(
        {.loop = LoopOver(shape, {{1}, {0, 1}, {0, 0, 1}, {0, 0, 0, 1}, {0, 0, 0, 0, 1}}),
         .body = body,
         .item_ns = multiplies ? 10 + 2.0 * terms / body.parts : 30.0 * int{layer.cell},
         .rounds = repeats ? layer.steps : 1});
  };
  add(Recur::kStart);
  if (layer.rounds_state) add(Recur::kRound);
  if (layer.resets_first) {
    add(Recur::kMultiply, 0, RecurrentLayer::kGruCandidate);
    add(Recur::kReset);
    add(Recur::kMultiply, RecurrentLayer::kGruCandidate);
  } else {
    add(Recur::kMultiply, 0, layer.cell);
  }
  add(Recur::kUpdate);
  add(Recur::kFinish);
  return passes;
}

}  // namespace braid::generic
