#ifndef BRAID_ENGINE_TRAINING_SHARDS_H_
#define BRAID_ENGINE_TRAINING_SHARDS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "engine/core/collective.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// One rank's inputs, and how many of their rows count.
struct Shard {
  TensorMap inputs;
  int64_t rows = 0;
};

// Divides batches among ranks. The batch is the first symbolic first axis among a model's inputs.
// Every input that gives its first axis that name, or none, has it.
class Sharder {
 public:
  // `model` has been inferred.
  explicit Sharder(const Graph& model);

  const std::vector<std::string>& batched_inputs() const { return batched_; }

  // For inputs that are a shard already.
  Shard Whole(const TensorMap& inputs) const;
  // A rank that is left without a row gets the batch's first, which does not count.
  absl::StatusOr<Shard> Cut(const TensorMap& batch, Share share) const;

 private:
  std::vector<std::string> batched_;
  bool is_fixed_ = true;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_SHARDS_H_
