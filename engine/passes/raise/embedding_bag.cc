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

namespace braid::engine {
namespace {

class BagLoop {
 public:
  BagLoop(Graph& graph, const Node& loop)
      : graph_(graph), loop_(loop), body_(*loop.bodies[0]), producers_(body_.values.size()) {
    for (const Node& node : body_.nodes) {
      if (node.HasOutput(0)) producers_[node.outputs[0]] = &node;
    }
    for (size_t i = 2; i < body_.inputs.size(); ++i) outer_[body_.inputs[i]] = loop.inputs[i];
  }

  // The nodes that take the loop's place, or none.
  std::vector<Node> Raise() && {
    if (!IsCounted()) return {};
    ValueId rows = kNoValue;
    std::string mode;
    for (const auto& [op, name] : kModes) {
      if (const Node* reduce = Producer(body_.outputs[1].value, op);
          reduce && TakesAxis0(*reduce)) {
        rows = reduce->inputs[0];
        mode = name;
      }
    }
    if (rows == kNoValue || !IsFloat(body_.facts(rows).dtype)) return {};
    const Node* weights = TakeWeights(rows);
    const Node* gather = Producer(rows, "Gather");
    const Node* slice = Producer(gather != nullptr ? gather->inputs[1] : rows, "Slice");
    if (slice == nullptr || !IsRange(*slice)) return {};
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
  static constexpr std::pair<std::string_view, std::string_view> kModes[] = {
      {"ReduceSum", "sum"}, {"ReduceMean", "mean"}, {"ReduceMax", "max"}};

  const Node* Producer(ValueId id, std::string_view op) const {
    return producers_[id] != nullptr && producers_[id]->op == op ? producers_[id] : nullptr;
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

  static bool TakesAxis0(const Node& reduce) {
    return reduce.Has("axes") && reduce.Ints("axes") == std::vector<int64_t>{0} &&
           reduce.Int("keepdims") == 0;
  }

  bool IsRange(const Node& slice) const {
    const auto is = [&](int input, int64_t number) {
      return !slice.HasInput(input) || Holds(body_.facts(slice.inputs[input]), number);
    };
    return IsInvariant(slice.inputs[0]) && is(3, 0) && is(4, 1);
  }

  // If `rows` are scaled by a Slice of a list, returns that and leaves them as they were before.
  const Node* TakeWeights(ValueId& rows) const {
    const Node* product = Producer(rows, "Mul");
    for (int side = 0; product != nullptr && side < 2; ++side) {
      const Node* column = Producer(product->inputs[side], "Unsqueeze");
      const Node* slice = column != nullptr ? Producer(column->inputs[0], "Slice") : nullptr;
      if (slice != nullptr && IsRange(*slice) && RankOf(slice->inputs[0]) == 1 &&
          Holds(body_.facts(column->inputs[1]), 1) && RankOf(product->inputs[1 - side]) == 2) {
        rows = product->inputs[1 - side];
        return slice;
      }
    }
    return nullptr;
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
    const Node* node = producers_[id];
    if (node == nullptr) return kNoValue;
    const std::string& op = node->op;
    if (op == "Unsqueeze" || op == "Squeeze" || op == "Reshape") {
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
  std::vector<const Node*> producers_;          // By value of the body.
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
