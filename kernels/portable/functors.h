// The element-wise operators. To add one, write its functor and put it in its family's list at the
// end: every back end builds its launchers from those lists.

#ifndef BRAID_KERNELS_PORTABLE_FUNCTORS_H_
#define BRAID_KERNELS_PORTABLE_FUNCTORS_H_

#include "kernels/portable/scalar.h"

namespace braid::portable {

// The element types that a functor is defined on.
enum class Domain { kFloats, kIntegers, kNumbers, kBools, kAll };

template <Domain kDomain>
struct Over {
  template <class T>
  static constexpr bool kAccepts =
      kDomain == Domain::kAll || (kDomain == Domain::kFloats && kIsFloat<T>) ||
      (kDomain == Domain::kIntegers && kIsInteger<T>) ||
      (kDomain == Domain::kNumbers && !kSame<T, bool>) ||
      (kDomain == Domain::kBools && kSame<T, bool>);

  // Whether a launcher must report Fault::kDivisionByZero. The functor still gives a value.
  template <class A, class B>
  BRAID_HOST_DEVICE static constexpr bool DividesByZero(A /*a*/, B /*b*/) {
    return false;
  }
};

#define BRAID_LIBRARY_FUNCTOR(Name, function)   \
  struct Name : Over<Domain::kFloats> {         \
    static constexpr const char* kName = #Name; \
    template <class T>                          \
    BRAID_HOST_DEVICE T operator()(T x) const { \
      return ::function(x);                     \
    }                                           \
  }

BRAID_LIBRARY_FUNCTOR(Exp, exp);
BRAID_LIBRARY_FUNCTOR(Log, log);
BRAID_LIBRARY_FUNCTOR(Sqrt, sqrt);
BRAID_LIBRARY_FUNCTOR(Floor, floor);
BRAID_LIBRARY_FUNCTOR(Ceil, ceil);
BRAID_LIBRARY_FUNCTOR(Sin, sin);
BRAID_LIBRARY_FUNCTOR(Cos, cos);
BRAID_LIBRARY_FUNCTOR(Tan, tan);
BRAID_LIBRARY_FUNCTOR(Asin, asin);
BRAID_LIBRARY_FUNCTOR(Acos, acos);
BRAID_LIBRARY_FUNCTOR(Atan, atan);
BRAID_LIBRARY_FUNCTOR(Sinh, sinh);
BRAID_LIBRARY_FUNCTOR(Cosh, cosh);
BRAID_LIBRARY_FUNCTOR(Tanh, tanh);
BRAID_LIBRARY_FUNCTOR(Asinh, asinh);
BRAID_LIBRARY_FUNCTOR(Acosh, acosh);
BRAID_LIBRARY_FUNCTOR(Atanh, atanh);
BRAID_LIBRARY_FUNCTOR(Round, rint);  // Halves go to the even neighbour.

#undef BRAID_LIBRARY_FUNCTOR

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BRAID_INFIX_FUNCTOR(Name, domain, Result, infix)  \
  struct Name : Over<Domain::domain> {                    \
    static constexpr const char* kName = #Name;           \
    template <class T>                                    \
    BRAID_HOST_DEVICE Result operator()(T a, T b) const { \
      return static_cast<Result>(a infix b);              \
    }                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

BRAID_INFIX_FUNCTOR(And, kBools, bool, &&);
BRAID_INFIX_FUNCTOR(Or, kBools, bool, ||);
BRAID_INFIX_FUNCTOR(Xor, kBools, bool, !=);
BRAID_INFIX_FUNCTOR(Equal, kAll, bool, ==);
BRAID_INFIX_FUNCTOR(Less, kNumbers, bool, <);
BRAID_INFIX_FUNCTOR(Greater, kNumbers, bool, >);
BRAID_INFIX_FUNCTOR(LessOrEqual, kNumbers, bool, <=);
BRAID_INFIX_FUNCTOR(GreaterOrEqual, kNumbers, bool, >=);
BRAID_INFIX_FUNCTOR(BitwiseAnd, kIntegers, T, &);
BRAID_INFIX_FUNCTOR(BitwiseOr, kIntegers, T, |);
BRAID_INFIX_FUNCTOR(BitwiseXor, kIntegers, T, ^);

#undef BRAID_INFIX_FUNCTOR

struct Neg : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Neg";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return static_cast<T>(-Wrapping(x));
  }
};

