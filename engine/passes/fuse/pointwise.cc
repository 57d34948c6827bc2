#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "engine/core/shape.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/pointwise_chain.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/shapes/guards.h"

namespace braid::engine {
namespace {

// Bounds the time that one kernel takes to compile.
constexpr size_t kMaxSteps = 32;
constexpr int kNoNode = -1;

bool IsChainable(const Graph& graph, const Node& node, const Target& target) {
  if (target.traits().interprets_chains && PerTensor::Of(graph, node)) {
    const auto rank = [&](ValueId id) { return graph.facts(id).shape.value().size(); };
    return std::ranges::all_of(node.inputs, [&](ValueId id) {
      return id != kNoValue && rank(id) <= rank(node.inputs[0]);
    });
  }
  if (node.op == "Cast" && (IsForStorage(graph.facts(node.inputs[0]).dtype) ||
                            IsForStorage(graph.facts(node.outputs[0]).dtype))) {
    return false;
  }
  // A ChainStep can say what the attributes of these four do, and those of no other.
  return IsElementwise(node.op) &&
         (node.attributes.empty() || node.op == "Cast" || node.op == "Gelu" ||
          node.op == "LeakyRelu" || node.op == "Elu");
}

// Without constant weights, a plain matmul has kernels that a fused one lacks, for tiny and for
// deep products. Between those, a pass over the result costs a good part of the product.
bool GainsByEpilogue(const Graph& graph, const Node& node) {
  if (graph.IsConstant(node.inputs[1])) return true;
  if (!HasTrait(node, Schema::kMatMul)) return false;
  const Dim& depth = graph.facts(node.inputs[0]).shape.value().back();
  return depth.is_number() && depth.number() > 16 && depth.number() <= 128;
}

bool CanEndWithChain(const Graph& graph, const Node& node) {
  const std::string_view fused = SchemaOf(node).with_epilogue;
  return !fused.empty() &&
         std::ranges::count(FindSchema(fused)->attributes, "ops", &AttributeSpec::name) > 0 &&
         (node.Has("activation") ? node.String("activation") == "none"
                                 : GainsByEpilogue(graph, node));
}

// A step that is smaller than the result is computed again for each element. An interpreter cannot
// afford that, so its chains hold only steps of the result's shape.
class PointwiseFuser {
 public:
  PointwiseFuser(Graph& graph, const Target& target, Guards& guards)
      : graph_(graph),
        target_(target),
        guards_(guards),
        producers_(graph.values.size(), kNoNode),
        uses_(graph.values.size()),
        absorbed_(graph.nodes.size()) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      const Node& node = graph.nodes[index];
      if (IsChainable(graph, node, target)) producers_[node.outputs[0]] = index;
      if (CanEndWithChain(graph, node)) products_[node.outputs[0]] = index;
      for (ValueId id : node.inputs) {
        if (id != kNoValue) ++uses_[id];
      }
    }
    for (ValueId id : graph.Results()) ++uses_[id];
  }

  void Run() {
    for (int last = static_cast<int>(graph_.nodes.size()) - 1; last >= 0; --last) {
      if (absorbed_[last] || !CanEndChain(graph_.nodes[last])) continue;
      const Chain chain = Grow(last);
      if (JoinProduct(chain) || chain.members.size() < 2) continue;
      Node fused = MakeNode(chain, {});
      if (!target_.Supports(graph_, fused)) continue;
      for (int member : chain.members) absorbed_[member] = true;
      graph_.nodes[last] = std::move(fused);
    }
  }

 private:
  struct Chain {
    std::set<int> members;
    std::map<ValueId, int> reads;  // How often the members read each value from outside.
    int divider = kNoNode;         // The member that can report a division by zero.
  };

  const Dims& ShapeOf(const Node& node) const {
    return graph_.facts(node.outputs[0]).shape.value();
  }

  bool CanEndChain(const Node& node) const {
    return IsChainable(graph_, node, target_) && ShapeOf(node).size() <= kMaxChainRank;
  }

  bool CanDivideByZero(const Node& node) const {
    return (node.op == "Div" || node.op == "Pow") &&
           std::ranges::all_of(node.inputs,
                               [&](ValueId id) { return IsInteger(graph_.facts(id).dtype); });
  }

  Chain With(Chain chain, int index) const {
    const Node& node = graph_.nodes[index];
    chain.members.insert(index);
    chain.reads.erase(node.outputs[0]);
    for (ValueId id : node.inputs) ++chain.reads[id];
    if (CanDivideByZero(node)) chain.divider = index;
    return chain;
  }

  // The latest node before `limit` that only the chain reads, and that it could hold.
  int LatestProducer(const Chain& chain, int limit) const {
    int latest = kNoNode;
    for (const auto& [id, count] : chain.reads) {
      if (count == uses_[id] && producers_[id] < limit) latest = std::max(latest, producers_[id]);
    }
    return latest;
  }

