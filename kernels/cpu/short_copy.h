// Copies and fills of rows that are often too short to pay for a call of memcpy or memset.

#ifndef BRAID_KERNELS_CPU_SHORT_COPY_H_
#define BRAID_KERNELS_CPU_SHORT_COPY_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace braid::cpu {

// From here on, the C library's wider vectors win.
inline constexpr int64_t kLongRowBytes = 256;

// Copies from kPiece bytes up to twice that, as two pieces that may overlap.
template <int64_t kPiece>
void CopyEnds(const std::byte* from, int64_t bytes, std::byte* to) {
  std::memcpy(to, from, kPiece);
  std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
}

// The two sides must not overlap.
[[gnu::always_inline]] inline void CopyBytes(const std::byte* from, int64_t bytes, std::byte* to) {
  if (bytes >= kLongRowBytes) {
    std::memcpy(to, from, bytes);
  } else if (bytes > 32) {
    for (int64_t i = 0; i + 32 < bytes; i += 32) std::memcpy(to + i, from + i, 32);
    std::memcpy(to + bytes - 32, from + bytes - 32, 32);
  } else if (bytes >= 16) {
    CopyEnds<16>(from, bytes, to);
  } else if (bytes >= 8) {
    CopyEnds<8>(from, bytes, to);
  } else if (bytes >= 4) {
    CopyEnds<4>(from, bytes, to);
  } else if (bytes >= 2) {
    CopyEnds<2>(from, bytes, to);
  } else if (bytes == 1) {
    *to = *from;
  }
}

// Writes one element again and again.
class Filler {
 public:
  // The size is 1, 2, 4 or 8.
  Filler(const std::byte* element, int64_t size) {
    for (int64_t i = 0; i < kPattern; ++i) {
      pattern_[i] = element[i & (size - 1)];
      is_uniform_ = is_uniform_ && pattern_[i] == pattern_[0];
    }
  }

  // `bytes` is a multiple of the element's size.
  [[gnu::always_inline]] void Fill(std::byte* to, int64_t bytes) const {
    if (bytes <= kPattern) {
      CopyBytes(pattern_, bytes, to);
    } else if (is_uniform_ && bytes >= kLongRowBytes) {
      std::memset(to, static_cast<int>(pattern_[0]), bytes);
    } else {
      for (int64_t i = 0; i + kPattern < bytes; i += kPattern)
        std::memcpy(to + i, pattern_, kPattern);
      std::memcpy(to + bytes - kPattern, pattern_, kPattern);
    }
  }

 private:
  static constexpr int64_t kPattern = 32;

  std::byte pattern_[kPattern];
  bool is_uniform_ = true;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_SHORT_COPY_H_
