#include "engine/passes/decompose/term.h"

#include <numeric>
#include <utility>

namespace braid::engine {
namespace {

Term First(const Operand& a, const Operand& b) {
  return a.term() != nullptr ? *a.term() : b.term()->Like(a);
}

}  // namespace

Term Term::Op(std::string op) const { return Op(std::move(op), {}); }
Term Term::Test(std::string op) const { return Test(std::move(op), {}); }

Term Term::Op(std::string op, const Operands& more, Attributes attributes) const {
  std::vector<ValueId> inputs = {id_};
  for (const Operand& operand : more) inputs.push_back(Like(operand).id_);
  return {*out_, out_->Op(std::move(op), std::move(inputs), std::move(attributes)), dtype_};
}

Term Term::Test(std::string op, const Operands& more) const {
  return {*out_, Op(std::move(op), more).id_, kBool};
}

Term Term::Like(const Operand& operand) const {
  if (operand.term() != nullptr) return *operand.term();
  return {*out_, out_->Scalar(operand.number(), dtype_), dtype_};
}

Term Term::As(DType dtype) const { return {*out_, out_->Cast(id_, dtype_, dtype), dtype}; }

Term Term::Wide() const {
  return As(dtype_ == kFloat16 || dtype_ == kBFloat16 ? kFloat32 : dtype_);
}

Term Term::Extent(int64_t axis) const { return Extents(axis, axis == -1 ? kMaxRank : axis + 1); }

Term Term::Extents(int64_t begin, int64_t end) const {
  return {*out_, out_->Op("Shape", {id_}, {{"start", begin}, {"end", end}}), kInt64};
}

Term Term::Size() const { return Term(*out_, Op("Size").id_, kInt64).Unsqueeze({0}); }

Term Term::List(const Operands& parts) const {
  const auto numbers = [&](const Shape& values) { return Term(*out_, out_->Ints(values), kInt64); };
  std::vector<Term> terms;
  for (const Operand& part : parts) {
    terms.push_back(part.term() != nullptr ? *part.term()
                                           : numbers({static_cast<int64_t>(part.number())}));
  }
  return terms.empty() ? numbers({}) : Concat(terms, 0);
}

Term Term::Reshape(const Operands& shape) const {
  return Op("Reshape", {List(shape)}, {{"allowzero", 1}});
}

Term Term::Expand(const Operands& shape) const { return Op("Expand", {List(shape)}); }

Term Term::Unsqueeze(const Shape& axes) const {
  return axes.empty() ? *this : Op("Unsqueeze", {Term(*out_, out_->Ints(axes), kInt64)});
}

Term Term::Squeeze(const Shape& axes) const {
  return axes.empty() ? *this : Op("Squeeze", {Term(*out_, out_->Ints(axes), kInt64)});
}

Term Term::Trailed(int64_t count) const {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return Unsqueeze(axes);
}

Term Term::Transpose(std::vector<int64_t> perm) const {
  return Op("Transpose", {}, {{"perm", std::move(perm)}});
}

Term Term::Slice(int64_t axis, const Operand& begin, const Operand& end, int64_t step) const {
  return Op("Slice", {List({begin}), List({end}), List({axis}), List({step})});
}

Term Term::At(int64_t axis, int64_t position) const {
  return Slice(axis, position, position + 1).Squeeze({axis});
}

Term Term::Gather(const Term& indices, int64_t axis) const {
  return Op("Gather", {indices}, {{"axis", axis}});
}

Term Term::Reduce(std::string op, std::vector<int64_t> axes, bool keep) const {
  if (axes.empty()) return *this;
  return Op(std::move(op), {}, {{"axes", std::move(axes)}, {"keepdims", int64_t{keep}}});
}

Term Term::ReduceAll(std::string op) const { return Op(std::move(op), {}, {{"keepdims", 0}}); }

Term Term::SplitHeads(int64_t heads) const {
  return Reshape({Extents(0, 2), heads, Extent(2) / heads}).Transpose({0, 2, 1, 3});
}

Term Term::JoinHeads() const {
  return Transpose({0, 2, 1, 3}).Reshape({Extent(0), Extent(2), Extent(1) * Extent(3)});
}

Term operator+(const Operand& a, const Operand& b) { return First(a, b).Op("Add", {b}); }
Term operator-(const Operand& a, const Operand& b) { return First(a, b).Op("Sub", {b}); }
Term operator*(const Operand& a, const Operand& b) { return First(a, b).Op("Mul", {b}); }
Term operator/(const Operand& a, const Operand& b) { return First(a, b).Op("Div", {b}); }

Term Where(const Term& condition, const Operand& a, const Operand& b) {
  const Term first = First(a, b);
  return {first.decomposer(), condition.Op("Where", {first, first.Like(b)}).id(), first.dtype()};
}

Term Concat(const std::vector<Term>& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  return parts[0].Op("Concat", Operands(parts.begin() + 1, parts.end()), {{"axis", axis}});
}

Term Iota(const Term& count) {
  const Term limit = count.As(kInt64);
  return limit.Like(0).Op("Range", {limit, 1});
}

Term Iota(Decomposer& out, int64_t count) { return Iota({out, out.Ints({count}), kInt64}); }

Term InRange(const Term& indices, const Term& count) {
  const Term wide = indices.As(kInt64);
  // Gather would count a negative index from the back.
  return Iota(count).Gather(Where(wide.Test("Less", {0}), kToTheEnd, wide));
}

std::optional<int64_t> KnownExtent(const Decomposer& out, int index, int64_t axis) {
  const std::optional<Dims> shape = out.facts(index).shape;
  if (!shape) return std::nullopt;
  const Dim& extent = (*shape)[axis < 0 ? axis + std::ssize(*shape) : axis];
  return extent.is_number() ? std::optional(extent.number()) : std::nullopt;
}

absl::Status Return(const Term& term) {
  Return(term, 0);
  return absl::OkStatus();
}

void Return(const Term& term, int output) {
  Decomposer& out = term.decomposer();
  if (out.node().HasOutput(output))
    out.Return(term.As(out.output_facts(output).dtype).id(), output);
}

}  // namespace braid::engine
