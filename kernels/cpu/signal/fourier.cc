// DFT and STFT. An inverse transform is a forward one between two conjugations.

#include <algorithm>
#include <utility>

#include "engine/core/host_tensor.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/signal/families.h"
#include "kernels/cpu/signal/fft.h"

namespace braid::cpu {
namespace {

constexpr int kWindowInput = 2;

// Where each transform finds its samples and leaves its bins.
struct Signals {
  portable::Loop<2> starts;  // In the result and the input.
  int64_t length = 0;
  int64_t samples = 0;  // Those beyond are 0.
  int64_t bins = 0;
  int64_t sample_stride = 0;
  int64_t part_stride = 0;
  int64_t bin_stride = 0;
  bool is_complex = false;
  bool inverse = false;
  bool to_real = false;  // The samples are half of a symmetric spectrum.
  bool has_window = false;
};

template <class T>
void ReadSamples(const Signals& signals, const engine::LaunchArgs& args, FftLine line) {
  const T* const x = args.input<T>(0) + signals.starts.At(line.transform).of[1];
  const T* const window = signals.has_window ? args.input<T>(kWindowInput) : nullptr;
  const int64_t stride = signals.sample_stride;
  const int64_t given = line.CountBelow(signals.samples);
  const double sign = signals.inverse ? -1 : 1;
  const auto weight = [&](int64_t n) -> double { return window != nullptr ? window[n] : 1; };
  const auto imaginary = [&](int64_t n) -> double { return x[n * stride + signals.part_stride]; };
  if (signals.is_complex) {
    for (int64_t i = 0, n = line.first; i < given; ++i, n += line.step) {
      line.Set(i, {weight(n) * x[n * stride], sign * weight(n) * imaginary(n)});
    }
  } else {
    for (int64_t i = 0, n = line.first; i < given; ++i, n += line.step) {
      line.Set(i, {weight(n) * x[n * stride], 0});
    }
  }
  for (int64_t i = given; i < line.count; ++i) {
    const int64_t mirror = signals.length - line.IndexOf(i);
    if (signals.to_real && mirror < signals.samples) {
      line.Set(i, {x[mirror * stride], signals.is_complex ? imaginary(mirror) : 0});
    } else {
      line.Set(i, {});
    }
  }
}

template <class T>
void WriteBins(const Signals& signals, const engine::LaunchArgs& args, FftLine line) {
  T* const y = args.output<T>(0) + signals.starts.At(line.transform).of[0];
  const int64_t stride = signals.bin_stride;
  const int64_t count = line.CountBelow(signals.bins);
  const double scale = signals.inverse ? 1 / static_cast<double>(signals.length) : 1;
  const double imaginary_scale = signals.inverse ? -scale : 1;
  if (signals.to_real) {
    for (int64_t i = 0, k = line.first; i < count; ++i, k += line.step) {
      y[k * stride] = static_cast<T>(line.Get(i).real * scale);
    }
    return;
  }
  // Of a real signal, two bins are real. Rounding noise there would turn a phase of pi into -pi.
  const int64_t first_real = signals.is_complex ? -1 : 0;
  const int64_t second_real =
      signals.is_complex || signals.length % 2 != 0 ? -1 : signals.length / 2;
  for (int64_t i = 0, k = line.first; i < count; ++i, k += line.step) {
    const simd::Complex bin = line.Get(i);
    y[k * stride] = static_cast<T>(bin.real * scale);
    y[k * stride + 1] =
        k == first_real || k == second_real ? 0 : static_cast<T>(bin.imaginary * imaginary_scale);
  }
}

Signals ReadDft(const engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  const engine::TensorDesc& x = context.input(0);
  const engine::TensorDesc& y = context.output(0);
  int64_t axis = node.HasInput(2) ? engine::ReadInts(context.constant(2))[0] : node.Int("axis");
  if (axis < 0) axis += x.rank();
  Signals signals{.bins = y.shape[axis],
                  .sample_stride = x.strides[axis],
                  .part_stride = x.strides.back(),
                  .bin_stride = y.strides[axis],
                  .is_complex = x.shape.back() == 2,
                  .inverse = node.Int("inverse") != 0,
                  .to_real = y.shape.back() == 1};
  signals.length = signals.to_real ? signals.bins : x.shape[axis];
  if (node.HasInput(1)) signals.length = engine::ReadInts(context.constant(1))[0];
  signals.samples =
      std::min(x.shape[axis], signals.to_real ? signals.length / 2 + 1 : signals.length);
  for (int other = x.rank() - 2; other >= 0; --other) {
    if (other != axis)
      signals.starts.AddOuter({y.shape[other], {y.strides[other], x.strides[other]}});
  }
  return signals;
}

Signals ReadStft(const engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  const engine::TensorDesc& x = context.input(0);
  const engine::TensorDesc& y = context.output(0);
  Signals signals{.bins = y.shape[2],
                  .sample_stride = x.strides[1],
                  .part_stride = x.strides.back(),
                  .bin_stride = y.strides[2],
                  .is_complex = x.rank() == 3 && x.shape[2] == 2,
                  .has_window = node.HasInput(kWindowInput)};
  signals.length = signals.has_window ? context.input(kWindowInput).size() : x.shape[1];
  if (node.HasInput(3)) signals.length = engine::ReadInts(context.constant(3))[0];
  signals.samples = signals.length;
  const int64_t hop = std::min(engine::ReadInts(context.constant(1))[0], x.shape[1]);
  signals.starts.AddOuter({y.shape[1], {y.strides[1], hop * x.strides[1]}});
  signals.starts.AddOuter({y.shape[0], {y.strides[0], x.strides[0]}});
  return signals;
}

}  // namespace

bool SupportsFourier(const engine::Graph& graph, const engine::Node& node) {
  const DType dtype = graph.facts(node.inputs[0]).dtype;
  return (dtype == kFloat32 || dtype == kFloat64) &&
         (node.op == "DFT" || !node.HasInput(kWindowInput) ||
          graph.facts(node.inputs[kWindowInput]).dtype == dtype);
}

engine::KernelOr PrepareFourier(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const Signals signals = node.op == "DFT" ? ReadDft(context) : ReadStft(context);
  for (int input = 1; input < std::ssize(node.inputs); ++input) {
    if (signals.has_window && input == kWindowInput) {
      BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
    } else if (node.HasInput(input)) {
      context.IgnoreInput(input);
    }
  }
  Fft planned(signals.length, signals.starts.size, threads);
  context.SetScratchBytes(planned.scratch_bytes());
  const int64_t heap_bytes = planned.heap_bytes();
  const bool is_double = context.input(0).dtype == kFloat64;
  const auto read = is_double ? ReadSamples<double> : ReadSamples<float>;
  const auto write = is_double ? WriteBins<double> : WriteBins<float>;
  return MakeKernel(
      [=, fft = std::move(planned)](engine::Context& device, const engine::LaunchArgs& args) {
        fft.Run(
            &device, args.scratch.data, [&](FftLine line) { read(signals, args, line); },
            [&](FftLine line) { write(signals, args, line); });
      },
      heap_bytes);
}

}  // namespace braid::cpu
