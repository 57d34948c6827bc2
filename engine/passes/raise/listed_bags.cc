// PyTorch's dynamo exporter writes EmbeddingBag as
//
//   rows = Gather(table, indices) * weights
//   for (bag = 0; bag < bags; ++bag)
//     list.append(the bag is empty ? zeros : Reduce(rows from offsets[bag] up to offsets[bag + 1]))
//   ConcatFromSequence(list)
//
// With `padding_idx`, an inner loop first lists the bag's entries that are not padding.

#include "engine/passes/raise/listed_bags.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/core/first_real.h"
#include "engine/core/host_tensor.h"
#include "engine/graph/bodies.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/formula.h"

namespace braid::engine {
namespace {

// A graph with its bodies opened up, so that one Formula can reach into them. It is only matched,
// and has cycles. The graph's own values keep their ids. These nodes stand for control flow:
//
//   If(condition, then's result, else's result)
//   Scan(first value, next value)                         A value that a while loop carries.
//   Loop(first condition, next condition, carried value)  What that ends as.
//   Identity()                                            A constant.
class OpenedGraph {
 public:
  explicit OpenedGraph(const Graph& graph) {
    opened_.values = graph.values;
    std::vector<ValueId> ids(graph.values.size());
    for (ValueId id = 0; id < std::ssize(ids); ++id) ids[id] = id;
    for (const Node& node : graph.nodes) AddNode(node, ids, /*in_body=*/false);
    std::vector<bool> is_computed(opened_.values.size());
    for (const Node& node : opened_.nodes) {
      if (node.HasOutput(0)) is_computed[node.outputs[0]] = true;
    }
    for (ValueId id = 0; id < std::ssize(opened_.values); ++id) {
      if (opened_.IsConstant(id) && !is_computed[id]) Add("Identity", {}, id);
    }
  }

  Graph Finish() && { return std::move(opened_); }

 private:
  void Add(std::string op, std::vector<ValueId> inputs, ValueId output) {
    opened_.nodes.push_back({"", std::move(op), std::move(inputs), {output}});
  }

  // Returns the new id of each of the body's values.
  std::vector<ValueId> AddBody(const Graph& body, std::span<const ValueId> captures) {
    std::vector<ValueId> ids;
    ids.reserve(body.values.size());
    for (const Value& value : body.values) ids.push_back(opened_.AddValue("", value.facts));
    const auto formals = std::span(body.inputs).last(captures.size());
    for (size_t i = 0; i < captures.size(); ++i) ids[formals[i]] = captures[i];
    for (const Node& node : body.nodes) AddNode(node, ids, /*in_body=*/true);
    return ids;
  }

  void AddNode(const Node& given, std::vector<ValueId>& ids, bool in_body) {
    Node node = given;
    for (std::vector<ValueId>* list : {&node.inputs, &node.outputs}) {
      for (ValueId& id : *list) id = id == kNoValue ? id : ids[id];
    }
    if (node.bodies.empty()) {
      // A body's integers are matched whatever their rank.
      if (in_body && OnlyReshapes(node) && IsIndex(opened_.facts(node.inputs[0]).dtype) &&
          opened_.facts(node.inputs[0]).shape &&
          Product(*opened_.facts(node.inputs[0]).shape) == 1) {
        ids[given.outputs[0]] = node.inputs[0];
      } else {
        opened_.nodes.push_back(std::move(node));
      }
      return;
    }
    const auto captures = std::span<const ValueId>(node.inputs).last(node.captures);
    const Graph& body = *node.bodies[0];
    if (node.op == "If" && node.outputs.size() == 1) {
      const Graph& other = *node.bodies[1];
      const ValueId then = AddBody(body, captures)[body.outputs[0].value];
      Add("If", {node.inputs[0], then, AddBody(other, captures)[other.outputs[0].value]},
          node.outputs[0]);
    } else if (node.op == "Loop" && !node.HasInput(0)) {
      const std::vector<ValueId> inner = AddBody(body, captures);
      for (int i = 2; i < OwnInputs(node); ++i) {
        const ValueId carried = inner[body.inputs[i]];
        Add("Scan", {node.inputs[i], inner[body.outputs[i - 1].value]}, carried);
        if (!node.HasOutput(i - 2)) continue;
        Add("Loop", {node.inputs[1], inner[body.outputs[0].value], carried}, node.outputs[i - 2]);
      }
    }
  }

