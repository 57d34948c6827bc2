#ifndef BRAID_KERNELS_GENERIC_BODIES_LOG_SUMS_H_
#define BRAID_KERNELS_GENERIC_BODIES_LOG_SUMS_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// LogCumSumExp. The counters are the first element of a row in the result and in input 0.
struct CumulateLogs {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    double total = -INFINITY;
    for (int64_t i = 0; i < length; ++i) {
      const double x = io.Real(0, at.of[1] + i * x_stride);
      // Equal infinities have no difference. A NaN on either side makes the gap NaN.
      const double gap = x == total ? 0 : fabs(x - total);
      total = fmax(x, total) + log1p(exp(-gap));
      io.SetReal(kResult, at.of[0] + i * y_stride, total);
    }
  }

  int64_t length = 0;
  int64_t y_stride = 0;
  int64_t x_stride = 0;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_LOG_SUMS_H_
