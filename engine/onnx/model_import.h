#ifndef BRAID_ENGINE_ONNX_MODEL_IMPORT_H_
#define BRAID_ENGINE_ONNX_MODEL_IMPORT_H_

#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/onnx/source.h"
#include "engine/ops/custom.h"

namespace braid::engine::importer {

// The model's graph in the latest opset. Its operators are all supported, but it is neither sorted
// nor inferred.
absl::StatusOr<Graph> ImportModel(Source& source, const CustomOperators& operators);

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_MODEL_IMPORT_H_
