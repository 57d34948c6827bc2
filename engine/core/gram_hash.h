#ifndef BRAID_ENGINE_CORE_GRAM_HASH_H_
#define BRAID_ENGINE_CORE_GRAM_HASH_H_

#include <cstdint>

#include "engine/core/host_device.h"

namespace braid::engine {

// The bucket of an n-gram, among a power of two up to 2^32. `token(i)` gives its tokens.
template <class Token>
BRAID_HOST_DEVICE int64_t BucketOfGram(int64_t length, const Token& token, int64_t buckets) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < length; ++i) {
    hash = (hash + static_cast<uint64_t>(token(i)) + 1) * 0x9e3779b97f4a7c15;
  }
  return static_cast<int64_t>(hash >> 32) & (buckets - 1);
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_GRAM_HASH_H_
