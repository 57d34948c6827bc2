// Follows the items of sequences and optional values, so that their readers take plain tensors.

#include <algorithm>
#include <iterator>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/core/list_type.h"
#include "engine/ops/list_edits.h"
#include "engine/passes/decompose/term.h"
#include "engine/passes/simplify/control_flow.h"

namespace braid::engine {
namespace {

class ListResolver {
 public:
  explicit ListResolver(Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) room_ -= std::ssize(node.inputs);
  }

  bool Run() && {
    bool resolved = false;
    for (const Node& node : graph_.nodes) {
      Follow(node);
      Decomposer out(graph_, node);
      if (node.HasInput(0)) Read(out);
      std::vector<Node> parts = std::move(out).Finish();
      resolved |= !parts.empty();
      if (parts.empty()) parts.push_back(node);
      std::ranges::move(parts, std::back_inserter(nodes_));
    }
    if (resolved) graph_.nodes = std::move(nodes_);
    return resolved;
  }

 private:
  using Items = SharedList<ValueId>;

  // A split into more parts is read one part at a time.
  static constexpr int64_t kMostParts = 1024;

  // Whether the work on this many items still fits. A small model could otherwise grow without
  // bound.
  bool TakeRoom(int64_t items) {
    if (items > room_) return false;
    room_ -= items;
    return true;
  }

  // The one element of an input, if inference knows it.
  std::optional<Dim> OneElementOf(const Node& node, int index) const {
    const std::optional<Dims>& elements = graph_.facts(node.inputs[index]).elements;
    return elements && elements->size() == 1 ? std::optional(elements->front()) : std::nullopt;
  }

  std::optional<int64_t> NumberIn(const Node& node, int index) const {
    const std::optional<Dim> element =
        node.HasInput(index) ? OneElementOf(node, index) : std::nullopt;
    return element && element->is_number() ? std::optional(element->number()) : std::nullopt;
  }

  // Of a SplitToSequence into equal parts and a rest.
  std::optional<Dim> PartSize(const Node& split) const {
    if (!split.HasInput(1)) return Dim(1);
    return graph_.facts(split.inputs[1]).shape == Dims() ? OneElementOf(split, 1) : std::nullopt;
  }

  const Items* ItemsIn(const Node& node) const {
    const auto found = items_.find(node.inputs[0]);
    return found != items_.end() ? &found->second : nullptr;
  }

  // Notes the items of the list that a node makes. A position that is out of range is left for the
  // host to report.
  void Follow(const Node& node) {
    const auto note = [&](absl::StatusOr<Items> items) {
      if (items.ok()) items_.emplace(node.outputs[0], *std::move(items));
    };
    const auto is_fixed = [&](int position) {
      return ItemsIn(node) != nullptr && (!node.HasInput(position) || NumberIn(node, position)) &&
             TakeRoom(ItemsIn(node)->length());
    };
    if (node.op == "SequenceEmpty" || node.op == "SequenceConstruct" || node.op == "Optional") {
      note(node.HasInput(0) ? Items(node.inputs) : Items());
    } else if (node.op == "Identity" && ItemsIn(node) != nullptr) {
      note(*ItemsIn(node));
    } else if (node.op == "SequenceInsert" && is_fixed(2)) {
      note(ItemsIn(node)->With(node.inputs[1], NumberIn(node, 2)));
    } else if (node.op == "SequenceErase" && is_fixed(1)) {
      note(ItemsIn(node)->Without(NumberIn(node, 1)));
    } else if (node.op == "SplitToSequence") {
      if (PartSize(node)) equal_splits_[node.outputs[0]] = &node;
      if (std::optional<Items> parts = WriteSplit(node)) note(*std::move(parts));
    }
  }

  // Writes a Split beside a SplitToSequence into a known number of parts. One of them may be dead.
  std::optional<Items> WriteSplit(const Node& split) {
    const std::optional<Dims> shape = graph_.facts(split.outputs[0]).shape;
    if (!shape || !shape->front().is_number() || shape->front().number() > kMostParts) return {};
    const int64_t count = shape->front().number();
    if (count == 0) return Items();
    if (!TakeRoom(count)) return {};
    const int64_t axis = split.Int("axis");
    const std::optional<Dim> size = PartSize(split);
    Decomposer out(graph_, split);
    ValueId sizes = kNoValue;
    if (size) {
      const std::optional<int64_t> extent = KnownExtent(out, 0, axis);
      if (!extent || !size->is_number()) return {};
      Shape numbers(count, size->number());
      numbers.back() = *extent - size->number() * (count - 1);
      sizes = out.Ints(numbers);
    } else if (out.rank(1) == 1) {
      sizes = Term(out, 1).As(kInt64).id();
    } else {
      return {};
    }
    std::vector<ValueId> parts = {out.Op("Split", {out.input(0), sizes}, {{"axis", axis}})};
    for (int i = 1; i < count; ++i) parts.push_back(out.AddOutput(parts[0], i));
    for (ValueId& part : parts) {
      if (size && DropsSplitAxis(split, *size)) {
        part = Term(out, part, out.dtype(0)).Squeeze({axis}).id();
      }
    }
    std::ranges::move(out.TakeNodes(), std::back_inserter(nodes_));
    return Items(std::move(parts));
  }

