#include "engine/training/differentiate.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/functional/function_ref.h"
#include "engine/graph/name_hints.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/simplify/control_flow.h"
#include "engine/training/dataflow.h"
#include "engine/training/gradients/backward.h"
#include "engine/training/weights.h"

namespace braid::engine {
namespace {

const GradientRule* FindRule(const Node& node) {
  static const absl::NoDestructor<std::unordered_map<std::string_view, GradientRule>> rules([] {
    std::unordered_map<std::string_view, GradientRule> all;
    for (auto family : {ElementwiseRules, MovementRules, ProductRules, ReductionRules}) {
      for (const GradientRule& rule : family()) all[rule.op] = rule;
    }
    return all;
  }());
  const auto found = rules->find(node.op);
  return node.custom == nullptr && found != rules->end() ? &found->second : nullptr;
}

bool HasRule(const Graph& /*graph*/, const Node& node) { return FindRule(node) != nullptr; }

absl::Status HasNoGradient(const Graph& graph, const Node& node) {
  const auto is_fixed = [&](ValueId id) {
    return id == kNoValue || (graph.facts(id).shape && ToNumbers(*graph.facts(id).shape));
  };
  if (node.Has("activations") && is_fixed(node.inputs[0])) {
    return Unsupported(node.Label(), ": a recurrent layer has no gradient over more than ",
                       kMaxUnrolledSteps, " positions");
  }
  const bool waits = SchemaOf(node).kind == Schema::kComposite;
  return Unsupported(node.Label(), ": the operator has no gradient",
                     !waits ? ""
                     : std::ranges::all_of(node.inputs, is_fixed)
                         ? " while its settings are inputs"
                         : " while its shapes are not fixed");
}

// The last of the nodes that `suspect` picks on any way from the sources to the loss, or null.
const Node* FindOnTheWay(const Graph& graph, ValueId loss, std::span<const ValueId> sources,
                         absl::FunctionRef<bool(const Node&)> suspect) {
  const std::vector<bool> varies = FindVarying(graph, sources, /*only_floats=*/false);
  std::vector<bool> needed(graph.values.size());
  needed[loss] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!AnyMarked(node.outputs, needed) || ReadsOnlyAShape(node)) continue;
    if (AnyMarked(node.inputs, varies) && suspect(node)) return &node;
    for (ValueId id : node.inputs) {
      if (id != kNoValue) needed[id] = true;
    }
  }
  return nullptr;
}

// These are spelled through integers or bools, behind which a gradient would quietly be zero.
bool HidesAStep(const Node& node) {
  return node.op.ends_with("QuantizeLinear") || node.op.starts_with("QLinear") ||
         node.op == "Hardmax" || node.op == "Sign";
}

absl::Status CheckNotTruncated(const Graph& graph, ValueId loss, std::span<const ValueId> sources) {
  const Node* cast = FindOnTheWay(graph, loss, sources, [&](const Node& node) {
    return node.op == "Cast" && IsFloat(graph.facts(node.inputs[0]).dtype) &&
           (IsInteger(graph.facts(node.outputs[0]).dtype) ||
            IsForStorage(graph.facts(node.outputs[0]).dtype));
  });
  if (cast == nullptr) return absl::OkStatus();
  const DType to = graph.facts(cast->outputs[0]).dtype;
  return Unsupported(cast->Label(), ": a cast to ", IsInteger(to) ? "integers" : DTypeName(to),
                     " has no gradient");
}

// One rule does less work than those of all the steps that exporters spell these in.
void Recognize(Graph& graph, std::span<const ValueId> sources) {
  // A pattern must not take in a number that is differentiated by.
  std::vector<Tensor> hidden;
  hidden.reserve(sources.size());
  for (ValueId id : sources) hidden.push_back(std::exchange(graph.values[id].facts.constant, {}));
  FuseLayerNorm(graph, HasRule);
  FuseGelu(graph, HasRule);
  for (size_t i = 0; i < sources.size(); ++i) graph.values[sources[i]].facts.constant = hidden[i];
}

