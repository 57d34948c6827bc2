#include "engine/passes/rewrite/folding_budget.h"

#include <algorithm>
#include <vector>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// Folding a node may give this much more than the node reads. Beyond that, runs compute it.
constexpr int64_t kMaxNodeGrowth = int64_t{64} << 20;
// All the results may take this much, and this multiple of the graph's own constants. An 8-bit
// weight that is widened, shifted, scaled and transposed takes 16.
constexpr int64_t kFoldedBytes = int64_t{256} << 20;
constexpr int64_t kFoldedBytesPerByte = 32;
// Likewise for arithmetic. Merging an adapter of rank 512 into a float32 weight takes 256.
constexpr double kFoldedWork = 0x1p30;
constexpr double kFoldedWorkPerByte = 256;
// Nodes within both of these may be on shapes, and cost no more than their inference does.
constexpr int64_t kFreeBytes = kMaxFollowedElements * sizeof(int64_t);
constexpr double kFreeWork = 0x1p14;

int64_t ConstantBytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Value& value : graph.values) bytes += value.facts.constant.bytes();
  for (const Node& node : graph.nodes) {
    for (const auto& body : node.bodies) bytes += ConstantBytes(*body);
  }
  return bytes;
}

int64_t TotalBytes(const Graph& graph, const std::vector<ValueId>& ids) {
  int64_t bytes = 0;
  for (ValueId id : ids) {
    if (id == kNoValue) continue;
    bytes += ElementCount(ConcreteShape(graph, id)) * DTypeSize(graph.facts(id).dtype);
  }
  return bytes;
}

// In arithmetic operations. Reading four bytes counts as one, unless the node picks few of them.
double WorkOf(const Graph& graph, const Node& node) {
  const Schema& schema = SchemaOf(node);
  double work = node.HasOutput(0) ? ElementCount(ConcreteShape(graph, node.outputs[0])) : 0;
  if (schema.flops_per_element != nullptr) work *= schema.flops_per_element(graph, node);
  if (schema.kind != Schema::kKernel || schema.picks_elements) return work;
  return std::max(work, static_cast<double>(TotalBytes(graph, node.inputs)) / 4);
}

}  // namespace

FoldingBudget::FoldingBudget(const Graph& graph) {
  const int64_t own = ConstantBytes(graph);
  bytes_ = table_bytes_ = kFoldedBytes + kFoldedBytesPerByte * own;
  work_ = kFoldedWork + kFoldedWorkPerByte * static_cast<double>(own);
}

bool FoldingBudget::TryToTake(const Graph& graph, const Node& node) {
  const int64_t given = TotalBytes(graph, node.outputs);
  const double done = WorkOf(graph, node);
  const int64_t bytes = given > kFreeBytes ? given : 0;
  const double work = done > kFreeWork ? done : 0;
  if (bytes > bytes_ || work > work_) return false;
  bytes_ -= bytes;
  work_ -= work;
  return true;
}

bool FoldingBudget::TakeIfCheap(const Graph& graph, const Node& node) {
  return TotalBytes(graph, node.outputs) <= TotalBytes(graph, node.inputs) + kMaxNodeGrowth &&
         TryToTake(graph, node);
}

absl::Status FoldingBudget::Take(const Graph& graph, const Node& node) {
  if (TryToTake(graph, node)) return absl::OkStatus();
  return Unsupported(node.Label(), ": the plan depends on its result, which takes ",
                     TotalBytes(graph, node.outputs), " bytes and ", WorkOf(graph, node),
                     " operations and so passes the limit on constant folding");
}

absl::Status FoldingBudget::TakeTable(int64_t bytes) {
  table_bytes_ -= bytes;
  if (table_bytes_ >= 0) return absl::OkStatus();
  return Unsupported("the tables of the model's operators pass the limit of ", kFoldedBytes >> 20,
                     " MiB plus ", kFoldedBytesPerByte, " times its constants");
}

}  // namespace braid::engine
