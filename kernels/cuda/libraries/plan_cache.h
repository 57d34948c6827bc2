#ifndef BRAID_KERNELS_CUDA_LIBRARIES_PLAN_CACHE_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_PLAN_CACHE_H_

#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/device/cuda/cudnn.h"

namespace braid::cuda {

// A device's cuDNN plans of one kind, so that equal layers and the programs of other shapes share
// them. With `kKeeps` they outlive their kernels, and so does a refusal. Any thread may call it.
template <class Plan, bool kKeeps>
class PlanCache {
 public:
  using Shared = std::shared_ptr<const Plan>;

  // Null if cuDNN has no engine. `key` and `lists` together tell the problem from every other.
  absl::StatusOr<Shared> Get(Cudnn& planner, const auto& problem, std::string key,
                             std::initializer_list<const engine::Shape*> lists) {
    for (const engine::Shape* list : lists) absl::StrAppend(&key, " ", absl::StrJoin(*list, ","));
    const std::scoped_lock lock(mutex_);
    const auto found = plans_.find(key);
    if constexpr (kKeeps) {
      if (found != plans_.end()) return found->second;
    } else {
      if (Shared plan = found != plans_.end() ? found->second.lock() : nullptr) return plan;
      std::erase_if(plans_, [](const auto& entry) { return entry.second.expired(); });
    }
    BRAID_ASSIGN_OR_RETURN(Shared plan, planner.Plan(problem));
    plans_[key] = plan;
    return plan;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::conditional_t<kKeeps, Shared, std::weak_ptr<const Plan>>>
      plans_;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_PLAN_CACHE_H_
