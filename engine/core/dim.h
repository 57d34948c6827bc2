#ifndef BRAID_ENGINE_CORE_DIM_H_
#define BRAID_ENGINE_CORE_DIM_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/core/shape.h"

namespace braid::engine {

// An integer that may depend on input extents: a polynomial over symbols and a few functions that
// polynomials cannot express. It is kept in a normal form, so `==` proves equality (but `!=` proves
// nothing). Numbers allocate nothing. Arithmetic wraps around, as it does on int64 tensors.
class Dim {
 public:
  Dim(int64_t number = 0) : number_(number) {}  // NOLINT(google-explicit-constructor)

  // An extent, so never negative.
  static Dim Symbol(std::string name);
  // An extent with no name. It equals only the Unknown of the same id.
  static Dim Unknown(int64_t id);

  // Rounds down. The divisor must not be the number 0.
  static Dim FloorDiv(const Dim& a, const Dim& b);
  static Dim Min(const Dim& a, const Dim& b);
  static Dim Max(const Dim& a, const Dim& b);
  // The extent that `a` and `b` broadcast to, given that they do.
  static Dim Broadcast(const Dim& a, const Dim& b);

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);

  bool is_number() const { return terms_ == nullptr; }
  // Only for a number.
  int64_t number() const { return number_; }
  // Whether this is a lone Symbol or Unknown.
  bool is_variable() const;
  // Whether an Unknown occurs in it.
  bool HasUnknown() const;
  bool IsNonNegative() const;

  // This with each variable replaced by `replace(variable)`.
  Dim Substitute(const std::function<Dim(const Dim&)>& replace) const;

  // Such as "2*batch + 1". Different values never print alike.
  std::string ToString() const;

  struct Atom;
  struct Term;

 private:
  friend struct Algebra;

  int64_t number_ = 0;  // The constant term.
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Dims = std::vector<Dim>;

Dim Product(std::span<const Dim> dims);
inline Dims ToDims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }
// The numbers, if all are numbers.
std::optional<Shape> ToNumbers(std::span<const Dim> dims);
// Such as "[batch, 16, ?]".
std::string DimsToString(std::span<const Dim> dims);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_DIM_H_
