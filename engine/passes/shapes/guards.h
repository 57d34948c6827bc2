#ifndef BRAID_ENGINE_PASSES_SHAPES_GUARDS_H_
#define BRAID_ENGINE_PASSES_SHAPES_GUARDS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "engine/graph/graph.h"
#include "engine/passes/shapes/symbols.h"

namespace braid::engine {

// How a rewrite asks about symbolic extents. Each answer is that of the shapes at hand, and is
// recorded. The rewritten graph then serves all shapes that give the same answers, so a rewrite
// should ask last, and only what it needs. What symbols prove by themselves costs no guard.
class Guards {
 public:
  explicit Guards(Symbols& symbols) : symbols_(symbols) {}

  bool Equal(const Dim& a, const Dim& b) { return a == b || Ask(kEqual, a, b); }
  bool IsOne(const Dim& extent) { return Equal(extent, 1); }
  bool AtLeast(const Dim& a, const Dim& b) { return a == b || Ask(kAtLeast, a, b); }
  // False for a divisor of 0.
  bool Divides(const Dim& divisor, const Dim& whole) { return Ask(kDivides, divisor, whole); }

  bool SameShape(std::span<const Dim> a, std::span<const Dim> b);
  bool IsEmpty(std::span<const Dim> shape);

  // These give the value itself, so the graph serves no shapes that have another.
  int64_t Pin(const Dim& dim);
  Shape Pin(const Dims& shape);
  // The result has no value if only a run knows the elements.
  Tensor PinConstant(const Facts& facts);

  // The same dimension as one symbol. Questions cannot take the product of several long ones.
  Dim Abbreviate(const Dim& dim) { return symbols_.Define(dim); }

  // Whether the symbols' present values give every recorded answer.
  bool Hold() const;
  // Whether the extents that have values so far already give another answer.
  bool AreBroken() const;

 private:
  enum Relation { kEqual, kAtLeast, kDivides };
  using Question = std::tuple<Relation, Symbols::Expression, Symbols::Expression>;

  bool Ask(Relation relation, const Dim& a, const Dim& b);
  std::optional<bool> Answer(const Question& question) const;

  Symbols& symbols_;
  std::map<Question, bool> answers_;
  std::map<int, Tensor> pinned_;  // By slot.
};

// The value of a floating-point constant with one element, which is pinned if shapes determine it.
std::optional<double> PinScalar(const Facts& facts, Guards& guards);

// Whether a graph's facts give the value's elements, for each set of shapes if not for all.
bool IsKnownFromShapes(const Facts& facts);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SHAPES_GUARDS_H_
