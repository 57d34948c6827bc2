#include "engine/core/printable.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace braid::engine {
namespace {

struct Character {
  uint32_t code = 0;
  size_t bytes = 1;
};

// A byte that begins no UTF-8 sequence is a character of its own, as on an 8-bit terminal.
Character FirstOf(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t bytes = std::countl_one(lead);
  if (bytes < 2 || bytes > std::min<size_t>(4, text.size())) return {lead};
  uint32_t code = lead & (0x7fU >> bytes);
  for (char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return {lead};
    code = code << 6 | (next & 0x3f);
  }
  return {code, bytes};
}

bool IsControl(uint32_t code) {
  const bool bidirectional =
      (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || bidirectional;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, bytes] = FirstOf(text);
    if (IsControl(code)) {
      absl::StrAppendFormat(&shown, "\\u%04x", code);
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

std::string PrintableLines(std::string_view text) {
  return absl::StrJoin(absl::StrSplit(text, '\n'), "\n",
                       [](std::string* out, std::string_view line) { *out += Printable(line); });
}

}  // namespace braid::engine
