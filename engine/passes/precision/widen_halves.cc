#include "engine/passes/precision/widen_halves.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/core/floats.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/passes/simplify/control_flow.h"

namespace braid::engine {
namespace {

// A plan keeps the constants that it converts. It casts those with more elements in each run.
constexpr int64_t kMostConvertedForAPlan = int64_t{1} << 16;

// The least magnitude that rounds to float16's infinity.
constexpr float kHalfOverflow = 65520;

struct Widening {
  DType type = kFloat16;
  bool only_constants = false;
  bool keeps_factors = false;  // Products read 16 bits.
  bool is_for_a_plan = false;
  bool is_for_the_device = false;  // Which computes only in float32.
};

ValueId AddWideValue(Graph& graph, ValueId id, std::string_view suffix = "/float32") {
  return graph.AddValue(absl::StrCat(graph.values[id].name, suffix),
                        {kFloat32, graph.facts(id).shape});
}

Node CastUp(const Node& owner, ValueId from, ValueId to) {
  return {owner.name, "Cast", {from}, {to}, {{"to", int64_t{kFloat32}}}, owner.place};
}

Node CastDown(const Node& owner, ValueId from, ValueId to, DType type) {
  return {owner.name, "Cast", {from}, {to}, {{"to", int64_t{type}}, {"implicit", 1}}, owner.place};
}

class Widener {
 public:
  Widener(Graph& graph, const Widening& widening)
      : graph_(graph), widening_(widening), notes_(graph.values.size()) {}

  void Run() {
    for (ValueId id : graph_.Results()) notes_[id].is_result = true;
    for (const Node& node : graph_.nodes) Survey(node);
    for (const Node& node : std::views::reverse(graph_.nodes)) FindDemand(node);
    for (Node& node : std::exchange(graph_.nodes, {})) Emit(std::move(node));
  }

 private:
  enum Kind {
    kOpaque,      // Its types are part of its meaning, so it reads and writes rounded values.
    kObserves,    // It reads a shape.
    kConverts,    // A Cast.
    kMoves,       // Rounding before it and after it are the same.
    kSelects,     // The same, but it is arithmetic, which may fuse with the step before it.
    kJumps,       // The last digit of an input can change its result by much.
    kMultiplies,  // A product with 16-bit factors.
    kComputes,    // Its result may fit in 16 bits though its inputs do not.
  };

  // Of a value of the graph as it was given.
  struct Notes {
    int reads = 0;
    bool is_result = false;
    bool is_computed = false;
    bool is_from_constants = false;
    bool is_magnified = false;  // It is too likely to overflow to be a 16-bit factor.
    bool is_operand = false;    // Arithmetic reads it.
    bool is_wanted = false;     // Arithmetic reads it, or what is moved or selected from it.
    bool is_averaged = false;   // A normalization reads it, or what is moved from it.
    bool is_unrounded = false;  // `wide` is computed first, and has more than the value does.
    ValueId wide = kNoValue;
  };

  bool IsHalf(ValueId id) const {
    return id != kNoValue && graph_.facts(id).dtype == widening_.type;
  }
  bool Any(std::span<const ValueId> ids, bool Notes::* note) const {
    return std::ranges::any_of(ids, [&](ValueId id) { return IsHalf(id) && notes_[id].*note; });
  }

  bool IsOpaque(const Node& node) const {
    const Schema& schema = SchemaOf(node);
    const auto is_half = [&](int input) {
      return node.HasInput(input) && IsHalf(node.inputs[input]);
    };
    const bool extends_a_cache = (schema.Is(Schema::kExtends) || node.op == "TensorScatter") &&
                                 notes_[node.outputs[0]].is_result &&
                                 !notes_[node.inputs[0]].is_computed;
    return extends_a_cache || schema.kind == Schema::kControl ||
           schema.kind == Schema::kCommunication || node.custom != nullptr ||
           schema.Is(Schema::kKeepsTypes) || node.Has("dtype") || node.Has("output_dtype") ||
           node.Has("output_datatype") || std::ranges::any_of(schema.shape_inputs, is_half);
  }

