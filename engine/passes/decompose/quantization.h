// What the decompositions of quantized operators share.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_QUANTIZATION_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_QUANTIZATION_H_

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// Whether an input has one element. Nothing while that is unknown.
std::optional<bool> IsSingle(const Decomposer& out, int index);
// Whether that is known of each of these inputs that the node has.
bool KnowsSizes(const Decomposer& out, std::initializer_list<int> parameters);

// A scale or zero point, shaped to broadcast. A list of them is followed by `trailing` axes.
Term Parameter(Decomposer& out, int index, int64_t trailing = 0);

// The type in which values are multiplied by a scale of this type.
inline DType ScalingType(DType scale) { return scale == kFloat64 ? kFloat64 : kFloat32; }

// The numbers of `bits` that the bytes along the last axis hold, the low bits first.
Term UnpackBits(const Term& bytes, int64_t bits, int64_t rank);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_QUANTIZATION_H_
