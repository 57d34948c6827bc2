// In a loaded model, axes that share a name usually have one extent, but need not: exporters write
// one name on axes of different sizes.

#ifndef BRAID_ENGINE_GRAPH_NAME_HINTS_H_
#define BRAID_ENGINE_GRAPH_NAME_HINTS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// The equalities that the names of a graph's input dimensions suggest.
class NameHints {
 public:
  // For a graph that has not been inferred. There are none unless its names are hints.
  explicit NameHints(const Graph& graph);

  bool empty() const { return repeats_.empty(); }

  // Inputs that are missing or have another rank break no hint. These allocate nothing.
  bool HoldFor(const TensorMap& inputs) const;
  bool HoldFor(const ShapeMap& shapes) const;

 private:
  // An axis whose name came before, on `first_axis` of `first_input`.
  struct Repeat {
    size_t axis = 0;
    std::string first_input;
    size_t first_axis = 0;
  };

  using Extents = std::span<const int64_t>;

  bool HoldForOne(const std::string& input, Extents shape,
                  absl::FunctionRef<Extents(const std::string&)> shape_of) const;

  std::unordered_map<std::string, std::vector<Repeat>> repeats_;  // By input.
};

// Leaves each hint on the first axis that has it, and makes the others unknown. The graph then
// takes any shapes that its nodes allow. It must not have been inferred.
void DropNameHints(Graph& graph);

// Gives the hints of `model` back to a graph that has been made from it without them. The graph
// must have the same value ids, and be inferred anew.
void RestoreNameHints(const Graph& model, Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GRAPH_NAME_HINTS_H_