  Kind KindOf(const Node& node) const {
    if (IsOpaque(node)) return kOpaque;
    if (SchemaOf(node).kind == Schema::kShapeOnly) return kObserves;
    if (node.op == "Cast" && IsFloat(graph_.facts(node.outputs[0]).dtype)) return kConverts;
    if (HasTrait(node, Schema::kJumps)) {
      // bfloat16 has no range to gain.
      return widening_.type == kFloat16 ? kJumps : kOpaque;
    }
    if (OnlyMoves(node)) return kMoves;
    if (HasTrait(node, Schema::kSelects)) return kSelects;
    const auto factors = std::span(node.inputs).first(FactorCount(node));
    return widening_.keeps_factors && !factors.empty() && !Any(factors, &Notes::is_magnified)
               ? kMultiplies
               : kComputes;
  }

  // Such a kernel saves the two passes that Casts around it would take.
  bool WidensItsRows(const Node& node) const {
    return widening_.type == kFloat16 && HasTrait(node, Schema::kNormalizes) &&
           HasTrait(node, Schema::kAverages) && node.outputs.size() == 1 &&
           std::ranges::all_of(node.inputs, [&](ValueId id) { return IsHalf(id); });
  }

  void Survey(const Node& node) {
    bool is_from_constants = true;
    for (ValueId id : node.inputs) {
      if (id == kNoValue) continue;
      ++notes_[id].reads;
      is_from_constants &= graph_.IsConstant(id) || notes_[id].is_from_constants;
    }
    const bool is_magnified =
        Magnifies(graph_, node) || std::ranges::any_of(RangeSources(node), [&](ValueId id) {
          return id != kNoValue && notes_[id].is_magnified;
        });
    for (ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      notes_[id].is_computed = true;
      notes_[id].is_from_constants = is_from_constants;
      notes_[id].is_magnified = is_magnified;
    }
  }

  void FindDemand(const Node& node) {
    const Kind kind = KindOf(node);
    const bool passes_on = kind == kMoves || kind == kSelects;
    if (kind == kOpaque || kind == kObserves) return;
    if (passes_on && !Any(node.outputs, &Notes::is_wanted)) return;
    if (kind == kMultiplies && !HasTrait(node, Schema::kMatMul)) return;
    for (ValueId id : std::span(node.inputs).subspan(kind == kMultiplies ? FactorCount(node) : 0)) {
      if (!IsHalf(id)) continue;
      notes_[id].is_wanted = true;
      notes_[id].is_operand |= !passes_on;
      notes_[id].is_averaged |= kind == kMoves
                                    ? Any(node.outputs, &Notes::is_averaged)
                                    : HasTrait(node, Schema::kAverages) || Magnifies(graph_, node);
    }
  }

  void Emit(Node node) {
    const auto is_constant = [&](ValueId id) { return id != kNoValue && graph_.IsConstant(id); };
    if (std::ranges::any_of(node.outputs, is_constant)) return Keep(std::move(node));
    const Kind kind = KindOf(node);
    if (kind == kConverts && node.Has("implicit") && IsHalf(node.outputs[0]) &&
        graph_.facts(node.inputs[0]).dtype == kFloat32) {
      notes_[node.outputs[0]].wide = node.inputs[0];
      notes_[node.outputs[0]].is_unrounded = true;
    }
    const bool is_in_scope =
        !widening_.only_constants || std::ranges::any_of(node.outputs, [&](ValueId id) {
          return id != kNoValue && notes_[id].is_from_constants;
        });
    if (!is_in_scope || kind == kOpaque ||
        std::ranges::none_of(node.inputs, [&](ValueId id) { return IsHalf(id); })) {
      return Keep(std::move(node));
    }
    const bool reads_wide = Any(node.inputs, &Notes::is_unrounded);
    const bool is_wanted = Any(node.outputs, &Notes::is_wanted);
    if (kind == kMultiplies) return EmitProduct(std::move(node), is_wanted);
    if (kind == kObserves || kind == kConverts) {
      if (reads_wide) node.inputs[0] = notes_[node.inputs[0]].wide;
      return Keep(std::move(node));
    }
    bool widens = reads_wide;
    if (kind == kMoves) widens &= is_wanted;
    if (kind == kComputes) widens |= is_wanted || FactorCount(node) > 0;
    widens |= widening_.is_for_the_device && kind != kMoves && !WidensItsRows(node);
    if (kind == kJumps) {
      for (ValueId& id : node.inputs) {
        if (IsHalf(id) && notes_[id].is_unrounded) id = RoundedIfItFits(node, id);
      }
    }
    widens ? EmitWide(std::move(node)) : Keep(std::move(node));
  }

