#include "engine/passes/partition/rules.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/partition/parallel.h"

namespace braid::engine {
namespace {

Passage Unchanged(const Node& node) {
  return {Shardings(node.inputs.size()), Shardings(node.outputs.size())};
}

Passage Along(const Node& node, const ShardedAxis& sharded, const Dims& parts) {
  Passage passage = Unchanged(node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (sharded.inputs[i] != kNoAxis) passage.inputs[i] = Sharding{sharded.inputs[i], parts};
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (sharded.output != kNoAxis && node.HasOutput(i))
      passage.outputs[i] = Sharding{sharded.OutputAxis(i), parts};
  }
  return passage;
}

// The cut of `to` that deals out the same elements as a cut of `from`. In row-major order a cut is
// a pattern that repeats, so it lands on the innermost axis that spans whole periods.
std::optional<Sharding> Reshaped(std::span<const Dim> from, const Sharding& cut,
                                 std::span<const Dim> to) {
  const Dim stride = Product(from.subspan(cut.axis + 1));
  for (int axis = static_cast<int>(to.size()); axis-- > 0;) {
    if (!Quotient(Product(to.subspan(axis)), cut.period() * stride)) continue;
    Sharding result{axis, {}};
    for (const Dim& part : cut.parts) {
      const std::optional<Dim> extent = Quotient(part * stride, Product(to.subspan(axis + 1)));
      if (!extent) return std::nullopt;
      result.parts.push_back(*extent);
    }
    return result;
  }
  return std::nullopt;
}

// Whether a Reshape's target can be made to suit a shard. Extents that are numbers are written
// out. Of the others, a 0 copies the input's extent, which must then be cut exactly if its own is.
bool CanRetarget(const Graph& graph, const Node& node, const Sharding& in, const Sharding& out) {
  const Dims& shape = DimsOf(graph, node.outputs[0]);
  if (node.op != "Reshape" || ToNumbers(shape)) return true;
  const std::optional<Dims>& target = graph.facts(node.inputs[1]).elements;
  if (!target || !HasPlainTarget(graph, node)) return false;
  for (int axis : {in.axis, out.axis}) {
    if (axis >= std::ssize(shape) || shape[axis].is_number()) continue;
    const Dim& extent = (*target)[axis];
    if (extent == 0 ? in.axis != out.axis : extent != -1 && !extent.IsNonNegative()) return false;
  }
  return true;
}

// A Split along the cut axis deals out each of its outputs, so its input has them as parts.
std::optional<Passage> Rejoined(const Graph& graph, const Node& node, const Shardings& wanted) {
  const int axis = static_cast<int>(node.Int("axis"));
  Passage passage = Unchanged(node);
  Sharding joined{axis, {}};
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Dim& extent = DimsOf(graph, node.outputs[i])[axis];
    const Sharding cut = wanted[i].value_or(Sharding{axis, {extent}});
    const std::optional<Dim> repeats = Quotient(extent, cut.period());
    if (cut.axis != axis || !extent.is_number() || repeats != Dim(1)) return std::nullopt;
    joined.parts.insert(joined.parts.end(), cut.parts.begin(), cut.parts.end());
    passage.outputs[i] = cut;
  }
  passage.inputs[0] = std::move(joined);
  return passage;
}

}  // namespace

bool NeedsDecompositionToShard(const Graph& graph, const Node& node) {
  return SchemaOf(node).kind == Schema::kComposite && !FindShardingRule(graph, node);
}

absl::StatusOr<Passage> Forward(const Graph& graph, const Node& node, int input,
                                const Sharding& cut) {
  const auto unknown = [] { return absl::UnknownError("it does not keep them along one axis"); };
  if (!RanksAreKnown(graph, node) || NeedsDecompositionToShard(graph, node)) {
    return unknown();
  }
  if (OnlyReshapes(node)) {
    const Dims& from = DimsOf(graph, node.inputs[0]);
    // An axis of extent 1 could have gone anywhere.
    if (input != 0 || from[cut.axis] == 1) return unknown();
    Passage passage = Unchanged(node);
    passage.inputs[0] = cut;
    passage.outputs[0] = Reshaped(from, cut, DimsOf(graph, node.outputs[0]));
    if (!passage.outputs[0]) return unknown();
    return passage;
  }
  const std::optional<ShardingRule> rule = FindShardingRule(graph, node);
  if (!rule) return Unsupported("no rule shows that it keeps them apart");
  for (const ShardedAxis& sharded : rule->found) {
    if (sharded.inputs[input] != cut.axis || sharded.output == kNoAxis) continue;
    if (!sharded.proven) return unknown();
    return Along(node, sharded, cut.parts);
  }
  if (std::ranges::count(rule->undecided, std::pair(input, cut.axis)) > 0) return unknown();
  return Invalid("it works across them, along axis ", cut.axis, " of \"",
                 graph.values[node.inputs[input]].name, "\"");
}

std::optional<Passage> Backward(const Graph& graph, const Node& node, const Shardings& wanted) {
  const auto first = std::ranges::find_if(wanted, [](const auto& cut) { return cut.has_value(); });
  if (first == wanted.end() || !RanksAreKnown(graph, node)) return std::nullopt;
  const Sharding& cut = first->value();
  if (OnlyReshapes(node)) {
    const std::optional<Sharding> in =
        Reshaped(DimsOf(graph, node.outputs[0]), cut, DimsOf(graph, node.inputs[0]));
    if (!in || !CanRetarget(graph, node, *in, cut)) return std::nullopt;
    Passage passage = Unchanged(node);
    passage.inputs[0] = in;
    passage.outputs[0] = cut;
    return passage;
  }
  if (node.op == "Split" && node.Int("axis") == cut.axis) return Rejoined(graph, node, wanted);
  if (std::ranges::any_of(wanted, [&](const auto& other) { return other && other != cut; })) {
    return std::nullopt;
  }
  const ShardingRule rule = FindShardingRule(graph, node).value_or(ShardingRule());
  for (const ShardedAxis& sharded : rule.found) {
    if (sharded.OutputAxis(first - wanted.begin()) == cut.axis && sharded.proven)
      return Along(node, sharded, cut.parts);
  }
  return std::nullopt;
}

std::optional<Passage> Contraction(const Graph& graph, const Node& node) {
  const ShardingRule rule = FindShardingRule(graph, node).value_or(ShardingRule());
  for (const ShardedAxis& sharded : rule.found) {
    if (sharded.output != kNoAxis) continue;
    const Dim& extent = DimsOf(graph, node.inputs[0])[sharded.inputs[0]];
    if (extent == DimsOf(graph, node.inputs[1])[sharded.inputs[1]])
      return Along(node, sharded, {extent});
    if (!node.Has("block_size")) continue;
    // The weights and their scales count blocks, where input 0 counts elements.
    Passage passage = Along(node, sharded, {DimsOf(graph, node.inputs[1])[sharded.inputs[1]]});
    passage.inputs[0].value().parts = {extent};
    return passage;
  }
  return std::nullopt;
}

std::optional<Dim> Quotient(const Dim& a, const Dim& b) {
  if (a == 0 || b == 0) return std::nullopt;
  Dim quotient = Dim::FloorDiv(a, b);
  if (quotient * b != a) return std::nullopt;
  return quotient;
}

}  // namespace braid::engine
