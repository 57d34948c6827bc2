#ifndef BRAID_COLLECTIVES_H_
#define BRAID_COLLECTIVES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "braid/session.h"
#include "braid/status.h"

namespace braid {

struct CollectiveTiming {
  std::string collective;  // Such as "AllReduce".
  int ranks = 0;
  int64_t bytes = 0;   // Of one rank's larger buffer, in float32 elements.
  double seconds = 0;  // The median.
  // In bytes a second, as nccl-tests defines them.
  double algorithm_bandwidth = 0;
  double bus_bandwidth = 0;
};

// Times each collective at about each size, `runs` times, between the ranks that a session with
// these options would have. Every process of those must call it.
StatusOr<std::vector<CollectiveTiming>> TimeCollectives(const SessionOptions& options,
                                                        const std::vector<int64_t>& sizes,
                                                        int runs);

}  // namespace braid

#endif  // BRAID_COLLECTIVES_H_
