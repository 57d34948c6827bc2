// The inputs of the internal operators that multiply by integer weights. Those after `b` are
// optional. docs/internals/quantization.md says what each operator computes.

#ifndef BRAID_ENGINE_OPS_FUSED_OPERANDS_H_
#define BRAID_ENGINE_OPS_FUSED_OPERANDS_H_

namespace braid::engine {

// QuantizedMatMul and QuantizedConv.
struct QuantizedOperand {
  enum : int {
    kA,     // 8-bit. A matmul's may be float32, and then each row is quantized by its own range.
    kB,     // 8-bit.
    kBias,  // For each column or filter: int32, which joins the sums, or float32.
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

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_FUSED_OPERANDS_H_
