#include "engine/passes/precision/narrow_products.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>

#include "engine/core/deferred.h"
#include "engine/ops/caches.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/passes/shapes/guards.h"

namespace braid::engine {
namespace {

// float16's normal range, and bfloat16's highest value.
constexpr float kLeastHalf = 0x1p-14F;
constexpr float kHighestHalf = 65504;
constexpr float kHighestBFloat = 0x1.fep127F;
// A larger addend, such as a mask's -10000, would leave a 16-bit sum nothing of its other term.
constexpr float kHighestAddend = 1024;

// Whether the node is there only because the device took it, in the types that it had then.
bool WasOffered(const Node& node) {
  const Schema::Kind kind = SchemaOf(node).kind;
  return kind == Schema::kFused || kind == Schema::kComposite;
}

class Narrower {
 public:
  Narrower(Graph& graph, const Narrowing& narrowing)
      : graph_(graph), narrowing_(narrowing), notes_(graph.values.size()) {
    for (const Value& value : narrowing.model.values) {
      if (value.facts.constant.has_value()) lasting_.insert(IdentityOf(value.facts.constant));
    }
  }

  absl::Status Run() {
    // A cache stays float32, and converting it would cost more than reading it does.
    for (const Cache& cache : FindCaches(graph_)) {
      notes_[graph_.outputs[cache.output].value].needs_width = true;
    }
    // What shapes determine is made of counts.
    for (ValueId id = 0; id < std::ssize(notes_); ++id) {
      notes_[id].needs_width |= graph_.facts(id).slot.has_value();
    }
    for (const Node& node : graph_.nodes) FindWidths(node);
    for (const Node& node : std::views::reverse(graph_.nodes)) FindSums(node);
    for (const Node& node : std::views::reverse(graph_.nodes)) FindDemand(node);
    for (Node& node : std::exchange(graph_.nodes, {})) BRAID_RETURN_IF_ERROR(Emit(std::move(node)));
    for (ValueId id : graph_.Results()) Widen(id);
    return absl::OkStatus();
  }

 private:
  // Of a value of the graph as it was given.
  struct Notes {
    bool needs_width = false;  // A product that reads it stays in float32.
    bool is_moderate = false;  // An ordinary activation, which may be rounded.
    bool is_wanted = false;    // It reaches a 16-bit product through safe operators alone.
    bool is_exact = false;     // It is a term of a sum that becomes an integer.
    bool is_partial = false;   // It is a term of a sum over the ranks.
    bool is_computed_narrow = false;
    bool is_pending = false;  // So far only `narrow` is computed.
    ValueId narrow = kNoValue;
  };

  bool IsSingle(ValueId id) const { return id != kNoValue && graph_.facts(id).dtype == kFloat32; }

  NarrowWeights::Entry& EntryOf(ValueId id) {
    const Tensor& constant = graph_.facts(id).constant;
    NarrowWeights& store = lasting_.contains(IdentityOf(constant)) ? narrowing_.weights : own_;
    const auto [entry, is_new] = store.entries.try_emplace(
        {IdentityOf(constant), {constant.shape().begin(), constant.shape().end()}}, constant);
    if (is_new) {
      float largest = 0;
      for (float x : std::span(static_cast<const float*>(constant.data()), constant.size())) {
        if (!(std::abs(x) <= largest)) largest = std::isnan(x) ? INFINITY : std::abs(x);
      }
      entry->second.largest = largest;
    }
    return entry->second;
  }

  bool NeedsWidth(ValueId id) {
    if (!IsSingle(id)) return false;
    if (!graph_.IsConstant(id)) return notes_[id].needs_width;
    return EntryOf(id).largest > (narrowing_.type == kFloat16 ? kHighestHalf : kHighestBFloat);
  }

  bool IsModerate(ValueId id) {
    if (!IsSingle(id)) return true;
    return graph_.IsConstant(id) ? EntryOf(id).largest <= kHighestAddend : notes_[id].is_moderate;
  }

  bool IsTiny(ValueId id) {
    if (narrowing_.type != kFloat16 || !graph_.IsConstant(id)) return false;
    return EntryOf(id).largest > 0 && EntryOf(id).largest < kLeastHalf;
  }

  // A sum of one term gains nothing, and is how positions meet their frequencies.
  bool IsOuterProduct(const Node& node) const {
    return HasTrait(node, Schema::kMatMul) &&
           narrowing_.guards.IsOne(graph_.facts(node.inputs[0]).shape.value().back());
  }

