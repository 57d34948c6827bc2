#ifndef BRAID_ENGINE_ONNX_MODEL_EXPORT_H_
#define BRAID_ENGINE_ONNX_MODEL_EXPORT_H_

#include <span>
#include <string>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// The serialized ONNX model of a sorted graph. `weights` become its initializers, and its other
// constants become nodes, so loading it gives the same weights.
absl::StatusOr<std::string> ExportModel(Graph graph, std::span<const ValueId> weights);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_ONNX_MODEL_EXPORT_H_
