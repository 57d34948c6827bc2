// Building a shape program, by inferring graphs on symbols and on the shapes at hand side by side.

#include <algorithm>
#include <string_view>

#include "engine/graph/bodies.h"
#include "engine/graph/prefetch_operands.h"
#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/shapes/shape_program.h"

namespace braid::engine {
namespace {

// A longer expression becomes a symbol. Rewrites can then still multiply and divide it.
constexpr size_t kLongestExpression = 64;

// Whether all that a convolution asks of numbers is room for a window. Its other operands are
// constants, or a residual with the very shape of the result.
bool OnlySlidesWindows(const Graph& graph, const Node& node, const Facts& result) {
  if (!HasTrait(node, Schema::kConv)) return false;
  const std::optional<Dims>& image = graph.facts(node.inputs[0]).shape;
  const auto is_settled = [&](ValueId id) {
    if (id == kNoValue) return true;
    return id == OperandOf(node, "residual") ? graph.facts(id).shape == result.shape
                                             : graph.IsConstant(id);
  };
  return image && image->size() > 2 && (*image)[1].is_number() &&
         std::ranges::all_of(std::span(node.inputs).subspan(1), is_settled);
}

// Whether an element-wise node on floats has the very shape of one input, and the others have its
// extents or 1. That holds for any numbers.
bool BroadcastsPlainly(const Graph& graph, const Node& node, const Facts& result) {
  if (!HasTrait(node, Schema::kElementwise) || !IsFloat(result.dtype) || !result.shape)
    return false;
  const Dims& shape = *result.shape;
  const auto fits = [&](ValueId id) {
    if (id == kNoValue) return true;
    const std::optional<Dims>& own = graph.facts(id).shape;
    return own && own->size() <= shape.size() &&
           std::equal(own->rbegin(), own->rend(), shape.rbegin(),
                      [](const Dim& a, const Dim& b) { return a == 1 || a == b; });
  };
  const auto is_like = [&](ValueId id) {
    return id != kNoValue && graph.facts(id).shape == shape &&
           graph.facts(id).dtype == result.dtype;
  };
  return std::ranges::all_of(node.inputs, fits) && std::ranges::any_of(node.inputs, is_like);
}

// Whether only a run can find the shape, or a node that has yet to be decomposed.
bool IsOpen(const Facts& facts) {
  const auto has_unknown = [](const std::optional<Dims>& dims) {
    return dims && std::ranges::any_of(*dims, &Dim::HasUnknown);
  };
  return !facts.shape || has_unknown(facts.shape) || has_unknown(facts.elements);
}

bool HasElements(const Facts& facts) { return facts.elements.has_value(); }

bool HasWideElements(const Facts& facts) { return facts.dtype == kInt64 && HasElements(facts); }

bool AllAre(const Graph& graph, std::span<const ValueId> ids, bool (*test)(const Facts&)) {
  return std::ranges::all_of(ids,
                             [&](ValueId id) { return id == kNoValue || test(graph.facts(id)); });
}

// Larger values are left to runs, since each set of shapes would keep its own.
bool HasSmallOutput(const Graph& graph, const Node& node) {
  return std::ranges::any_of(
      node.outputs, [&](ValueId id) { return id != kNoValue && IsSmall(graph.facts(id)); });
}

std::string KeyOfAttributes(const Node& node) {
  std::string key;
  AppendKey(node.attributes, key);
  return key;
}

}  // namespace

ShapeMap NameShapes(const Graph& graph, std::span<const InputShape> inputs) {
  ShapeMap shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    shapes[graph.values[graph.inputs[i]].name].assign(inputs[i].shape.begin(),
                                                      inputs[i].shape.end());
  }
  return shapes;
}

struct ShapeProgram::Pass {
  const std::function<bool(const Node&)>* is_needed = nullptr;  // Null if nothing is folded.
  FoldingBudget* budget = nullptr;
  bool trusts_fixed_facts = false;
  bool checks_constants = false;
  Constraints constraints = Constraints();
  std::vector<FactClasses::Id> classes = {};          // By value, where it has been looked up.
  std::vector<const Instruction*> instructions = {};  // By node that is kept. It may have none.
};

absl::StatusOr<std::unique_ptr<ShapeProgram>> ShapeProgram::Create(
    const Graph& model, const Graph& source, std::span<const InputShape> inputs,
    const Evaluator& evaluate) {
  Graph declared = InputsOf(model);
  BRAID_RETURN_IF_ERROR(BindInputShapes(declared, NameShapes(model, inputs)));
  std::unique_ptr<ShapeProgram> program(new ShapeProgram(model, inputs, evaluate));
  if (!AllAre(source, source.inputs, AreFixed) || !program->symbols_.empty()) {
    Graph checked = source;
    Pass pass{.checks_constants = true};
    BRAID_RETURN_IF_ERROR(program->Trace(checked, pass));
  }
  return program;
}