  void EmitProduct(Node node, bool is_wanted) {
    if (HasTrait(node, Schema::kAttention)) {
      // Its scores are float32, and its result is a mean of its values.
      const ValueId mask = OperandOf(node, "mask");
      if (mask != kNoValue && notes_[mask].is_unrounded) {
        node.inputs[OperandIndex(node, "mask")] = notes_[mask].wide;
      }
      return Keep(std::move(node));
    }
    if (HasTrait(node, Schema::kConv)) {
      // cuDNN gives 16-bit factors no wider result, so float32 costs speed. It is for a result that
      // only one operator goes on with, as to add a bias or the other ranks' terms, or that is
      // normalized.
      const Notes& result = notes_[node.outputs[0]];
      const bool is_activated = node.Has("activation") && node.String("activation") != "none";
      const bool widens =
          !is_activated && ((result.reads == 1 && result.is_operand) || result.is_averaged);
      return widens ? EmitWide(std::move(node)) : Keep(std::move(node));
    }
    // Only a single GEMM is sure to add before it rounds, and only one addend.
    const auto addends = std::span(node.inputs).subspan(FactorCount(node));
    const auto count = std::ranges::count_if(addends, [](ValueId id) { return id != kNoValue; });
    const bool adds_first = count == 1 && graph_.facts(node.inputs[1]).shape.value().size() == 2;
    if (!is_wanted && (count == 0 || adds_first) && !Any(addends, &Notes::is_unrounded)) {
      return Keep(std::move(node));
    }
    EmitWideMatMul(node);
  }

  // The epilogue follows in float32, as a pointwise chain.
  void EmitWideMatMul(const Node& node) {
    const ValueId result = node.outputs[0];
    ValueId last = AddWideValue(graph_, result);
    Keep({node.name, "WideMatMul", {node.inputs[0], node.inputs[1]}, {last}});
    for (const auto& [operand, suffix] : {std::pair{"bias", "/biased"}, {"residual", "/sum"}}) {
      const ValueId addend = OperandOf(node, operand);
      if (addend == kNoValue) continue;
      const ValueId sum = AddWideValue(graph_, result, suffix);
      Keep({node.name, "Add", {last, Wide(node, addend)}, {sum}});
      last = sum;
    }
    if (node.Has("activation") && node.String("activation") != "none") {
      const ValueId activated = AddWideValue(graph_, result, "/activated");
      Keep(ActivationOf(node, std::exchange(last, activated), activated));
    }
    Round(node, last, result);
  }

  void EmitWide(Node node) {
    for (ValueId& id : node.inputs) {
      if (IsHalf(id)) id = Wide(node, id);
    }
    // TF32 has float16's digits, and keeps the tensor cores.
    if (widening_.keeps_factors && HasTrait(node, Schema::kConv)) node.attributes["tf32"] = 1;
    const std::vector<ValueId> outputs = node.outputs;
    for (ValueId& id : node.outputs) {
      if (IsHalf(id)) id = AddWideValue(graph_, id);
    }
    Keep(node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (IsHalf(outputs[i])) Round(node, node.outputs[i], outputs[i]);
    }
  }

  // The Cast is dead unless something needs the rounded value.
  void Round(const Node& owner, ValueId wide, ValueId id) {
    notes_[id].wide = wide;
    notes_[id].is_unrounded = true;
    Keep(CastDown(owner, wide, id, widening_.type));
  }

