#include "engine/device/context_pool.h"

namespace braid::engine {

absl::StatusOr<Context*> ContextPool::Get(Device& device, Role role, int index) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Context>& context = contexts_[{device.place(), role, index}];
  if (context == nullptr) {
    BRAID_ASSIGN_OR_RETURN(context, device.CreateContext(role));
  }
  return context.get();
}

}  // namespace braid::engine
