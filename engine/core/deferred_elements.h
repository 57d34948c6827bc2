#ifndef BRAID_ENGINE_CORE_DEFERRED_ELEMENTS_H_
#define BRAID_ENGINE_CORE_DEFERRED_ELEMENTS_H_

#include <memory>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/fork.h"

namespace braid::engine {

// Like AllocateHost, for memory that is freed and asked for again. glibc cannot give a freed block
// to an aligned request of the same size, so the heap would grow. From 2 MiB on, huge pages
// matter more.
absl::StatusOr<std::shared_ptr<std::byte>> AllocateReusable(int64_t bytes);

// The state of a deferred tensor. See deferred.h for the calls.
class DeferredElements {
 public:
  DeferredElements(int64_t bytes, DType stored, Fill fill)
      : bytes_(bytes), stored_(stored), fill_(std::move(fill)) {}

  DType stored() const { return stored_; }

  absl::StatusOr<std::shared_ptr<std::byte>> Hold();
  absl::Status Lend(absl::FunctionRef<absl::Status()> use);
  absl::Status Keep();
  absl::Status Check();
  // Throws std::bad_alloc if there is no room.
  std::byte* data();

 private:
  absl::StatusOr<std::shared_ptr<std::byte>> HoldLocked();

  const int64_t bytes_;
  const DType stored_;
  ForkSafeMutex mutex_;  // A child of fork() may use its parent's graphs.
  Fill fill_;            // Until they are kept.
  std::weak_ptr<std::byte> held_;
  std::shared_ptr<std::byte> kept_;
  std::vector<std::thread::id> borrowers_;
  absl::Status failure_;
};

}  // namespace braid::engine

// The state of a deferred tensor, and nothing for any other.
template <>
std::span<braid::engine::DeferredElements> braid::Tensor::values() const;

#endif  // BRAID_ENGINE_CORE_DEFERRED_ELEMENTS_H_
