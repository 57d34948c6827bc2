#include "engine/core/dim.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace braid::engine {

// A factor that the polynomial arithmetic does not look into.
struct Dim::Atom {
  enum Kind { kSymbol, kUnknown, kFloorDiv, kMin, kMax, kBroadcast, kOpaque };

  Kind kind = kSymbol;
  std::string text;  // Also its identity.
  bool non_negative = true;
  bool has_unknown = false;
  Dim a = 0;
  Dim b = 0;
};

struct Dim::Term {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;  // Sorted by text, never empty.
};

namespace {

using Atom = Dim::Atom;
using Term = Dim::Term;
using Factors = std::vector<std::shared_ptr<const Atom>>;

// A few nodes can square an expression over and over. Past this length it is no use to a reader,
// and it becomes one opaque factor.
constexpr size_t kMaxText = 240;
// Products of numbers up to this one do not wrap around.
constexpr int64_t kMaxMerged = int64_t{1} << 20;

int64_t WrapAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t WrapMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t FloorDivide(int64_t a, int64_t b) {
  if (b == -1) return WrapMul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

bool ByText(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return a->text < b->text;
}

struct ByFactors {
  bool operator()(const Factors& a, const Factors& b) const {
    return std::ranges::lexicographical_compare(a, b, ByText);
  }
};

}  // namespace

struct Algebra {
  // Coefficients by product of factors; the constant term has no factors.
  using Sum = std::map<Factors, int64_t, ByFactors>;

  static Sum Expand(const Dim& dim) {
    Sum sum;
    if (dim.number_ != 0) sum[{}] = dim.number_;
    if (dim.terms_ == nullptr) return sum;
    for (const Term& term : *dim.terms_) sum[term.factors] = term.coefficient;
    return sum;
  }

  static Dim Collect(const Sum& sum) {
    Dim dim;
    std::vector<Term> terms;
    size_t length = 0;
    for (const auto& [factors, coefficient] : sum) {
      if (factors.empty()) {
        dim.number_ = coefficient;
      } else if (coefficient != 0) {
        terms.push_back({coefficient, factors});
        for (const auto& factor : factors) length += factor->text.size() + 1;
      }
    }
    if (terms.empty()) return dim;
    dim.terms_ = std::make_shared<std::vector<Term>>(std::move(terms));
    if (length <= kMaxText || dim.is_variable()) return dim;
    const std::string text = dim.ToString();
    return FromAtom({.kind = Atom::kOpaque,
                     .text = absl::StrCat("?#", absl::Hex(absl::HashOf(text))),
                     .non_negative = dim.IsNonNegative(),
                     .has_unknown = true});
  }

  static Dim FromAtom(Atom atom) {
    Dim dim;
    dim.terms_ = std::make_shared<std::vector<Term>>(
        1, Term{1, {std::make_shared<const Atom>(std::move(atom))}});
    return dim;
  }

  static const Atom* LoneAtom(const Dim& dim) {
    if (dim.terms_ == nullptr || dim.number_ != 0 || dim.terms_->size() != 1) return nullptr;
    const Term& term = dim.terms_->front();
    return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
  }

  static Dim Function(Atom::Kind kind, std::string text, bool non_negative, const Dim& a,
                      const Dim& b) {
    const bool has_unknown = a.HasUnknown() || b.HasUnknown();
    // The round trip applies the bound on length.
    return Collect(Expand(FromAtom({kind, std::move(text), non_negative, has_unknown, a, b})));
  }

  // A function whose arguments commute. They are put in one order: numbers last.
  static Dim Symmetric(Atom::Kind kind, std::string_view name, bool non_negative, Dim a, Dim b) {
    for (const auto& [whole, part] : {std::pair(&a, &b), std::pair(&b, &a)}) {
      const Atom* atom = LoneAtom(*whole);
      if (atom != nullptr && atom->kind == kind && (atom->a == *part || atom->b == *part)) {
        return *whole;
      }
    }
    if (a.is_number() || (!b.is_number() && b.ToString() < a.ToString())) std::swap(a, b);
    return Function(kind, absl::StrCat(name, "(", a.ToString(), ", ", b.ToString(), ")"),
                    non_negative, a, b);
  }

  // a / b, where b is one term that divides every term of a.
  static std::optional<Dim> ExactQuotient(const Dim& a, const Dim& b) {
    const Sum divisor = Expand(b);
    if (divisor.size() != 1) return std::nullopt;
    const auto& [by, scale] = *divisor.begin();
    Sum quotient;
    for (const auto& [factors, coefficient] : Expand(a)) {
      const int64_t share = FloorDivide(coefficient, scale);
      if (WrapMul(share, scale) != coefficient || !std::ranges::includes(factors, by, ByText)) {
        return std::nullopt;
      }
      Factors rest;
      std::ranges::set_difference(factors, by, std::back_inserter(rest), ByText);
      quotient[rest] = share;
    }
    return Collect(quotient);
  }

