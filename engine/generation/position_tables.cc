#include "engine/generation/position_tables.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <unordered_map>
#include <utility>

#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/generation/probe.h"

namespace braid::engine {
namespace {

using Table = PositionTables::Table;

// Folded and computed, the same formula may round differently.
bool AreNear(const Tensor& a, const Tensor& b) {
  const double tolerance = a.dtype() == kFloat32 || a.dtype() == kFloat64 ? 1e-5
                           : IsFloat(a.dtype())                           ? 1e-2
                                                                          : 0;
  return std::ranges::equal(a.shape(), b.shape()) &&
         std::ranges::equal(ReadReals(a), ReadReals(b), [&](double x, double y) {
           return x == y || std::abs(x - y) <= tolerance * (1 + std::abs(y));
         });
}

absl::Status DependsOnOthers() {
  return Unsupported("it depends on more than each token's own position");
}

absl::StatusOr<std::optional<int64_t>> FindPositionAxis(const Probe& probe) {
  BRAID_ASSIGN_OR_RETURN(const Tensor few, probe.Run({0, 2}));
  BRAID_ASSIGN_OR_RETURN(const Tensor more, probe.Run({4, 3}));
  std::optional<int64_t> found;
  if (few.shape().size() != more.shape().size()) return DependsOnOthers();
  for (int64_t axis = 0; axis < std::ssize(few.shape()); ++axis) {
    if (few.shape()[axis] == more.shape()[axis]) continue;
    if (found || few.shape()[axis] != 2 || more.shape()[axis] != 3) return DependsOnOthers();
    found = axis;
  }
  return found;
}

// One long prompt gives it, and shorter runs must agree.
absl::StatusOr<Table> Tabulate(const Probe& probe, std::optional<int64_t> axis, int64_t context) {
  BRAID_ASSIGN_OR_RETURN(const Tensor table, probe.Run({0, context}));
  for (const Lengths lengths :
       {Lengths{0, 3}, Lengths{3, 2}, Lengths{context / 2, 1}, Lengths{context - 1, 1}}) {
    BRAID_ASSIGN_OR_RETURN(const Tensor own, probe.Run(lengths));
    Tensor rows = table;
    if (axis) {
      BRAID_ASSIGN_OR_RETURN(rows, FromPublic(table.Slice(static_cast<int>(*axis), lengths.past,
                                                          lengths.past + lengths.count)));
      BRAID_ASSIGN_OR_RETURN(rows, CloneTensor(rows));
    }
    if (!AreNear(own, rows)) return DependsOnOthers();
  }
  return Table{table, axis};
}

// Shortens the context to the longest that has a table.
absl::StatusOr<Table> LongestTable(const Probe& probe, int64_t& context) {
  BRAID_ASSIGN_OR_RETURN(const std::optional<int64_t> axis, FindPositionAxis(probe));
  if (absl::StatusOr<Table> whole = Tabulate(probe, axis, context);
      whole.ok() || absl::IsResourceExhausted(whole.status()))
    return whole;
  BRAID_ASSIGN_OR_RETURN(Table best, Tabulate(probe, axis, kShortestContext));
  for (int64_t too_long = std::exchange(context, kShortestContext); too_long - context > 1;) {
    const int64_t middle = context + (too_long - context) / 2;
    if (absl::StatusOr<Table> table = Tabulate(probe, axis, middle); table.ok()) {
      best = *std::move(table);
      context = middle;
    } else {
      too_long = middle;
    }
  }
  return best;
}

}  // namespace

absl::StatusOr<PositionTables> PositionTables::Compute(const Decoder& decoder,
                                                       std::span<const Backend> backends,
                                                       std::span<const ValueId> values,
                                                       int64_t context) {
  PositionTables all{.context = context};
  std::unordered_map<std::string, size_t> by_key;
  for (const ValueId id : values) {
    if (all.table_of.contains(id)) continue;
    const Probe probe(decoder, backends, id);
    const auto [known, is_new] = by_key.try_emplace(probe.Key(), all.tables.size());
    all.table_of[id] = known->second;
    if (!is_new) continue;
    absl::StatusOr<Table> table = LongestTable(probe, all.context);
    if (!table.ok()) {
      return Annotate(absl::StrCat("did not recognize \"", decoder.graph.values[id].name,
                                   "\" as a function of the position"),
                      table.status());
    }
    all.tables.push_back(*std::move(table));
  }
  return all;
}

}  // namespace braid::engine
