#ifndef BRAID_ENGINE_LOWER_CONSTANT_STORE_H_
#define BRAID_ENGINE_LOWER_CONSTANT_STORE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "engine/device/device.h"

namespace braid::engine {

// Puts constants in a device's memory, once for all the programs that use them. A copy lives as
// long as any of those does. One thread at a time may call it.
class ConstantStore {
 public:
  explicit ConstantStore(Device& device) : device_(device) {}

  // The elements as they are. A device that shares host memory reads the tensor itself.
  absl::StatusOr<Memory> Plain(const Tensor& constant);

  // See PrepareContext::PackConstant.
  absl::StatusOr<Memory> Packed(const Tensor& constant, std::string_view layout, int64_t bytes,
                                const PrepareContext::Packer& pack);

  // Of the constants that programs hold now. Any thread may ask.
  int64_t bytes() const { return *held_; }

 private:
  struct Known {
    DType dtype;
    Shape shape;
    std::optional<std::string> layout;  // None if it is plain.
    int64_t bytes;
    std::weak_ptr<std::byte> copy;
  };

  absl::StatusOr<Memory> Allocate(int64_t bytes);
  absl::StatusOr<Memory> Copy(const Tensor& constant, int64_t bytes,
                              const PrepareContext::Packer& fill_on_device);
  absl::StatusOr<Memory> FindOrAdd(const Tensor& constant, std::optional<std::string_view> layout,
                                   int64_t bytes, absl::FunctionRef<absl::StatusOr<Memory>()> make);

  Device& device_;
  std::unordered_multimap<const void*, Known> copies_;  // By the constant's identity.
  const std::shared_ptr<std::atomic<int64_t>> held_ = std::make_shared<std::atomic<int64_t>>();
  size_t next_sweep_ = 0;
  std::weak_ptr<std::byte> slab_;
  int64_t slab_bytes_ = 0;
  int64_t slab_used_ = 0;
};

// The bytes of a row-major tensor.
inline std::span<const std::byte> BytesOf(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), static_cast<size_t>(tensor.bytes())};
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_CONSTANT_STORE_H_
