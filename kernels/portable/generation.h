// What the kernels of a generator's step share, on every back end.

#ifndef BRAID_KERNELS_PORTABLE_GENERATION_H_
#define BRAID_KERNELS_PORTABLE_GENERATION_H_

#include <cstdint>

#include "kernels/portable/scalar.h"

namespace braid::portable {

// Where one layer has its part of each block of the KV cache. A head has its keys, and then its
// values. All counts are of elements.
struct KvLayout {
  // For host code.
  template <class Node>
  static KvLayout Of(const Node& node, int64_t block_size) {
    return {block_size,
            node.Int("block_tokens"),
            node.Int("offset"),
            node.Int("kv_heads"),
            node.Int("key_size"),
            node.Int("value_size"),
            node.Int("value_stride")};
  }

  // Where the key at a position begins, in a conversation with these blocks. The CPU transposes
  // them, so that its elements are `block_tokens` apart.
  BRAID_HOST_DEVICE int64_t TransposedKey(const int32_t* blocks, int64_t head,
                                          int64_t position) const {
    return Head(blocks[position / block_tokens], head) + position % block_tokens;
  }
  // On a GPU it is contiguous.
  BRAID_HOST_DEVICE int64_t Key(const int32_t* blocks, int64_t head, int64_t position) const {
    return Head(blocks[position / block_tokens], head) + position % block_tokens * key_size;
  }
  // The same for its value, which is contiguous.
  BRAID_HOST_DEVICE int64_t Value(const int32_t* blocks, int64_t head, int64_t position) const {
    return Head(blocks[position / block_tokens], head) + key_size * block_tokens +
           position % block_tokens * value_stride;
  }
  BRAID_HOST_DEVICE int64_t Head(int64_t block, int64_t head) const {
    return block * block_size + offset + head * block_tokens * (key_size + value_stride);
  }

  int64_t block_size = 0;
  int64_t block_tokens = 0;  // A multiple of 64.
  int64_t offset = 0;
  int64_t heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t value_stride = 0;  // A multiple of 16.
};

// The first position that a token sees. A window of 0 has no end.
BRAID_HOST_DEVICE inline int64_t FirstInWindow(int64_t position, int64_t window) {
  return window > 0 && position >= window ? position + 1 - window : 0;
}

// A row of SampleTokens' settings. See GenerationRequest.
struct Sampling {
  // `seen` is read only if there is a penalty.
  BRAID_HOST_DEVICE float Penalized(float logit, const uint8_t* seen, int64_t token) const {
    if (penalty == 1 || (seen[token / 8] >> token % 8 & 1) == 0) return logit;
    return logit < 0 ? logit * penalty : logit / penalty;
  }

  float penalty = 1;
  float temperature = 0;
  float top_k = 0;
  float top_p = 1;
  // In [0, 1). The token is the first at which the kept ones' running sum passes this share.
  float draw = 0;
};

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_GENERATION_H_
