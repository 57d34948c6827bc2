// The checkpoint file. docs/guide/training.md gives its format.

#ifndef BRAID_ENGINE_TRAINING_CHECKPOINT_H_
#define BRAID_ENGINE_TRAINING_CHECKPOINT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "braid/tensor.h"
#include "engine/core/status.h"

namespace braid::engine {

struct Progress {
  int64_t steps = 0;
  int64_t updates = 0;  // The steps that were not skipped.
  double learning_rate = 0;
};

struct Checkpoint {
  std::string optimizer;
  Progress progress;
  TensorMap tensors;  // Row-major, on the host.
};

absl::StatusOr<Checkpoint> ParseCheckpoint(std::string_view bytes);

// Their errors name the path.
absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& path);
absl::Status WriteCheckpoint(const std::string& path, const Checkpoint& checkpoint);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_CHECKPOINT_H_