  Graph opened_;
};

bool IsAll(const Facts& facts, double number) {
  const Tensor& constant = facts.constant;
  if (!constant.has_value() || !IsFloat(facts.dtype) || constant.size() == 0 ||
      FirstReal(constant) != number)
    return false;
  const auto* const bytes = static_cast<const std::byte*>(constant.data());
  return std::equal(bytes + DTypeSize(constant.dtype()), bytes + constant.bytes(), bytes);
}

class ListedBags {
 public:
  explicit ListedBags(Graph& graph)
      : graph_(graph),
        own_values_(std::ssize(graph.values)),
        opened_(OpenedGraph(graph).Finish()),
        index_(opened_) {}

  // The nodes that take the place of a ConcatFromSequence, or none.
  std::vector<Node> Raise(const Node& concat) {
    if (concat.Int("axis") != 0 || (concat.Has("new_axis") && concat.Int("new_axis") != 0))
      return {};
    const auto accept = [&](const Formula::Values& found) {
      return IsSound(found, concat.inputs[0]) && Write(found, concat);
    };
    name_ = concat.name;
    Pattern().Match(index_, concat.inputs[0], accept);
    return std::exchange(nodes_, {});
  }

 private:
  enum Variable {
    kBag,
    kBags,
    kOffsets,
    kRows,
    kReduced,
    kLastBag,
    kLength,
    kEntry,
    kKept,
    kIndices,
    kPadding,
    kTableRows
  };

  static Formula Any() { return Formula::AnyOf({}); }
  static Formula Of(Variable variable) { return Formula::Variable(variable); }
  static Formula WithFacts(std::function<bool(const Facts&)> holds) {
    return Formula::AnyNode([holds = std::move(holds)](const GraphIndex& index, const Node& node) {
      return holds(index.graph().facts(node.outputs[0]));
    });
  }
  static Formula Integer(int64_t number) {
    return WithFacts([=](const Facts& facts) { return facts.elements == Dims{number}; });
  }
  static Formula Filled(double number) {
    const Formula constant = WithFacts([=](const Facts& facts) { return IsAll(facts, number); });
    return Formula::AnyOf({constant, Apply("Expand", constant)});
  }
  static Formula Choice(const Formula& condition, const Formula& then, const Formula& otherwise) {
    return {"If", {condition, then, otherwise}};
  }
  static Formula Range(const Formula& list, const Formula& start, const Formula& end) {
    return Formula("Slice", {list, start, end}).If([](const GraphIndex&, const Node& slice) {
      return !slice.HasInput(3) && !slice.HasInput(4);
    });
  }
  static Formula Take(const Formula& list, const Formula& at) {
    return Formula("Gather", {list, at}).If([](const GraphIndex&, const Node& gather) {
      return gather.Int("axis") == 0;
    });
  }
  static Formula Reduce(std::string_view op, const Formula& rows) {
    return Apply(op, rows).If([](const GraphIndex&, const Node& reduce) {
      return reduce.Has("axes") && reduce.Ints("axes") == std::vector<int64_t>{0} &&
             reduce.Int("keepdims") != 0;
    });
  }
  // Counts up from `first`.
  static Formula Counter(Variable variable, const Formula& first) {
    return Formula("Scan", {first, Of(variable) + Integer(1)}).As(variable);
  }
  static Formula OrZeros(const Formula& is_empty, const Formula& reduced) {
    return Choice(is_empty, Filled(0), reduced).If([](const GraphIndex& index, const Node& choice) {
      const std::optional<Dims>& zeros = index.graph().facts(choice.inputs[1]).shape;
      return zeros && zeros->size() == 2 && zeros->front() == 1;
    });
  }

  // The mean and the maximum treat the last bag apart.
  static Formula PlainBag() {
    const Formula next = Of(kBag) + Integer(1);
    const Formula start = Range(Of(kOffsets), Of(kBag), next);
    const Formula end = Range(Of(kOffsets), next, Of(kBag) + Integer(2));
    const Formula rows = Range(Of(kRows), start, end);
    const Formula is_last("Equal", {Of(kBag), Of(kLastBag)});
    const Formula sum = Reduce("ReduceSum", rows);
    const Formula left = Of(kLength) - start;
    const Formula last_mean =
        Choice({"Greater", {left, Integer(0)}}, sum / Apply("Cast", left), sum);
    const Formula mean = Choice(is_last, last_mean, Reduce("ReduceMean", rows).As(kReduced));
    const Formula max =
        Reduce("ReduceMax", Choice(is_last, Range(Of(kRows), start, Of(kLength)), rows));
    return OrZeros({"Equal", {start, end}},
                   Formula::AnyOf({sum.As(kReduced), mean, max.As(kReduced)}));
  }

