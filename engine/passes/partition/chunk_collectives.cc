#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/ops/schema.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/partition/region.h"
#include "engine/passes/partition/shard.h"

namespace braid::engine {
namespace {

// With n chunks, all but 1/n of the shorter of compute and communication can be hidden.
constexpr int64_t kMaxChunks = 8;
// With fewer rows a product waits for its weights, and a smaller message costs mostly latency.
constexpr int64_t kMinChunkRows = 32;
constexpr int64_t kMinChunkBytes = int64_t{128} << 10;
// Twice as many gain little more, so they must each be this many times the least size.
constexpr int64_t kAmple = 4;

struct Chunking {
  int axis = 0;
  Dim extent = 0;
  int64_t chunks = 0;
};

// Ranks have different shares of a product, so only the collective's result may decide this.
std::optional<Chunking> Choose(const Graph& graph, const Node& collective, Guards& guards) {
  const Dims shape = DimsOf(graph, collective.outputs[0]);
  const int last = static_cast<int>(shape.size()) - 1;
  if (last < 1 || (collective.op == "AllGather" && collective.Int("axis") != last)) {
    return std::nullopt;
  }
  Dim rows = 1;
  for (int axis = 0; axis < last; ++axis) rows = rows * guards.Abbreviate(shape[axis]);
  const Dim bytes =
      rows * guards.Abbreviate(shape[last]) * DTypeSize(graph.facts(collective.outputs[0]).dtype);
  const Dim most =
      guards.Abbreviate(Dim::Min(guards.Abbreviate(Dim::FloorDiv(rows, kMinChunkRows)),
                                 guards.Abbreviate(Dim::FloorDiv(bytes, kMinChunkBytes))));
  if (!guards.AtLeast(most, 2)) return std::nullopt;
  const int64_t wanted = guards.AtLeast(most, 2 * kMaxChunks * kAmple)
                             ? 2 * kMaxChunks
                             : guards.Pin(Dim::Min(most, kMaxChunks));
  // The axis that makes the largest chunk smallest. The outermost wins a tie: its chunks are dense.
  std::optional<Chunking> best;
  Units smallest{0, 1, 1};
  for (int axis = 0; axis < last; ++axis) {
    const Dim extent = guards.Abbreviate(shape[axis]);
    const int64_t chunks = guards.Pin(Dim::Min(extent, wanted));
    const Units largest = Units::Deal(extent, 0, chunks);
    if (guards.AtLeast(largest.count * smallest.total, smallest.count * largest.total)) continue;
    smallest = largest;
    best = {axis, shape[axis], chunks};
  }
  return best;
}

bool FollowsProduct(const Graph& graph, const RegionFinder& finder, const Node& node) {
  if (node.op != "AllReduce" && node.op != "AllGather") return false;
  std::optional<int> producer = finder.Producer(node.inputs[0]);
  // A float16 term is summed in float32.
  if (producer && node.op == "AllReduce" && graph.nodes[*producer].op == "Cast") {
    producer = finder.Producer(graph.nodes[*producer].inputs[0]);
  }
  if (!producer) return false;
  // A rank with no share of a product expands a zero in its place, and must chunk as the others do.
  const Node& product = graph.nodes[*producer];
  return product.op == "MatMul" || product.op == "Expand" ||
         (HasTrait(product, Schema::kQuantized) && !HasTrait(product, Schema::kConv));
}

absl::Status WriteChunks(NodeWriter& writer, const RegionFinder& finder, int last,
                         const Chunking& chunking, Guards& guards) {
  const Graph& graph = writer.graph();
  const auto& [axis, extent, chunks] = chunking;
  // The coarser the units, the more reshapes let them through.
  const Dim units = extent.is_number() && extent.number() % chunks == 0 ? chunks : extent;
  const Sharding cut{axis, {extent}};
  const ShardedRegion region = finder.Grow(last, {{cut}, {cut}}, units).value();
  std::vector<ValueId> results(chunks);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Units dealt = Units::Deal(guards.Abbreviate(units), chunk, chunks);
    ShardWriter shard(writer,
                      {guards.Abbreviate(dealt.first), guards.Abbreviate(dealt.count), units},
                      ShardWriter::kView, absl::StrCat("/chunk", chunk));
    for (const auto& [index, passage] : region.passages) {
      BRAID_ASSIGN_OR_RETURN(results[chunk], shard.Write(graph.nodes[index], passage));
    }
  }
  const Node& collective = graph.nodes[last];
  writer.Op(collective.name, "Concat", std::move(results), {{"axis", int64_t{axis}}});
  writer.Replaces(collective.outputs[0]);
  return absl::OkStatus();
}

}  // namespace

absl::Status ChunkCollectives(Graph& graph, ShapeProgram& shapes) {
  const RegionFinder finder(graph);
  NodeWriter writer(graph, &shapes);
  bool changed = false;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const std::optional<Chunking> chunking =
        FollowsProduct(graph, finder, node) ? Choose(graph, node, shapes.guards()) : std::nullopt;
    if (chunking) {
      BRAID_RETURN_IF_ERROR(WriteChunks(writer, finder, index, *chunking, shapes.guards()));
      changed = true;
    } else {
      writer.Add(node);
    }
  }
  return changed ? writer.Finish() : absl::OkStatus();
}

}  // namespace braid::engine
