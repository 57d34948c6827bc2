#ifndef BRAID_ENGINE_ONNX_OPSETS_H_
#define BRAID_ENGINE_ONNX_OPSETS_H_

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine::importer {

inline constexpr int kLatestOpset = 29;

// Rewrites a graph saved in `opset` so that it means the same in the latest one. Its operators must
// be supported, but it need not be sorted or valid. Values with distinct names still have them
// after.
absl::Status UpgradeToLatestOpset(int opset, Graph& graph);

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_OPSETS_H_
