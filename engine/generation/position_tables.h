#ifndef BRAID_ENGINE_GENERATION_POSITION_TABLES_H_
#define BRAID_ENGINE_GENERATION_POSITION_TABLES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/device/device.h"
#include "engine/generation/decoder.h"

namespace braid::engine {

// The shortest context on which a decoder's parts can be tried.
inline constexpr int64_t kShortestContext = 8;

// What depends on a token's position alone, such as a rotary embedding's cosines, computed once for
// every position. It then no longer matters how the model derives positions.
struct PositionTables {
  struct Table {
    Tensor elements;
    std::optional<int64_t> axis;  // Along which positions count, unless all have the same.
  };

  // For as many of `context` positions as the model takes, and treats the same whatever follows
  // them.
  static absl::StatusOr<PositionTables> Compute(const Decoder& decoder,
                                                std::span<const Backend> backends,
                                                std::span<const ValueId> values, int64_t context);

  std::vector<Table> tables = {};
  std::map<ValueId, size_t> table_of = {};
  int64_t context = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_POSITION_TABLES_H_
