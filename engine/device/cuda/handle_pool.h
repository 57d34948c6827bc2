// The process's pool of cuBLAS, cuBLASLt and cuDNN handles. Destroying a handle synchronizes its
// device, which would invalidate any other thread's capture, so handles are reused instead.

#ifndef BRAID_ENGINE_DEVICE_CUDA_HANDLE_POOL_H_
#define BRAID_ENGINE_DEVICE_CUDA_HANDLE_POOL_H_

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "engine/core/status.h"

namespace braid::cuda {

// Handles are interchangeable if they are of one kind.
struct HandleKind {
  const void* create = nullptr;  // The library's function that makes them.
  int device = 0;

  bool operator==(const HandleKind&) const = default;
};

// Returns to the pool when it goes. By then it must refer to no stream and no memory.
using PooledHandle = std::shared_ptr<void>;

// An idle handle, or else a new one. Any thread may call it, with the device current.
absl::StatusOr<PooledHandle> LeaseHandle(HandleKind kind,
                                         absl::FunctionRef<absl::StatusOr<void*>()> create,
                                         std::function<void(void*)> destroy);

// The same, given a library's two functions. `check` makes a Status of what `create` returns.
template <class Result, class Handle, class Check>
absl::StatusOr<PooledHandle> LeaseHandle(int device, Result (*create)(Handle*),
                                         Result (*destroy)(Handle), Check check) {
  return LeaseHandle(
      {reinterpret_cast<const void*>(create), device},
      [&]() -> absl::StatusOr<void*> {
        Handle handle = nullptr;
        BRAID_RETURN_IF_ERROR(check(create(&handle)));
        return static_cast<void*>(handle);
      },
      [destroy](void* handle) { destroy(static_cast<Handle>(handle)); });
}

// For leak checks. No thread may be capturing.
void DestroyIdleHandles();

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_HANDLE_POOL_H_
