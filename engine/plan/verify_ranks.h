#ifndef BRAID_ENGINE_PLAN_VERIFY_RANKS_H_
#define BRAID_ENGINE_PLAN_VERIFY_RANKS_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/core/status.h"
#include "engine/plan/plan.h"

namespace braid::engine {

template <class... Parts>
absl::Status Unsafe(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// The part of Verify that spans ranks: one order of collectives, a Recv for each Send, and no cycle
// of waits. Each rank's collectives must be known to run in the order in which they are listed.
// Ranks that have no stream in the plan are taken to do their part.
absl::Status VerifyRanks(const Plan& plan);

// Whether every rank that a step communicates with has a stream in the plan.
absl::Status CheckNoRankIsMissing(const Plan& plan);

// A transport touches as many bytes as a collective's count says. This says whether those are the
// sizes of the step's first read and first write.
bool DeclaresItsBytes(const Collective& what, Share share, int64_t read, int64_t written);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_VERIFY_RANKS_H_
