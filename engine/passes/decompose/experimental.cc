// The experimental operators of old models.

#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

absl::Status DecomposeImageScaler(Decomposer& out) {
  const Term scaled = Term(out, 0).Wide() * out.node().Float("scale");
  const auto& values = std::get<std::vector<float>>(out.node().attributes.at("bias"));
  if (values.empty()) return Return(scaled);
  BRAID_ASSIGN_OR_RETURN(const Tensor bias,
                         FromPublic(Tensor::FromValues({std::ssize(values), 1, 1}, values)));
  return Return(scaled + Term(out, out.Constant(bias), kFloat32).As(scaled.dtype()));
}

absl::Status DecomposeAffine(Decomposer& out) {
  return Return(Term(out, 0).Wide() * out.node().Float("alpha") + out.node().Float("beta"));
}

absl::Status DecomposeScale(Decomposer& out) {
  return Return(Term(out, 0).Wide() * out.node().Float("scale"));
}

absl::Status DecomposeScaledActivation(Decomposer& out) {
  const Node& node = out.node();
  const Term x = Term(out, 0).Wide() * node.Float("beta");
  return Return(x.Op(node.op == "ScaledTanh" ? "Tanh" : "Softplus") * node.Float("alpha"));
}

absl::Status DecomposeCrop(Decomposer& out) {
  const std::vector<int64_t>& border = out.node().Ints("border");
  const std::vector<int64_t>& size = out.node().Ints("scale");
  Term x(out, 0);
  for (int i : {0, 1}) {
    const int64_t begin = border[1 - i];
    const int64_t margin = border[3 - i];
    x = x.Slice(2 + i, begin, !size.empty() ? begin + size[i] : margin > 0 ? -margin : kToTheEnd);
  }
  return Return(x);
}

absl::Status DecomposeRenamed(Decomposer& out) {
  out.Return(out.Op(out.node().op == "DynamicSlice" ? "Slice" : "Identity", out.node().inputs));
  return absl::OkStatus();
}

}  // namespace

std::vector<Decomposition> ExperimentalDecompositions() {
  return {
      {"ImageScaler", Decomposition::kRanks, DecomposeImageScaler},
      {"Affine", Decomposition::kTypes, DecomposeAffine},
      {"Scale", Decomposition::kTypes, DecomposeScale},
      {"ScaledTanh", Decomposition::kTypes, DecomposeScaledActivation},
      {"ParametricSoftplus", Decomposition::kTypes, DecomposeScaledActivation},
      {"Crop", Decomposition::kRanks, DecomposeCrop},
      {"DynamicSlice", Decomposition::kTypes, DecomposeRenamed},
      {"MemcpyFromHost", Decomposition::kTypes, DecomposeRenamed},
      {"MemcpyToHost", Decomposition::kTypes, DecomposeRenamed},
  };
}

}  // namespace braid::engine
