// An operand's memory, with poison in its gaps and around it. On a device with memory of its own it
// lies there, as in a session, and the host works on a mirror.

#ifndef BRAID_TESTS_CONFORMANCE_OPERAND_H_
#define BRAID_TESTS_CONFORMANCE_OPERAND_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/device/device.h"
#include "tests/conformance/array.h"

namespace braid::conformance {

class Operand {
 public:
  // The bytes start `misalignment` elements after a multiple of kScratchAlignment.
  static absl::StatusOr<Operand> Allocate(engine::Device& device, const engine::TensorDesc& desc,
                                          int64_t misalignment);

  const engine::TensorDesc& desc() const { return desc_; }
  const engine::Region& region() const { return region_; }

  // Copy the mirror to the device, and back. Each returns once that is done.
  absl::Status Upload(engine::Device& device) const;
  absl::Status Download(engine::Device& device, engine::Context& context) const;

  // The rest see the mirror.
  void Write(const Array& array) const;
  void Write(std::span<const std::byte> bytes) const;
  Array Read() const;

  // All the bytes, poison included.
  std::vector<std::byte> Snapshot() const;
  // Whether every byte that is no element's still holds poison.
  bool PoisonIsIntact() const;

 private:
  std::byte* InMirror(const std::byte* address) const {
    return mirror_.get() + (address - memory_.get());
  }

  engine::TensorDesc desc_;
  engine::Memory memory_;
  engine::Memory mirror_;  // The same, if the device shares host memory.
  int64_t bytes_ = 0;
  engine::Region region_;
};

// The offset of each element in bytes, in row-major order.
std::vector<int64_t> ElementOffsets(const engine::TensorDesc& desc);

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_OPERAND_H_