  static Formula PaddedBag() {
    const Formula start = Take(Of(kOffsets), Of(kBag));
    const Formula end = Take(Of(kOffsets), Of(kBag) + Integer(1));
    const Formula index = Take(Of(kIndices), Of(kEntry));
    const Formula row = Formula::AnyOf(
        {index, Choice({"Less", {index, Integer(0)}}, index + Of(kTableRows), index)});
    const Formula counts = Apply("Not", {"Equal", {row, Of(kPadding)}});
    const Formula none = WithFacts([](const Facts& facts) { return facts.shape == Dims{0}; });
    const Formula longer =
        Formula("Concat", {Of(kKept), Of(kEntry)}).If([](const GraphIndex&, const Node& concat) {
          return concat.inputs.size() == 2;
        });
    const Formula kept("Loop",
                       {{"Less", {start, end}},
                        {"Less", {Counter(kEntry, start) + Integer(1), end}},
                        Formula("Scan", {none, Choice(counts, longer, Of(kKept))}).As(kKept)});
    const Formula rows = Take(Of(kRows), kept);
    const Formula reduced = Formula::AnyOf(
        {Reduce("ReduceSum", rows), Reduce("ReduceMean", rows), Reduce("ReduceMax", rows)});
    return OrZeros({"Equal", {Apply("Size", kept), Integer(0)}}, reduced.As(kReduced));
  }

  static Formula Pattern() {
    const Formula appended =
        Formula("SequenceInsert", {Any(), Formula::AnyOf({PlainBag(), PaddedBag()})})
            .If([](const GraphIndex& index, const Node& insert) {
              // It appends to the list that it gives the next value of.
              const Node* const list = index.Producer(insert.inputs[0], "Scan");
              return !insert.HasInput(2) && list != nullptr && list->inputs[1] == insert.outputs[0];
            });
    return {"Loop",
            {Any(),
             {"Less", {Counter(kBag, Integer(0)) + Integer(1), Of(kBags)}},
             {"Scan", {{"SequenceEmpty", {}}, appended}}}};
  }

  // Whether no iteration changes it.
  bool IsOuter(ValueId id) const { return id < own_values_ || opened_.IsConstant(id); }

  std::optional<Dim> LengthOf(ValueId id) const {
    const std::optional<Dims>& shape = opened_.facts(id).shape;
    if (!IsOuter(id) || !shape || shape->size() != 1) return std::nullopt;
    return shape->front();
  }

  // One integer, in the graph's own symbols. A body has others.
  std::optional<Dim> NumberOf(ValueId id) const {
    if (IsOuter(id)) {
      const std::optional<Dims>& elements = opened_.facts(id).elements;
      return elements && elements->size() == 1 ? std::optional(elements->front()) : std::nullopt;
    }
    if (const Node* shape = index_.Producer(id, "Shape")) {
      return opened_.facts(id).shape == Dims{1} ? LengthOf(shape->inputs[0]) : std::nullopt;
    }
    const Node* const difference = index_.Producer(id, "Sub");
    if (difference == nullptr || !IsOuter(difference->inputs[0]) || !IsOuter(difference->inputs[1]))
      return std::nullopt;
    const std::optional<Dim> a = NumberOf(difference->inputs[0]);
    const std::optional<Dim> b = NumberOf(difference->inputs[1]);
    return a && b ? std::optional(*a - *b) : std::nullopt;
  }

  // Whether the loop runs once for each bag, and its last bag is the one that it treats apart.
  bool IsSound(const Formula::Values& found, ValueId list) const {
    const std::optional<Dim> bags = NumberOf(found[kBags]);
    if (!bags || !IsOuter(found[kBags]) || !IsOuter(found[kRows]) ||
        LengthOf(found[kOffsets]) != *bags + 1)
      return false;
    if (found[kLastBag] != kNoValue && NumberOf(found[kLastBag]) != *bags - 1) return false;
    const ValueId starts = index_.Producer(list)->inputs[0];
    if (const Node* less = index_.Producer(starts, "Less")) {
      return NumberOf(less->inputs[0]) == Dim(0) && NumberOf(less->inputs[1]) == bags;
    }
    return NumberOf(starts) == Dim(1) && bags->is_number() && bags->number() > 0;
  }

  // Whether the result is only cast back to the table's type, so that it may be rounded to that.
  bool IsCastBack(ValueId result, DType dtype) const {
    return index_.Uses(result) == 1 && std::ranges::count(graph_.Results(), result) == 0 &&
           std::ranges::any_of(opened_.nodes, [&](const Node& node) {
             return node.op == "Cast" && node.inputs[0] == result &&
                    opened_.facts(node.outputs[0]).dtype == dtype;
           });
  }

