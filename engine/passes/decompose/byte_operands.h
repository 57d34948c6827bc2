// What the decompositions of ONNX Runtime's 8-bit operators share.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_BYTE_OPERANDS_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_BYTE_OPERANDS_H_

#include <initializer_list>
#include <utility>
#include <vector>

#include "engine/ops/fused_operands.h"
#include "engine/passes/decompose/quantization.h"

namespace braid::engine {

// An input that must have one element. A float one is float32.
inline Term OneElement(Decomposer& out, int index) {
  const Term x = IsSingle(out, index) == true ? Term(out, index) : Term(out, index).Reshape({});
  return IsFloat(x.dtype()) ? x.As(kFloat32) : x;
}

// In float32, by the scale and the optional zero point at these inputs.
inline Term DequantizePerTensor(const Term& x, int scale, int zero) {
  Decomposer& out = x.decomposer();
  Operands parameters = {OneElement(out, scale)};
  if (out.node().HasInput(zero)) parameters.emplace_back(OneElement(out, zero));
  return {out, x.Op("DequantizeLinear", parameters).id(), kFloat32};
}

// Collects the operands of a QuantizedMatMul.
class QuantizedMatMulCall {
 public:
  explicit QuantizedMatMulCall(Decomposer& out) : out_(out) {}

  // A float becomes float32.
  QuantizedMatMulCall& Set(int place, const Term& operand) {
    inputs_[place] = (IsFloat(operand.dtype()) ? operand.As(kFloat32) : operand).id();
    if (place == QuantizedOperand::kYZero) result_ = operand.dtype();
    if (place == QuantizedOperand::kBScale && result_ == kInt32) result_ = kFloat32;
    return *this;
  }

  // Each pair is a place, and an input of the node, which may be omitted.
  QuantizedMatMulCall& Take(std::initializer_list<std::pair<int, int>> operands) {
    for (const auto& [place, index] : operands) {
      if (out_.node().HasInput(index)) Set(place, {out_, index});
    }
    return *this;
  }

  Term Result() const { return {out_, out_.Op("QuantizedMatMul", inputs_), result_}; }

 private:
  Decomposer& out_;
  std::vector<ValueId> inputs_ = std::vector<ValueId>(QuantizedOperand::kCount, kNoValue);
  DType result_ = kInt32;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_BYTE_OPERANDS_H_
