#ifndef BRAID_ENGINE_OPS_CHAIN_ATTRIBUTES_H_
#define BRAID_ENGINE_OPS_CHAIN_ATTRIBUTES_H_

#include <vector>

#include "engine/ops/pointwise_chain.h"
#include "engine/ops/schema.h"

namespace braid::engine {

// Of a node that may end with a chain.
inline constexpr int kMaxEpilogueInputs = kFirstEpilogueInput + kMaxChainInputs - 1;

// Adds the attributes that EncodeChain gives.
std::vector<AttributeSpec> WithChain(std::vector<AttributeSpec> others,
                                     AttributeSpec::Presence presence = AttributeSpec::kOptional);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_CHAIN_ATTRIBUTES_H_
