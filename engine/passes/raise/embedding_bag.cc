// Exporters write EmbeddingBag as a Loop whose iteration `i` stacks
//
//   Reduce(Gather(table, Slice(indices, start(i), end(i))) * Unsqueeze(Slice(weights, ...)))
//
// The bounds of all bags are computed at once instead, and one kernel reduces them.

#include "engine/passes/raise/embedding_bag.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/graph/bodies.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/formula.h"

namespace braid::engine {
namespace {

class BagLoop {
 public:
  BagLoop(Graph& graph, const Node& loop)
      : graph_(graph), loop_(loop), body_(*loop.bodies[0]), index_(body_) {
    for (size_t i = 2; i < body_.inputs.size(); ++i) outer_[body_.inputs[i]] = loop.inputs[i];
  }

  // The nodes that take the loop's place, or none.
  std::vector<Node> Raise() && {
    const ValueId bag = body_.outputs[1].value;
    Formula::Values found;
    const auto take = [&](const Formula::Values& values) {
      found = values;
      return true;
    };
    if (!IsCounted() || !IsFloat(body_.facts(bag).dtype) || !Pattern().Match(index_, bag, take)) {
      return {};
    }
    const auto node_of = [&](Variable variable) {
      return found[variable] != kNoValue ? index_.Producer(found[variable]) : nullptr;
    };
    const Node* const gather = node_of(kGathered);
    const Node* const slice = index_.Producer(found[kSliced]);
    const Node* const weights = node_of(kWeights);
    const std::string mode(ModeOf(*index_.Producer(bag)));
    const ValueId table = (gather != nullptr ? gather : slice)->inputs[0];
    if (!IsInvariant(table) ||
        (gather != nullptr && (gather->Int("axis") != 0 || RankOf(slice->inputs[0]) != 1))) {
      return {};
    }
    const ValueId starts = ForAllBags(slice->inputs[1]);
    const ValueId ends = ForAllBags(slice->inputs[2]);
    if (starts == kNoValue || ends == kNoValue ||
        body_.facts(slice->inputs[1]).dtype != body_.facts(slice->inputs[2]).dtype ||
        (weights != nullptr &&
         (ForAllBags(weights->inputs[1]) != starts || ForAllBags(weights->inputs[2]) != ends))) {
      return {};
    }
    const auto column = [&](ValueId list) { return Op("Unsqueeze", {list, List({1})}); };
    const ValueId bounds = Op("Concat", {column(starts), column(ends)}, {{"axis", 1}});
    nodes_.push_back({loop_.name,
                      "EmbeddingBag",
                      {Outer(table), bounds, gather != nullptr ? Outer(slice->inputs[0]) : kNoValue,
                       weights != nullptr ? Outer(weights->inputs[0]) : kNoValue},
                      loop_.outputs,
                      {{"mode", mode}}});
    return std::move(nodes_);
  }

 private:
  enum Variable { kSliced, kGathered, kWeights };

  // Empty unless the node reduces the first axis.
  static std::string_view ModeOf(const Node& reduce) {
    constexpr std::pair<std::string_view, std::string_view> kModes[] = {
        {"ReduceSum", "sum"}, {"ReduceMean", "mean"}, {"ReduceMax", "max"}};
    for (const auto& [op, mode] : kModes) {
      if (reduce.op == op && reduce.Has("axes") && reduce.Ints("axes") == std::vector<int64_t>{0} &&
          reduce.Int("keepdims") == 0) {
        return mode;
      }
    }
    return {};
  }

  Formula Pattern() const {
    const Formula range = Formula("Slice", {}).If([this](const GraphIndex&, const Node& slice) {
      return IsRange(slice);
    });
    const Formula rows =
        Formula::AnyOf({Formula("Gather", {Formula::AnyOf({}), range.As(kSliced)}).As(kGathered),
                        range.As(kSliced)});
    const Formula column =
        Apply("Unsqueeze", range.As(kWeights)).If([this](const GraphIndex&, const Node& node) {
          return RankOf(node.inputs[0]) == 1 && Holds(body_.facts(node.inputs[1]), 1);
        });
    const Formula weighted = (rows * column).If([this](const GraphIndex&, const Node& mul) {
      return RankOf(mul.inputs[0]) == 2 && RankOf(mul.inputs[1]) == 2;
    });
    return Formula::AnyNode(
        [](const GraphIndex&, const Node& node) { return !ModeOf(node).empty(); },
        {Formula::AnyOf({weighted, rows})});
  }

