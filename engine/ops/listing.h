#ifndef BRAID_ENGINE_OPS_LISTING_H_
#define BRAID_ENGINE_OPS_LISTING_H_

#include <string_view>
#include <vector>

namespace braid::engine {

// Every operator that FindSchema knows, sorted.
std::vector<std::string_view> ListOperators();

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_LISTING_H_
