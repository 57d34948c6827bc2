#ifndef BRAID_ENGINE_PLAN_PLAN_TEXT_H_
#define BRAID_ENGINE_PLAN_PLAN_TEXT_H_

#include <string>

#include "engine/plan/plan.h"

namespace braid::engine {

// A line for each step, then the memory and the critical path.
std::string PlanToText(const Plan& plan);

// A column for each stream and an arrow for each wait, with the critical path in bold.
std::string PlanToDot(const Plan& plan);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_PLAN_TEXT_H_