  int RankOf(ValueId id) const {
    const std::optional<Dims>& shape = body_.facts(id).shape;
    return shape ? static_cast<int>(shape->size()) : -1;
  }

  static bool Holds(const Facts& facts, int64_t number) { return facts.elements == Dims{number}; }
  bool IsInvariant(ValueId id) const { return outer_.contains(id) || body_.IsConstant(id); }
  bool IsOneIndex(ValueId id) const {
    const Facts& facts = body_.facts(id);
    return IsIndex(facts.dtype) && facts.shape && Product(*facts.shape) == 1;
  }

  // Whether only its trip count ends it.
  bool IsCounted() const {
    return loop_.HasInput(0) && (!loop_.HasInput(1) || Holds(graph_.facts(loop_.inputs[1]), 1)) &&
           Holds(body_.facts(body_.outputs[0].value), 1);
  }

  bool IsRange(const Node& slice) const {
    const auto is = [&](int input, int64_t number) {
      return !slice.HasInput(input) || Holds(body_.facts(slice.inputs[input]), number);
    };
    return IsInvariant(slice.inputs[0]) && is(3, 0) && is(4, 1);
  }

  // The list of what one integer is in each iteration, or kNoValue.
  ValueId ForAllBags(ValueId id, int depth = 0) {
    constexpr int kDeepest = 16;
    if (depth > kDeepest || !IsOneIndex(id)) return kNoValue;
    if (const auto known = lists_.find(id); known != lists_.end()) return known->second;
    if (id == body_.inputs[0]) {
      ValueId trips = loop_.inputs[0];
      if (graph_.facts(trips).dtype != kInt64)
        trips = Op("Cast", {trips}, {{"to", int64_t{kInt64}}});
      const auto scalar = [&](ValueId one) { return Op("Reshape", {one, List({})}); };
      return lists_[id] = Op("Range", {scalar(List({0})), scalar(trips), scalar(List({1}))});
    }
    const Node* node = index_.Producer(id);
    if (node == nullptr) return kNoValue;
    const std::string& op = node->op;
    if (OnlyReshapes(*node)) {
      return ForAllBags(node->inputs[0], depth + 1);
    }
    if (op != "Gather" && op != "Cast" && op != "Add" && op != "Sub" && op != "Mul")
      return kNoValue;
    std::vector<ValueId> inputs;
    for (ValueId input : node->inputs) {
      if (op == "Gather" && inputs.empty()) {
        inputs.push_back(IsInvariant(input) && RankOf(input) == 1 ? Outer(input) : kNoValue);
      } else if (IsInvariant(input) && IsOneIndex(input) && RankOf(input) <= 1) {
        inputs.push_back(Outer(input));
      } else {
        inputs.push_back(ForAllBags(input, depth + 1));
      }
    }
    const auto is_invariant = [&](ValueId input) { return IsInvariant(input); };
    if (std::ranges::count(inputs, kNoValue) > 0 ||
        std::ranges::all_of(node->inputs, is_invariant)) {
      return kNoValue;
    }
    return lists_[id] = Op(op, std::move(inputs), node->attributes);
  }

  // For a capture or a constant.
  ValueId Outer(ValueId id) {
    const auto [entry, is_new] = outer_.try_emplace(id);
    if (is_new) entry->second = graph_.AddValue(body_.values[id].name, body_.facts(id));
    return entry->second;
  }

  std::string NewName() const { return absl::StrCat(loop_.name, "/bounds_", graph_.values.size()); }
  ValueId List(const Shape& numbers) { return graph_.AddConstant(NewName(), IntsTensor(numbers)); }

  ValueId Op(std::string op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    const ValueId output = graph_.AddValue(NewName());
    nodes_.push_back(
        {loop_.name, std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

  Graph& graph_;
  const Node& loop_;
  const Graph& body_;
  const GraphIndex index_;                      // Of the body.
  std::unordered_map<ValueId, ValueId> outer_;  // From the body's values to the graph's,
  std::unordered_map<ValueId, ValueId> lists_;  // and to their lists over all iterations.
  std::vector<Node> nodes_;
};

}  // namespace

bool RaiseEmbeddingBags(Graph& graph) {
  std::vector<Node> nodes;
  bool raised = false;
  for (Node& node : graph.nodes) {
    std::vector<Node> whole;
    if (node.op == "Loop" && OwnInputs(node) == 2 && node.outputs.size() == 1) {
      whole = BagLoop(graph, node).Raise();
    }
    raised |= !whole.empty();
    if (whole.empty()) whole.push_back(std::move(node));
    std::ranges::move(whole, std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
  return raised;
}

}  // namespace braid::engine
