#ifndef BRAID_ENGINE_PASSES_SHAPES_INFERENCE_MEMO_H_
#define BRAID_ENGINE_PASSES_SHAPES_INFERENCE_MEMO_H_

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "engine/graph/graph.h"
#include "engine/passes/passes.h"

namespace braid::engine {

// Facts that are all numbers.
struct Concrete {
  Facts facts;
  Shape shape;
  std::string key;  // Equal only for equal facts.
};
using SharedFacts = std::shared_ptr<const Concrete>;

inline bool SameFacts(const SharedFacts& a, const SharedFacts& b) {
  return a == b || (a != nullptr && b != nullptr && a->key == b->key);
}

// Runs the operators' own inference on numbers, once for all the nodes that are alike in operator,
// attributes and the facts of their inputs, as a model's layers are. One thread at a time may call
// it.
class InferenceMemo {
 public:
  // What nodes have in common if equal inputs give them equal results.
  struct Kind {
    Node node;  // Its inputs and outputs are numbered from 0.
    std::string attributes;
    std::vector<std::string> names;  // By value.
  };

  struct Settled {
    Attributes attributes;
    std::string key;
  };

  struct Outcome {
    absl::InlinedVector<SharedFacts, 1> outputs;  // Null for an omitted one.
    std::shared_ptr<const Settled> settled;       // Null if the node's attributes stay.
  };

  // A node's inputs, and the facts of the values of its graph.
  struct Inputs {
    std::span<const ValueId> ids;
    std::span<const SharedFacts> facts;
  };

  // Valid for as long as this is.
  const Kind* KindOf(const Graph& graph, const Node& node);

  // Null unless the facts are all numbers.
  SharedFacts Intern(const Facts& facts);

  // These are null if the node fails, or if its results are not all numbers. They are valid until
  // Forget.
  const Outcome* Infer(const Kind& kind, Inputs inputs);
  // The same with the outputs computed, for inputs that are all constants.
  const Outcome* Fold(const Kind& kind, Inputs inputs, const Evaluator& evaluate);

  // Drops all but the kinds.
  void Forget();

 private:
  using Key = absl::InlinedVector<const void*, 6>;
  using Outcomes = std::unordered_map<Key, Outcome, absl::Hash<Key>>;

  const Outcome* Find(Outcomes& outcomes, const Kind& kind, Inputs inputs,
                      const Evaluator* evaluate);

  std::unordered_map<std::string, Kind> kinds_;
  std::unordered_map<std::string_view, SharedFacts> facts_;
  Outcomes inferred_;
  Outcomes folded_;
  std::vector<SharedFacts> keyed_;  // So that no others come to have the addresses in keys.
  Graph alone_;                     // Of the node at hand.
  std::string text_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SHAPES_INFERENCE_MEMO_H_
