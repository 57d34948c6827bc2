#include "engine/core/deferred.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>

#include "absl/cleanup/cleanup.h"
#include "engine/core/deferred_elements.h"
#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

constexpr int64_t kHugeBytes = int64_t{2} << 20;

DeferredElements* StateOf(const Tensor& tensor) { return tensor.values<DeferredElements>().data(); }

}  // namespace

absl::StatusOr<std::shared_ptr<std::byte>> AllocateReusable(int64_t bytes) {
  constexpr size_t kHostAlignment = 256;
  size_t room = bytes + kHostAlignment;
  void* data = bytes >= (16 << 10) && bytes < kHugeBytes ? std::malloc(room) : nullptr;
  if (data == nullptr) return AllocateHost(bytes);
  std::shared_ptr<std::byte> block = HostMemory(static_cast<std::byte*>(data));
  return std::shared_ptr<std::byte>(
      std::move(block), static_cast<std::byte*>(std::align(kHostAlignment, bytes, data, room)));
}

absl::StatusOr<std::shared_ptr<std::byte>> DeferredElements::HoldLocked() {
  BRAID_RETURN_IF_ERROR(failure_);
  if (std::shared_ptr<std::byte> held = held_.lock()) return held;
  // In the heap, a small allocation could split each freed block, so that none is ever reused.
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> fresh,
                         bytes_ < kHugeBytes ? AllocateReusable(bytes_) : AllocateLasting(bytes_));
  const absl::Status status = fill_(fresh.get());
  if (!absl::IsResourceExhausted(status)) failure_ = status;
  BRAID_RETURN_IF_ERROR(status);
  held_ = fresh;
  return fresh;
}

absl::StatusOr<std::shared_ptr<std::byte>> DeferredElements::Hold() {
  const std::scoped_lock lock(mutex_);
  return HoldLocked();
}

absl::Status DeferredElements::Lend(absl::FunctionRef<absl::Status()> use) {
  std::unique_lock lock(mutex_);
  BRAID_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> held, HoldLocked());
  borrowers_.push_back(std::this_thread::get_id());
  lock.unlock();
  const absl::Cleanup give_back = [&] {
    lock.lock();
    borrowers_.erase(std::ranges::find(borrowers_, std::this_thread::get_id()));
  };
  return use();
}

absl::Status DeferredElements::Keep() {
  const std::scoped_lock lock(mutex_);
  BRAID_ASSIGN_OR_RETURN(kept_, HoldLocked());
  fill_ = nullptr;
  return absl::OkStatus();
}

absl::Status DeferredElements::Check() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

std::byte* DeferredElements::data() {
  const std::scoped_lock lock(mutex_);
  if (kept_ != nullptr) return kept_.get();
  if (std::ranges::count(borrowers_, std::this_thread::get_id()) > 0) return held_.lock().get();
  if (absl::StatusOr<std::shared_ptr<std::byte>> held = HoldLocked(); held.ok()) {
    kept_ = *std::move(held);
  } else {
    absl::StatusOr<HostMemory> zeros = AllocateHost(bytes_);
    if (!zeros.ok() || absl::IsResourceExhausted(held.status())) throw std::bad_alloc();
    std::fill_n(zeros->get(), bytes_, std::byte{0});
    kept_ = *std::move(zeros);
  }
  fill_ = nullptr;
  return kept_.get();
}

absl::StatusOr<std::shared_ptr<std::byte>> HoldElements(const Tensor& tensor) {
  if (DeferredElements* state = StateOf(tensor)) return state->Hold();
  return std::shared_ptr<std::byte>(std::make_shared<Tensor>(tensor),
                                    static_cast<std::byte*>(tensor.data()));
}

absl::Status WithElements(const Tensor& tensor, absl::FunctionRef<absl::Status()> use) {
  DeferredElements* state = StateOf(tensor);
  return state != nullptr ? state->Lend(use) : use();
}

absl::Status KeepElements(const Tensor& tensor) {
  DeferredElements* state = StateOf(tensor);
  return state != nullptr ? state->Keep() : absl::OkStatus();
}

absl::Status CheckElements(const Tensor& tensor) {
  DeferredElements* state = StateOf(tensor);
  return state != nullptr ? state->Check() : absl::OkStatus();
}

DType StoredType(const Tensor& tensor) {
  const DeferredElements* state = StateOf(tensor);
  return state != nullptr ? state->stored() : tensor.dtype();
}

const void* IdentityOf(const Tensor& tensor) {
  const void* state = StateOf(tensor);
  return state != nullptr ? state : tensor.data();
}

}  // namespace braid::engine
