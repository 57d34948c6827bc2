#ifndef BRAID_ENGINE_PLAN_CHAIN_H_
#define BRAID_ENGINE_PLAN_CHAIN_H_

#include <vector>

#include "engine/plan/plan.h"

namespace braid::engine {

// One plan from those of a lone rank's segments, of which there is at least one. They share an
// arena, and each starts when the one before has drained.
Plan ChainPlans(std::vector<Plan> plans);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_CHAIN_H_