  // Goes backward, so that all of a value's readers are settled before its producer is.
  Chain Grow(int last) const {
    Chain chain = With({}, last);
    const Dims& shape = ShapeOf(graph_.nodes[last]);
    for (int index = LatestProducer(chain, last);
         index != kNoNode && chain.members.size() < kMaxSteps;
         index = LatestProducer(chain, index)) {
      const Node& node = graph_.nodes[index];
      if (target_.traits().interprets_chains && !guards_.SameShape(ShapeOf(node), shape)) continue;
      // An empty result launches nothing, which would hide a division by zero in an earlier step.
      if (CanDivideByZero(node) &&
          (chain.divider != kNoNode || (ShapeOf(node) != shape && guards_.IsEmpty(shape)))) {
        continue;
      }
      Chain longer = With(chain, index);
      if (longer.reads.size() <= kMaxChainInputs) chain = std::move(longer);
    }
    return chain;
  }

  // Whether a constant has one element, or one for each filter or column of the product.
  bool SuitsEpilogue(ValueId id, const Node& product) const {
    if (!graph_.IsConstant(id)) return false;
    const Dims& shape = ShapeOf(product);
    const auto is_matrix = [&](int input) {
      return graph_.facts(product.inputs[input]).shape.value().size() >= 2;
    };
    if (!is_matrix(0) || !is_matrix(1)) return false;
    const size_t channels = HasTrait(product, Schema::kConv) ? 1 : shape.size() - 1;
    return VariesOnlyAlong(graph_, id, shape, channels, channels + 1);
  }

  // Makes the chain the epilogue of a matmul or a convolution, if it reads only that and constants.
  bool JoinProduct(const Chain& chain) {
    const auto read = std::ranges::find_if(
        chain.reads, [&](const auto& entry) { return products_.contains(entry.first); });
    if (read == chain.reads.end() || read->second != uses_[read->first] ||
        chain.members.size() > kMaxEpilogueSteps)
      return false;
    const ValueId sums = read->first;
    Node fused = graph_.nodes[products_[sums]];
    const auto suits = [&](const auto& entry) {
      return entry.first == sums || SuitsEpilogue(entry.first, fused);
    };
    const auto is_real = [&](int member) {
      const DType type = graph_.facts(graph_.nodes[member].outputs[0]).dtype;
      return type == kFloat32 || (type == kBool && member != *chain.members.rbegin());
    };
    if (!std::ranges::all_of(chain.reads, suits) || !std::ranges::all_of(chain.members, is_real))
      return false;
    Node steps = MakeNode(chain, {sums});
    fused.op = SchemaOf(fused).with_epilogue;
    fused.inputs.resize(kFirstEpilogueInput, kNoValue);
    fused.inputs.insert(fused.inputs.end(), steps.inputs.begin() + 1, steps.inputs.end());
    DropOmittedInputs(fused);
    fused.outputs = steps.outputs;
    fused.attributes.try_emplace("activation", "none");
    fused.attributes.merge(steps.attributes);
    if (!target_.Supports(graph_, fused)) return false;
    for (int member : chain.members) absorbed_[member] = true;
    graph_.nodes[*chain.members.rbegin()] = std::move(fused);
    return true;
  }

  // Its inputs begin with `first`.
  Node MakeNode(const Chain& chain, std::optional<ValueId> first) const {
    const int last = *chain.members.rbegin();
    // A run's error names the node, so a chain has at most one divider and takes its name.
    Node fused{.name = graph_.nodes[chain.divider != kNoNode ? chain.divider : last].name,
               .op = std::string(kFusedPointwiseOp),
               .outputs = graph_.nodes[last].outputs};
    // Inputs are numbered as they are first read, so that like chains share a kernel.
    std::map<ValueId, int> numbers;
    const auto number = [&](ValueId id) {
      if (numbers.try_emplace(id, fused.inputs.size()).second) fused.inputs.push_back(id);
      return numbers[id];
    };
    if (first) number(*first);
    std::vector<ChainStep> steps;
    for (int member : chain.members) {
      const Node& node = graph_.nodes[member];
      ChainStep step{.op = node.op, .dtype = graph_.facts(node.outputs[0]).dtype};
      if (node.op == "Gelu" && node.String("approximate") == "tanh") step.op = "GeluTanh";
      if (node.Has("alpha")) step.alpha = node.Float("alpha");
      for (ValueId id : node.inputs) step.operands.push_back(number(id));
      numbers[node.outputs[0]] = static_cast<int>(chain.reads.size() + steps.size());
      steps.push_back(std::move(step));
    }
    fused.attributes = EncodeChain(steps);
    return fused;
  }

  Graph& graph_;
  const Target& target_;
  Guards& guards_;
  std::vector<int> producers_;       // By value. Only chainable nodes.
  std::map<ValueId, int> products_;  // The nodes that could take in a chain.
  std::vector<int> uses_;
  std::vector<bool> absorbed_;  // By node.
};

}  // namespace

void FusePointwise(Graph& graph, const Target& target, Guards& guards) {
  PointwiseFuser(graph, target, guards).Run();
}

}  // namespace braid::engine
