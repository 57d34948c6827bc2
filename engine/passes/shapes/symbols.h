#ifndef BRAID_ENGINE_PASSES_SHAPES_SYMBOLS_H_
#define BRAID_ENGINE_PASSES_SHAPES_SYMBOLS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "braid/tensor.h"
#include "engine/core/dim.h"

namespace braid::engine {

// The variables of a graph that serves many shapes, with their values for the shapes at hand: its
// open extents, and the constants that shapes determine.
class Symbols {
 public:
  // An index among the dimensions that have been interned.
  using Expression = int;

  struct Extent {
    int index = 0;
    Dim symbol;
  };
  Extent AddExtent(int64_t value);
  // A symbol that stands for `dim`, which keeps expressions on it short.
  Dim Define(const Dim& dim);
  // The result is for Facts::slot.
  int AddConstant(Tensor value);

  // Forgets the value of every extent.
  void Reset() { ++epoch_; }
  // Fails if the extent has had another value since the last Reset.
  bool BindExtent(int index, int64_t value);
  void BindConstant(int slot, Tensor value) { constants_[slot] = std::move(value); }

  Expression Intern(const Dim& dim);
  // Nothing if the expression divides by zero, or needs an extent that has no value yet.
  std::optional<int64_t> Evaluate(Expression expression);
  std::optional<int64_t> ValueOf(const Dim& dim) {
    return dim.is_number() ? dim.number() : Evaluate(Intern(dim));
  }
  const Tensor& constant(int slot) const { return constants_[slot]; }

  bool empty() const { return extents_.empty() && constants_.empty(); }

 private:
  // A value holds only in the epoch in which it was found.
  struct Variable {
    int64_t value = 0;
    int64_t epoch = 0;
    std::optional<Expression> definition = {};
  };

  struct Interned {
    Dim dim;
    int64_t value = 0;
    int64_t epoch = 0;
  };

  int64_t epoch_ = 1;
  std::vector<Variable> extents_;
  std::vector<Tensor> constants_;
  std::vector<Interned> expressions_;
  std::unordered_map<std::string, Expression> by_text_;
  std::unordered_map<Expression, Dim> defined_;
};

// Whether two row-major host tensors of one type have the same shape and bytes.
bool SameContents(const Tensor& a, const Tensor& b);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SHAPES_SYMBOLS_H_
