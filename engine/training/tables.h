// An ONNX file does not say which of its constants are weights, and which are masks, position
// tables or normalization constants. This tells them apart by their uses and their elements.

#ifndef BRAID_ENGINE_TRAINING_TABLES_H_
#define BRAID_ENGINE_TRAINING_TABLES_H_

#include <span>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/training/step_graph.h"

namespace braid::engine {

// Of the constants that a gradient of the loss would reach.
struct SortedConstants {
  struct Doubt {
    ValueId id = kNoValue;
    std::string_view why;
  };

  std::vector<ValueId> weights;
  std::vector<Doubt> doubtful;
  std::vector<ValueId> fixed;
};

// For an inferred graph. Its constants other than `initializers` are never taken for weights, but
// are doubtful if they look like some.
absl::StatusOr<SortedConstants> SortConstants(const Graph& graph, ValueId loss,
                                              std::span<const ValueId> initializers,
                                              const Converter& convert);

// The error that lists the doubtful constants.
absl::Status AskForNames(const Graph& graph, std::span<const SortedConstants::Doubt> doubtful);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_TABLES_H_
