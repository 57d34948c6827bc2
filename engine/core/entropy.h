#ifndef BRAID_ENGINE_CORE_ENTROPY_H_
#define BRAID_ENGINE_CORE_ENTROPY_H_

#include <cstdint>

namespace braid::engine {

// A number that differs for each call and process.
uint64_t DrawEntropy();

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_ENTROPY_H_
