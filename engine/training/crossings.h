// Finds the nodes at which a loss combines the rows of a batch. When ranks hold the rows, those are
// the nodes that must communicate.

#ifndef BRAID_ENGINE_TRAINING_CROSSINGS_H_
#define BRAID_ENGINE_TRAINING_CROSSINGS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

struct Crossing {
  enum Kind {
    kReduction,    // A ReduceSum, ReduceMean, ReduceMax or ReduceMin along the batch.
    kAveragedSum,  // A ReduceSum that the graph goes on to divide by one rank's fixed size.
    kProduct,      // A MatMul that sums along the batch.
    kExtent,       // A Cast that makes a real number of the batch's size.
  };

  Kind kind = kReduction;
  std::vector<int64_t> axes = {};  // That a reduction takes.
  // For each element of a kExtent: 1 if it grows with the batch, and what it is for an empty one.
  Shape grows = {};
  Shape offsets = {};
  // Whether the result meets a rank's own values again, so that the ranks' gradients of it differ.
  bool meets_rows = false;
};

using Crossings = std::map<size_t, Crossing>;  // By the node's position.

// For an inferred graph whose composites are decomposed. The batch is the first axis of the inputs
// named in `batched`. Reductions named in `per_rank` are meant to see one rank's rows. It fails,
// and names the node, if the loss combines rows in any way that no Crossing describes.
absl::StatusOr<Crossings> FindCrossings(const Graph& graph, ValueId loss,
                                        std::span<const std::string> batched,
                                        const std::set<std::string>& per_rank);

// The rest is shared by its two halves.

// FindCrossings for a batch of `rows` on every rank.
absl::StatusOr<Crossings> FindCrossingsOfFixedBatch(const Graph& graph, ValueId loss,
                                                    std::span<const ValueId> batched, int64_t rows);
absl::Status CannotCombine(const Node& node, std::string_view why);
bool IsSumOrExtreme(const Node& node);
bool IsOneNumber(const Facts& facts);
// Sets `meets_rows`. `own` marks the values that differ among the ranks.
void MarkThoseThatMeetRows(const Graph& graph, const std::vector<bool>& needed,
                           const std::vector<bool>& own, Crossings& crossings);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_CROSSINGS_H_
