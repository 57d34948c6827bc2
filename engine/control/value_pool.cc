#include "engine/control/value_pool.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "engine/core/host_tensor.h"

namespace braid::engine {

absl::StatusOr<Tensor> ValuePool::Allocate(DType dtype, std::span<const int64_t> shape) {
  BRAID_ASSIGN_OR_RETURN(const int64_t bytes, CheckedBytes(dtype, shape));
  // A value that grows with each iteration then needs few blocks.
  const auto rounded = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::max(bytes, kScratchAlignment))));
  std::unique_lock lock(mutex_);
  Blocks& idle = idle_[rounded];
  if (idle.empty()) BRAID_RETURN_IF_ERROR(AddIdle(rounded));
  const auto block = idle.begin();
  in_use_.splice(in_use_.begin(), idle, block);
  lock.unlock();
  Memory lease(block->get(), [this, &idle, block](std::byte* /*data*/) {
    const std::scoped_lock relock(mutex_);
    idle.splice(idle.begin(), in_use_, block);
  });
  return TensorAccess::Adopt(dtype, shape, std::move(lease), device_.place());
}

absl::Status ValuePool::CheckRoom(int64_t bytes) {
  if (!limit_) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  return MakeRoom(bytes);
}

absl::Status ValuePool::AddIdle(int64_t bytes) {
  FreeIdleDownTo(idle_limit_);
  BRAID_RETURN_IF_ERROR(MakeRoom(bytes));
  absl::StatusOr<Memory> memory = device_.Allocate(bytes, MemoryUse::kPersistent);
  if (absl::IsResourceExhausted(memory.status())) {
    FreeIdleDownTo(0);
    memory = device_.Allocate(bytes, MemoryUse::kPersistent);
  }
  BRAID_RETURN_IF_ERROR(memory.status());
  idle_[bytes].push_back(*std::move(memory));
  held_ += bytes;
  return absl::OkStatus();
}

absl::Status ValuePool::MakeRoom(int64_t bytes) {
  if (!limit_ || bytes <= *limit_ - held_) return absl::OkStatus();
  FreeIdleDownTo(0);
  if (bytes <= *limit_ - held_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the values between segments need ",
                                                   held_ + bytes,
                                                   " bytes, but the memory limit is ", *limit_));
}

// The largest go first.
void ValuePool::FreeIdleDownTo(int64_t bytes) {
  int64_t excess = -bytes;
  for (const auto& [size, blocks] : idle_) excess += size * std::ssize(blocks);
  for (auto& [size, blocks] : std::views::reverse(idle_)) {
    for (; excess > 0 && !blocks.empty(); excess -= size) {
      blocks.pop_back();
      held_ -= size;
    }
  }
}

}  // namespace braid::engine