  // floor((floor(x/m) + c)/n) is floor((x + c m)/(m n)), so strides in a row stay one short
  // division.
  static std::optional<Dim> MergedQuotient(const Dim& a, const Dim& n) {
    const auto is_small = [](const Dim& dim, int64_t least) {
      return dim.is_number() && dim.number() >= least && dim.number() <= kMaxMerged;
    };
    const Dim c = a.number_;
    const Dim quotient = a - c;
    const Atom* inner = LoneAtom(quotient);
    if (inner == nullptr || inner->kind != Atom::kFloorDiv || !is_small(inner->b, 1) ||
        !is_small(n, 1) || !is_small(c, -kMaxMerged)) {
      return std::nullopt;
    }
    return Dim::FloorDiv(inner->a + c * inner->b, inner->b * n);
  }

  // Whether `small` is min(big, n) for a positive number n.
  static bool IsCapped(const Dim& small, const Dim& big) {
    const Atom* atom = LoneAtom(small);
    return atom != nullptr && atom->kind == Atom::kMin && atom->a == big && atom->b.is_number() &&
           atom->b.number() >= 1;
  }

  static bool AtMost(const Dim& a, const Dim& b) {
    if (a.is_number() && b.is_number()) return a.number() <= b.number();
    // No extent is near the numbers that models write for "to the end".
    if (b.is_number() && b.number() >= kMaxTensorBytes) return true;
    if (a.is_number() && a.number() <= -kMaxTensorBytes) return true;
    if (a.is_number() && a.number() >= kMaxTensorBytes) return false;
    if (b.is_number() && b.number() <= -kMaxTensorBytes) return false;
    const Atom* atom = LoneAtom(a);
    if (atom != nullptr && atom->kind == Atom::kMin && (atom->a == b || atom->b == b)) return true;
    return (b - a).IsNonNegative();
  }

  static std::string Operand(const Dim& dim) {
    const bool plain = dim.is_number() || LoneAtom(dim) != nullptr;
    return plain ? dim.ToString() : absl::StrCat("(", dim.ToString(), ")");
  }
};

Dim Dim::Symbol(std::string name) {
  // A name that could pass for a number or an expression is quoted.
  const bool plain = !name.empty() && !absl::ascii_isdigit(name[0]) &&
                     name.find_first_of("+-*/(),?`") == std::string::npos;
  return Algebra::FromAtom(
      {.kind = Atom::kSymbol, .text = plain ? std::move(name) : absl::StrCat("`", name, "`")});
}

Dim Dim::Unknown(int64_t id) {
  return Algebra::FromAtom(
      {.kind = Atom::kUnknown, .text = absl::StrCat("?", id), .has_unknown = true});
}

Dim Dim::FloorDiv(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return FloorDivide(a.number(), b.number());
  if (a == b) return 1;
  if (std::optional<Dim> exact = Algebra::ExactQuotient(a, b)) return *exact;
  // Rounding a multiple up changes nothing.
  if (b.is_number() && a.number_ > 0 && a.number_ < b.number()) {
    if (std::optional<Dim> whole = Algebra::ExactQuotient(a - a.number_, b)) return *whole;
  }
  if (std::optional<Dim> merged = Algebra::MergedQuotient(a, b)) return *merged;
  return Algebra::Function(
      Atom::kFloorDiv, absl::StrCat("floor(", Algebra::Operand(a), "/", Algebra::Operand(b), ")"),
      a.IsNonNegative() && b.IsNonNegative(), a, b);
}

Dim Dim::Min(const Dim& a, const Dim& b) {
  if (Algebra::AtMost(a, b)) return a;
  if (Algebra::AtMost(b, a)) return b;
  return Algebra::Symmetric(Atom::kMin, "min", a.IsNonNegative() && b.IsNonNegative(), a, b);
}

Dim Dim::Max(const Dim& a, const Dim& b) {
  if (Algebra::AtMost(a, b)) return b;
  if (Algebra::AtMost(b, a)) return a;
  return Algebra::Symmetric(Atom::kMax, "max", a.IsNonNegative() || b.IsNonNegative(), a, b);
}

Dim Dim::Broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_number()) return b;
  // min(x, n) is 1 only where x is 1 or n is, and is never above x.
  if (a.is_number() || Algebra::IsCapped(b, a)) return a;
  if (Algebra::IsCapped(a, b)) return b;
  return Algebra::Symmetric(Atom::kBroadcast, "broadcast", true, a, b);
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return WrapAdd(a.number(), b.number());
  Algebra::Sum sum = Algebra::Expand(a);
  for (const auto& [factors, coefficient] : Algebra::Expand(b)) {
    sum[factors] = WrapAdd(sum[factors], coefficient);
  }
  return Algebra::Collect(sum);
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return WrapMul(a.number(), b.number());
  const Algebra::Sum right = Algebra::Expand(b);
  Algebra::Sum product;
  for (const auto& [left_factors, left_coefficient] : Algebra::Expand(a)) {
    for (const auto& [right_factors, right_coefficient] : right) {
      Factors factors;
      std::ranges::merge(left_factors, right_factors, std::back_inserter(factors), ByText);
      int64_t& coefficient = product[factors];
      coefficient = WrapAdd(coefficient, WrapMul(left_coefficient, right_coefficient));
    }
  }
  return Algebra::Collect(product);
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.number_ != b.number_ || a.is_number() != b.is_number()) return false;
  if (a.terms_ == b.terms_) return true;
  return std::ranges::equal(*a.terms_, *b.terms_, [](const Term& x, const Term& y) {
    return x.coefficient == y.coefficient &&
           std::ranges::equal(x.factors, y.factors,
                              [](const auto& p, const auto& q) { return p->text == q->text; });
  });
}

