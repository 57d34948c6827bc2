#ifndef BRAID_KERNELS_GENERIC_BODIES_STORAGE_H_
#define BRAID_KERNELS_GENERIC_BODIES_STORAGE_H_

#include "engine/core/storage_format.h"
#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// A Cast to or from a storage type. The counters are the result and the input.
struct CastStored {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    constexpr auto kPlain = engine::StorageFormat::kNone;
    if (from.kind == kPlain && !io.IsFloat(0) && to.IsInteger()) {
      // A double would lose the low bits of a large integer.
      return io.SetBits(kResult, at.of[0], to.Extend(io.Integer(0, at.of[1])));
    }
    const double x = from.kind == kPlain ? io.Real(0, at.of[1]) : from.Decode(io.Bits(0, at.of[1]));
    if (to.kind != kPlain) {
      io.SetBits(kResult, at.of[0], to.Encode(x, rounding));
    } else if (io.IsFloat(kResult)) {
      io.SetReal(kResult, at.of[0], x);
    } else if (to_bool) {
      io.SetBits(kResult, at.of[0], x != 0 ? 1 : 0);
    } else if (from.IsInteger()) {
      io.SetBits(kResult, at.of[0], static_cast<int64_t>(x));
    } else {
      io.SetReal(kResult, at.of[0], trunc(x));
    }
  }

  engine::StorageFormat from;
  engine::StorageFormat to;
  engine::StorageRounding rounding;
  bool to_bool = false;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_STORAGE_H_
