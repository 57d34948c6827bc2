#include "engine/passes/decompose/kernel_forms.h"

#include <optional>
#include <string>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

std::optional<DType> UnsignedTwin(DType dtype) {
  if (dtype == kInt8) return kUInt8;
  if (dtype == kInt16) return kUInt16;
  if (dtype == kInt32) return kUInt32;
  return dtype == kInt64 ? std::optional(kUInt64) : std::nullopt;
}

// The remainder has the divisor's sign, even if it is zero.
absl::Status DecomposeFlooredMod(Decomposer& out) {
  const Term divisor = Term(out, 1).Wide();
  const Term rest = Term(out, 0).Wide().Op("Mod", {divisor}, {{"fmod", 1}});
  const Term is_negative = divisor.Test("Less", {0});
  const Term floored = Where(rest.Test("Less", {0}).Op("Xor", {is_negative}), rest + divisor, rest);
  return Return(Where(rest.Test("Equal", {0}), Where(is_negative, rest.Like(-0.0), 0.0), floored));
}

// As unsigned, a negative count is beyond the width. Inverting a negative number before and after a
// shift to the right fills it with ones.
absl::Status DecomposeSignedShift(Decomposer& out) {
  const Term x(out, 0);
  const DType bits = UnsignedTwin(x.dtype()).value();
  const auto shifted = [&](const Term& term) {
    return term.As(bits)
        .Op("BitShift", {Term(out, 1).As(bits)}, out.node().attributes)
        .As(x.dtype());
  };
  if (out.node().String("direction") == "LEFT") return Return(shifted(x));
  const Term sign = x.Test("Less", {0}).As(x.dtype()).Op("Neg");
  return Return(shifted(x.Op("BitwiseXor", {sign})).Op("BitwiseXor", {sign}));
}

// The mean of each element and its updates.
absl::Status DecomposeScatterMean(Decomposer& out) {
  const Node& node = out.node();
  const DType dtype = out.dtype(0);
  const DType work = IsFloat(dtype) ? kFloat64 : dtype == kUInt64 ? kUInt64 : kInt64;
  const Term data = Term(out, 0).As(work);
  const Term indices(out, 1);
  const Term updates = Term(out, 2).As(work);
  Attributes attributes = node.attributes;
  attributes["reduction"] = "add";
  const auto sum = [&](const Term& first, const Term& more) {
    return first.Op(node.op, {indices, more}, attributes);
  };
  const auto ones = [](const Term& like) { return like.Like(1).Expand({like.Extents()}); };
  const Term counts = sum(ones(data), ones(updates));
  if (IsFloat(dtype)) return Return(sum(data, updates) / counts);

  // A sum of integers could overflow, so their quotients and remainders are summed apart.
  const Term shares = node.op == "ScatterND"
                          ? counts.Op("GatherND", {indices})
                          : counts.Op("GatherElements", {indices}, {{"axis", node.Int("axis")}});
  const auto remainder = [](const Term& a, const Term& b) {
    return a.Op("Mod", {b}, {{"fmod", 1}});
  };
  const Term rest = sum(remainder(data, counts), remainder(updates, shares));
  return Return(sum(data / counts, updates / shares) + (rest - rest.Op("Mod", {counts})) / counts);
}

template <absl::Status (*kDecompose)(Decomposer&)>
absl::Status UnlessKernel(Decomposer& out) {
  return LacksKernel(out.node(), out.output_facts().dtype) ? kDecompose(out) : absl::OkStatus();
}

}  // namespace

bool LacksKernel(const Node& node, DType dtype) {
  if (node.op == "Min" || node.op == "Max") return node.inputs.size() != 2;
  if (node.op == "Mod") return IsFloat(dtype) && node.Int("fmod") == 0;
  if (node.op == "BitShift") return UnsignedTwin(dtype).has_value();
  if (node.op == "ScatterElements" || node.op == "ScatterND") {
    return node.String("reduction") == "mean";
  }
  return node.Has("flatten");
}

std::vector<Decomposition> KernelFormDecompositions() {
  return {
      {"Mod", Decomposition::kTypes, UnlessKernel<DecomposeFlooredMod>},
      {"BitShift", Decomposition::kTypes, UnlessKernel<DecomposeSignedShift>},
      {"ScatterElements", Decomposition::kTypes, UnlessKernel<DecomposeScatterMean>},
      {"ScatterND", Decomposition::kTypes, UnlessKernel<DecomposeScatterMean>},
  };
}

}  // namespace braid::engine
