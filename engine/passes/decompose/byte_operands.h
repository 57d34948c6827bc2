// What the decompositions of operators on 8-bit tensors share.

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

// Each row in 255 steps of its own range, which includes 0, less its zero point; and the step.
inline std::pair<Term, Term> QuantizeEachRow(const Term& x) {
  const Term low = x.Reduce("ReduceMin", {-1}, true).Op("Min", {0});
  const Term range = x.Reduce("ReduceMax", {-1}, true).Op("Max", {0}) - low;
  const Term scale = range.Op("Max", {0x1p-100}) / 255;
  const Term lowest = (low / scale).Op("Round");
  return {(x / scale).Op("Round").Op("Min", {lowest + 255}), scale};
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
