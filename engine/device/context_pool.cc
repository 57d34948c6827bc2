#include "engine/device/context_pool.h"

namespace braid::engine {

absl::StatusOr<Context*> ContextPool::Get(Device& device, Role role, int index, bool is_urgent) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Context>& context = contexts_[{device.place(), role, index, is_urgent}];
  if (context == nullptr) {
    BRAID_ASSIGN_OR_RETURN(
        context, is_urgent ? device.CreateUrgentContext(role) : device.CreateContext(role));
  }
  return context.get();
}

}  // namespace braid::engine
