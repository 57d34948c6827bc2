#include <string>
#include <vector>

#include "engine/core/first_real.h"
#include "engine/core/host_tensor.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

absl::Status DecomposeChain(Decomposer& out) {
  const Node& node = out.node();
  if (node.op != "Sum" && node.inputs.size() == 2) return absl::OkStatus();
  ValueId result = out.input(0);
  for (int i = 1; i < std::ssize(node.inputs); ++i) {
    result = out.Op(node.op == "Sum" ? "Add" : node.op, {result, out.input(i)});
  }
  out.Return(result);
  return absl::OkStatus();
}

absl::Status DecomposeClip(Decomposer& out) {
  ValueId result = out.input(0);
  if (out.node().HasInput(1)) result = out.Op("Max", {result, out.Reshape(out.input(1), {})});
  if (out.node().HasInput(2)) result = out.Op("Min", {result, out.Reshape(out.input(2), {})});
  out.Return(result);
  return absl::OkStatus();
}

absl::Status DecomposeDropout(Decomposer& out) {
  const Node& node = out.node();
  if (node.HasInput(2) && out.facts(2).elements != Dims{0}) {
    const Tensor given = node.HasInput(1) ? out.facts(1).constant : ScalarTensor(0.5F);
    if (!given.has_value() || !out.facts(2).constant.has_value()) return absl::OkStatus();
    if (const double ratio = FirstReal(given); ratio > 0) {
      const Term x = Term(out, 0).Wide();
      Attributes draw = {{"dtype", int64_t{kFloat32}}, {"key", node.Int("key")}};
      std::vector<ValueId> inputs = {out.input(0)};
      if (node.Has("seed")) draw["seed"] = static_cast<float>(node.Int("seed"));
      if (node.Has("counted")) {
        draw["counted"] = 1;
        inputs.push_back(out.input(3));
      }
      const Term chances(out, out.Op("RandomUniformLike", inputs, draw), kFloat32);
      const Term kept = chances.Test("GreaterOrEqual", {ratio});
      Return(kept, 1);
      return Return(Where(kept, x * (1 / (1 - ratio)), 0));
    }
  }
  out.Return(out.input(0));
  out.Return(out.Op("Expand", {out.Scalar(1, kBool), out.Op("Shape", {out.input(0)})}), 1);
  return absl::OkStatus();
}

absl::Status DecomposeConstantOfShape(Decomposer& out) {
  const Node& node = out.node();
  const Tensor value = node.Has("value") ? node.TensorValue("value") : ScalarTensor(0);
  out.Return(out.Op("Expand", {out.Reshape(out.Constant(value), {}), out.input(0)}));
  return absl::OkStatus();
}

absl::Status DecomposeMean(Decomposer& out) {
  const int count = static_cast<int>(out.node().inputs.size());
  Term sum = Term(out, 0).Wide();
  for (int index = 1; index < count; ++index) sum = sum + Term(out, index).Wide();
  return Return(sum / count);
}

absl::Status DecomposeCastLike(Decomposer& out) {
  if (out.dtype(0) == out.dtype(1)) return Return({out, 0});
  Attributes attributes = out.node().attributes;
  attributes["to"] = int64_t{out.dtype(1)};
  out.Return(out.Op("Cast", {out.input(0)}, std::move(attributes)));
  return absl::OkStatus();
}

absl::Status DecomposeBitwiseNot(Decomposer& out) {
  const Term ones = Term(out, out.Scalar(-1, kInt64), kInt64).As(out.dtype(0));
  return Return(Term(out, 0).Op("BitwiseXor", {ones}));
}

// A zero or a NaN is its own sign.
absl::Status DecomposeSign(Decomposer& out) {
  const Term x(out, 0);
  return Return(Where(x.Test("Greater", {0}), 1, Where(x.Test("Less", {0}), -1, x)));
}

absl::Status DecomposeIsInf(Decomposer& out) {
  const Term x(out, 0);
  const bool negative = out.node().Int("detect_negative") != 0;
  const bool positive = out.node().Int("detect_positive") != 0;
  if (!negative && !positive) return Return(x.Test("Less", {x}));
  return Return(
      (negative && positive ? x.Op("Abs") : x).Test("Equal", {positive ? kInfinity : -kInfinity}));
}

absl::Status DecomposePRelu(Decomposer& out) {
  const Term x(out, 0);
  // The slope must not widen the result, which inference can check only on numbers.
  const Term y = Where(x.Test("Less", {0}), x * Term(out, 1), x);
  return Return(y.Reshape({x.Extents()}));
}

