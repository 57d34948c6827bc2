#ifndef BRAID_ENGINE_TRAINING_INFERENCE_FORM_H_
#define BRAID_ENGINE_TRAINING_INFERENCE_FORM_H_

#include <span>
#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// Turns off dropout, and has batch normalization use the running statistics that are among its
// weights. Unless `outputs` is empty, it keeps only those, and the nodes, inputs and weights that
// they need. It renumbers no value.
absl::Status MakeInferenceForm(Graph& graph, std::vector<ValueId>& weights,
                               std::span<const std::string> outputs);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_INFERENCE_FORM_H_
