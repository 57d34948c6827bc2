// Lets a decomposition read like its formula: `Return(x * (x * alpha).Op("Sigmoid"))`.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_TERM_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_TERM_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/passes/decompose/decomposer.h"

namespace braid::engine {

class Operand;
using Operands = std::vector<Operand>;

// A value and its type. Each operation writes its nodes at once. Extents are terms too, int64 lists
// of one element, which inference follows; so a decomposition keeps symbolic shapes.
class Term {
 public:
  Term(Decomposer& out, ValueId id, DType dtype) : out_(&out), id_(id), dtype_(dtype) {}
  // An input of the node.
  Term(Decomposer& out, int index) : Term(out, out.input(index), out.dtype(index)) {}

  Decomposer& decomposer() const { return *out_; }
  ValueId id() const { return id_; }
  DType dtype() const { return dtype_; }

  // An operator on this and `more`, whose result has this type.
  Term Op(std::string op) const;
  Term Op(std::string op, const Operands& more, Attributes attributes = {}) const;
  // One whose result is bool.
  Term Test(std::string op) const;
  Term Test(std::string op, const Operands& more) const;
  // The term, or the number as a scalar of this type.
  Term Like(const Operand& operand) const;
  Term As(DType dtype) const;
  // In float32, if it is a 16-bit float. A formula of several steps then rounds once.
  Term Wide() const;

  Term Extent(int64_t axis) const;
  Term Extents(int64_t begin = 0, int64_t end = kMaxRank) const;
  Term Size() const;
  // These join numbers and int64 lists into a shape, in which a 0 means 0.
  Term Reshape(const Operands& shape) const;
  Term Expand(const Operands& shape) const;
  Term Unsqueeze(const Shape& axes) const;
  Term Squeeze(const Shape& axes) const;
  // With axes of extent 1 after its own.
  Term Trailed(int64_t count) const;
  Term Transpose(std::vector<int64_t> perm) const;
  Term Slice(int64_t axis, const Operand& begin, const Operand& end, int64_t step = 1) const;
  // One position of an axis, which goes.
  Term At(int64_t axis, int64_t position) const;
  Term Gather(const Term& indices, int64_t axis = 0) const;
  Term Reduce(std::string op, std::vector<int64_t> axes, bool keep) const;
  Term ReduceAll(std::string op) const;

  // From [batch, tokens, heads * size] to [batch, heads, tokens, size], and back.
  Term SplitHeads(int64_t heads) const;
  Term JoinHeads() const;

 private:
  Term List(const Operands& parts) const;

  Decomposer* out_;
  ValueId id_;
  DType dtype_;
};

// A term, or a number that takes the type of the term beside it.
class Operand {
 public:
  Operand(const Term& term) : value_(term) {}  // NOLINT(google-explicit-constructor)
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : value_(static_cast<double>(number)) {}  // NOLINT(google-explicit-constructor)

  const Term* term() const { return std::get_if<Term>(&value_); }
  double number() const { return std::get<double>(value_); }

 private:
  std::variant<Term, double> value_;
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
// As a slice's end.
inline constexpr int64_t kToTheEnd = kMaxTensorBytes;

// In each of these, at least one of `a` and `b` is a term.
Term operator+(const Operand& a, const Operand& b);
Term operator-(const Operand& a, const Operand& b);
Term operator*(const Operand& a, const Operand& b);
Term operator/(const Operand& a, const Operand& b);
Term Where(const Term& condition, const Operand& a, const Operand& b);

Term Concat(const std::vector<Term>& parts, int64_t axis);
// The int64 numbers from 0 up to `count`.
Term Iota(const Term& count);
Term Iota(Decomposer& out, int64_t count);
// The indices as int64. The run fails unless each is at least 0 and below `count`.
Term InRange(const Term& indices, const Term& count);

// An input's extent, if it is a number. A negative axis counts from the back.
std::optional<int64_t> KnownExtent(const Decomposer& out, int index, int64_t axis);
// The longest recurrence that is written out. Each step costs some twenty nodes.
inline constexpr int64_t kMaxUnrolledSteps = 2048;

// Makes the term an output of the node, in that output's type. Always succeeds.
absl::Status Return(const Term& term);
void Return(const Term& term, int output);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_TERM_H_
