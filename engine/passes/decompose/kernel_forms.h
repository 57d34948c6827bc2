// Some operators have a kernel on every back end, but also forms that no kernel takes.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_KERNEL_FORMS_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_KERNEL_FORMS_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Whether an inferred node is of such a form, and so must be decomposed before it is folded or run.
// `dtype` is the type of its first output.
bool LacksKernel(const Node& node, DType dtype);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_KERNEL_FORMS_H_
