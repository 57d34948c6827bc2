#ifndef BRAID_ENGINE_ONNX_MODEL_IMPORT_H_
#define BRAID_ENGINE_ONNX_MODEL_IMPORT_H_

#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"
#include "engine/onnx/source.h"
#include "engine/ops/custom.h"

namespace braid::engine::importer {

struct ImportedModel {
  // In the latest opset. Its operators are all supported, but it is neither sorted nor inferred.
  Graph graph;
  std::vector<ValueId> weights;  // The floating-point initializers.
};

absl::StatusOr<ImportedModel> ImportModel(Source& source, const CustomOperators& operators);

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_MODEL_IMPORT_H_
