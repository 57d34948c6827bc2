#include "engine/training/shards.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace braid::engine {

Sharder::Sharder(const Graph& model) {
  const auto rows_of = [&](ValueId id) {
    const std::optional<Dims>& shape = model.facts(id).shape;
    return shape && !shape->empty() ? std::optional(shape->front()) : std::nullopt;
  };
  std::optional<Dim> batch;
  for (ValueId id : model.inputs) {
    if (const auto rows = rows_of(id);
        rows && (!batch || (batch->is_number() && !rows->is_number())))
      batch = rows;
  }
  is_fixed_ = !batch || batch->is_number();
  for (ValueId id : model.inputs) {
    if (const auto rows = rows_of(id); rows && (rows == batch || rows->HasUnknown())) {
      batched_.push_back(model.values[id].name);
    }
  }
}

Shard Sharder::Whole(const TensorMap& inputs) const {
  // Binding says what is wrong with an input that has no rows.
  const Tensor first = batched_.empty() ? Tensor() : inputs[batched_[0]];
  return {inputs, first.has_value() && !first.shape().empty() ? first.shape()[0] : 1};
}

absl::StatusOr<Shard> Sharder::Cut(const TensorMap& batch, Share share) const {
  Shard shard = Whole(batch);
  const int64_t rows = shard.rows;
  if (rows == 0) return Invalid("the batch is empty");
  if (share.ranks == 1) return shard;
  if (is_fixed_) {
    return Invalid(
        "no input of the graph has a symbolic first axis, so a batch cannot be divided "
        "among ranks: name that axis, or give each rank its own inputs with StepEach");
  }
  const auto start = [&](int64_t rank) {
    return rank * (rows / share.ranks) + std::min(rank, rows % share.ranks);
  };
  shard.rows = start(share.rank + 1) - start(share.rank);
  const int64_t begin = shard.rows > 0 ? start(share.rank) : 0;
  for (const std::string& name : batched_) {
    const Tensor whole = batch[name];
    if (!whole.has_value() || whole.shape().empty()) continue;
    if (whole.shape()[0] != rows) {
      return Invalid("input \"", name, "\" has ", whole.shape()[0], " rows, but input \"",
                     batched_[0], "\" has ", rows);
    }
    BRAID_ASSIGN_OR_RETURN(
        Tensor part, FromPublic(whole.Slice(0, begin, begin + std::max<int64_t>(shard.rows, 1))));
    shard.inputs.Set(name, std::move(part));
  }
  return shard;
}

}  // namespace braid::engine
