// The property: whatever is hidden of a graph's inputs, all that inference still says of its values
// is true of a run. The values inside bodies are not seen; those that leave them are.

#ifndef BRAID_TESTS_INFERENCE_PROPERTY_H_
#define BRAID_TESTS_INFERENCE_PROPERTY_H_

#include <cstdint>
#include <filesystem>
#include <vector>

#include "braid/graph.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::test {

// The tensor that a run on the CPU gives each input and each node's output, by ValueId.
using Truth = std::vector<Tensor>;
absl::StatusOr<Truth> Observe(const engine::Graph& source, const TensorMap& inputs);

// Fails unless one choice of numbers for the variables makes every type, rank, extent and followed
// element true. Otherwise counts the extents that were expressions, and were evaluated.
absl::StatusOr<int64_t> Agrees(const engine::Graph& inferred, const Truth& truth);

// Hides dimensions in several ways, drawn from the seed. Sums the counts of Agrees.
absl::StatusOr<int64_t> CheckInference(const Graph& graph, const TensorMap& inputs, uint64_t seed);

// For each data set of a folder in the layout of ONNX's tests. The folder's name is the seed.
absl::StatusOr<int64_t> CheckInference(const std::filesystem::path& folder);

}  // namespace braid::test

#endif  // BRAID_TESTS_INFERENCE_PROPERTY_H_
