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

bool ShapeProgram::Check(Instruction& instruction, FoldingBudget& budget) {
  bool is_stale = instruction.executed == 0;
  for (FactClasses::Id input : instruction.inputs) {
    if (!classes_.Evaluate(input)) return false;
    is_stale |= classes_.ChangedSince(input, instruction.executed);
  }
  if (is_stale && !Execute(instruction, budget).ok()) return false;
  auto id = static_cast<ValueId>(instruction.inputs.size());
  return std::ranges::all_of(instruction.outputs, [&](const Result& output) {
    return Agrees(output, instruction.alone.facts(id++));
  });
}

void ShapeProgram::AddWatch(Instruction& instruction, bool holds_unless_empty) {
  Watch watch{.instruction = &instruction, .agreed = classes_.epoch()};
  watched_.insert(watched_.end(), instruction.inputs.begin(), instruction.inputs.end());
  for (const Result& output : instruction.outputs) {
    watch.binds |= !output.binds.empty() || output.facts.slot;
    if (output.of_class != kNoClass) watched_.push_back(output.of_class);
  }
  watch.end = watched_.size();
  watch.holds_unless_empty = holds_unless_empty && !watch.binds;
  watches_.push_back(watch);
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
  size_t begin = 0;
  for (Watch& watch : watches_) {
    const std::span classes(watched_.data() + begin, watch.end - begin);
    begin = watch.end;
    const auto is_as_it_was = [&](FactClasses::Id id) {
      return classes_.Evaluate(id) && !classes_.ChangedSince(id, watch.agreed);
    };
    if (!watch.binds && std::ranges::all_of(classes, is_as_it_was)) continue;
    const auto has_elements = [&](FactClasses::Id id) {
      // So few that no size can overflow.
      constexpr double kMostElements = 0x1p40;
      if (!classes_.Evaluate(id)) return false;
      double elements = 1;
      for (const Dim& extent : classes_.numbers(id).shape.value())
        elements *= static_cast<double>(std::max<int64_t>(extent.number(), 0));
      return elements > 0 && elements < kMostElements;
    };
    if (watch.holds_unless_empty && std::ranges::all_of(classes, has_elements)) continue;
    if (!Check(*watch.instruction, budget)) return false;
    watch.agreed = classes_.epoch();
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
    // Cache misses overlap in this loop, and would follow one another in the next.
    for (ValueId member : members_[id])
      __builtin_prefetch(graph.facts(member).shape.value().data(), 1);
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