struct Abs : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Abs";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    if constexpr (kIsFloat<T>) {
      return ::fabs(x);
    } else {
      return IsNegative(x) ? Neg{}(x) : x;
    }
  }
};

struct Relu : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Relu";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return IsNegative(x) ? T{0} : x;
  }
};

struct LeakyRelu : Over<Domain::kFloats> {
  static constexpr const char* kName = "LeakyRelu";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return x < T{0} ? x * static_cast<T>(alpha) : x;
  }

  float alpha = 0;
};

struct Elu : Over<Domain::kFloats> {
  static constexpr const char* kName = "Elu";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return x < T{0} ? ::expm1(x) * static_cast<T>(alpha) : x;
  }

  float alpha = 0;
};

// log(1 + exp x), with an exponent that is never positive.
struct Softplus : Over<Domain::kFloats> {
  static constexpr const char* kName = "Softplus";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return Relu{}(x) + ::log1p(::exp(-::fabs(x)));
  }
};

struct Sigmoid : Over<Domain::kFloats> {
  static constexpr const char* kName = "Sigmoid";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    // The exponent is never positive, so nothing overflows.
    const T e = ::exp(-::fabs(x));
    return (x < T{0} ? e : T{1}) / (T{1} + e);
  }
};

struct Erf : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Erf";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    if constexpr (kIsFloat<T>) {
      return ::erf(x);
    } else {
      return Convert<T>(::erf(static_cast<double>(x)));
    }
  }
};

struct Reciprocal : Over<Domain::kFloats> {
  static constexpr const char* kName = "Reciprocal";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return T{1} / x;
  }
};

struct Softsign : Over<Domain::kFloats> {
  static constexpr const char* kName = "Softsign";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return x / (T{1} + ::fabs(x));
  }
};

// x (1 + erf(x / sqrt 2)) / 2, written so that the negative tail does not cancel.
struct Gelu : Over<Domain::kFloats> {
  static constexpr const char* kName = "Gelu";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return static_cast<T>(0.5) * x * ::erfc(x * static_cast<T>(-0.70710678118654752));
  }
};

// Gelu with `approximate` = tanh, by (1 + tanh u) / 2 = sigmoid 2u.
struct GeluTanh : Over<Domain::kFloats> {
  static constexpr const char* kName = "GeluTanh";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    const T cubic = x + static_cast<T>(0.044715) * x * x * x;
    return x * Sigmoid{}(static_cast<T>(1.5957691216057307) * cubic);
  }
};

struct Not : Over<Domain::kBools> {
  static constexpr const char* kName = "Not";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return !x;
  }
};

struct IsNaN : Over<Domain::kFloats> {
  static constexpr const char* kName = "IsNaN";
  template <class T>
  BRAID_HOST_DEVICE bool operator()(T x) const {
    return IsNan(x);
  }
};

struct Add : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Add";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(Wrapping(a) + Wrapping(b));
  }
};

struct Sub : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Sub";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(Wrapping(a) - Wrapping(b));
  }
};

struct Mul : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Mul";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(Wrapping(a) * Wrapping(b));
  }
};

// Integer quotients round toward zero. The lowest integer over -1 wraps around to itself.
struct Div : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Div";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    if constexpr (kIsInteger<T>) {
      if (b == T{0}) return T{0};
      if (kIsSigned<T> && b == static_cast<T>(-1)) return Neg{}(a);
    }
    return static_cast<T>(a / b);
  }

  template <class T>
  BRAID_HOST_DEVICE static constexpr bool DividesByZero(T /*a*/, T b) {
    return kIsInteger<T> && b == T{0};
  }
};

