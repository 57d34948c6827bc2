#include "engine/device/cuda/handle_pool.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "engine/device/cuda/collective_gate.h"
#include "engine/device/cuda/handles.h"

namespace braid::cuda {
namespace {

struct PoolEntry {
  HandleKind kind;
  void* handle;
  std::function<void(void*)> destroy;
};

// A lease holds its entry in a list of its own, so giving it back allocates nothing.
using PoolEntries = std::list<PoolEntry>;

struct HandlePool {
  static HandlePool& Get() {
    static absl::NoDestructor<HandlePool> pool;
    return *pool;
  }

  std::mutex mutex;
  PoolEntries idle;
};

struct HandleLease {
  ~HandleLease() {
    HandlePool& pool = HandlePool::Get();
    const std::scoped_lock lock(pool.mutex);
    pool.idle.splice(pool.idle.begin(), held);
  }

  PoolEntries held;
};

}  // namespace

absl::StatusOr<PooledHandle> LeaseHandle(HandleKind kind,
                                         absl::FunctionRef<absl::StatusOr<void*>()> create,
                                         std::function<void(void*)> destroy) {
  const auto lease = std::make_shared<HandleLease>();
  {
    HandlePool& pool = HandlePool::Get();
    const std::scoped_lock lock(pool.mutex);
    const auto found = std::ranges::find(pool.idle, kind, &PoolEntry::kind);
    if (found != pool.idle.end()) lease->held.splice(lease->held.end(), pool.idle, found);
  }
  if (lease->held.empty()) {
    const BlockingCallScope blocking;
    BRAID_RETURN_IF_ERROR(blocking.status());
    BRAID_ASSIGN_OR_RETURN(void* const handle, create());
    lease->held.push_back({kind, handle, std::move(destroy)});
  }
  return PooledHandle(lease, lease->held.front().handle);
}

void DestroyIdleHandles() {
  PoolEntries idle;
  {
    const std::scoped_lock lock(HandlePool::Get().mutex);
    idle.swap(HandlePool::Get().idle);
  }
  for (const PoolEntry& entry : idle) {
    const DeviceScope scope(entry.kind.device);
    entry.destroy(entry.handle);
  }
}

}  // namespace braid::cuda
