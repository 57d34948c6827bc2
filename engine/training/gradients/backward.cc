#include "engine/training/gradients/backward.h"

#include <algorithm>

namespace braid::engine {

Term Backward::y(int output) const {
  const ValueId id = node().outputs[output];
  return Term(out_, id, graph_.facts(id).dtype).Wide();
}

bool Backward::HasGradient(int output) const {
  return node().HasOutput(output) && tape_.gradients[node().outputs[output]] != kNoValue;
}

Term Backward::g(int output) const {
  if (!HasGradient(output)) return ZerosLike(y(output));
  const ValueId id = node().outputs[output];
  return {out_, tape_.gradients[id], WideType(graph_.facts(id).dtype)};
}

void Backward::Give(int input, const Term& gradient) {
  const Term part = gradient.As(WideType(out_.dtype(input)));
  ValueId& sum = tape_.gradients[out_.input(input)];
  sum = sum == kNoValue ? part.id() : (Term(out_, sum, part.dtype()) + part).id();
}

void Backward::GiveBroadcast(int input, const Term& gradient) {
  Give(input, SumTo(gradient, result_dims(), {out_, input}, dims(input)));
}

const Node* Backward::TransposeOf(ValueId id) const {
  const auto found = tape_.transposes.find(id);
  return found != tape_.transposes.end() ? &found->second : nullptr;
}

Term ZerosLike(const Term& term) { return term.Wide().Like(0).Expand({term.Extents()}); }

Term PadFrom(const Term& term, int64_t first, const std::vector<int64_t>& pads) {
  if (std::ranges::count(pads, 0) == std::ssize(pads)) return term;
  Decomposer& out = term.decomposer();
  const Shape axes = ToShape(AxesBetween(first, first + std::ssize(pads) / 2));
  return {out, out.Op("Pad", {term.id(), out.Ints(ToShape(pads)), kNoValue, out.Ints(axes)}),
          term.dtype()};
}

Term AddAtPositions(const Term& gradient, const Term& positions, const Term& size) {
  const Term count = gradient.Size();
  // One more element takes what is for none.
  return gradient.Like(0)
      .Expand({size + 1})
      .Op("ScatterElements", {positions.Reshape({count}), gradient.Reshape({count})},
          {{"reduction", "add"}})
      .Slice(0, 0, size);
}

}  // namespace braid::engine
