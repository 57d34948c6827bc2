#ifndef BRAID_ENGINE_PLAN_PLAN_JSON_H_
#define BRAID_ENGINE_PLAN_PLAN_JSON_H_

#include <string>
#include <string_view>

#include "engine/core/status.h"
#include "engine/plan/plan.h"

namespace braid::engine {

std::string PlanToJson(const Plan& plan);

// Checks the form, and that every id refers to something. Whether the plan is safe is for Verify.
absl::StatusOr<Plan> PlanFromJson(std::string_view text);

// A JSON string literal. Bytes that are not UTF-8 are replaced.
std::string JsonString(std::string_view text);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_PLAN_JSON_H_
