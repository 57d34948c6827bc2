// FusedAttention's naive reference.

#ifndef BRAID_TESTS_CONFORMANCE_ATTENTION_H_
#define BRAID_TESTS_CONFORMANCE_ATTENTION_H_

#include "tests/conformance/array.h"
#include "tests/conformance/call.h"

namespace braid::conformance::attention {

// The optional inputs.
inline constexpr int kMask = 3;
inline constexpr int kKeep = 4;
inline constexpr int kOffsets = 5;
inline constexpr int kLengths = 6;

Shape With(Shape batch, int64_t row, int64_t column);

// With the usual scale, and room for the optional inputs.
Call AttentionCall(Input q, Input k, Input v);

// The result, in float32, for these batch axes.
Array Attended(const Call& call, const Shape& batch);

}  // namespace braid::conformance::attention

#endif  // BRAID_TESTS_CONFORMANCE_ATTENTION_H_
