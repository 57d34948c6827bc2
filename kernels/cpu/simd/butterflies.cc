#include "kernels/cpu/simd/butterflies.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/butterflies.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// This must follow foreach_target.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> kDoubles;
constexpr int64_t kTransforms = hn::MaxLanes(kDoubles);
constexpr int64_t kElementSize = 2 * kTransforms;

struct Element {
  hn::Vec<decltype(kDoubles)> real;
  hn::Vec<decltype(kDoubles)> imaginary;
};

HWY_INLINE Element LoadElement(const double* from) {
  return {hn::Load(kDoubles, from), hn::Load(kDoubles, from + kTransforms)};
}
HWY_INLINE Element Sum(Element a, Element b) {
  return {hn::Add(a.real, b.real), hn::Add(a.imaginary, b.imaginary)};
}
HWY_INLINE Element Difference(Element a, Element b) {
  return {hn::Sub(a.real, b.real), hn::Sub(a.imaginary, b.imaginary)};
}
// a + i b, and a - i b.
HWY_INLINE Element PlusI(Element a, Element b) {
  return {hn::Sub(a.real, b.imaginary), hn::Add(a.imaginary, b.real)};
}
HWY_INLINE Element MinusI(Element a, Element b) {
  return {hn::Add(a.real, b.imaginary), hn::Sub(a.imaginary, b.real)};
}
HWY_INLINE Element ScaleAdd(Element a, double factor, Element sum) {
  const auto scale = hn::Set(kDoubles, factor);
  return {hn::MulAdd(a.real, scale, sum.real), hn::MulAdd(a.imaginary, scale, sum.imaginary)};
}

// The operands of one butterfly. Output k is multiplied by `roots[k * turn]`.
struct Butterfly {
  HWY_INLINE Element Input(int64_t j) const { return LoadElement(from + j * from_step); }

  HWY_INLINE void Output(int64_t k, Element x) const {
    if (k > 0 && turn > 0) {
      const auto cosine = hn::Set(kDoubles, roots[k * turn].real);
      const auto sine = hn::Set(kDoubles, roots[k * turn].imaginary);
      x = {hn::NegMulAdd(x.imaginary, sine, hn::Mul(x.real, cosine)),
           hn::MulAdd(x.real, sine, hn::Mul(x.imaginary, cosine))};
    }
    hn::Store(x.real, kDoubles, to + k * to_step);
    hn::Store(x.imaginary, kDoubles, to + k * to_step + kTransforms);
  }

  const double* HWY_RESTRICT from;
  int64_t from_step;
  double* HWY_RESTRICT to;
  int64_t to_step;
  const Complex* HWY_RESTRICT roots;
  int64_t turn;
};

// Inputs j and radix - j meet the same cosine and opposite sines, and so do those outputs. The
// roots of the radix are `spacing` apart.
template <int kMostPairs>
HWY_INLINE void OddButterfly(const Butterfly& io, int64_t radix, int64_t spacing) {
  Element sums[kMostPairs];
  Element differences[kMostPairs];
  const int64_t pairs = radix / 2;
  const Element first = io.Input(0);
  Element total = first;
#pragma GCC unroll 3
  for (int64_t j = 0; j < pairs; ++j) {
    sums[j] = Sum(io.Input(j + 1), io.Input(radix - 1 - j));
    differences[j] = Difference(io.Input(j + 1), io.Input(radix - 1 - j));
    total = Sum(total, sums[j]);
  }
  io.Output(0, total);
#pragma GCC unroll 3
  for (int64_t k = 1; k <= pairs; ++k) {
    Element even = first;
    Element odd = {hn::Zero(kDoubles), hn::Zero(kDoubles)};
    int64_t power = 0;
#pragma GCC unroll 3
    for (int64_t j = 0; j < pairs; ++j) {
      power += power + k < radix ? k : k - radix;
      even = ScaleAdd(sums[j], io.roots[power * spacing].real, even);
      odd = ScaleAdd(differences[j], io.roots[power * spacing].imaginary, odd);
    }
    io.Output(k, PlusI(even, odd));
    io.Output(radix - k, MinusI(even, odd));
  }
}

// A `kRadix` of 0 stands for any odd one.
template <int kRadix>
void RunRadix(const FftPass& pass, const double* from, double* to) {
  const int64_t radix = kRadix > 0 ? kRadix : pass.radix;
  const int64_t stride = pass.stride;
  const int64_t spacing = pass.length / radix;
  Butterfly io = {from, spacing * kElementSize, to, stride * kElementSize, pass.roots, 0};
  for (; io.turn < spacing; io.turn += stride, io.to += (radix - 1) * io.to_step) {
    for (int64_t i = 0; i < stride; ++i, io.from += kElementSize, io.to += kElementSize) {
      if constexpr (kRadix == 2) {
        const Element a = io.Input(0);
        const Element b = io.Input(1);
        io.Output(0, Sum(a, b));
        io.Output(1, Difference(a, b));
      } else if constexpr (kRadix == 4) {
        const Element even_sum = Sum(io.Input(0), io.Input(2));
        const Element even_difference = Difference(io.Input(0), io.Input(2));
        const Element odd_sum = Sum(io.Input(1), io.Input(3));
        const Element odd_difference = Difference(io.Input(1), io.Input(3));
        io.Output(0, Sum(even_sum, odd_sum));
        io.Output(1, MinusI(even_difference, odd_difference));
        io.Output(2, Difference(even_sum, odd_sum));
        io.Output(3, PlusI(even_difference, odd_difference));
      } else {
        OddButterfly<(kRadix > 0 ? kRadix : kLargestRadix) / 2>(io, radix, spacing);
      }
    }
  }
}

void RunPass(const FftPass& pass, const double* from, double* to) {
  if (pass.radix == 4) return RunRadix<4>(pass, from, to);
  if (pass.radix == 2) return RunRadix<2>(pass, from, to);
  if (pass.radix == 3) return RunRadix<3>(pass, from, to);
  if (pass.radix == 5) return RunRadix<5>(pass, from, to);
  RunRadix<0>(pass, from, to);
}

const ButterflyFunctions* ButterflyTable() {
  static constexpr ButterflyFunctions kTable = {kTransforms, RunPass};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ButterflyTable);

const ButterflyFunctions& Butterflies() { return *HWY_DYNAMIC_DISPATCH(ButterflyTable)(); }

}  // namespace braid::cpu::simd
#endif
