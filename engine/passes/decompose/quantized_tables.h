#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_QUANTIZED_TABLES_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_QUANTIZED_TABLES_H_

#include <cstdint>
#include <optional>

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// A lookup in a quantized table. Its node has GatherBlockQuantized's inputs, of known ranks: the
// table, the ids, the scales and perhaps the zero points.
struct TableLookup {
  enum Input { kTable, kIds, kScales, kZeros };

  // Of a GatherBlockQuantized.
  static TableLookup Of(const Decomposer& out);

  // Gathers, and then dequantizes only what it has gathered.
  Term Write(Decomposer& out) const;

  int64_t gather_axis = 0;
  std::optional<int64_t> quantize_axis = {};  // Without it, one scale serves the whole table.
  int64_t block_size = 0;                     // With 0, the scales are a list.
  // The type of the numbers, if the table's bytes each hold several along the last axis.
  std::optional<DType> packed = {};
  std::optional<int64_t> columns = {};  // The numbers along that axis, if its bytes have more.
  bool has_packed_zeros = false;
  int default_zero = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_QUANTIZED_TABLES_H_