// Mod with `fmod` = 1: the remainder has the dividend's sign.
struct Fmod : Div {
  static constexpr const char* kName = "Fmod";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    if constexpr (kIsFloat<T>) {
      return ::fmod(a, b);
    } else {
      if (b == T{0} || (kIsSigned<T> && b == static_cast<T>(-1))) return T{0};
      return static_cast<T>(a % b);
    }
  }
};

// The remainder has the divisor's sign.
struct Mod : Over<Domain::kIntegers> {
  static constexpr const char* kName = "Mod";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    const T rest = Fmod{}(a, b);
    return rest != T{0} && IsNegative(rest) != IsNegative(b) ? Add{}(rest, b) : rest;
  }

  template <class T>
  BRAID_HOST_DEVICE static constexpr bool DividesByZero(T /*a*/, T b) {
    return b == T{0};
  }
};

// To the left. Shifting by the type's width or more gives 0.
struct BitShift : Over<Domain::kIntegers> {
  static constexpr const char* kName = "BitShift";
  template <class T>
  static constexpr bool kAccepts = kIsInteger<T> && !kIsSigned<T>;
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    return b < 8 * sizeof(T) ? static_cast<T>(Wrapping(a) << b) : T{0};
  }
};

struct BitShiftRight : BitShift {
  static constexpr const char* kName = "BitShiftRight";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    return b < 8 * sizeof(T) ? static_cast<T>(a >> b) : T{0};
  }
};

// Min and Max give NaN if either side is NaN.
struct Min : Over<Domain::kAll> {
  static constexpr const char* kName = "Min";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    return a < b || IsNan(a) ? a : b;
  }
};

struct Max : Over<Domain::kAll> {
  static constexpr const char* kName = "Max";
  template <class T>
  BRAID_HOST_DEVICE T operator()(T a, T b) const {
    return a > b || IsNan(a) ? a : b;
  }
};

// In no list, because its operands may differ in type. The result has the base's.
struct Pow : Over<Domain::kNumbers> {
  static constexpr const char* kName = "Pow";
  template <class T, class E>
  BRAID_HOST_DEVICE T operator()(T base, E exponent) const {
    if constexpr (kIsInteger<T> && kIsInteger<E>) {
      // A reciprocal rounds to 0, except those of 1 and -1, which are their own.
      if (IsNegative(exponent) && Abs{}(base) != T{1}) return T{0};
      T power{1};
      for (auto bits = Wrapping(exponent); bits != 0; bits >>= 1) {
        if ((bits & 1) != 0) power = Mul{}(power, base);
        base = Mul{}(base, base);
      }
      return power;
    } else if constexpr (kSame<T, E>) {
      return ::pow(base, exponent);
    } else {
      return Convert<T>(::pow(static_cast<double>(base), static_cast<double>(exponent)));
    }
  }

  template <class T, class E>
  BRAID_HOST_DEVICE static constexpr bool DividesByZero(T base, E exponent) {
    return kIsInteger<T> && kIsInteger<E> && base == T{0} && IsNegative(exponent);
  }
};

template <class... Functors>
struct FunctorList {};

// T -> T, or T -> bool.
using UnaryFunctors =
    FunctorList<Abs, Neg, Relu, LeakyRelu, Sigmoid, Tanh, Erf, Exp, Log, Sqrt, Reciprocal, Sin, Cos,
                Floor, Ceil, Softsign, Gelu, GeluTanh, Not, IsNaN, Round, Elu, Softplus, Tan, Asin,
                Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh>;

// (T, T) -> T, or (T, T) -> bool.
using BinaryFunctors = FunctorList<Add, Sub, Mul, Div, Min, Max, And, Or, Xor, Equal, Less, Greater,
                                   LessOrEqual, GreaterOrEqual, Mod, Fmod, BitShift, BitShiftRight,
                                   BitwiseAnd, BitwiseOr, BitwiseXor>;

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_FUNCTORS_H_
