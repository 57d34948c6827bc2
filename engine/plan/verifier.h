#ifndef BRAID_ENGINE_PLAN_VERIFIER_H_
#define BRAID_ENGINE_PLAN_VERIFIER_H_

#include "engine/core/status.h"
#include "engine/plan/plan.h"

namespace braid::engine {

// Proves that the plan cannot deadlock, that its conflicting accesses are ordered, and that every
// read sees the value that it names; and that its ranks' collectives match. An unsafe plan is
// kFailedPrecondition, and the message names the steps and the bytes. Positions of streams, buffers
// and steps must be in range.
//
// This shares no code with the planner, on purpose.
absl::Status Verify(const Plan& plan);

// The same for a plan that holds only some of its ranks, as if the others did their part.
absl::Status VerifyOwnRanks(const Plan& plan);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_VERIFIER_H_
