#include "engine/compile/specialization.h"

#include <unordered_set>

#include "engine/compile/held_bytes.h"
#include "engine/core/deferred.h"
#include "engine/ops/infer.h"

namespace braid::engine {
namespace {

// Of the tables and folded values that only this graph has. Narrowed weights belong to the session.
int64_t OwnConstantBytes(const Graph& graph, const Graph& segment, const NarrowWeights* narrowed) {
  std::unordered_set<const void*> shared;
  for (const Value& value : segment.values) shared.insert(IdentityOf(value.facts.constant));
  if (narrowed != nullptr) {
    for (const auto& [key, entry] : narrowed->entries) shared.insert(IdentityOf(entry.narrow));
  }
  int64_t bytes = 0;
  for (const auto& [name, facts] : graph.values) {
    if (shared.insert(IdentityOf(facts.constant)).second) bytes += facts.constant.bytes();
  }
  return bytes;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Specialization>> Specialization::Create(
    const Graph& segment, const Graph& source, std::span<const InputShape> inputs,
    const PassOptions& options) {
  std::unique_ptr<Specialization> result(new Specialization());
  BRAID_ASSIGN_OR_RETURN(result->shapes_,
                         ShapeProgram::Create(segment, source, inputs, options.evaluate));
  ShapeProgram& shapes = *result->shapes_;
  Graph& graph = result->graph_;
  BRAID_ASSIGN_OR_RETURN(graph, Specialize(segment, shapes, options));
  BRAID_RETURN_IF_ERROR(shapes.Attach(graph));
  BRAID_RETURN_IF_ERROR(CheckStates(graph));
  result->changed_.resize(graph.values.size());
  result->cost_ = {HeldBytes(graph) + shapes.bytes(),
                   OwnConstantBytes(graph, segment, options.narrow_weights)};
  return result;
}

bool Specialization::Reshape(std::span<const InputShape> inputs) {
  if (std::exchange(is_spoiled_, true)) return false;
  bool serves = shapes_->Run(inputs);
  if (serves) {
    shapes_->Update(graph_, changed_);
    serves = CheckStates(graph_).ok();
  }
  is_spoiled_ = false;
  return serves;
}

}  // namespace braid::engine
