#ifndef BRAID_ENGINE_PLAN_SWEEP_H_
#define BRAID_ENGINE_PLAN_SWEEP_H_

#include <cstdint>
#include <span>

#include "engine/plan/workload.h"

namespace braid::engine {

// Bytes that are held from one moment up to and including another.
struct Tenancy {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

// An offset for each tenancy, of which none begins before the one listed before it. It goes through
// time once and gives each the smallest free range that holds it, so it takes O(n log n).
Placement PlaceBySweep(std::span<const Tenancy> tenancies);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_SWEEP_H_
