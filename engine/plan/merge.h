#ifndef BRAID_ENGINE_PLAN_MERGE_H_
#define BRAID_ENGINE_PLAN_MERGE_H_

#include <vector>

#include "engine/plan/plan.h"

namespace braid::engine {

// One plan from those of single ranks, of which there is at least one. Ids become positions, and
// the ranks' parts of a collective come side by side. It checks nothing.
Plan MergePlans(std::vector<Plan> plans);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_MERGE_H_