  bool IsNarrowProduct(const Node& node) {
    const size_t factors = FactorCount(node);
    if (factors == 0 || !IsSingle(node.outputs[0]) || IsOuterProduct(node)) return false;
    const Notes& result = notes_[node.outputs[0]];
    // A term may overflow where the sum would not, and only a MatMul can leave it unrounded.
    const bool may_overflow = result.is_partial && narrowing_.type == kFloat16;
    if (result.is_exact || (may_overflow && node.op != "MatMul")) return false;
    for (ValueId id : std::span(node.inputs).first(factors)) {
      if (NeedsWidth(id) || IsTiny(id)) return false;
    }
    if (const ValueId bias = OperandOf(node, "bias");
        bias != kNoValue && !(graph_.IsConstant(bias) ? IsModerate(bias) : !NeedsWidth(bias))) {
      return false;
    }
    // A device has the fused form wherever it has the library for the plain one.
    Node fused = node;
    if (!WasOffered(node)) {
      fused.op = SchemaOf(node).with_epilogue;
      fused.attributes["activation"] = std::string("none");
    }
    return SupportsNarrow(fused);
  }

  bool SupportsNarrow(const Node& node) const {
    return narrowing_.target.SupportsAs(graph_, node, narrowing_.type, narrowing_.type);
  }

  // Whether the result holds counts, which need their digits, or may leave float16's range.
  bool MakesWide(const Node& node) const {
    if (node.op == "Cast") {
      const DType from = graph_.facts(node.inputs[0]).dtype;
      return IsInteger(from) && DTypeSize(from) > 1;
    }
    if (HasTrait(node, Schema::kCounts) || IsOuterProduct(node)) return true;
    return narrowing_.type == kFloat16 && Magnifies(graph_, node);
  }

  void FindWidths(const Node& node) {
    if (MakesWide(node) ||
        std::ranges::any_of(RangeSources(node), [&](ValueId id) { return NeedsWidth(id); })) {
      for (ValueId id : node.outputs) {
        if (id != kNoValue) notes_[id].needs_width = true;
      }
    }
  }

  void FindSums(const Node& node) {
    const bool makes_integers = node.op == "Cast" && IsInteger(graph_.facts(node.outputs[0]).dtype);
    const bool is_exact =
        makes_integers || ((OnlyMoves(node) || IsAny(node, {"Add", "Sub", "Neg", "Round"})) &&
                           std::ranges::any_of(node.outputs, [&](ValueId id) {
                             return id != kNoValue && notes_[id].is_exact;
                           }));
    for (ValueId id : node.inputs) {
      if (id == kNoValue) continue;
      notes_[id].is_exact |= is_exact;
      notes_[id].is_partial |= IsAny(node, {"AllReduce", "ReduceScatter"});
    }
  }

  void FindDemand(const Node& node) {
    const bool is_product = IsNarrowProduct(node);
    if (!is_product && !IsWanted(node)) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.HasInput(i)) continue;
      Notes& notes = notes_[node.inputs[i]];
      const bool is_factor = is_product && i < FactorCount(node);
      notes.is_wanted |= is_factor || !HasTrait(node, Schema::kAttention);
      // It is rounded in any case.
      notes.is_moderate |= is_factor;
    }
  }

  bool IsWanted(const Node& node) const {
    return IsSafe(node) && std::ranges::any_of(node.outputs, [&](ValueId id) {
             return id != kNoValue && notes_[id].is_wanted;
           });
  }

