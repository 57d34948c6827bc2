#ifndef BRAID_ENGINE_PASSES_PARTITION_REGION_H_
#define BRAID_ENGINE_PASSES_PARTITION_REGION_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/graph.h"
#include "engine/passes/partition/rules.h"

namespace braid::engine {

// Nodes that can compute any range of `units` apart from the rest. Only they read the elements of
// one another's outputs, those of the last node excepted.
struct ShardedRegion {
  std::map<int, Passage> passages;  // By the node's index.
  int64_t units = 0;
};

// Finds regions in a graph, which must keep its nodes meanwhile.
class RegionFinder {
 public:
  explicit RegionFinder(const Graph& graph);

  // The index of the node that computes a value, if one does.
  std::optional<int> Producer(ValueId id) const;

  // The region that ends with a passage through node `last` and reaches as far upstream as it can.
  // Its units are the greatest divisor of `most` that every cut on the way allows, and it stops
  // short of a node that would leave fewer than `least`.
  std::optional<ShardedRegion> Grow(int last, const Passage& passage, int64_t most,
                                    int64_t least) const;
  // The same for so many units, of which every cut must be proved a multiple.
  std::optional<ShardedRegion> Grow(int last, const Passage& passage, const Dim& units) const;

 private:
  struct Use {
    int node = 0;
    int input = 0;
  };

  std::optional<ShardedRegion> GrowWhile(int last, const Passage& passage,
                                         absl::FunctionRef<bool(const Passage&)> admits) const;
  // How the region reads a node's outputs, if nothing else does and each is read one way.
  std::optional<Shardings> Wanted(const ShardedRegion& region, const Node& node) const;

  const Graph& graph_;
  std::vector<std::optional<int>> producers_;
  std::vector<std::vector<Use>> uses_;  // Of elements, not of shapes.
  std::vector<bool> is_result_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_REGION_H_
