#ifndef BRAID_ENGINE_PASSES_SHAPES_SPECIALIZATION_H_
#define BRAID_ENGINE_PASSES_SHAPES_SPECIALIZATION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/passes/shapes/shape_tracer.h"

namespace braid::engine {

// The graph that Specialize gives, made of a tracer's facts. It can follow the tracer to other
// shapes without being rewritten again, if the same values are constants and the same extents are
// equal, 0 or 1: the rewrites on numbers decide by nothing else.
class Specialization {
 public:
  // For the tracer's present shapes. Null if only Specialize can make the graph, or say why not.
  // The tracer and the memo must outlive the result.
  static std::unique_ptr<Specialization> Make(const ShapeTracer& tracer, InferenceMemo& memo,
                                              const Target& target);

  // The Reshapes that rewrites have added lack their second input: their outputs have the shape.
  const Graph& graph() const { return graph_; }

  // Moves to the tracer's present shapes, and lists the values whose facts that changes. If it
  // cannot, this is of no further use.
  std::optional<std::vector<ValueId>> Follow();

 private:
  // A value of the model that the rewrites have seen.
  struct Source {
    ValueId id = kNoValue;
    ValueId own = kNoValue;  // Unless they have dropped it.
    bool is_read = false;    // Whether they may have used its elements.
    SharedFacts facts;
  };

  // A node that makes a value which the model lacks.
  struct Added {
    size_t node = 0;
    const InferenceMemo::Kind* kind = nullptr;  // Null for a Reshape.
    SharedFacts input = nullptr;                // Of that.
  };

  Specialization(const ShapeTracer& tracer, InferenceMemo& memo) : tracer_(tracer), memo_(memo) {}

  bool CopyLivePart();
  void FindSources(const std::vector<int>& reads_before);
  bool FindAdded();
  bool KeepsDecisions();
  bool Follow(Added& added);
  void Set(ValueId own, const SharedFacts& facts);

  const ShapeTracer& tracer_;
  InferenceMemo& memo_;
  int64_t attributes_version_ = 0;
  bool can_follow_ = true;
  // Whether attention has had its batch split, by extents of values that are gone.
  bool is_regrouped_ = false;
  Graph graph_;
  std::vector<SharedFacts> facts_;  // By value.
  std::vector<Source> sources_;
  std::vector<Added> added_;
  std::unordered_map<int64_t, int64_t> occurrences_;  // Of each extent, in the sources.
  std::vector<ValueId> changed_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SHAPES_SPECIALIZATION_H_