absl::Status DecomposeShrink(Decomposer& out) {
  const Term x = IsFloat(out.dtype(0)) ? Term(out, 0).Wide() : Term(out, 0).As(kFloat64);
  const float bias = out.node().Float("bias");
  const float bound = out.node().Float("lambd");
  return Return(
      Where(x.Test("Less", {-bound}), x + bias, Where(x.Test("Greater", {bound}), x - bias, 0)));
}

Term HardSigmoid(const Term& x, double alpha, double beta) {
  return (x * alpha + beta).Op("Max", {0}).Op("Min", {1});
}

Term Activate(const Node& node, const Term& x) {
  if (node.op == "HardSwish") return x * HardSigmoid(x, 1.0 / 6, 0.5);
  if (node.op == "Mish") return x * x.Op("Softplus").Op("Tanh");
  const float alpha = node.Float("alpha");
  if (node.op == "HardSigmoid") return HardSigmoid(x, alpha, node.Float("beta"));
  if (node.op == "Selu") return x.Op("Elu", {}, {{"alpha", alpha}}) * node.Float("gamma");
  if (node.op == "Swish") return x * (alpha == 1 ? x : x * alpha).Op("Sigmoid");
  if (node.op == "Celu") return (x / alpha).Op("Elu") * alpha;
  return Where(x.Test("Greater", {alpha}), x, 0);
}

// exp(x) - 1 = tanh(x / 2) (exp(x) + 1), in which nothing cancels. Halving could underflow.
absl::Status DecomposeExpm1(Decomposer& out) {
  const Term x = Term(out, 0).Wide();
  return Return(
      Where(x.Op("Abs").Test("Less", {0x1p-60}), x, (x * 0.5).Op("Tanh") * (x.Op("Exp") + 1)));
}

// The logarithm of the rounded sum, plus its slope times what rounding lost. That term is NaN where
// the sum is 0 or infinite.
absl::Status DecomposeLog1p(Decomposer& out) {
  const Term x = Term(out, 0).Wide();
  const Term sum = x + 1;
  const Term lost = (x - (sum - 1)) / sum;
  return Return(
      Where(sum.Test("Equal", {1}), x, sum.Op("Log") + Where(lost.Test("IsNaN"), 0, lost)));
}

absl::Status DecomposeGatedUnit(Decomposer& out) {
  const Node& node = out.node();
  const Term gate = Term(out, 0).Wide();
  Term linear = Term(out, 1).Wide();
  // Mul would broadcast, but these fail unless the extents agree.
  if (!out.rank(0) || out.facts(0).shape != out.facts(1).shape) {
    linear = linear.Expand({gate.Extents()}).Reshape({linear.Extents()}).Reshape({gate.Extents()});
  }
  return Return(gate.Op(node.op == "GeGLU" ? "Gelu" : "Swish", {}, node.attributes) * linear);
}

absl::Status DecomposeActivation(Decomposer& out) {
  return Return(Activate(out.node(), Term(out, 0).Wide()));
}

}  // namespace

std::vector<Decomposition> ElementwiseDecompositions() {
  return {
      {"Sum", Decomposition::kTypes, DecomposeChain},
      {"Min", Decomposition::kTypes, DecomposeChain},
      {"Max", Decomposition::kTypes, DecomposeChain},
      {"Clip", Decomposition::kTypes, DecomposeClip},
      {"Dropout", Decomposition::kTypes, DecomposeDropout},
      {"Mean", Decomposition::kTypes, DecomposeMean},
      {"CastLike", Decomposition::kTypes, DecomposeCastLike},
      {"BitwiseNot", Decomposition::kTypes, DecomposeBitwiseNot},
      {"Sign", Decomposition::kTypes, DecomposeSign},
      {"IsInf", Decomposition::kTypes, DecomposeIsInf},
      {"PRelu", Decomposition::kTypes, DecomposePRelu},
      {"Shrink", Decomposition::kTypes, DecomposeShrink},
      {"Celu", Decomposition::kTypes, DecomposeActivation},
      {"HardSigmoid", Decomposition::kTypes, DecomposeActivation},
      {"HardSwish", Decomposition::kTypes, DecomposeActivation},
      {"Mish", Decomposition::kTypes, DecomposeActivation},
      {"Selu", Decomposition::kTypes, DecomposeActivation},
      {"Swish", Decomposition::kTypes, DecomposeActivation},
      {"ThresholdedRelu", Decomposition::kTypes, DecomposeActivation},
      {"Expm1", Decomposition::kTypes, DecomposeExpm1},
      {"Log1p", Decomposition::kTypes, DecomposeLog1p},
      {"GeGLU", Decomposition::kTypes, DecomposeGatedUnit},
      {"SwiGLU", Decomposition::kTypes, DecomposeGatedUnit},
      {"ConstantOfShape", Decomposition::kTypes, DecomposeConstantOfShape},
  };
}

}  // namespace braid::engine