  // Returns the node's result in other terms, if it reads a list that allows that.
  void Read(Decomposer& out) {
    const Node& node = out.node();
    if (node.op == "OptionalGetElement" && !IsOptional(out.dtype(0))) {
      out.Return(out.input(0));
      return;
    }
    if (const Items* items = ItemsIn(node)) {
      if (const ValueId result = ReadItems(out, *items); result != kNoValue) {
        out.Return(result);
        return;
      }
    }
    if (const auto split = equal_splits_.find(node.inputs[0]); split != equal_splits_.end()) {
      if (const std::optional<Term> result = ReadSplit(out, *split->second)) Return(*result, 0);
    }
  }

  ValueId ReadItems(Decomposer& out, const Items& items) {
    const Node& node = out.node();
    const auto length = static_cast<double>(items.length());
    if (node.op == "SequenceLength") return out.Scalar(length, kInt64);
    if (node.op == "OptionalHasElement") {
      return out.Scalar(IsOptional(out.dtype(0)) ? length : 1, kBool);
    }
    if (node.op == "OptionalGetElement") return items.At(0).value_or(kNoValue);
    if (node.op == "SequenceAt" && NumberIn(node, 1)) {
      return items.At(*NumberIn(node, 1)).value_or(kNoValue);
    }
    if (node.op != "ConcatFromSequence" || items.length() == 0 || !TakeRoom(items.length()))
      return kNoValue;
    std::vector<ValueId> parts(items.items().begin(), items.items().end());
    if (node.Int("new_axis") != 0) {
      const ValueId axes = out.Ints({node.Int("axis")});
      for (ValueId& part : parts) part = out.Op("Unsqueeze", {part, axes});
    }
    return out.Op("Concat", std::move(parts), {{"axis", node.Int("axis")}});
  }

  // The number of these parts need not be known.
  std::optional<Term> ReadSplit(Decomposer& out, const Node& split) const {
    const Node& node = out.node();
    const Dim given = PartSize(split).value();
    const bool reads_one = node.op == "SequenceAt" && (given == 1 || NumberIn(node, 1));
    if ((!reads_one && node.op != "SequenceLength") ||
        (!given.is_number() && split.Int("keepdims") == 0)) {
      return std::nullopt;
    }
    const Term x(out, split.inputs[0], graph_.facts(split.inputs[0]).dtype);
    const int64_t axis = split.Int("axis");
    if (reads_one && given == 1) {
      const Term position(out, 1);
      return x.Gather(DropsSplitAxis(split, given) ? position.Reshape({}) : position.Reshape({1}),
                      axis);
    }
    const Term extent = x.Extents().Gather({out, out.Ints({axis}), kInt64});
    const Term size =
        given.is_number()
            ? extent.Like(given.number())
            : Term(out, split.inputs[1], graph_.facts(split.inputs[1]).dtype).As(kInt64);
    const Term count = (extent + size - 1) / size;
    if (!reads_one) return count.Reshape({});
    // Unlike a Slice, a Split fails if the position or the size is out of range.
    const int64_t position =
        std::clamp(NumberIn(node, 1).value(), -kMaxTensorBytes, kMaxTensorBytes);
    const Term index = position < 0 ? count + position : Term(out, out.Ints({position}), kInt64);
    const Term before = index.Op("Min", {count}).Op("Max", {-1}) * size;
    const Term own = (extent - before).Op("Min", {size}).Op("Max", {1});
    const Term after = extent - before - own + (size - 1).Op("Min", {0});
    const Term first = x.Op("Split", {Concat({before, own, after}, 0)}, {{"axis", axis}});
    const Term part(out, out.AddOutput(first.id(), 1), x.dtype());
    out.AddOutput(first.id(), 2);
    return part;
  }

  Graph& graph_;
  int64_t room_ = int64_t{1} << 22;
  std::vector<Node> nodes_;
  std::unordered_map<ValueId, Items> items_;  // By list.
  std::unordered_map<ValueId, const Node*> equal_splits_;
};

}  // namespace

bool ResolveLists(Graph& graph) {
  const bool has_lists = std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return IsList(graph.facts(node.outputs[0]).dtype) || node.op == "OptionalGetElement";
  });
  return has_lists && ListResolver(graph).Run();
}

}  // namespace braid::engine
