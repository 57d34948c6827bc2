// The ONNX library that Braid links checks models up to opset 27. This knows what came later.

#ifndef BRAID_ENGINE_ONNX_NEWEST_FORMS_H_
#define BRAID_ENGINE_ONNX_NEWEST_FORMS_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Whether the node has an operator, attribute or operand that only opset 28 or 29 allows. `facts`
// is an inferred graph with the node's values.
bool NeedsNewestOpset(const Graph& facts, const Node& node);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_ONNX_NEWEST_FORMS_H_
