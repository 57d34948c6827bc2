#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_SWAP_AXES_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_SWAP_AXES_H_

#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// The axes count from the front.
inline Term SwapAxes(const Term& x, int64_t rank, int64_t a, int64_t b) {
  if (a == b) return x;
  std::vector<int64_t> perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[a], perm[b]);
  return x.Transpose(std::move(perm));
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_SWAP_AXES_H_