  // In float32, with float16's digits.
  ValueId RoundedIfItFits(const Node& reader, ValueId id) {
    const auto step = [&](std::string op, std::vector<ValueId> inputs, DType type) {
      const ValueId output = AddWideValue(graph_, id, absl::StrCat("/", op));
      graph_.values[output].facts.dtype = type;
      Node node{reader.name, std::move(op), std::move(inputs), {output}};
      if (node.op == "Cast") node.attributes["to"] = int64_t{type};
      Keep(std::move(node));
      return output;
    };
    const ValueId wide = notes_[id].wide;
    const ValueId limit = graph_.AddConstant(reader.name + "/limit", ScalarTensor(kHalfOverflow));
    const ValueId fits = step("Less", {step("Abs", {wide}, kFloat32), limit}, kBool);
    const ValueId rounded = step("Cast", {step("Cast", {wide}, kFloat16)}, kFloat32);
    return step("Where", {fits, rounded, wide}, kFloat32);
  }

  // All readers share one conversion.
  ValueId Wide(const Node& reader, ValueId id) {
    ValueId& wide = notes_[id].wide;
    if (wide != kNoValue) return wide;
    wide = AddWideValue(graph_, id);
    const Tensor& constant = graph_.facts(id).constant;
    if (constant.has_value() &&
        (!widening_.is_for_a_plan || constant.size() <= kMostConvertedForAPlan)) {
      graph_.values[wide].facts = Facts::Of(ToFloat32(constant));
    } else {
      Keep(CastUp(reader, id, wide));
    }
    return wide;
  }

  void Keep(Node node) { graph_.nodes.push_back(std::move(node)); }

  Graph& graph_;
  const Widening widening_;
  std::vector<Notes> notes_;
};

void Widen(Graph& graph, const Widening& widening) {
  const auto is_half = [&](const Value& value) { return value.facts.dtype == widening.type; };
  if (std::ranges::none_of(graph.values, is_half)) return;
  Widener(graph, widening).Run();
  // A Cast to float32 that now reads float32.
  RemoveIdentities(graph);
  RemoveDead(graph);
}

}  // namespace

void WidenPartialSums(Graph& graph) {
  std::vector<bool> is_term(graph.values.size());
  for (Node& node : std::exchange(graph.nodes, {})) {
    const ValueId result = node.outputs[0];
    if (IsAny(node, {"MatMul", "Gemm", "Einsum", "Conv"})) {
      is_term[result] = graph.facts(result).dtype == kFloat16;
    }
    if (!IsAny(node, {"AllReduce", "ReduceScatter"}) || !is_term[node.inputs[0]]) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const ValueId term = AddWideValue(graph, node.inputs[0]);
    graph.nodes.push_back(CastUp(node, std::exchange(node.inputs[0], term), term));
    node.outputs[0] = AddWideValue(graph, result);
    graph.nodes.push_back(node);
    graph.nodes.push_back(CastDown(node, node.outputs[0], result, kFloat16));
  }
}

void WidenOutput(Graph& graph, size_t index) {
  ValueId& output = graph.outputs[index].value;
  const ValueId wide = AddWideValue(graph, output);
  graph.nodes.push_back(CastUp({graph.outputs[index].name}, std::exchange(output, wide), wide));
}

void WidenInput(Graph& graph, size_t index) {
  const ValueId half = graph.inputs[index];
  const ValueId wide = graph.inputs[index] = AddWideValue(graph, half);
  graph.nodes.insert(graph.nodes.begin(),
                     CastDown({graph.values[half].name}, wide, half, kFloat16));
}

void WidenConstantHalves(Graph& graph) { Widen(graph, {.only_constants = true}); }

absl::Status WidenHalves(Graph& graph) {
  BRAID_RETURN_IF_ERROR(RewriteBodies(graph, WidenHalves));
  for (const DType type : {kFloat16, kBFloat16})
    Widen(graph, {.type = type, .is_for_the_device = true});
  return absl::OkStatus();
}

void WidenAroundProducts(Graph& graph, const Target& target) {
  const auto is_half = [](const Value& value) { return value.facts.dtype == kFloat16; };
  // Asking the device may load a library.
  if (std::ranges::none_of(graph.values, is_half)) return;
  const auto product = std::ranges::find_if(graph.nodes, FactorCount);
  const bool keeps_factors =
      product != graph.nodes.end() &&
      target.SupportsAs(
          graph,
          {{}, "WideMatMul", {product->inputs[0], product->inputs[1]}, {product->outputs[0]}},
          kFloat16, kFloat32);
  Widen(graph, {.keeps_factors = keeps_factors, .is_for_a_plan = true});
}

}  // namespace braid::engine
