// Writing the nodes that compute a range of units.

#ifndef BRAID_ENGINE_PASSES_PARTITION_SHARD_H_
#define BRAID_ENGINE_PASSES_PARTITION_SHARD_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/passes/partition/rules.h"
#include "engine/passes/shapes/shape_program.h"

namespace braid::engine {

// Units `first` up to `first + count`, of `total`.
struct Units {
  // The `index`-th of `shares` ranges that differ by one unit at most, the longer ones first.
  static Units Deal(const Dim& total, int64_t index, int64_t shares);

  // What falls to the range of an extent that `total` divides.
  Dim Of(const Dim& extent) const { return Dim::FloorDiv(extent, total) * count; }

  bool operator==(const Units&) const = default;

  Dim first = 0;
  Dim count = 0;
  Dim total = 0;
};

// Collects the nodes that are to replace a graph's. New values have no facts until Finish.
class NodeWriter {
 public:
  // With `shapes`, which has inferred the graph, extents and units need not be numbers.
  explicit NodeWriter(Graph& graph, ShapeProgram* shapes = nullptr)
      : graph_(graph), shapes_(shapes) {}

  Graph& graph() const { return graph_; }
  // Whether Ints can list these extents.
  bool CanList(const Dims& extents) const { return shapes_ != nullptr || ToNumbers(extents); }

  void Add(Node node) { nodes_.push_back(std::move(node)); }
  // A node with a new output. Both are named after `stem`.
  ValueId Op(const std::string& stem, std::string op, std::vector<ValueId> inputs,
             Attributes attributes = {});
  ValueId Ints(const std::string& stem, const Dims& values);
  absl::StatusOr<ValueId> Zeros(const std::string& stem, DType dtype, const Shape& shape);

  // Makes the last node compute `id`, in place of the node that did.
  void Replaces(ValueId id) { nodes_.back().outputs[0] = id; }

  // Joins the ranks' shards, dealt out by Units::Deal, along an axis of that extent in all.
  ValueId AllGather(const std::string& stem, ValueId shard, int axis, const Dim& extent,
                    int64_t units, int ranks);

  // A copy of some units of a constant. Equal requests share one.
  absl::StatusOr<ValueId> CopyShard(ValueId id, const Sharding& cut, const Units& units);

  // Puts the nodes in the graph, and leaves it inferred and with no dead node.
  absl::Status Finish();

 private:
  struct Copy {
    Sharding cut;
    Units units;
    ValueId id = kNoValue;
  };

  Graph& graph_;
  ShapeProgram* const shapes_;
  std::vector<Node> nodes_;
  std::multimap<ValueId, Copy> copies_;
};

// One range of units, which is not empty, of the values that some nodes compute.
class ShardWriter {
 public:
  enum Constants { kView, kCopy };

  // `suffix` goes on the names of the nodes and values.
  ShardWriter(NodeWriter& writer, Units units, Constants constants, std::string suffix)
      : writer_(writer),
        units_(std::move(units)),
        constants_(constants),
        suffix_(std::move(suffix)) {}

  // Writes the node's counterpart, and returns its first output. An input of which no earlier
  // node has written the shard is sliced from the whole.
  absl::StatusOr<ValueId> Write(const Node& node, const Passage& passage);

  // The shard of a value.
  absl::StatusOr<ValueId> Of(ValueId id, const Sharding& cut);

  // For a node that reads only the shape of a value that Write has cut: computes its output from
  // the shard, so that nothing needs the whole.
  void WriteWholeShape(const Node& node);

 private:
  // New element = old * times / over + plus.
  struct Scale {
    Dim times = 1;
    Dim over = 1;
    Dim plus = 0;
  };

  ValueId Scaled(const std::string& stem, ValueId list, const std::vector<Scale>& scales);
  ValueId Sliced(ValueId id, const Sharding& cut);
  void Retarget(Node& node, const Sharding& cut);

  NodeWriter& writer_;
  Units units_;
  Constants constants_;
  std::string suffix_;
  std::multimap<ValueId, std::pair<Sharding, ValueId>> shards_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_SHARD_H_
