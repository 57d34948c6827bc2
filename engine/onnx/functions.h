#ifndef BRAID_ENGINE_ONNX_FUNCTIONS_H_
#define BRAID_ENGINE_ONNX_FUNCTIONS_H_

#include "engine/core/status.h"

namespace onnx {
class GraphProto;
class ModelProto;
}  // namespace onnx

namespace braid::engine::importer {

// Replaces each call to one of the model's functions by the function's nodes, named `CALL/NODE`.
// It does not look into subgraphs. Unlike ONNX's inliner, it bounds what a small file can grow to.
absl::Status InlineFunctions(const onnx::ModelProto& model, int64_t model_bytes,
                             onnx::GraphProto& graph);

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_FUNCTIONS_H_
