#include "engine/compile/incremental_lowering.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

bool HaveSameInputs(const Graph& a, const Graph& b) {
  return std::ranges::equal(a.inputs, b.inputs, [&](ValueId x, ValueId y) {
    return a.values[x].name == b.values[y].name;
  });
}

// Such a node is still there because its decomposition depends on the extents.
bool HasComposite(const Graph& model, const Target& target) {
  return std::ranges::any_of(model.nodes, [&](const Node& node) {
    return SchemaOf(node).kind == Schema::kComposite && !target.Supports(model, node);
  });
}

}  // namespace

IncrementalLowering::IncrementalLowering(const Graph& model, const Graph& source,
                                         const Evaluator& evaluate, Target target, Lowerer lower)
    : target_(std::move(target)),
      lower_(std::move(lower)),
      has_nothing_to_check_(source.values.empty()) {
  if (ShapeTracer::Suits(source) && HaveSameInputs(model, source)) source_.emplace(source, memo_);
  if (ShapeTracer::Suits(model) && !HasComposite(model, target_)) {
    model_.emplace(model, memo_, &evaluate, &target_);
  }
}

bool IncrementalLowering::Check(Inputs inputs) {
  if (has_nothing_to_check_ || (source_ && source_->Trace(inputs))) return true;
  memo_.Forget();
  return false;
}

std::optional<Program> IncrementalLowering::Next(
    Inputs inputs, const Layouts& layouts,
    absl::FunctionRef<std::optional<Program>()> take_latest) {
  const absl::Cleanup forget = [&] { memo_.Forget(); };
  // These are kept only if all goes well.
  std::unique_ptr<Specialization> graph = std::move(graph_);
  std::unique_ptr<ProgramReviser> reviser = std::move(reviser_);
  if (!model_ || !model_->Trace(inputs)) return std::nullopt;
  const std::optional<std::vector<ValueId>> changed =
      graph != nullptr ? graph->Follow() : std::nullopt;
  std::optional<Program> program = changed && layouts == layouts_ ? take_latest() : std::nullopt;
  if (!program || !reviser->Revise(*program, *changed)) {
    reviser = nullptr;
    if (!changed) graph = Specialization::Make(*model_, memo_, target_);
    if (graph == nullptr) return std::nullopt;
    // The spoiled program keeps the packed weights meanwhile.
    absl::StatusOr<Program> fresh = lower_(graph->graph(), layouts, &reviser);
    if (!fresh.ok()) return std::nullopt;
    program = *std::move(fresh);
    layouts_ = layouts;
  }
  graph_ = std::move(graph);
  reviser_ = std::move(reviser);
  return program;
}

std::optional<Program> IncrementalLowering::Aside(Inputs inputs, const Layouts& layouts) {
  if (!model_ || !model_->Trace(inputs)) return std::nullopt;
  const std::unique_ptr<Specialization> graph = Specialization::Make(*model_, memo_, target_);
  if (graph == nullptr) return std::nullopt;
  absl::StatusOr<Program> program = lower_(graph->graph(), layouts, nullptr);
  return program.ok() ? std::optional(*std::move(program)) : std::nullopt;
}

}  // namespace braid::engine
