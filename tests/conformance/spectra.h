// The discrete Fourier transform, by its definition.

#ifndef BRAID_TESTS_CONFORMANCE_SPECTRA_H_
#define BRAID_TESTS_CONFORMANCE_SPECTRA_H_

#include <algorithm>
#include <complex>
#include <numbers>
#include <vector>

#include "tests/conformance/array.h"

namespace braid::conformance {

// As ONNX's DFT, along an axis that counts from the front.
inline Array DftOf(const Array& x, int64_t axis, int64_t length, bool inverse, bool onesided) {
  const bool to_real = inverse && onesided;
  std::vector<std::complex<Real>> roots(length);
  for (int64_t k = 0; k < length; ++k) {
    roots[k] = std::polar<Real>(1, (inverse ? 2 : -2) * std::numbers::pi_v<Real> * k / length);
  }
  Shape shape = x.shape;
  shape[axis] = onesided && !inverse ? length / 2 + 1 : length;
  shape.back() = to_real ? 1 : 2;
  const int64_t terms = std::min(x.shape[axis], to_real ? length / 2 + 1 : length);
  const Shape strides = engine::TensorDesc::RowMajor(x.dtype, x.shape).strides;
  std::complex<Real> sum;
  return Array::Generate(x.dtype, shape, [&](const Shape& at) {
    if (at.back() == 1) return sum.imag();
    const Real* sample = x.values.data();
    for (int i = 0; i < std::ssize(at); ++i) sample += i == axis ? 0 : at[i] * strides[i];
    Real real = 0;
    Real imaginary = 0;
    for (int64_t n = 0; n < terms; ++n) {
      const std::complex<Real> root = roots[n * at[axis] % length];
      const Real weight = to_real && 2 * n % length != 0 ? 2 : 1;
      const Real a = weight * sample[n * strides[axis]];
      const Real b = x.shape.back() == 2 ? weight * sample[n * strides[axis] + 1] : 0;
      real += a * root.real() - b * root.imag();
      imaginary += a * root.imag() + b * root.real();
    }
    sum = std::complex(real, imaginary) / static_cast<Real>(inverse ? length : 1);
    return sum.real();
  });
}

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_SPECTRA_H_