ShapeProgram::ShapeProgram(const Graph& model, std::span<const InputShape> inputs,
                           const Evaluator& evaluate)
    : evaluate_(evaluate), budget_(model) {
  std::unordered_map<std::string, Symbols::Extent> named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, declared] = model.values[model.inputs[i]];
    const auto& [shape, elements] = inputs[i];
    Result input{{declared.dtype, ToDims(shape)}};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim* dim = declared.shape ? &(*declared.shape)[axis] : nullptr;
      if (dim != nullptr && dim->is_number()) continue;
      const auto [extent, is_new] = named.try_emplace(
          dim != nullptr && dim->is_variable() ? dim->ToString() : absl::StrCat(i, "[", axis));
      if (is_new) extent->second = symbols_.AddExtent(shape[axis]);
      input.binds.emplace_back(axis, extent->second.index);
      input.facts.shape.value()[axis] = extent->second.symbol;
    }
    if (elements.has_value()) input.facts.slot = symbols_.AddConstant(elements);
    input.of_class = classes_.Of(input.facts);
    inputs_.push_back({name, std::move(input)});
  }
}

void ShapeProgram::PinExtent(size_t input, size_t axis) {
  const Dim symbol = inputs_[input].result.facts.shape.value()[axis];
  if (symbol.is_number()) return;
  const Dim number = guards_.Pin(symbol);
  for (Input& each : inputs_) {
    std::ranges::replace(each.result.facts.shape.value(), symbol, number);
    each.result.of_class = classes_.Of(each.result.facts);
  }
}

bool ShapeProgram::PinInputs() {
  bool was_open = false;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    was_open |= !ToNumbers(input_shape(input));
    for (size_t axis = 0; axis < input_shape(input).size(); ++axis) PinExtent(input, axis);
  }
  return was_open;
}

absl::Status ShapeProgram::Infer(Graph& graph) {
  Pass pass;
  return Trace(graph, pass);
}

absl::Status ShapeProgram::Fold(Graph& graph, const std::function<bool(const Node&)>& is_needed,
                                FoldingBudget& budget) {
  Pass pass{&is_needed, &budget};
  return Trace(graph, pass);
}

absl::Status ShapeProgram::Attach(Graph& graph) {
  if (symbols_.empty()) return absl::OkStatus();
  Pass pass{.trusts_fixed_facts = true};
  BRAID_RETURN_IF_ERROR(Trace(graph, pass));
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Instruction* instruction = pass.instructions[index];
    if (instruction != nullptr && instruction->settles_on_numbers) {
      settled_.emplace_back(index, instruction);
    }
  }
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    Facts& facts = graph.values[id].facts;
    if (AreFixed(facts) || IsOpen(facts)) continue;
    const FactClasses::Id own =
        pass.classes[id] != kNoClass ? pass.classes[id] : classes_.Of(facts);
    if (!classes_.Evaluate(own)) return absl::InternalError("a rewrite has left an extent open");
    members_.resize(classes_.size());
    members_[own].push_back(id);
    facts = classes_.numbers(own);
  }
  updated_ = classes_.epoch();
  for (const auto& [index, instruction] : settled_) {
    graph.nodes[index].attributes = instruction->alone.nodes[0].attributes;
  }
  by_key_ = {};
  return absl::OkStatus();
}

absl::Status ShapeProgram::Trace(Graph& graph, Pass& pass) {
  pass.classes.assign(graph.values.size(), kNoClass);
  std::unordered_map<std::string_view, const Result*> given;
  for (const Input& input : inputs_) given.emplace(input.name, &input.result);
  for (ValueId id : graph.inputs) {
    auto& [name, facts] = graph.values[id];
    const auto input = given.find(name);
    // An input that the model has dropped may be of any shape.
    facts = input != given.end() ? input->second->facts : Facts{facts.dtype};
  }
  size_t kept = 0;
  for (Node& node : graph.nodes) {
    PrefetchOperands(graph, node);
    pass.instructions.resize(kept + 1);
    pass.instructions[kept] = nullptr;
    const Facts before = pass.checks_constants ? graph.facts(node.outputs[0]) : Facts();
    const bool has_open_input =
        !AllAre(graph, node.inputs, [](const Facts& facts) { return !IsOpen(facts); });
    BRAID_RETURN_IF_ERROR(has_open_input || AllAre(graph, node.inputs, AreFixed)
                              ? VisitInPlace(graph, node, pass)
                              : Visit(graph, node, pass));
    // Behind an extent that only a run finds, the value is not known here.
    if (before.constant.has_value() && !has_open_input &&
        (IsKnownFromShapes(graph.facts(node.outputs[0])) ||
         AllAre(graph, node.inputs, HasElements))) {
      BRAID_RETURN_IF_ERROR(CheckStillConstant(node, before, graph.facts(node.outputs[0])));
    }
    if (AllAre(graph, node.outputs, IsKnownFromShapes) && !Communicates(node)) continue;
    if (&node != &graph.nodes[kept]) graph.nodes[kept] = std::move(node);
    ++kept;
  }
  graph.nodes.resize(kept);
  return absl::OkStatus();
}

