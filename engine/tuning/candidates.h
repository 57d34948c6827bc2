// Which values of a kernel's knobs are worth a trial.

#ifndef BRAID_ENGINE_TUNING_CANDIDATES_H_
#define BRAID_ENGINE_TUNING_CANDIDATES_H_

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/compile/choices/choices.h"

namespace braid::engine {

// A Knob that owns its name.
struct KnobRange {
  std::string name;
  int64_t preferred = 0;
  int64_t least = 0;
  int64_t most = 1;
  int64_t extent = 0;
};

// The ways to factor extents into equal tiles. It belongs to one thread.
class TileMemo {
 public:
  // The divisors of a positive extent, in ascending order. The result lives as long as the memo.
  const std::vector<int64_t>& TilesOf(int64_t extent);

 private:
  std::unordered_map<int64_t, std::vector<int64_t>> tiles_;
};

// Values of one kernel's knobs, and the knobs to vary from there.
struct Origin {
  KnobValues values = {};
  std::vector<KnobRange> knobs = {};
};

// Settings that differ from the origin in one knob, within its bounds. Choices of algorithm come
// first, and then tiles, with the knobs taking turns.
std::vector<KnobValues> Neighbors(const Origin& origin, TileMemo& memo);

// The neighbors of each origin, generated on up to this many threads, each with a memo of its own.
// The result does not depend on their number.
std::vector<std::vector<KnobValues>> NeighborsOfAll(std::span<const Origin> origins, int threads);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TUNING_CANDIDATES_H_
