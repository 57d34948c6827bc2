#ifndef BRAID_ENGINE_DEVICE_CONTEXT_POOL_H_
#define BRAID_ENGINE_DEVICE_CONTEXT_POOL_H_

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "engine/device/device.h"

namespace braid::engine {

// Owns contexts by (place, role, index, urgency), each made on first use. Any thread may call it;
// callers keep to different indices so that one thread at a time enqueues on a context.
class ContextPool {
 public:
  absl::StatusOr<Context*> Get(Device& device, Role role, int index, bool is_urgent = false);

 private:
  std::mutex mutex_;
  std::map<std::tuple<Place, Role, int, bool>, std::unique_ptr<Context>> contexts_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CONTEXT_POOL_H_