// Algebra on symbols takes n / n for 1, and a Reshape to [n] to give that extent. Neither holds for
// 0, and the model has been folded on both.
absl::Status ShapeProgram::CheckStillConstant(const Node& node, const Facts& before,
                                              const Facts& now) {
  if (now.elements == before.elements || SameContents(guards_.PinConstant(now), before.constant)) {
    return absl::OkStatus();
  }
  return Unsupported(node.Label(), ": its value was worked out for extents that are not 0");
}

absl::Status ShapeProgram::VisitInPlace(Graph& graph, Node& node, Pass& pass) {
  if (pass.trusts_fixed_facts && AllAre(graph, node.outputs, AreFixed)) return absl::OkStatus();
  BRAID_RETURN_IF_ERROR(InferNode(graph, node, pass.constraints));
  if (pass.is_needed == nullptr) return absl::OkStatus();
  absl::Status within_budget;
  BRAID_RETURN_IF_ERROR(FoldNode(graph, node, evaluate_, [&](const Node& /*same*/) {
    if (!(*pass.is_needed)(node)) {
      return HasSmallOutput(graph, node) && pass.budget->TakeIfCheap(graph, node);
    }
    within_budget = pass.budget->Take(graph, node);
    return within_budget.ok();
  }));
  return within_budget;
}

// Inference reads only the shape of a weight, so layers that differ in their weights are alike.
FactClasses::Id ShapeProgram::ClassOfInput(const Graph& graph, const Node& node, int index,
                                           Folding folding, Pass& pass) {
  const ValueId id = node.inputs[index];
  const Facts& facts = graph.facts(id);
  if (facts.constant.has_value() && !facts.elements && folding == Folding::kNever &&
      facts.constant.size() > kMaxFollowedElements &&
      std::ranges::count(SchemaOf(node).shape_inputs, index) == 0) {
    return classes_.Of({facts.dtype, facts.shape});
  }
  if (pass.classes[id] == kNoClass) pass.classes[id] = classes_.Of(facts);
  return pass.classes[id];
}

absl::Status ShapeProgram::Visit(Graph& graph, Node& node, Pass& pass) {
  Folding folding = Folding::kNever;
  if (pass.is_needed != nullptr && AllAre(graph, node.inputs, IsKnownFromShapes)) {
    if ((*pass.is_needed)(node)) {
      folding = Folding::kAlways;
    } else if (AllAre(graph, node.inputs, IsSmall)) {
      folding = Folding::kIfCheap;
    }
  }
  std::vector<FactClasses::Id> inputs;
  std::string key = absl::StrCat(node.op, " ", static_cast<int>(folding));
  for (int index = 0; index < std::ssize(node.inputs); ++index) {
    if (node.HasInput(index)) inputs.push_back(ClassOfInput(graph, node, index, folding, pass));
    absl::StrAppend(&key, " ", node.HasInput(index) ? inputs.back() : kNoClass);
  }
  for (ValueId id : node.outputs) key += id == kNoValue ? '-' : '+';
  // Nothing says when two bodies are alike, and a user's inference sees names.
  if (!node.bodies.empty() || node.custom != nullptr) absl::StrAppend(&key, by_key_.size());
  key += ';';
  AppendKey(node.attributes, key);
  Instruction*& instruction = by_key_[key];
  if (instruction == nullptr) {
    BRAID_ASSIGN_OR_RETURN(instruction, Add(graph, node, std::move(inputs), folding, pass));
  }
  pass.instructions.back() = instruction;
  if (instruction->settled_on_symbols) node.attributes = instruction->node.attributes;
  auto result = instruction->outputs.begin();
  for (ValueId id : node.outputs) {
    if (id == kNoValue) continue;
    Facts& facts = graph.values[id].facts = result->facts;
    if (result->of_class == kNoClass && facts.shape) {
      for (Dim& extent : *facts.shape) {
        if (extent.HasUnknown()) extent = pass.constraints.Fresh();
      }
    }
    pass.classes[id] = result++->of_class;
  }
  return absl::OkStatus();
}

