// Running a shape program. shape_tracing.cc builds one.

#include "engine/passes/shapes/shape_program.h"

#include <algorithm>

#include "engine/ops/infer.h"

namespace braid::engine {

absl::Status ShapeProgram::Execute(Instruction& instruction, FoldingBudget& budget) {
  Graph& alone = instruction.alone;
  const int64_t executed = std::exchange(instruction.executed, 0);
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    const FactClasses::Id input = instruction.inputs[i];
    if (executed == 0 || classes_.ChangedSince(input, executed)) {
      alone.values[i].facts = classes_.numbers(input);
    }
  }
  if (instruction.settles_on_numbers) alone.nodes[0] = instruction.node;
  if (instruction.folds) {
    absl::Status within_budget;
    BRAID_RETURN_IF_ERROR(FoldConstants(alone, evaluate_, [&](const Node& node) {
      within_budget = budget.Take(alone, node);
      return within_budget.ok();
    }));
    BRAID_RETURN_IF_ERROR(within_budget);
  } else {
    BRAID_RETURN_IF_ERROR(InferGraph(alone));
  }
  instruction.executed = classes_.epoch();
  return absl::OkStatus();
}

bool ShapeProgram::Bind(const Result& result, std::span<const int64_t> shape,
                        const Tensor& constant) {
  if (shape.size() != result.facts.shape.value().size()) return false;
  for (const auto& [axis, symbol] : result.binds) {
    if (!symbols_.BindExtent(symbol, shape[axis])) return false;
  }
  if (result.facts.slot) {
    if (!constant.has_value()) return false;
    symbols_.BindConstant(*result.facts.slot, constant);
  }
  return classes_.Evaluate(result.of_class) &&
         std::ranges::equal(classes_.numbers(result.of_class).shape.value(), shape, {},
                            &Dim::number);
}

bool ShapeProgram::Agrees(const Result& result, const Facts& numbers) {
  if (result.of_class == kNoClass) {
    return !result.facts.shape ||
           (numbers.shape && numbers.shape->size() == result.facts.shape->size());
  }
  const std::optional<Shape> shape = numbers.shape ? ToNumbers(*numbers.shape) : std::nullopt;
  return shape && Bind(result, *shape, numbers.constant) &&
         (!result.facts.elements || classes_.numbers(result.of_class).elements == numbers.elements);
}

bool ShapeProgram::Run(std::span<const InputShape> inputs) {
  symbols_.Reset();
  classes_.Reset();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Result& input = inputs_[i].result;
    if (!CheckedBytes(input.facts.dtype, inputs[i].shape).ok() ||
        !Bind(input, inputs[i].shape, inputs[i].elements)) {
      return false;
    }
  }
  if (guards_.AreBroken()) return false;
  FoldingBudget budget = budget_;
  for (Instruction& instruction : instructions_) {
    if (instruction.is_proved) continue;
    bool is_stale = instruction.executed == 0;
    for (FactClasses::Id input : instruction.inputs) {
      if (!classes_.Evaluate(input)) return false;
      is_stale |= classes_.ChangedSince(input, instruction.executed);
    }
    if (is_stale && !Execute(instruction, budget).ok()) return false;
    ValueId id = static_cast<ValueId>(instruction.inputs.size());
    for (const Result& output : instruction.outputs) {
      if (!Agrees(output, instruction.alone.facts(id++))) return false;
    }
  }
  if (!guards_.Hold()) return false;
  for (FactClasses::Id id = 0; id < std::ssize(members_); ++id) {
    if (!members_[id].empty() && !classes_.Evaluate(id)) return false;
  }
  return true;
}

void ShapeProgram::Update(Graph& graph, std::vector<char>& changed) {
  for (FactClasses::Id id = 0; id < std::ssize(members_); ++id) {
    if (!classes_.ChangedSince(id, updated_)) continue;
    for (ValueId member : members_[id]) {
      graph.values[member].facts = classes_.numbers(id);
      changed[member] = 1;
    }
  }
  for (const auto& [index, instruction] : settled_) {
    if (instruction->executed > updated_) {
      graph.nodes[index].attributes = instruction->alone.nodes[0].attributes;
    }
  }
  updated_ = classes_.epoch();
}

int64_t ShapeProgram::bytes() const {
  // With the graph, the two copies of the node, the facts and the key.
  constexpr int64_t kInstructionBytes = 3072;
  constexpr int64_t kClassBytes = 640;
  return std::ssize(instructions_) * kInstructionBytes +
         static_cast<int64_t>(classes_.size()) * kClassBytes;
}

}  // namespace braid::engine
