#include "engine/lower/constant_store.h"

#include <algorithm>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kMaxSlab = 16 * kHugePage;
// Smaller constants are often folded for one shape, and would hold a slab for longer than it is
// used.
constexpr int64_t kMinSlabPiece = int64_t{64} << 10;

int64_t RoundUp(int64_t bytes, int64_t step) { return (bytes + step - 1) / step * step; }

// A constant in a device's memory. It holds its source, so that no other constant can come to have
// the address in its key.
class Held {
 public:
  Held(Tensor source, Memory memory, int64_t bytes, std::shared_ptr<std::atomic<int64_t>> total)
      : source_(std::move(source)),
        memory_(std::move(memory)),
        bytes_(bytes),
        total_(std::move(total)) {
    *total_ += bytes_;
  }
  Held(const Held&) = delete;
  ~Held() { *total_ -= bytes_; }

 private:
  const Tensor source_;
  const Memory memory_;
  const int64_t bytes_;
  const std::shared_ptr<std::atomic<int64_t>> total_;
};

}  // namespace

absl::StatusOr<Memory> ConstantStore::Plain(const Tensor& constant) {
  return FindOrAdd(constant, std::nullopt, constant.bytes(), [&] {
    if (device_.shares_host_memory()) return HoldElements(constant);
    return Copy(constant, constant.bytes(),
                [&](std::byte* target) { return device_.Write(target, BytesOf(constant)); });
  });
}

absl::StatusOr<Memory> ConstantStore::Packed(const Tensor& constant, std::string_view layout,
                                             int64_t bytes, const PrepareContext::Packer& pack) {
  const auto fill = [&](std::byte* target) -> absl::Status {
    if (device_.shares_host_memory()) return pack(target);
    BRAID_ASSIGN_OR_RETURN(const HostMemory staged, AllocateHost(bytes));
    BRAID_RETURN_IF_ERROR(pack(staged.get()));
    return device_.Write(target, {staged.get(), static_cast<size_t>(bytes)});
  };
  return FindOrAdd(constant, layout, bytes, [&] { return Copy(constant, bytes, fill); });
}

absl::StatusOr<Memory> ConstantStore::Copy(const Tensor& constant, int64_t bytes,
                                           const PrepareContext::Packer& fill_on_device) {
  BRAID_ASSIGN_OR_RETURN(Memory memory, Allocate(bytes));
  BRAID_RETURN_IF_ERROR(WithElements(constant, [&] { return fill_on_device(memory.get()); }));
  return memory;
}

// Most weights are smaller than a huge page, and would get none by themselves.
absl::StatusOr<Memory> ConstantStore::Allocate(int64_t bytes) {
  if (!device_.shares_host_memory() || bytes < kMinSlabPiece || bytes > kMaxSlab / 2) {
    return device_.Allocate(bytes, MemoryUse::kPersistent);
  }
  bytes = RoundUp(bytes, kScratchAlignment);
  Memory slab = slab_.lock();
  if (slab == nullptr || bytes > slab_bytes_ - slab_used_) {
    // The first is no larger than it must be, for a small model's sake.
    const int64_t size =
        slab == nullptr ? bytes : RoundUp(std::clamp(4 * slab_bytes_, bytes, kMaxSlab), kHugePage);
    BRAID_ASSIGN_OR_RETURN(slab, device_.Allocate(size, MemoryUse::kPersistent));
    slab_ = slab;
    slab_bytes_ = size;
    slab_used_ = 0;
  }
  return Memory(slab, slab.get() + std::exchange(slab_used_, slab_used_ + bytes));
}

absl::StatusOr<Memory> ConstantStore::FindOrAdd(const Tensor& constant,
                                                std::optional<std::string_view> layout,
                                                int64_t bytes,
                                                absl::FunctionRef<absl::StatusOr<Memory>()> make) {
  for (auto [each, end] = copies_.equal_range(IdentityOf(constant)); each != end; ++each) {
    const Known& known = each->second;
    if (known.bytes != bytes || known.layout != layout || known.dtype != constant.dtype() ||
        !std::ranges::equal(known.shape, constant.shape())) {
      continue;
    }
    if (Memory copy = known.copy.lock()) return copy;
  }
  if (copies_.size() >= next_sweep_) {
    std::erase_if(copies_, [](const auto& entry) { return entry.second.copy.expired(); });
    next_sweep_ = 2 * copies_.size() + 1;
  }
  BRAID_ASSIGN_OR_RETURN(const Memory memory, make());
  Memory copy(std::make_shared<Held>(constant, memory, bytes, held_), memory.get());
  copies_.emplace(IdentityOf(constant), Known{constant.dtype(), ToShape(constant.shape()),
                                              std::optional<std::string>(layout), bytes, copy});
  return copy;
}

}  // namespace braid::engine
