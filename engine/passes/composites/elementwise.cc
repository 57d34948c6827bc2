#include <string>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/passes/composites/families.h"

namespace braid::engine {
namespace {

absl::Status SpellChain(Speller& out) {
  const Node& node = out.node();
  if (node.op != "Sum" && node.inputs.size() == 2) return absl::OkStatus();
  ValueId result = out.input(0);
  for (int i = 1; i < std::ssize(node.inputs); ++i) {
    result = out.Op(node.op == "Sum" ? "Add" : node.op, {result, out.input(i)});
  }
  out.Return(result);
  return absl::OkStatus();
}

absl::Status SpellClip(Speller& out) {
  ValueId result = out.input(0);
  if (out.node().HasInput(1)) result = out.Op("Max", {result, out.Reshape(out.input(1), {})});
  if (out.node().HasInput(2)) result = out.Op("Min", {result, out.Reshape(out.input(2), {})});
  out.Return(result);
  return absl::OkStatus();
}

absl::Status SpellDropout(Speller& out) {
  out.Return(out.input(0));
  out.Return(out.Op("Expand", {out.Scalar(1, kBool), out.Op("Shape", {out.input(0)})}), 1);
  return absl::OkStatus();
}

absl::Status SpellConstantOfShape(Speller& out) {
  const Node& node = out.node();
  const Tensor value = node.Has("value") ? node.TensorValue("value") : ScalarTensor(0);
  out.Return(out.Op("Expand", {out.Reshape(out.Constant(value), {}), out.input(0)}));
  return absl::OkStatus();
}

}  // namespace

std::vector<Spelling> ElementwiseSpellings() {
  return {
      {"Sum", Spelling::kTypes, SpellChain},
      {"Min", Spelling::kTypes, SpellChain},
      {"Max", Spelling::kTypes, SpellChain},
      {"Clip", Spelling::kTypes, SpellClip},
      {"Dropout", Spelling::kTypes, SpellDropout},
      {"ConstantOfShape", Spelling::kTypes, SpellConstantOfShape},
  };
}

}  // namespace braid::engine
