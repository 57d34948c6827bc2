#include "engine/control/value_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/core/host_tensor.h"

namespace braid::engine {

absl::StatusOr<Tensor> ValuePool::Allocate(DType dtype, std::span<const int64_t> shape) {
  BRAID_ASSIGN_OR_RETURN(const int64_t bytes, CheckedBytes(dtype, shape));
  // A value that grows with each iteration then needs few blocks.
  const auto rounded = std::bit_ceil(static_cast<uint64_t>(std::max(bytes, kScratchAlignment)));
  std::unique_lock lock(mutex_);
  BRAID_ASSIGN_OR_RETURN(Block* const block, Take(static_cast<int64_t>(rounded)));
  block->in_use = true;
  lock.unlock();
  Memory lease(block->memory.get(), [this, block](std::byte* /*data*/) {
    const std::scoped_lock relock(mutex_);
    block->in_use = false;
  });
  return TensorAccess::Adopt(dtype, shape, std::move(lease), device_.place());
}

absl::Status ValuePool::CheckRoom(int64_t bytes) {
  if (!limit_) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  return MakeRoom(bytes);
}

absl::StatusOr<ValuePool::Block*> ValuePool::Take(int64_t bytes) {
  for (const std::unique_ptr<Block>& block : blocks_) {
    if (!block->in_use && block->bytes == bytes) return block.get();
  }
  BRAID_RETURN_IF_ERROR(MakeRoom(bytes));
  absl::StatusOr<Memory> memory = device_.Allocate(bytes, MemoryUse::kPersistent);
  if (absl::IsResourceExhausted(memory.status())) {
    FreeIdle();
    memory = device_.Allocate(bytes, MemoryUse::kPersistent);
  }
  BRAID_RETURN_IF_ERROR(memory.status());
  blocks_.push_back(std::make_unique<Block>(*std::move(memory), bytes));
  held_ += bytes;
  return blocks_.back().get();
}

absl::Status ValuePool::MakeRoom(int64_t bytes) {
  if (!limit_ || bytes <= *limit_ - held_) return absl::OkStatus();
  FreeIdle();
  if (bytes <= *limit_ - held_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the values between segments need ",
                                                   held_ + bytes,
                                                   " bytes, but the memory limit is ", *limit_));
}

void ValuePool::FreeIdle() {
  for (const std::unique_ptr<Block>& block : blocks_) held_ -= block->in_use ? 0 : block->bytes;
  std::erase_if(blocks_, [](const std::unique_ptr<Block>& block) { return !block->in_use; });
}

}  // namespace braid::engine
