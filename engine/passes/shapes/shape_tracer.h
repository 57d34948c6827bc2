#ifndef BRAID_ENGINE_PASSES_SHAPES_SHAPE_TRACER_H_
#define BRAID_ENGINE_PASSES_SHAPES_SHAPE_TRACER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/passes/rewrite/folding_budget.h"
#include "engine/passes/shapes/inference_memo.h"

namespace braid::engine {

// What specializing depends on, for one input.
struct InputShape {
  Shape shape;
  Tensor elements = {};  // Only if they settle a shape.
};

// The facts of all of a graph's values for one set of input shapes after another. They are those
// that InferGraph finds, after the same checks, but it visits only the nodes whose inputs have
// changed, and those through a memo. One thread at a time may call it.
class ShapeTracer {
 public:
  // Whether the graph has no bodies, which need the graph around them.
  static bool Suits(const Graph& graph);

  // The graph has been inferred. With `evaluate` and `target`, it also folds what Specialize
  // would. All must outlive this.
  ShapeTracer(const Graph& graph, InferenceMemo& memo, const Evaluator* evaluate = nullptr,
              const Target* target = nullptr);

  // False if the shapes do not suit the graph, or leave some fact open. Only the inference of the
  // whole graph can then say why.
  bool Trace(std::span<const InputShape> inputs);

  // These follow a Trace that succeeded.
  const Graph& graph() const { return graph_; }
  const SharedFacts& facts(ValueId id) const { return facts_[id]; }
  const Attributes& attributes(size_t node) const;
  // Grows whenever some node's attributes change.
  int64_t attributes_version() const { return attributes_version_; }

 private:
  // A node, without what only its inference reads.
  struct Entry {
    const InferenceMemo::Kind* kind = nullptr;
    int first = 0;  // In `operands_`, where its outputs follow its inputs.
    int inputs = 0;
    bool must_fold = false;
    bool was_constant = false;  // On symbols.
  };

  // A number, or else an index among the symbols, or neither.
  struct Extent {
    int64_t number = -1;
    int symbol = -1;
  };

  bool Bind(std::span<const InputShape> inputs);
  bool Visit(size_t index, FoldingBudget& budget);
  bool ShouldFold(const Entry& entry, InferenceMemo::Inputs inputs,
                  const InferenceMemo::Outcome& outcome) const;
  void Set(ValueId id, const SharedFacts& facts);

  const Graph& graph_;
  InferenceMemo& memo_;
  const Evaluator* const evaluate_;
  const FoldingBudget budget_;  // Of each trace.
  std::vector<Entry> entries_;
  std::vector<ValueId> operands_;
  std::vector<Extent> extents_;  // Of the inputs, one after another.
  size_t symbols_ = 0;
  std::vector<int> first_reader_;  // By value, in `readers_`.
  std::vector<int> readers_;

  std::vector<SharedFacts> facts_;                                      // By value.
  std::vector<std::shared_ptr<const InferenceMemo::Settled>> settled_;  // By node.
  std::vector<char> stale_;                                             // By node.
  int64_t attributes_version_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SHAPES_SHAPE_TRACER_H_
