#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/ops/schema.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/partition/portion.h"
#include "engine/passes/partition/region.h"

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
  int64_t extent = 0;
  int64_t chunks = 0;
};

// Ranks have different shares of a product, so only the collective's result may decide this.
std::optional<Chunking> Choose(const Graph& graph, const Node& collective) {
  const Shape shape = ConcreteShape(graph, collective.outputs[0]);
  const int last = static_cast<int>(shape.size()) - 1;
  const int64_t count = ElementCount(shape);
  if (last < 1 || count == 0) return std::nullopt;
  if (collective.op == "AllGather" && collective.Int("axis") != last) return std::nullopt;
  const int64_t bytes = count * DTypeSize(graph.facts(collective.outputs[0]).dtype);
  const int64_t most = std::min(count / shape[last] / kMinChunkRows, bytes / kMinChunkBytes);
  const int64_t wanted =
      most >= 2 * kMaxChunks * kAmple ? 2 * kMaxChunks : std::min(most, kMaxChunks);
  if (wanted < 2) return std::nullopt;
  // The axis that makes the largest chunk smallest. The outermost wins a tie: its chunks are dense.
  std::optional<Chunking> best;
  int64_t smallest = count;
  for (int axis = 0; axis < last; ++axis) {
    const int64_t chunks = std::min(wanted, shape[axis]);
    const int64_t largest = Units::Deal(shape[axis], 0, chunks).Of(count);
    if (largest >= smallest) continue;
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
  const std::string& op = graph.nodes[*producer].op;
  return op == "MatMul" || op == "FusedMatMul" || op == "Expand";
}

absl::Status WriteChunks(NodeWriter& writer, const RegionFinder& finder, int last,
                         const Chunking& chunking) {
  const Graph& graph = writer.graph();
  const auto [axis, extent, chunks] = chunking;
  // The coarser the units, the more reshapes let them through.
  const int64_t units = extent % chunks == 0 ? chunks : extent;
  const Cut cut{axis, {extent}};
  const ShardedRegion region = finder.Grow(last, {{cut}, {cut}}, units, units).value();
  std::vector<ValueId> results(chunks);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    Portion portion(writer, Units::Deal(units, chunk, chunks), Portion::kView,
                    absl::StrCat("/chunk", chunk));
    for (const auto& [index, passage] : region.passages) {
      BRAID_ASSIGN_OR_RETURN(results[chunk], portion.Write(graph.nodes[index], passage));
    }
  }
  const Node& collective = graph.nodes[last];
  writer.Op(collective.name, "Concat", std::move(results), {{"axis", int64_t{axis}}});
  writer.Replaces(collective.outputs[0]);
  return absl::OkStatus();
}

}  // namespace

absl::Status ChunkCollectives(Graph& graph) {
  const RegionFinder finder(graph);
  NodeWriter writer(graph);
  bool changed = false;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const std::optional<Chunking> chunking =
        FollowsProduct(graph, finder, node) ? Choose(graph, node) : std::nullopt;
    if (chunking) {
      BRAID_RETURN_IF_ERROR(WriteChunks(writer, finder, index, *chunking));
      changed = true;
    } else {
      writer.Add(node);
    }
  }
  return changed ? writer.Finish() : absl::OkStatus();
}

}  // namespace braid::engine
