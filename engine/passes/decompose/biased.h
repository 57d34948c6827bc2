#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_BIASED_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_BIASED_H_

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// The term plus an input of the node, unless that is omitted.
inline Term Biased(const Term& x, int bias) {
  return x.decomposer().node().HasInput(bias) ? x + Term(x.decomposer(), bias).As(x.dtype()) : x;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_BIASED_H_