  absl::Status Emit(Node node) {
    if (IsNarrowProduct(node)) return EmitProduct(std::move(node));
    const bool stays_moderate = IsSafe(node) && std::ranges::all_of(node.inputs, [&](ValueId id) {
                                  return IsModerate(id);
                                });
    if (stays_moderate || Normalizes(node)) {
      for (ValueId id : node.outputs) {
        if (id != kNoValue) notes_[id].is_moderate = true;
      }
    }
    const auto is_narrow = [&](ValueId id) {
      return id != kNoValue && notes_[id].is_computed_narrow;
    };
    // A normalization's statistics are float32 in every type.
    const bool has_statistics = !OnlyMoves(node) && node.outputs.size() > 1;
    if (stays_moderate && IsWanted(node) && std::ranges::any_of(node.inputs, is_narrow) &&
        !has_statistics && (!WasOffered(node) || SupportsNarrow(node))) {
      const size_t inputs = node.inputs.size();
      return EmitNarrow(std::move(node), inputs);
    }
    for (ValueId id : node.inputs) Widen(id);
    graph_.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::Status EmitProduct(Node node) {
    // Attention adds its mask to float32 scores.
    if (HasTrait(node, Schema::kAttention)) return EmitNarrow(std::move(node), FactorCount(node));
    // What goes on in float32, as to be scaled or added to other ranks' terms, is not rounded.
    const Notes& notes = notes_[node.outputs[0]];
    if (node.op == "MatMul" && (!notes.is_wanted || notes.is_partial) &&
        narrowing_.target.SupportsAs(graph_, {node.name, "WideMatMul", node.inputs, node.outputs},
                                     narrowing_.type, kFloat32)) {
      node.op = "WideMatMul";
      for (ValueId& id : node.inputs) {
        BRAID_ASSIGN_OR_RETURN(id, Narrowed(id));
      }
      graph_.nodes.push_back(std::move(node));
      return absl::OkStatus();
    }
    const ValueId residual = OperandOf(node, "residual");
    const size_t inputs = node.inputs.size();
    if (IsModerate(residual)) return EmitNarrow(std::move(node), inputs);
    // The residual may be a mask, so it and the activation follow in float32.
    const ValueId result = node.outputs[0];
    const auto step = [&](std::string_view suffix) {
      notes_.resize(graph_.values.size() + 1);
      return graph_.AddValue(absl::StrCat(graph_.values[result].name, suffix),
                             {kFloat32, graph_.facts(result).shape});
    };
    const std::string activation = node.String("activation");
    const ValueId product = step("/product");
    const ValueId sum = activation == "none" ? result : step("/sum");
    Node add{node.name, "Add", {product, residual}, {sum}};
    Node activate = ActivationOf(node, sum, result);
    node.inputs[OperandIndex(node, "residual")] = kNoValue;
    DropOmittedInputs(node);
    node.attributes["activation"] = std::string("none");
    node.outputs = {product};
    BRAID_RETURN_IF_ERROR(EmitNarrow(std::move(node), inputs));
    for (ValueId id : add.inputs) Widen(id);
    graph_.nodes.push_back(std::move(add));
    if (sum != result) graph_.nodes.push_back(std::move(activate));
    return absl::OkStatus();
  }

  // Inputs from `count` on stay float32.
  absl::Status EmitNarrow(Node&& node, size_t count) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& id = node.inputs[i];
      if (i < count && IsSingle(id)) {
        BRAID_ASSIGN_OR_RETURN(id, Narrowed(id));
      } else {
        Widen(id);
      }
    }
    for (ValueId& id : node.outputs) {
      if (id == kNoValue) continue;
      Notes& notes = notes_[id];
      notes.is_moderate = notes.is_computed_narrow = notes.is_pending = true;
      id = notes.narrow = AddNarrowValue(id);
    }
    graph_.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  ValueId AddNarrowValue(ValueId id) {
    return graph_.AddValue(absl::StrCat(graph_.values[id].name, "/", DTypeName(narrowing_.type)),
                           {narrowing_.type, graph_.facts(id).shape});
  }

  Node Cast(ValueId from, ValueId to) const {
    return {
        graph_.values[to].name, "Cast", {from}, {to}, {{"to", int64_t{graph_.facts(to).dtype}}}};
  }

  // All readers share one conversion.
  absl::StatusOr<ValueId> Narrowed(ValueId id) {
    ValueId& narrow = notes_[id].narrow;
    if (narrow != kNoValue) return narrow;
    narrow = AddNarrowValue(id);
    if (!graph_.IsConstant(id)) {
      graph_.nodes.push_back(Cast(id, narrow));
      return narrow;
    }
    Tensor& converted = EntryOf(id).narrow;
    if (!converted.has_value()) {
      BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                             narrowing_.evaluate(graph_, Cast(id, narrow)));
      converted = outputs[0];
    }
    graph_.values[narrow].facts = Facts::Of(converted);
    return narrow;
  }

  void Widen(ValueId id) {
    if (id != kNoValue && std::exchange(notes_[id].is_pending, false)) {
      graph_.nodes.push_back(Cast(notes_[id].narrow, id));
    }
  }

  Graph& graph_;
  const Narrowing& narrowing_;
  std::vector<Notes> notes_;
  std::unordered_set<const void*> lasting_;
  NarrowWeights own_;
};

}  // namespace

absl::Status NarrowProducts(Graph& graph, const Narrowing& narrowing) {
  BRAID_RETURN_IF_ERROR(Narrower(graph, narrowing).Run());
  RemoveDead(graph);
  return absl::OkStatus();
}

}  // namespace braid::engine
