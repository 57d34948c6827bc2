// A language model often multiplies by the table that it looks its tokens up in. Exporters write
// the table twice, or transpose it, so the two are compared by their elements.

#include <algorithm>
#include <bit>
#include <cstddef>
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

// The same for 8-bit integers.
bool HasByteColumnsOf(const Tensor& table, const Tensor& weights) {
  const std::span<const int64_t> shape = table.shape();
  if (shape.size() != 2 || table.dtype() != weights.dtype() ||
      !std::ranges::equal(weights.shape(), Shape{shape[1], shape[0]})) {
    return false;
  }
  const auto rows = HoldElements(table);
  const auto columns = HoldElements(weights);
  return rows.ok() && columns.ok() &&
         AreTransposed(reinterpret_cast<const uint8_t*>(rows->get()),
                       reinterpret_cast<const uint8_t*>(columns->get()), shape[0], shape[1]);
}

// The bits in which each byte of the table differs from the blocks', if they are the same for all.
// Signed integers have had their sign bits flipped for the matmul.
std::optional<uint8_t> FlipBetween(const Tensor& table, const Tensor& blocks) {
  const bool is_bytes = blocks.dtype() == kUInt8;
  if ((table.dtype() != blocks.dtype() && !(is_bytes && table.dtype() == kInt8)) ||
      table.bytes() != blocks.bytes() || table.shape()[0] != blocks.shape()[0]) {
    return std::nullopt;
  }
  const auto first = HoldElements(table);
  const auto second = HoldElements(blocks);
  if (!first.ok() || !second.ok()) return std::nullopt;
  const std::byte flip = is_bytes ? *first->get() ^ *second->get() : std::byte{0};
  const bool holds = flip == std::byte{0}
                         ? std::memcmp(first->get(), second->get(), table.bytes()) == 0
                         : std::equal(first->get(), first->get() + table.bytes(), second->get(),
                                      [=](std::byte a, std::byte b) { return (a ^ b) == flip; });
  return holds ? std::optional(std::to_integer<uint8_t>(flip)) : std::nullopt;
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
    if (!HasTrait(node, Schema::kMatMul | Schema::kQuantized) || HasTrait(node, Schema::kConv))
      continue;
    if (OperandIndex(node, "scales") < 0) {
      add(OperandOf(node, "b"), 1);
      continue;
    }
    add(OperandOf(node, "b"), 0);
    add(OperandOf(node, "scales"), 0);
  }
  return found;
}

// Nothing if the weights have other elements than the table.
std::vector<Node> GatherFrom(Graph& graph, const Node& gather, const TiedConstant& weights) {
  const Tensor table = graph.facts(gather.inputs[0]).constant;
  const Tensor held = graph.facts(weights.id).constant;
  const std::optional<uint8_t> flip =
      weights.column_axis == 0 ? FlipBetween(table, held) : std::nullopt;
  const auto has_columns = DTypeBits(held.dtype()) == 8 ? HasByteColumnsOf : HasColumnsOf;
  if (weights.column_axis == 0 ? !flip : !has_columns(table, held)) return {};

  Decomposer out(graph, gather);
  const Term ids(out, 1);
  Term picked = Term(out, weights.id, held.dtype())
                    .Op("Gather", {ids}, {{"axis", weights.column_axis}, {"tied", 1}});
  if (flip) {
    if (*flip != 0) picked = picked.Op("BitwiseXor", {*flip});
    Return(picked.Reshape({ids.Extents(), Term(out, 0).Extents(1)}), 0);
  } else {
    std::vector<int64_t> depth_last(out.rank(1).value() + 1);
    std::iota(depth_last.begin(), depth_last.end() - 1, 1);
    Return(picked.Transpose(depth_last), 0);
  }
  return std::move(out).Finish();
}

}  // namespace

absl::Status TieEmbeddings(Graph& graph) {
  BRAID_RETURN_IF_ERROR(RewriteBodies(graph, TieEmbeddings));
  const std::vector<TiedConstant> candidates = FindWeights(graph);
  const bool has_tied = SpliceNodes(graph, [&](const Node& node) {
    std::vector<Node> parts;
    if (node.op != "Gather" || node.Int("axis") != 0 || !graph.facts(node.inputs[1]).shape ||
        !graph.IsConstant(node.inputs[0]) || graph.facts(node.inputs[0]).constant.size() == 0) {
      return parts;
    }
    for (size_t i = 0; parts.empty() && i < candidates.size(); ++i) {
      parts = GatherFrom(graph, node, candidates[i]);
    }
    return parts;
  });
  if (!has_tied) return absl::OkStatus();
  BRAID_RETURN_IF_ERROR(InferGraph(graph));
  RemoveDead(graph);
  return absl::OkStatus();
}

}  // namespace braid::engine
