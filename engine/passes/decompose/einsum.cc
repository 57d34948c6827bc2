// Einsum, as a matrix product for each operand after the first, from left to right.

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <map>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

using Labels = std::vector<int64_t>;

bool Holds(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

// Those of `labels` that `other` holds, or that it lacks.
Labels FilterLabels(Labels labels, const Labels& other, bool held) {
  std::erase_if(labels, [&](int64_t label) { return Holds(other, label) != held; });
  return labels;
}

Labels Join(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) std::ranges::copy(list, std::back_inserter(all));
  return all;
}

// A term with a label for each axis.
struct Factor {
  int64_t Axis(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  std::vector<int64_t> Axes(Labels some) const {
    for (int64_t& label : some) label = Axis(label);
    return some;
  }

  Term Arranged(const Labels& order) const {
    return order == labels ? term : term.Transpose(Axes(order));
  }

  Operands Extents(const Labels& some) const {
    Operands extents;
    for (int64_t label : some) extents.emplace_back(term.Extent(Axis(label)));
    return extents;
  }

  // The batch axes, and then one axis for all the rows and one for all the columns.
  Term Matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    Operands shape = Extents(batch);
    for (const Labels& merged : {rows, columns}) {
      Operand count = 1;
      for (const Operand& extent : Extents(merged)) count = extent * count;
      shape.push_back(count);
    }
    return Arranged(Join({batch, rows, columns})).Reshape(shape);
  }

  // Broadcasts some of the axes against those of `other`.
  Factor Expanded(const Labels& some, const Factor& other) const {
    if (some.empty()) return *this;
    Operands shape(labels.size(), 1);
    for (int64_t label : some) shape[Axis(label)] = other.term.Extent(other.Axis(label));
    return {term.Expand(shape), labels};
  }

  Term term;
  Labels labels;
};

// The diagonal of a flattened n by n matrix is every (n + 1)th element.
Factor TakeDiagonals(Factor x) {
  for (int64_t second = 0; second < std::ssize(x.labels); ++second) {
    const int64_t label = x.labels[second];
    const int64_t first = x.Axis(label);
    if (first == second) continue;
    std::vector<int64_t> perm;
    Labels labels;
    for (int64_t axis = 0; axis < std::ssize(x.labels); ++axis) {
      if (axis == first || axis == second) continue;
      perm.push_back(axis);
      labels.push_back(x.labels[axis]);
    }
    const Term n = x.term.Extent(first);
    const Term square = x.term.Transpose(Join({perm, {first, second}}));
    const Term flat = square.Reshape({square.Extents(0, -2), n * n});
    return TakeDiagonals({flat.Gather(Iota(n) * (n + 1), -1), Join({labels, {label}})});
  }
  return x;
}

Factor SumAllBut(const Factor& x, const Labels& kept) {
  return {x.term.Reduce("ReduceSum", x.Axes(FilterLabels(x.labels, kept, false)), false),
          FilterLabels(x.labels, kept, true)};
}

// Each label of either factor is the other's too, or is `needed` later.
Factor Contract(const Factor& a, const Factor& b, const Labels& needed) {
  const Labels shared = FilterLabels(a.labels, b.labels, true);
  const Labels batch = FilterLabels(shared, needed, true);
  const Labels inner = FilterLabels(shared, needed, false);
  const Labels rows = FilterLabels(a.labels, shared, false);
  const Labels columns = FilterLabels(b.labels, shared, false);
  const Term product =
      a.Matrices(batch, rows, inner)
          .Op(inner.empty() ? "Mul" : "MatMul", {b.Matrices(batch, inner, columns)});
  Operands shape = {product.Extents(0, -2)};
  for (const Operands& extents : {a.Extents(rows), b.Extents(columns)}) {
    std::ranges::copy(extents, std::back_inserter(shape));
  }
  return {product.Reshape(shape), Join({batch, rows, columns})};
}

// The labels whose axes are not proved to have one extent.
Labels UnevenLabels(const Decomposer& out) {
  Labels uneven;
  std::map<int64_t, Dim> extents;
  auto label = out.node().Ints("labels").begin();
  for (int index = 0; index < std::ssize(out.node().inputs); ++index) {
    for (const Dim& extent : out.facts(index).shape.value_or(Dims())) {
      if (extents.try_emplace(*label, extent).first->second != extent) uneven.push_back(*label);
      ++label;
    }
  }
  return uneven;
}

absl::Status DecomposeEinsum(Decomposer& out) {
  const Labels uneven = UnevenLabels(out);
  Labels later = out.node().Ints("labels");
  const auto next = [&](int index) {
    const auto end = later.begin() + out.rank(index).value_or(0);
    Factor factor = TakeDiagonals({{out, index}, {later.begin(), end}});
    later.erase(later.begin(), end);
    return factor;
  };
  Factor result = next(0);
  result = SumAllBut(result, later);
  for (int index = 1; index < std::ssize(out.node().inputs); ++index) {
    Factor factor = next(index);
    factor = SumAllBut(factor, Join({result.labels, later}));
    // MatMul broadcasts its batch axes, but not those that it sums over.
    const Labels summed = FilterLabels(FilterLabels(factor.labels, later, false), uneven, true);
    result = Contract(result.Expanded(summed, factor), factor.Expanded(summed, result), later);
  }
  return Return(result.Arranged(later));
}

}  // namespace

std::vector<Decomposition> EinsumDecompositions() {
  return {{"Einsum", Decomposition::kRanks, DecomposeEinsum}};
}

}  // namespace braid::engine
