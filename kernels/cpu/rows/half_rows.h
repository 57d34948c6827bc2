#ifndef BRAID_KERNELS_CPU_ROWS_HALF_ROWS_H_
#define BRAID_KERNELS_CPU_ROWS_HALF_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {

// Takes contiguous rows of float16 through scratch, for a loop on float32.
class HalfRows {
 public:
  // The floats of scratch for one row.
  static int64_t Room(int64_t count) { return portable::RoundUp(count, kLineFloats); }

  explicit HalfRows(int64_t count) : whole_(count / kLineFloats * kLineFloats), count_(count) {}

  // Returns `room`, or null for a `row` that is. `offset` counts elements.
  float* Widen(const std::byte* row, int64_t offset, float* room) const {
    if (row == nullptr) return nullptr;
    row += kSize * offset;
    halves_.widen(reinterpret_cast<const float*>(row), whole_, room);
    if (whole_ < count_) {
      float rest[kLineFloats / 2] = {};
      std::memcpy(rest, row + kSize * whole_, kSize * (count_ - whole_));
      halves_.widen(rest, kLineFloats, room + whole_);
    }
    return room;
  }

  void Narrow(const float* room, std::byte* row, int64_t offset) const {
    row += kSize * offset;
    halves_.narrow(room, whole_, reinterpret_cast<float*>(row));
    if (whole_ < count_) {
      float rest[kLineFloats / 2];
      halves_.narrow(room + whole_, kLineFloats, rest);
      std::memcpy(row + kSize * whole_, rest, kSize * (count_ - whole_));
    }
  }

 private:
  static constexpr int64_t kSize = 2;

  const simd::HalfFunctions& halves_ = simd::Tiles().float16;
  const int64_t whole_;
  const int64_t count_;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ROWS_HALF_ROWS_H_
