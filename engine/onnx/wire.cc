#include "engine/onnx/wire.h"

namespace braid::engine::importer {
namespace {

// The low three bits of a field's tag.
enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

std::optional<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const uint64_t byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

}  // namespace

std::optional<WireField> TakeField(std::string_view& bytes) {
  const std::optional<uint64_t> tag = TakeVarint(bytes);
  if (!tag || *tag >> 3 == 0) return std::nullopt;
  const uint64_t type = *tag & 7;
  std::optional<uint64_t> length;
  if (type == kVarint && TakeVarint(bytes)) length = 0;
  if (type == kFixed64) length = 8;
  if (type == kFixed32) length = 4;
  if (type == kDelimited) length = TakeVarint(bytes);
  if (!length || *length > bytes.size()) return std::nullopt;

  WireField field{.number = *tag >> 3};
  if (type == kDelimited) field.payload = bytes.substr(0, *length);
  bytes.remove_prefix(*length);
  return field;
}

}  // namespace braid::engine::importer
