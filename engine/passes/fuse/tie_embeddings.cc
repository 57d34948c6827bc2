// A language model often multiplies by the table that it looks its tokens up in. Exporters write
// the table twice, or transpose it, so the two are compared by their elements.

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/visit_type.h"
#include "engine/ops/infer.h"
#include "engine/ops/schema.h"
#include "engine/passes/decompose/term.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/splicer.h"
#include "engine/passes/simplify/control_flow.h"

namespace braid::engine {
namespace {

// A smaller table is not worth reading twice to compare it.
constexpr int64_t kLeastTiedBytes = int64_t{256} << 10;

template <class T, class W>
bool AreTransposed(const T* table, const W* weights, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = 16;
  const auto bits = [](auto x) { return std::bit_cast<uint32_t>(static_cast<float>(Widened(x))); };
  for (int64_t top = 0; top < rows; top += kSide) {
    uint32_t difference = 0;
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = top; row < std::min(top + kSide, rows); ++row) {
        difference |= bits(table[row * columns + column]) ^ bits(weights[column * rows + row]);
      }
    }
    if (difference != 0) return false;
  }
  return true;
}

// Whether each row of the table is a column of the weights, which may have been widened.
bool HasColumnsOf(const Tensor& table, const Tensor& weights) {
  const std::span<const int64_t> shape = table.shape();
  if (shape.size() != 2 || !IsFloat(table.dtype()) || table.dtype() == kFloat64 ||
      StoredType(weights) != StoredType(table) ||
      !std::ranges::equal(weights.shape(), Shape{shape[1], shape[0]})) {
    return false;
  }
  const auto rows = HoldElements(table);
  const auto columns = HoldElements(weights);
  return rows.ok() && columns.ok() &&
         VisitFloatType(table.dtype(), [&]<class T>(std::type_identity<T>) {
           const auto as = [&]<class W>(std::type_identity<W>) {
             return AreTransposed(reinterpret_cast<const T*>(rows->get()),
                                  reinterpret_cast<const W*>(columns->get()), shape[0], shape[1]);
           };
           return weights.dtype() == kFloat32
                      ? as(std::type_identity<float>())
                      : table.dtype() == weights.dtype() && as(std::type_identity<T>());
         });
}

bool HasRowsOf(const Tensor& table, const Tensor& blocks) {
  if (table.dtype() != blocks.dtype() || table.bytes() != blocks.bytes() ||
      table.shape()[0] != blocks.shape()[0]) {
    return false;
  }
  const auto first = HoldElements(table);
  const auto second = HoldElements(blocks);
  return first.ok() && second.ok() && std::memcmp(first->get(), second->get(), table.bytes()) == 0;
}

struct TiedConstant {
  ValueId id = kNoValue;
  int64_t column_axis = 0;
};

std::vector<TiedConstant> FindWeights(const Graph& graph) {
  std::vector<TiedConstant> found;
  const auto add = [&](ValueId id, int64_t axis) {
    if (id != kNoValue && graph.facts(id).constant.bytes() >= kLeastTiedBytes)
      found.push_back({id, axis});
  };
  for (const Node& node : graph.nodes) {
    if (HasTrait(node, Schema::kMatMul)) add(OperandOf(node, "b"), 1);
    if (!HasTrait(node, Schema::kQuantized) || OperandIndex(node, "scales") < 0) continue;
    add(OperandOf(node, "b"), 0);
    add(OperandOf(node, "scales"), 0);
  }
  return found;
}

std::vector<Node> GatherFrom(Graph& graph, const Node& gather, const TiedConstant& weights) {
  Decomposer out(graph, gather);
  const Term ids(out, 1);
  const int64_t rank = out.rank(1).value();
  const Term picked = Term(out, weights.id, graph.facts(weights.id).dtype)
                          .Op("Gather", {ids}, {{"axis", weights.column_axis}, {"tied", 1}});
  std::vector<int64_t> depth_last(rank + 1);
  std::iota(depth_last.begin(), depth_last.end() - 1, 1);
  Return(weights.column_axis == 0 ? picked.Reshape({ids.Extents(), Term(out, 0).Extents(1)})
                                  : picked.Transpose(depth_last),
         0);
  return std::move(out).Finish();
}

}  // namespace

absl::Status TieEmbeddings(Graph& graph) {
  BRAID_RETURN_IF_ERROR(RewriteBodies(graph, TieEmbeddings));
  const std::vector<TiedConstant> candidates = FindWeights(graph);
  bool has_tied = false;
  Splicer splicer(graph);
  splicer.Run([&](const Node& node) {
    if (node.op != "Gather" || node.Int("axis") != 0 || !graph.facts(node.inputs[1]).shape) return;
    const Tensor table = graph.facts(node.inputs[0]).constant;
    if (!table.has_value() || table.size() == 0) return;
    const auto tied = std::ranges::find_if(candidates, [&](const TiedConstant& candidate) {
      return (candidate.column_axis == 1 ? HasColumnsOf : HasRowsOf)(
          table, graph.facts(candidate.id).constant);
    });
    if (tied == candidates.end()) return;
    for (Node& part : GatherFrom(graph, node, *tied)) splicer.Keep(std::move(part));
    has_tied = true;
  });
  if (!has_tied) return absl::OkStatus();
  BRAID_RETURN_IF_ERROR(InferGraph(graph));
  RemoveDead(graph);
  return absl::OkStatus();
}

}  // namespace braid::engine
