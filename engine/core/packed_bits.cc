#include "engine/core/packed_bits.h"

#include <array>
#include <cstring>

#include "engine/core/format_of.h"

namespace braid::engine {
namespace {

template <size_t kBits>
void PackAs(std::span<const std::byte> elements, std::byte* packed) {
  constexpr size_t kPerByte = 8 / kBits;
  const auto byte_at = [&](size_t index, size_t count) {
    std::byte byte{};
    for (size_t i = 0; i < count; ++i) {
      byte |= (elements[index * kPerByte + i] & std::byte{(1U << kBits) - 1}) << (i * kBits);
    }
    return byte;
  };
  const size_t whole = elements.size() / kPerByte;
  for (size_t index = 0; index < whole; ++index) packed[index] = byte_at(index, kPerByte);
  if (const size_t rest = elements.size() % kPerByte; rest > 0)
    packed[whole] = byte_at(whole, rest);
}

template <size_t kBits>
void UnpackAs(StorageFormat format, const std::byte* packed, std::span<std::byte> elements) {
  constexpr size_t kPerByte = 8 / kBits;
  std::array<std::array<uint8_t, kPerByte>, 256> table;
  for (size_t byte = 0; byte < table.size(); ++byte) {
    for (size_t i = 0; i < kPerByte; ++i) table[byte][i] = format.Extend(byte >> (i * kBits));
  }
  const auto unpack = [&](size_t index, size_t count) {
    std::memcpy(&elements[index * kPerByte], table[static_cast<size_t>(packed[index])].data(),
                count);
  };
  const size_t whole = elements.size() / kPerByte;
  for (size_t index = 0; index < whole; ++index) unpack(index, kPerByte);
  if (const size_t rest = elements.size() % kPerByte; rest > 0) unpack(whole, rest);
}

// An element of 6 bits may straddle two bytes.
void PackSixBits(std::span<const std::byte> elements, std::byte* packed) {
  for (size_t i = 0; i < elements.size(); ++i) {
    const std::byte code = elements[i] & std::byte{63};
    const size_t shift = i * 6 % 8;
    std::byte* const first = packed + i * 6 / 8;
    *first = shift == 0 ? code : *first | code << shift;
    if (shift > 2) first[1] = code >> (8 - shift);
  }
}

void UnpackSixBits(const std::byte* packed, std::span<std::byte> elements) {
  for (size_t i = 0; i < elements.size(); ++i) {
    const size_t shift = i * 6 % 8;
    const std::byte* const first = packed + i * 6 / 8;
    const std::byte high = shift > 2 ? first[1] << (8 - shift) : std::byte{};
    elements[i] = (*first >> shift | high) & std::byte{63};
  }
}

}  // namespace

void PackSubBytes(DType dtype, std::span<const std::byte> elements, std::byte* packed) {
  if (DTypeBits(dtype) == 6) return PackSixBits(elements, packed);
  (DTypeBits(dtype) == 4 ? PackAs<4> : PackAs<2>)(elements, packed);
}

void UnpackSubBytes(DType dtype, const std::byte* packed, std::span<std::byte> elements) {
  if (DTypeBits(dtype) == 6) return UnpackSixBits(packed, elements);
  (DTypeBits(dtype) == 4 ? UnpackAs<4> : UnpackAs<2>)(FormatOf(dtype), packed, elements);
}

}  // namespace braid::engine
