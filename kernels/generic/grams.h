#ifndef BRAID_KERNELS_GENERIC_GRAMS_H_
#define BRAID_KERNELS_GENERIC_GRAMS_H_

#include "engine/device/kernel.h"
#include "kernels/generic/bodies/grams.h"

namespace braid::generic {

// The settings of a CountGrams.
inline GramPool ReadGramPool(const engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  return {.tokens = context.input(0).shape.back(),
          .width = node.Int("width"),
          .buckets = context.input(3).size() - 1,
          .shortest = node.Int("min_gram_length"),
          .longest = node.Int("max_gram_length"),
          .skips = node.Int("max_skip_count")};
}

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_GRAMS_H_