absl::StatusOr<ShapeProgram::Instruction*> ShapeProgram::Add(const Graph& graph, const Node& node,
                                                             std::vector<FactClasses::Id> inputs,
                                                             Folding folding, Pass& pass) {
  Instruction made{Isolate(graph, node)};
  made.inputs = std::move(inputs);
  Graph& alone = made.alone;
  made.node = alone.nodes[0];
  const std::span<Value> outputs = std::span(alone.values).subspan(made.inputs.size());
  // What fails on symbols may hold for numbers, and is otherwise better explained by them.
  const bool is_inferred = InferGraph(alone).ok();
  std::vector<Facts> symbolic;
  for (const Value& output : outputs) symbolic.push_back(is_inferred ? output.facts : Facts());
  if (is_inferred) made.node.attributes = alone.nodes[0].attributes;
  const std::string attributes = KeyOfAttributes(made.node);
  made.settled_on_symbols = attributes != KeyOfAttributes(node);
  made.folds = folding == Folding::kAlways ||
               (folding == Folding::kIfCheap && is_inferred && HasSmallOutput(alone, made.node));

  alone.nodes[0] = made.node;
  for (FactClasses::Id input : made.inputs) {
    if (!classes_.Evaluate(input)) return absl::InternalError("a rewrite has left an extent open");
  }
  FoldingBudget unused = budget_;
  BRAID_RETURN_IF_ERROR(Execute(made, pass.budget != nullptr ? *pass.budget : unused));
  made.settles_on_numbers = !node.bodies.empty() || KeyOfAttributes(alone.nodes[0]) != attributes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    made.outputs.push_back(Reconcile(std::move(symbolic[i]), outputs[i].facts, made.folds));
  }
  // Following elements assumes nothing, except that no divisor is 0 and that no narrower type
  // wraps.
  const bool is_proved =
      node.op != "Div" && node.op != "Mod" && node.bodies.empty() &&
      (SchemaOf(node).kind == Schema::kShapeOnly || AllAre(graph, node.inputs, HasWideElements)) &&
      std::ranges::all_of(made.outputs, [](const Result& r) { return HasWideElements(r.facts); }) &&
      std::ranges::all_of(SchemaOf(node).shape_inputs, [&](int index) {
        return !node.HasInput(index) || graph.IsConstant(node.inputs[index]);
      });
  const bool needs_check =
      !is_proved && (made.folds || !BroadcastsPlainly(graph, node, made.outputs[0].facts));
  const bool holds_unless_empty = !made.folds && !made.settles_on_numbers &&
                                  made.outputs[0].facts.shape &&
                                  OnlySlidesWindows(graph, node, made.outputs[0].facts);
  Instruction& added = instructions_.emplace_back(std::move(made));
  if (needs_check) AddWatch(added, holds_unless_empty);
  return &added;
}

// Keeps what is right of the symbolic facts, and makes symbols of the rest.
ShapeProgram::Result ShapeProgram::Reconcile(Facts symbolic, const Facts& numbers, bool is_folded) {
  if (!numbers.shape) return {{numbers.dtype}};
  const auto gives = [&](const Dim& dim, const Dim& number) {
    if (!number.is_number()) return false;
    return dim.is_number() ? dim == number
                           : dim.ToString().size() <= kLongestExpression &&
                                 symbols_.ValueOf(dim) == number.number();
  };
  const Dims& shape = numbers.shape.value();
  Result result{{numbers.dtype, shape}};
  const bool is_open = !ToNumbers(shape);
  const bool has_rank = symbolic.shape && symbolic.shape->size() == shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& dim = result.facts.shape.value()[axis];
    if (has_rank && gives((*symbolic.shape)[axis], dim)) {
      dim = (*symbolic.shape)[axis];
      continue;
    }
    if (is_open) {
      dim = Dim::Unknown(0);
      continue;
    }
    const Symbols::Extent extent = symbols_.AddExtent(dim.number());
    result.binds.emplace_back(axis, extent.index);
    dim = extent.symbol;
  }
  if (is_open) return result;
  if (symbolic.elements && numbers.elements && result.facts.shape == numbers.shape &&
      std::ranges::equal(*symbolic.elements, *numbers.elements, gives)) {
    result.facts = std::move(symbolic);
  } else if (numbers.constant.has_value() && (is_folded || symbolic.elements)) {
    result.facts.slot = symbols_.AddConstant(numbers.constant);
  }
  result.of_class = classes_.Of(result.facts);
  classes_.Evaluate(result.of_class);
  return result;
}

}  // namespace braid::engine
