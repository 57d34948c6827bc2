#include "engine/runtime/constant_store.h"

#include "engine/core/host_tensor.h"

namespace braid::engine {

absl::StatusOr<Memory> ConstantStore::Plain(const Tensor& constant) {
  if (device_.shares_host_memory()) {
    return Memory(std::make_shared<Tensor>(constant), static_cast<std::byte*>(constant.data()));
  }
  return FindOrAdd(constant, "", constant.bytes(),
                   [&](std::byte* target) { return device_.Write(target, BytesOf(constant)); });
}

absl::StatusOr<Memory> ConstantStore::Packed(const Tensor& constant, std::string_view layout,
                                             int64_t bytes, const PrepareContext::Packer& pack) {
  return FindOrAdd(constant, absl::StrCat("packed ", layout), bytes,
                   [&](std::byte* target) -> absl::Status {
                     if (device_.shares_host_memory()) return pack(target);
                     BRAID_ASSIGN_OR_RETURN(const HostMemory staged, AllocateHost(bytes));
                     BRAID_RETURN_IF_ERROR(pack(staged.get()));
                     return device_.Write(target, {staged.get(), static_cast<size_t>(bytes)});
                   });
}

absl::StatusOr<Memory> ConstantStore::FindOrAdd(const Tensor& constant, std::string_view layout,
                                                int64_t bytes,
                                                const PrepareContext::Packer& fill_on_device) {
  if (copies_.size() >= next_sweep_) {
    std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * copies_.size() + 1;
  }
  std::weak_ptr<std::byte>& known =
      copies_[{constant.data(), absl::StrCat(DTypeName(constant.dtype()),
                                             ShapeToString(constant.shape()), bytes, layout)}];
  if (Memory copy = known.lock()) return copy;
  BRAID_ASSIGN_OR_RETURN(const Memory memory, device_.Allocate(bytes, MemoryUse::kPersistent));
  BRAID_RETURN_IF_ERROR(fill_on_device(memory.get()));
  // The copy holds its source, so no other constant can come to have the address in its key.
  Memory copy(std::make_shared<std::pair<Tensor, Memory>>(constant, memory), memory.get());
  known = copy;
  return copy;
}

}  // namespace braid::engine