  // Finds what the rows are made of, and writes the nodes. False if they are of another form.
  bool Write(const Formula::Values& found, const Node& concat) {
    enum Part { kTable, kPicks, kColumn };
    const Formula gathered = Take(Formula::Variable(kTable), Formula::Variable(kPicks));
    const Formula weighed = Formula::AnyOf({gathered * Formula::Variable(kColumn), gathered});
    Formula::Values parts;
    const auto take = [&](const Formula::Values& values) {
      parts = values;
      const std::optional<Dims>& table = opened_.facts(parts[kTable]).shape;
      if (!table || table->size() != 2 || !LengthOf(parts[kPicks])) return false;
      if (parts[kColumn] == kNoValue) return true;
      const std::optional<Dims>& column = opened_.facts(parts[kColumn]).shape;
      return column && column->size() == 2 && column->back() == 1;
    };
    if (!Formula::AnyOf({weighed, Apply("Cast", weighed)}).Match(index_, found[kRows], take))
      return false;
    const Facts& table = opened_.facts(parts[kTable]);
    const DType result_type = opened_.facts(found[kRows]).dtype;
    if (!IsFloat(table.dtype) || !IsFloat(result_type) ||
        (result_type != table.dtype && !IsCastBack(concat.outputs[0], table.dtype))) {
      return false;
    }

    const std::string& reduction = index_.Producer(found[kReduced])->op;
    Attributes attributes = {{"mode", reduction == "ReduceSum"    ? "sum"
                                      : reduction == "ReduceMean" ? "mean"
                                                                  : "max"},
                             {"zero_if_empty", 1}};
    if (found[kLength] != kNoValue) {
      if (NumberOf(found[kLength]) != LengthOf(parts[kPicks])) return false;
      attributes["open_end"] = 1;
    }
    if (found[kPadding] != kNoValue) {
      const std::optional<Dim> padding = NumberOf(found[kPadding]);
      if (found[kIndices] != parts[kPicks] || !padding || !padding->is_number() ||
          padding->number() < 0 ||
          (found[kTableRows] != kNoValue && NumberOf(found[kTableRows]) != table.shape->front())) {
        return false;
      }
      attributes["padding_idx"] = padding->number();
      if (found[kTableRows] == kNoValue) attributes["exact_padding"] = 1;
    }

    ValueId weights = kNoValue;
    const Formula ones = Formula::AnyOf({Filled(1), Apply("Unsqueeze", Filled(1))});
    if (parts[kColumn] != kNoValue &&
        !ones.Match(index_, parts[kColumn], [](const Formula::Values&) { return true; })) {
      weights =
          Op("Expand", {Op("Reshape", {parts[kColumn], List({-1})}), Op("Shape", {parts[kPicks]})});
    }
    const auto scalar = [&](ValueId one) { return Op("Reshape", {one, List({})}); };
    const ValueId bags =
        Op("Range", {scalar(List({0})), scalar(Outer(found[kBags])), scalar(List({1}))});
    const ValueId places = Op("Add", {Op("Unsqueeze", {bags, List({1})}), List({0, 1})});
    const ValueId bounds = Op("Gather", {Outer(found[kOffsets]), places});
    const ValueId reduced =
        Op("EmbeddingBag", {parts[kTable], bounds, parts[kPicks], weights}, std::move(attributes));
    if (result_type != table.dtype) Op("Cast", {reduced}, {{"to", int64_t{result_type}}});
    nodes_.back().outputs = concat.outputs;
    return true;
  }

  std::string NewName() const { return absl::StrCat(name_, "/bags_", graph_.values.size()); }
  ValueId List(const Shape& numbers) { return graph_.AddConstant(NewName(), IntsTensor(numbers)); }
  ValueId Outer(ValueId id) {
    return id < own_values_ ? id : graph_.AddConstant(NewName(), opened_.facts(id).constant);
  }

  ValueId Op(std::string op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    const ValueId output = graph_.AddValue(NewName());
    nodes_.push_back({name_, std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

  Graph& graph_;
  const int64_t own_values_;
  const Graph opened_;
  const GraphIndex index_;
  std::string name_;
  std::vector<Node> nodes_;
};

}  // namespace

bool RaiseListedBags(Graph& graph) {
  const auto joins_list = [](const Node& node) { return node.op == "ConcatFromSequence"; };
  if (std::ranges::none_of(graph.nodes, joins_list)) return false;
  ListedBags bags(graph);
  std::vector<Node> nodes;
  bool raised = false;
  for (Node& node : graph.nodes) {
    std::vector<Node> whole;
    if (joins_list(node)) whole = bags.Raise(node);
    raised |= !whole.empty();
    if (whole.empty()) whole.push_back(std::move(node));
    std::ranges::move(whole, std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
  return raised;
}

}  // namespace braid::engine
