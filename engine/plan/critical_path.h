#ifndef BRAID_ENGINE_PLAN_CRITICAL_PATH_H_
#define BRAID_ENGINE_PLAN_CRITICAL_PATH_H_

#include <vector>

#include "engine/plan/plan.h"

namespace braid::engine {

struct CriticalPath {
  std::vector<bool> has_step;
  double nanoseconds = 0;
  std::vector<double> finish;  // By step, whether on the path or not.
};

// By the steps' predicted times. A collective starts when all of its ranks have reached it, which
// needs their steps side by side, as MergePlans leaves them.
CriticalPath FindCriticalPath(const Plan& plan);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_CRITICAL_PATH_H_
