#ifndef BRAID_ENGINE_PASSES_FUSE_SEPARABLE_CONVS_H_
#define BRAID_ENGINE_PASSES_FUSE_SEPARABLE_CONVS_H_

#include "engine/passes/target.h"

namespace braid::engine {

// Makes a FusedSeparableConv of a depthwise convolution and its 1x1 neighbours, which have taken in
// their epilogues. The graph must have no dead node.
void FuseSeparableConvs(Graph& graph, const Target& target);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_FUSE_SEPARABLE_CONVS_H_
