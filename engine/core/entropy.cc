#include "engine/core/entropy.h"

#include <random>

namespace braid::engine {

uint64_t DrawEntropy() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

}  // namespace braid::engine
