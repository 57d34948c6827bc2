#ifndef BRAID_ENGINE_PLAN_HTML_PLAN_HTML_H_
#define BRAID_ENGINE_PLAN_HTML_PLAN_HTML_H_

#include <string>

#include "engine/plan/plan.h"

namespace braid::engine {

// A self-contained page, for a plan that the planner made.
std::string PlanToHtml(const Plan& plan);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_HTML_PLAN_HTML_H_
