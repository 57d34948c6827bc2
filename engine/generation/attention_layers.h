#ifndef BRAID_ENGINE_GENERATION_ATTENTION_LAYERS_H_
#define BRAID_ENGINE_GENERATION_ATTENTION_LAYERS_H_

#include <cstdint>
#include <vector>

#include "engine/generation/decoder.h"

namespace braid::engine {

// The nodes between a decoder's KV cache and what attention gives.
struct AttentionLayer {
  // A value with a row for each token, and in it `heads` vectors of `size`.
  struct Heads {
    ValueId id = kNoValue;
    int64_t token_axis = 0;
    int64_t heads = 0;
    int64_t size = 0;
  };

  const Node* last = nullptr;  // It gives the result.
  Heads query = {};
  Heads key = {};  // These two are of the new tokens.
  Heads value = {};
  Heads result = {};
  Cache key_cache = {};
  Cache value_cache = {};
  double scale = 1;
  int64_t window = 0;  // CheckAttention finds it.
};

// In the order of the nodes. Fails if the KV cache reaches anything but the operators that
// attention is made of.
absl::StatusOr<std::vector<AttentionLayer>> FindAttentionLayers(const Decoder& decoder);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_ATTENTION_LAYERS_H_
