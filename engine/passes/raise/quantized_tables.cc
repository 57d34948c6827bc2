#include "engine/passes/raise/quantized_tables.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/packed_bits.h"
#include "engine/passes/decompose/quantization.h"
#include "engine/passes/decompose/quantized_tables.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/splicer.h"

namespace braid::engine {
namespace {

constexpr std::string_view kGatherBlocksOp = "com.microsoft.GatherBlockQuantized";

// Each run along the last axis takes whole bytes.
Tensor PackedRows(const Tensor& table) {
  Shape shape = ToShape(table.shape());
  const int64_t columns = shape.back();
  const int64_t row_bytes = shape.back() = PackedBytes(table.dtype(), columns);
  return DeferTensor(kUInt8, shape, [=](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(table));
    for (int64_t row = 0; row * columns < table.size(); ++row) {
      PackSubBytes(table.dtype(), std::span(elements.get() + row * columns, columns),
                   target + row * row_bytes);
    }
    return absl::OkStatus();
  });
}

class TableRewriter {
 public:
  explicit TableRewriter(Graph& graph) : graph_(graph), index_(graph) {}

  // The nodes that take its place, if any do.
  std::vector<Node> Rewrite(const Node& node) {
    if (node.op == kGatherBlocksOp && IsLookup(node) &&
        CanPack(node.inputs[0], node.Int("gather_axis"))) {
      return Write(node, TableLookup::Of(Decomposer(graph_, node)));
    }
    if (node.op != "Gather" || PicksTaps(node)) return {};
    const Node* dequantize = index_.Producer(node.inputs[0], "DequantizeLinear");
    if (dequantize == nullptr) return {};
    Node lookup = node;
    lookup.inputs = dequantize->inputs;
    lookup.inputs.insert(lookup.inputs.begin() + TableLookup::kIds, node.inputs[1]);
    const Decomposer parameters(graph_, *dequantize);
    if (!IsLookup(lookup) || !KnowsSizes(parameters, {1, 2})) return {};

    const int64_t axis = node.Int("axis");
    if (IsSingle(parameters, 1) == false) {
      return Write(lookup, {axis, dequantize->Int("axis"), dequantize->Int("block_size")});
    }
    if (CanPack(lookup.inputs[0], axis) || dequantize->Int("block_size") != 0) {
      return Write(lookup, {axis});
    }
    // Later rewrites know what to do with a DequantizeLinear that has one scale.
    Decomposer out(graph_, node);
    std::vector<ValueId> inputs = dequantize->inputs;
    inputs[0] = out.Op("Gather", {inputs[0], node.inputs[1]}, node.attributes);
    out.Return(out.Op(dequantize->op, std::move(inputs), dequantize->attributes));
    return std::move(out).Finish();
  }

 private:
  // As a ConvTranspose's decomposition does. A lookup of constants would be folded into floats.
  bool PicksTaps(const Node& gather) const {
    return graph_.IsConstant(gather.inputs[1]) && gather.Int("axis") >= 2;
  }

  bool IsLookup(const Node& node) const {
    return graph_.IsConstant(node.inputs[TableLookup::kTable]) &&
           std::ranges::all_of(node.inputs, [&](ValueId id) {
             return id == kNoValue || graph_.facts(id).shape.has_value();
           });
  }

  // Ids must pick whole bytes.
  bool CanPack(ValueId id, int64_t gather_axis) const {
    const Tensor& table = graph_.facts(id).constant;
    return DTypeBits(table.dtype()) <= 4 && gather_axis + 1 < std::ssize(table.shape());
  }

  std::vector<Node> Write(Node node, TableLookup lookup) {
    ValueId& id = node.inputs[TableLookup::kTable];
    if (CanPack(id, lookup.gather_axis)) {
      const Tensor table = graph_.facts(id).constant;
      lookup.packed = table.dtype();
      const int64_t columns = table.shape().back();
      if (columns * DTypeBits(table.dtype()) % 8 != 0) lookup.columns = columns;
      const auto [entry, is_new] = packed_.try_emplace(id, kNoValue);
      if (is_new) {
        entry->second = graph_.AddConstant(graph_.values[id].name + "/packed", PackedRows(table));
      }
      id = entry->second;
    }
    Decomposer out(graph_, node);
    Return(lookup.Write(out), 0);
    return std::move(out).Finish();
  }

  Graph& graph_;
  const GraphIndex index_;
  std::map<ValueId, ValueId> packed_;  // All the lookups in a table share one copy.
};

}  // namespace

bool ReadsQuantizedTable(const Graph& graph, const Node& node) {
  return (node.op == "DequantizeLinear" || node.op == kGatherBlocksOp) &&
         graph.facts(node.inputs[0]).constant.shape().size() >= 2;
}

bool GatherBeforeDequantizing(Graph& graph) {
  TableRewriter rewriter(graph);
  return SpliceNodes(graph, std::bind_front(&TableRewriter::Rewrite, &rewriter));
}

}  // namespace braid::engine
