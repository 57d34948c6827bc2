// An operand's memory, with poison in its gaps and around it.

#ifndef BRAID_TESTS_CONFORMANCE_OPERAND_H_
#define BRAID_TESTS_CONFORMANCE_OPERAND_H_

#include <cstddef>
#include <cstdint>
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

  void Write(const Array& array) const;
  Array Read() const;

  // All the bytes, poison included.
  std::vector<std::byte> Snapshot() const;
  // Whether every byte that is no element's still holds poison.
  bool PoisonIsIntact() const;

 private:
  engine::TensorDesc desc_;
  engine::Memory memory_;
  int64_t bytes_ = 0;
  engine::Region region_;
};

// The offset of each element in bytes, in row-major order.
std::vector<int64_t> ElementOffsets(const engine::TensorDesc& desc);

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_OPERAND_H_