bool Dim::is_variable() const {
  const Atom* atom = Algebra::LoneAtom(*this);
  return atom != nullptr && (atom->kind == Atom::kSymbol || atom->kind == Atom::kUnknown);
}

bool Dim::HasUnknown() const {
  return terms_ != nullptr && std::ranges::any_of(*terms_, [](const Term& term) {
           return std::ranges::any_of(term.factors, [](const auto& f) { return f->has_unknown; });
         });
}

bool Dim::IsNonNegative() const {
  if (number_ < 0) return false;
  return terms_ == nullptr || std::ranges::all_of(*terms_, [](const Term& term) {
           return term.coefficient > 0 &&
                  std::ranges::all_of(term.factors, [](const auto& f) { return f->non_negative; });
         });
}

Dim Dim::Substitute(const std::function<Dim(const Dim&)>& replace) const {
  if (is_number()) return *this;
  if (is_variable()) return replace(*this);
  const auto substitute = [&](const Atom& atom) -> Dim {
    if (atom.kind == Atom::kOpaque) return Algebra::FromAtom(atom);
    if (atom.kind == Atom::kSymbol || atom.kind == Atom::kUnknown) {
      return replace(Algebra::FromAtom(atom));
    }
    const Dim a = atom.a.Substitute(replace);
    const Dim b = atom.b.Substitute(replace);
    if (atom.kind == Atom::kFloorDiv) return b == 0 ? Algebra::FromAtom(atom) : FloorDiv(a, b);
    if (atom.kind == Atom::kBroadcast) return Broadcast(a, b);
    return atom.kind == Atom::kMin ? Min(a, b) : Max(a, b);
  };
  Dim sum = number_;
  for (const Term& term : *terms_) {
    Dim product = term.coefficient;
    for (const auto& factor : term.factors) product = product * substitute(*factor);
    sum = sum + product;
  }
  return sum;
}

std::string Dim::ToString() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    const auto bits = static_cast<uint64_t>(coefficient);
    const uint64_t magnitude = coefficient < 0 ? 0 - bits : bits;
    if (!text.empty()) {
      text += coefficient < 0 ? " - " : " + ";
    } else if (coefficient < 0) {
      text += "-";
    }
    if (magnitude != 1 || factors.empty())
      absl::StrAppend(&text, magnitude, factors.empty() ? "" : "*");
    text += factors;
  };
  if (terms_ != nullptr) {
    for (const Term& term : *terms_) {
      append(term.coefficient,
             absl::StrJoin(term.factors, "*",
                           [](std::string* out, const auto& f) { *out += f->text; }));
    }
  }
  if (number_ != 0 || text.empty()) append(number_, "");
  return text;
}

Dim Product(std::span<const Dim> dims) {
  Dim product = 1;
  for (const Dim& dim : dims) product = product * dim;
  return product;
}

std::optional<Shape> ToNumbers(std::span<const Dim> dims) {
  Shape numbers;
  for (const Dim& dim : dims) {
    if (!dim.is_number()) return std::nullopt;
    numbers.push_back(dim.number());
  }
  return numbers;
}

std::string DimsToString(std::span<const Dim> dims) {
  const auto format = [](std::string* out, const Dim& dim) {
    *out += dim.HasUnknown() ? "?" : dim.ToString();
  };
  return absl::StrCat("[", absl::StrJoin(dims, ", ", format), "]");
}

}  // namespace braid::engine
