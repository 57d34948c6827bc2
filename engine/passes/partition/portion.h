// Writing the nodes that compute a range of units.

#ifndef BRAID_ENGINE_PASSES_PARTITION_PORTION_H_
#define BRAID_ENGINE_PASSES_PARTITION_PORTION_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/passes/partition/rules.h"

namespace braid::engine {

// Units `first` up to `first + count`, of `total`.
struct Units {
  // The `index`-th of `shares` ranges that differ by one unit at most, the longer ones first.
  static Units Deal(int64_t total, int64_t index, int64_t shares);

  // What falls to the range of an extent that `total` divides.
  int64_t Of(int64_t extent) const { return extent / total * count; }

  bool operator==(const Units&) const = default;

  int64_t first = 0;
  int64_t count = 0;
  int64_t total = 0;
};

// Collects the nodes that are to replace a graph's. New values have no facts until Finish.
class NodeWriter {
 public:
  explicit NodeWriter(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }

  void Add(Node node) { nodes_.push_back(std::move(node)); }
  // A node with a new output. Both are named after `stem`.
  ValueId Op(const std::string& stem, std::string op, std::vector<ValueId> inputs,
             Attributes attributes = {});
  ValueId Ints(const std::string& stem, const Shape& values);
  absl::StatusOr<ValueId> Zeros(const std::string& stem, DType dtype, const Shape& shape);

  // Makes the last node compute `id`, in place of the node that did.
  void Replaces(ValueId id) { nodes_.back().outputs[0] = id; }

  // Joins the ranks' portions, dealt out by Units::Deal, along an axis of that extent in all.
  ValueId AllGather(const std::string& stem, ValueId portion, int axis, int64_t extent,
                    int64_t units, int ranks);

  // A copy of some units of a constant. Equal requests share one.
  absl::StatusOr<ValueId> Shard(ValueId id, const Cut& cut, const Units& units);

  // Puts the nodes in the graph, and leaves it inferred and with no dead node.
  absl::Status Finish();

 private:
  struct Copy {
    Cut cut;
    Units units;
    ValueId id = kNoValue;
  };

  Graph& graph_;
  std::vector<Node> nodes_;
  std::multimap<ValueId, Copy> shards_;
};

// One range of units, which is not empty, of the values that some nodes compute.
class Portion {
 public:
  enum Constants { kView, kCopy };

  // `suffix` goes on the names of the nodes and values.
  Portion(NodeWriter& writer, Units units, Constants constants, std::string suffix)
      : writer_(writer), units_(units), constants_(constants), suffix_(std::move(suffix)) {}

  // Writes the node's counterpart, and returns its first output. An input of which no earlier
  // node has written the portion is sliced from the whole.
  absl::StatusOr<ValueId> Write(const Node& node, const Passage& passage);

  // The portion of a value.
  absl::StatusOr<ValueId> Of(ValueId id, const Cut& cut);

  // For a node that reads only the shape of a value that Write has cut: computes its output from
  // the portion, so that nothing needs the whole.
  void WriteWholeShape(const Node& node);

 private:
  // New element = old * times / over + plus.
  struct Scale {
    int64_t times = 1;
    int64_t over = 1;
    int64_t plus = 0;
  };

  ValueId Scaled(const std::string& stem, ValueId list, const std::vector<Scale>& scales);
  ValueId Sliced(ValueId id, const Cut& cut);
  void Retarget(Node& node, const Cut& cut);

  NodeWriter& writer_;
  Units units_;
  Constants constants_;
  std::string suffix_;
  std::multimap<ValueId, std::pair<Cut, ValueId>> portions_;
};

// Refuses a graph with collectives of its own, whose values may differ from rank to rank.
absl::Status CheckSilent(const Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_PORTION_H_