// As in PyTorch, a norm of 0 has a gradient of 0, where that of its square root is not finite.
absl::Status GuardNorms(Graph& graph) {
  if (std::ranges::count(graph.nodes, "ReduceL2", &Node::op) == 0) return absl::OkStatus();
  std::vector<Node> nodes;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const ValueId result = node.outputs[0];
    if (node.op == "ReduceL2" && IsFloat(graph.facts(result).dtype)) {
      Decomposer out(graph, node);
      const Term norm(out, out.Op("ReduceL2", node.inputs, node.attributes),
                      graph.facts(result).dtype);
      Return(Where(norm.Test("Equal", {0}), 0, norm), 0);
      std::ranges::move(std::move(out).Finish(), std::back_inserter(nodes));
    } else {
      nodes.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(nodes);
  return InferGraph(graph);
}

absl::Status CheckRanks(const Graph& graph, const Node& node) {
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (ValueId id : *ids) {
      if (id == kNoValue || graph.facts(id).shape || !IsFloat(graph.facts(id).dtype)) continue;
      return Unsupported("the gradient needs the rank of \"", graph.values[id].name,
                         "\", which is not known");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PrepareToDifferentiate(Graph& graph, ValueId loss, std::span<const ValueId> sources) {
  if (const Node* node = FindOnTheWay(graph, loss, sources, HidesAStep)) {
    return Unsupported(node->Label(), ": the operator has no gradient");
  }
  FoldingBudget budget(graph);
  for (bool changed = true; changed;) {
    changed = InlineBranches(graph) || ResolveLists(graph);
    if (!changed) {
      BRAID_RETURN_IF_ERROR(GuardNorms(graph));
      BRAID_ASSIGN_OR_RETURN(changed, ExpandComposites(graph, budget, HasRule));
    }
    if (!changed) Recognize(graph, sources);
    BRAID_RETURN_IF_ERROR(InferGraph(graph));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ValueId>> AddGradients(Graph& graph, ValueId loss, ValueId seed,
                                                  std::span<const ValueId> sources,
                                                  const SumRule& of_sum) {
  Tape tape{FindVarying(graph, sources, /*only_floats=*/true),
            std::vector(graph.values.size(), kNoValue)};
  std::vector<Node> added;
  const auto note = [&](const Node& node) {
    if (node.op == "Transpose" && node.Has("perm")) tape.transposes[node.outputs[0]] = node;
  };
  std::ranges::for_each(graph.nodes, note);
  const auto keep = [&](Decomposer& out) {
    for (Node& node : out.TakeNodes()) note(added.emplace_back(std::move(node)));
  };
  if (tape.varies[loss]) {
    const Node start{graph.values[loss].name + "/grad"};
    Decomposer out(graph, start);
    tape.gradients[loss] = out.Op("Expand", {seed, out.Op("Shape", {loss})});
    keep(out);
  }
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto reached = [&](ValueId id) {
      return id != kNoValue && tape.gradients[id] != kNoValue;
    };
    if (std::ranges::none_of(node.outputs, reached)) continue;
    const GradientRule* rule = FindRule(node);
    const bool is_sum = of_sum != nullptr && node.op == "AllReduce";
    if (rule == nullptr && !is_sum) return HasNoGradient(graph, node);
    BRAID_RETURN_IF_ERROR(Annotate(node.Label(), CheckRanks(graph, node)));
    Node renamed = node;
    renamed.name += "/grad";
    Decomposer out(graph, renamed);
    Backward back(graph, tape, out);
    if (rule == nullptr) {
      of_sum(back);
    } else {
      BRAID_RETURN_IF_ERROR(Annotate(node.Label(), rule->apply(back)));
    }
    keep(out);
  }
  std::vector<ValueId> gradients;
  std::vector<ValueId> unreached;
  for (ValueId id : sources) {
    if (gradients.emplace_back(tape.gradients[id]) == kNoValue) unreached.push_back(id);
  }
  BRAID_RETURN_IF_ERROR(CheckNotTruncated(graph, loss, unreached));
  graph.nodes.insert(graph.nodes.end(), added.begin(), added.end());
  return gradients;
}

void ForgetInference(Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (ValueId id : node.outputs) {
      if (id != kNoValue) graph.values[id].facts = {};
    }
  }
}

absl::Status NoGradientReaches(const Graph& graph, ValueId source) {
  return Invalid("no gradient reaches \"", graph.values[source].name,
                 "\": the loss does not depend on it, or does only through integers or bools");
}

absl::StatusOr<Graph> WithGradients(const Graph& model, std::span<const ValueId> weights,
                                    std::string_view loss_name,
                                    std::span<const std::string> names) {
  Graph graph = model;
  // A gradient is summed over any axis that a run may broadcast.
  DropNameHints(graph);
  CaptureWeights(graph, weights);
  BRAID_RETURN_IF_ERROR(InferGraphStrictly(graph));
  BRAID_ASSIGN_OR_RETURN(const ValueId loss, FindLoss(graph, loss_name));
  std::vector<ValueId> sources(weights.begin(), weights.end());
  if (!names.empty()) {
    sources.insert(sources.end(), graph.inputs.begin(), graph.inputs.end());
    for (const Graph::State& state : graph.states) sources.push_back(state.value);
    BRAID_ASSIGN_OR_RETURN(sources, FindNamed(graph, sources, names, "weight, input or state"));
  }
  if (sources.empty()) return Invalid("the graph has no weights to differentiate by");
  BRAID_RETURN_IF_ERROR(PrepareToDifferentiate(graph, loss, sources));

  const Node owner{"grad"};
  Decomposer out(graph, owner);
  const auto flush = [&] {
    for (Node& node : out.TakeNodes()) graph.nodes.push_back(std::move(node));
  };
  const ValueId one = out.Scalar(1, WideType(graph.facts(loss).dtype));
  flush();
  BRAID_ASSIGN_OR_RETURN(const std::vector<ValueId> gradients,
                         AddGradients(graph, loss, one, sources));
  for (size_t i = 0; i < sources.size(); ++i) {
    if (gradients[i] == kNoValue && !names.empty()) return NoGradientReaches(graph, sources[i]);
    const Term source(out, sources[i], graph.facts(sources[i]).dtype);
    const Term gradient = gradients[i] == kNoValue
                              ? ZerosLike(source)
                              : Term(out, gradients[i], WideType(source.dtype()));
    const ValueId result = gradient.As(source.dtype()).Reshape({source.Extents()}).id();
    graph.outputs.push_back({"grad/" + graph.values[sources[i]].name, result});
  }
  flush();
  ForgetInference(graph);
  RestoreNameHints(model, graph);
  return graph;
}

}  // namespace braid::engine
