// The inputs of the internal operators that multiply by integer weights. Those after `b` are
// optional. docs/internals/quantization.md says what each operator computes.

#ifndef BRAID_ENGINE_OPS_FUSED_OPERANDS_H_
#define BRAID_ENGINE_OPS_FUSED_OPERANDS_H_

#include <string_view>

namespace braid::engine {

// QuantizedMatMul and QuantizedConv.
struct QuantizedOperand {
  enum : int {
    // 8-bit. A matmul's may be float32, and then each row is quantized by its own range. With the
    // attribute "dynamic" it is float32, and is quantized as DynamicQuantizeLinear does.
    kA,
    kB,         // 8-bit.
    kBias,      // For each column or filter: int32, which joins the sums, or float32.
    kResidual,  // Of the result's shape: float32, or 8-bit with a scale.
    kAScale,    // These four have the shapes that QLinearMatMul and QLinearConv allow.
    kAZero,
    kBScale,  // Without it the result is the int32 sums, and there is no epilogue.
    kBZero,
    // Each of these pairs is given whole or not at all, with one element in each.
    kYScale,  // The result is quantized, to the type of its zero point.
    kYZero,
    kResidualScale,
    kResidualZero,
    kSumScale,  // Before the residual is added, the value is quantized and dequantized.
    kSumZero,
    kCount,
  };
};

// FusedMatMulNBits, for weights of K rows and N columns in blocks along K.
struct NBitsOperand {
  enum : int {
    kA,         // Floats, [..., K].
    kB,         // uint8 [N, blocks, block_size * bits / 8]. The low bits of a byte come first.
    kBias,      // [N].
    kResidual,  // Of the result's shape.
    kScales,    // [N, blocks], of a's type. It is required.
    kZeros,     // uint8 [N, blocks]. Without it, each is 2^(bits - 1).
    kCount,
  };
};

// It is never folded. Its float32 result has the three "extents". Each element is a level less its
// zero point, times its scale.
inline constexpr std::string_view kDequantizeWeightsOp = "DequantizeWeights";
struct WeightsOperand {
  enum : int {
    kCodes,   // uint8, with 1, 2 or 4 elements in each byte.
    kLevels,  // float32 [256, elements in a byte], constant. What each byte holds.
    // float32 [outer, blocks, inner], for blocks of "block_size" along the middle axis. It may have
    // 1 for the outer and the inner extent.
    kScales,
    kZeros,  // uint8, one for each scale. Each stands for its first level.
    kAfter,  // Any value. It is not read, and only makes the step wait.
    kCount,
  };
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_FUSED_OPERANDS_H_
