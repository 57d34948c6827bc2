#include "engine/passes/fuse/separable_convs.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "engine/ops/schema.h"
#include "engine/ops/separable_conv.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

using SeparableStages = std::array<std::optional<Node>, SeparableStage::kCount>;

// Of a convolution of floats on two axes, whose weights are constant.
std::optional<Shape> PlanarWeights(const Graph& graph, const Node& node) {
  const ValueId id = HasTrait(node, Schema::kConv) ? OperandOf(node, "w") : kNoValue;
  if (id == kNoValue || !graph.IsConstant(id)) return std::nullopt;
  const Shape shape = ConcreteShape(graph, id);
  return shape.size() == 4 && ElementCount(shape) > 0 ? std::optional(shape) : std::nullopt;
}

bool IsDepthwiseConv(const Graph& graph, const Node& node) {
  const std::optional<Shape> w = PlanarWeights(graph, node);
  return w && (*w)[1] == 1 && (*w)[0] == node.Int("group") && (*w)[0] > 1;
}

bool IsPointwiseConv(const Graph& graph, const Node& node) {
  const std::optional<Shape> w = PlanarWeights(graph, node);
  return w && (*w)[2] * (*w)[3] == 1 && node.Int("group") == 1 &&
         std::ranges::max(node.Ints("strides")) == 1 && std::ranges::max(node.Ints("pads")) == 0;
}

// A decomposition may end with one, to state its result's shape.
ValueId BeforeIdleReshapes(const GraphIndex& index, ValueId id) {
  while (const Node* reshape = index.PrivateProducer(id, "Reshape")) {
    if (index.graph().facts(reshape->inputs[0]).shape != index.graph().facts(id).shape) break;
    id = reshape->inputs[0];
  }
  return id;
}

std::vector<ChainStep> ActivationSteps(const Node& conv, size_t inputs) {
  if (conv.Has("ops")) return DecodeChain(conv, 1 + inputs).value();
  if (!conv.Has("activation") || conv.String("activation") == "none") return {};
  return {{.op = conv.String("activation"), .operands = {0}}};
}

Node JoinStages(const SeparableStages& stages) {
  const Node& depthwise = stages[SeparableStage::kDepthwise].value();
  Node fused{.name = depthwise.name,
             .op = std::string(kSeparableConvOp),
             .inputs = std::vector(SeparableOperand::kCount, kNoValue)};
  std::vector<ChainStep> steps;
  std::vector<int64_t> stage_steps(stages.size());
  std::vector<int64_t> stage_inputs(stages.size());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const std::optional<Node>& conv = stages[stage];
    if (!conv) continue;
    if (fused.outputs.empty()) fused.inputs[SeparableOperand::kX] = conv->inputs[0];
    fused.outputs = conv->outputs;
    fused.inputs[SeparableStage::kWeights[stage]] = OperandOf(*conv, "w");
    fused.inputs[SeparableStage::kWeights[stage] + 1] = OperandOf(*conv, "bias");
    fused.inputs[SeparableOperand::kResidual] = OperandOf(*conv, "residual");
    for (size_t i = kFirstEpilogueInput; i < conv->inputs.size(); ++i, ++stage_inputs[stage]) {
      fused.inputs.push_back(conv->inputs[i]);
    }
    const std::vector<ChainStep> own = ActivationSteps(*conv, stage_inputs[stage]);
    steps.insert(steps.end(), own.begin(), own.end());
    stage_steps[stage] = std::ssize(own);
  }
  DropOmittedInputs(fused);
  if (!steps.empty()) fused.attributes = EncodeChain(steps);
  fused.attributes.insert({{"stage_steps", stage_steps}, {"stage_inputs", stage_inputs}});
  for (const char* name : {"kernel_shape", "auto_pad", "strides", "dilations", "pads"}) {
    if (depthwise.Has(name)) fused.attributes[name] = depthwise.attributes.at(name);
  }
  return fused;
}

}  // namespace

void FuseSeparableConvs(Graph& graph, const Target& target) {
  const GraphIndex index(graph);
  std::map<ValueId, SeparableStages> open;  // By result, those that could take a projection.
  bool has_fused = false;
  const auto replace = [&](Node& node, const SeparableStages& stages) {
    Node fused = JoinStages(stages);
    if (!target.Supports(graph, fused)) return false;
    node = std::move(fused);
    return has_fused = true;
  };
  for (Node& node : graph.nodes) {
    if (!HasTrait(node, Schema::kConv)) continue;
    const Node* const before = index.Producer(BeforeIdleReshapes(index, node.inputs[0]));
    const bool can_join = before != nullptr && index.IsPrivate(*before);
    if (IsDepthwiseConv(graph, node)) {
      const bool adds = OperandOf(node, "residual") != kNoValue;
      SeparableStages stages = {std::nullopt, node};
      if (can_join && IsPointwiseConv(graph, *before) &&
          OperandOf(*before, "residual") == kNoValue) {
        stages[SeparableStage::kExpansion] = *before;
        if (!replace(node, stages)) stages[SeparableStage::kExpansion].reset();
      }
      if (!adds) open.emplace(node.outputs[0], std::move(stages));
    } else if (const auto found = can_join ? open.find(before->outputs[0]) : open.end();
               found != open.end() && IsPointwiseConv(graph, node)) {
      found->second[SeparableStage::kProjection] = node;
      replace(node, found->second);
    }
  }
  if (has_fused) RemoveDead(graph);
}

}  // namespace braid::engine
