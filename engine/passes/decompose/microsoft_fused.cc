// What ONNX Runtime's optimizers join in convolutional and diffusion models, taken apart again.
// Braid's rewrites then fuse what its own kernels can.

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "engine/ops/fused_activation.h"
#include "engine/passes/decompose/biased.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// The operator that the node's activation follows, on its first three inputs.
Term BeforeActivation(Decomposer& out, std::string op) {
  std::vector<ValueId> inputs = out.node().inputs;
  inputs.resize(out.node().HasInput(2) ? 3 : 2);
  Attributes attributes = out.node().attributes;
  std::erase_if(attributes,
                [](const auto& entry) { return entry.first.starts_with("activation"); });
  return {out, out.Op(std::move(op), std::move(inputs), std::move(attributes)), out.dtype(0)};
}

absl::Status ReturnActivated(const Term& x) {
  BRAID_ASSIGN_OR_RETURN(const Node activation, JoinedActivation(x.decomposer().node()));
  if (activation.op != "Clip") return Return(x.Op(activation.op, {}, activation.attributes));
  return Return(x.Op("Clip", {activation.Float("min"), activation.Float("max")}));
}

absl::Status DecomposeSavedFusedConv(Decomposer& out) {
  return ReturnActivated(Biased(BeforeActivation(out, "Conv"), 3));
}

absl::Status DecomposeSavedFusedGemm(Decomposer& out) {
  return ReturnActivated(BeforeActivation(out, "Gemm"));
}

Term WithChannelsMoved(const Term& x, int64_t rank, bool to_front) {
  std::vector<int64_t> perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::rotate(perm.begin() + 1, to_front ? perm.end() - 1 : perm.begin() + 2, perm.end());
  return x.Transpose(perm);
}

absl::Status DecomposeNhwcConv(Decomposer& out) {
  const int64_t rank = out.rank(0).value();
  Operands more = {WithChannelsMoved({out, 1}, rank, /*to_front=*/true)};
  if (out.node().HasInput(2)) more.emplace_back(Term(out, 2));
  const Term x = WithChannelsMoved({out, 0}, rank, /*to_front=*/true);
  return Return(
      WithChannelsMoved(x.Op("Conv", more, out.node().attributes), rank, /*to_front=*/false));
}

absl::Status DecomposeGemmFastGelu(Decomposer& out) {
  const Term product = Term(out, 0).Op("MatMul", {Term(out, 1)});
  return Return(Biased(product, 2).Op("Gelu", {}, {{"approximate", "tanh"}}));
}

absl::Status DecomposeBiasSoftmax(Decomposer& out) {
  const Term x = Term(out, 0).Wide();
  const Term rows = x.Op("Flatten", {}, {{"axis", out.node().Int("axis")}});
  const Term width = rows.Extent(1);
  const Term bias = Term(out, 1).Wide();
  const Term count = bias.Size() / width.Op("Max", {1});
  const Term repeats = rows.Extent(0) / count.Op("Max", {1});
  const Term sum = out.node().Int("is_inner_broadcast") != 0
                       ? rows.Reshape({count, repeats, width}) + bias.Reshape({count, 1, width})
                       : rows.Reshape({repeats, count, width}) + bias.Reshape({count, width});
  return Return(sum.Op("Softmax").Reshape({x.Extents()}));
}

absl::Status DecomposeBiasAdd(Decomposer& out) {
  return Return(Biased(Biased(Term(out, 0).Wide(), 1), 2));
}

std::pair<Term, Term> HalvesOfLastAxis(const Term& x) {
  const Term half = x.Extent(-1) / 2;
  return {x.Slice(-1, 0, half), x.Slice(-1, half, kToTheEnd)};
}

absl::Status DecomposeBiasSplitGelu(Decomposer& out) {
  const auto [value, gate] = HalvesOfLastAxis(Biased(Term(out, 0).Wide(), 1));
  return Return(value * gate.Op("Gelu"));
}

absl::Status DecomposeClampedSwiGlu(Decomposer& out) {
  const Node& node = out.node();
  const Term x = Term(out, 0).Wide();
  auto [gate, up] = node.HasInput(1) ? std::pair(x, Term(out, 1).Wide()) : HalvesOfLastAxis(x);
  if (const float limit = node.Float("limit"); limit > 0) {
    gate = gate.Op("Min", {limit});
    up = up.Op("Clip", {-limit, limit});
  }
  if (node.Float("activation_beta") != 0) up = up + node.Float("activation_beta");
  gate = gate.Op("com.microsoft.QuickGelu", {}, {{"alpha", node.Float("activation_alpha")}});
  if (node.Int("round_activation") != 0) gate = gate.As(out.dtype(0)).Wide();
  return Return(gate * up);
}

absl::Status DecomposeSavedGroupNorm(Decomposer& out) {
  const Node& node = out.node();
  const bool is_last = node.Int("channels_last") != 0;
  Term x = Term(out, 0).Wide();
  if (node.HasInput(3)) {
    const Term skip = Term(out, 3).As(x.dtype());
    x = x + (out.rank(3) == 4 ? skip : skip.Unsqueeze(is_last ? Shape{1, 2} : Shape{2, 3}));
    if (node.HasInput(4)) x = x + Term(out, 4).As(x.dtype()).Trailed(is_last ? 0 : 2);
    Return(x, 1);
  }
  if (is_last) x = WithChannelsMoved(x, 4, /*to_front=*/true);
  x = x.Op("GroupNormalization", {Term(out, 1).As(x.dtype()), Term(out, 2).As(x.dtype())},
           {{"num_groups", node.Int("groups")}, {"epsilon", node.Float("epsilon")}});
  if (node.Int("activation") != 0) x = x * x.Op("Sigmoid");
  return Return(is_last ? WithChannelsMoved(x, 4, /*to_front=*/false) : x);
}

}  // namespace

std::vector<Decomposition> MicrosoftFusedDecompositions() {
  return {
      {"com.microsoft.FusedConv", Decomposition::kRanks, DecomposeSavedFusedConv},
      {"com.microsoft.NhwcConv", Decomposition::kRanks, DecomposeNhwcConv},
      {"com.microsoft.FusedGemm", Decomposition::kTypes, DecomposeSavedFusedGemm},
      {"com.microsoft.GemmFastGelu", Decomposition::kRanks, DecomposeGemmFastGelu},
      {"com.microsoft.BiasSoftmax", Decomposition::kRanks, DecomposeBiasSoftmax},
      {"com.microsoft.BiasAdd", Decomposition::kRanks, DecomposeBiasAdd},
      {"com.microsoft.BiasSplitGelu", Decomposition::kRanks, DecomposeBiasSplitGelu},
      {"com.microsoft.SwiGLU", Decomposition::kRanks, DecomposeClampedSwiGlu},
      {"com.microsoft.GroupNorm", Decomposition::kRanks, DecomposeSavedGroupNorm},
      {"com.microsoft.SkipGroupNorm", Decomposition::kRanks, DecomposeSavedGroupNorm},
  };
}

}  // namespace braid::engine
