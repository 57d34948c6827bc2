// What inference and the decompositions both read from the attributes of the packing operators.

#ifndef BRAID_ENGINE_OPS_PACKING_H_
#define BRAID_ENGINE_OPS_PACKING_H_

#include <bit>
#include <cstdint>
#include <string_view>

#include "engine/graph/graph.h"

namespace braid::engine {

// Pack and Unpack join `group_size` codes, as digits in base `radix`, into a field of `width` bits.
struct CodeGroups {
  // The attributes must be valid.
  explicit CodeGroups(const Node& node)
      : radix(node.Has("bits") ? int64_t{1} << node.Int("bits") : node.Int("radix")),
        group_size(node.Has("bits") ? 1 : node.Int("group_size")) {
    uint64_t values = 1;
    for (int64_t digit = 0; digit < group_size; ++digit) values *= radix;
    width = static_cast<int64_t>(std::bit_width(values - 1));
  }

  int64_t radix;
  int64_t group_size;
  int64_t width = 0;
};

// A format of DequantizePacked, whose blocks each hold this many elements in this many bytes.
struct GgufFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
};

inline constexpr GgufFormat kGgufFormats[] = {
    {"gguf:q1_0", 128, 18},    {"gguf:q2_0", 64, 18},   {"gguf:q4_0", 32, 18},
    {"gguf:q4_1", 32, 20},     {"gguf:q5_0", 32, 22},   {"gguf:q5_1", 32, 24},
    {"gguf:q8_0", 32, 34},     {"gguf:q8_1", 32, 36},   {"gguf:q2_k", 256, 84},
    {"gguf:q3_k", 256, 110},   {"gguf:q4_k", 256, 144}, {"gguf:q5_k", 256, 176},
    {"gguf:q6_k", 256, 210},   {"gguf:q8_k", 256, 292}, {"gguf:iq4_nl", 32, 18},
    {"gguf:iq4_xs", 256, 136}, {"gguf:tq1_0", 256, 54}, {"gguf:tq2_0", 256, 66},
    {"gguf:mxfp4", 32, 17},    {"gguf:nvfp4", 64, 36},
};

// Null if Braid has none of that name.
inline const GgufFormat* FindGgufFormat(std::string_view name) {
  for (const GgufFormat& format : kGgufFormats) {
    if (format.name == name) return &format;
  }
  return nullptr;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_PACKING_H_
