// RNN, GRU and LSTM. Each position of the sequence is a round of passes, and the state stays in
// scratch between them.

#ifndef BRAID_KERNELS_GENERIC_BODIES_RECURRENT_H_
#define BRAID_KERNELS_GENERIC_BODIES_RECURRENT_H_

#include "kernels/generic/bodies/io.h"
#include "kernels/portable/functors.h"

namespace braid::generic {

struct GateActivation {
  enum Kind : int {
    kSigmoid,
    kTanh,
    kRelu,
    kHardSigmoid,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kElu,
    kSoftsign,
    kSoftplus,
  };

  // It keeps a NaN.
  BRAID_HOST_DEVICE static double Between(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
  }

  BRAID_HOST_DEVICE __attribute__((noinline)) double operator()(double x) const {
    x = Between(x, -clip, clip);
    switch (kind) {
      case kSigmoid:
        return portable::Sigmoid{}(x);
      case kTanh:
        return tanh(x);
      case kRelu:
        return portable::Relu{}(x);
      case kHardSigmoid:
        return Between(alpha * x + beta, 0, 1);
      case kAffine:
        return alpha * x + beta;
      case kLeakyRelu:
        return x < 0 ? alpha * x : x;
      case kThresholdedRelu:
        return x > alpha ? x : 0;
      case kScaledTanh:
        return alpha * tanh(beta * x);
      case kElu:
        return x < 0 ? alpha * expm1(x) : x;
      case kSoftsign:
        return portable::Softsign{}(x);
      case kSoftplus:
        break;
    }
    return portable::Softplus{}(x);
  }

  Kind kind = kTanh;
  float alpha = 0;
  float beta = 0;
  float clip = INFINITY;  // Of the argument.
};

// Rounds to 255 steps of one row's range, which includes 0, as dynamic quantization does.
class RowRounding {
 public:
  template <class T>
  BRAID_HOST_DEVICE RowRounding(const T* row, int64_t count) {
    float low = 0;
    float high = 0;
    for (int64_t i = 0; i < count; ++i) {
      const auto x = static_cast<float>(row[i]);
      low = x < low ? x : low;
      high = x > high ? x : high;
    }
    step_ = fmaxf(high - low, 0x1p-100F) / 255;
    most_ = rintf(low / step_) + 255;
  }

  BRAID_HOST_DEVICE float operator()(float x) const {
    const float steps = rintf(x / step_);
    return (steps > most_ ? most_ : steps) * step_;
  }

  BRAID_HOST_DEVICE float step() const { return step_; }
  BRAID_HOST_DEVICE float most() const { return most_; }

 private:
  float step_;
  float most_;
};

// A node's settings, and where its row-major operands keep each element.
struct RecurrentLayer {
  enum Input : int { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };
  // Each is the number of its gates. GRU's are update, reset and candidate. LSTM's are input,
  // output, forget and candidate.
  enum Cell : int { kRnn = 1, kGru = 3, kLstm = 4 };
  static constexpr int kGruCandidate = 2;

  BRAID_HOST_DEVICE bool IsBackward(int64_t direction) const { return reverse || direction == 1; }

  BRAID_HOST_DEVICE int64_t XAt(int64_t time, int64_t row) const {
    return (batch_first ? row * steps + time : time * batch + row) * inputs;
  }
  BRAID_HOST_DEVICE int64_t YAt(int64_t time, int64_t direction, int64_t row) const {
    return hidden * (batch_first ? (row * steps + time) * directions + direction
                                 : (time * directions + direction) * batch + row);
  }
  // In the initial and the final states.
  BRAID_HOST_DEVICE int64_t StateAt(int64_t direction, int64_t row) const {
    return hidden * (batch_first ? row * directions + direction : direction * batch + row);
  }
  // The bias of the input's product, or of the state's.
  BRAID_HOST_DEVICE int64_t BiasAt(int64_t direction, int gate, bool of_state) const {
    return hidden * ((2 * direction + (of_state ? 1 : 0)) * cell + gate);
  }
  BRAID_HOST_DEVICE int64_t PeepholeAt(int64_t direction, int gate) const {
    return hidden * (3 * direction + gate);
  }

  Cell cell = kRnn;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t inputs = 0;
  int64_t hidden = 0;
  int64_t directions = 1;
  bool reverse = false;
  bool batch_first = false;
  bool resets_first = false;  // A GRU that resets its state before the candidate's product.
  bool couples = false;       // An LSTM whose forget gate is 1 less its input gate.
  bool rounds_state = false;  // An LSTM that multiplies its state after a RowRounding.
  GateActivation activations[2][3];
};

// The counters are the direction, the row of the batch, and the unit. kMultiply also counts the
// gate from `first_gate`, and the part: each takes every `parts`th term of a dot product.
struct Recur {
  enum Stage : int { kStart, kRound, kMultiply, kReset, kUpdate, kFinish };
  using Layer = RecurrentLayer;

  // Scratch has two numbers of state for each unit, and then two sums for each part of its gates.
  // The rounded state, if there is one, comes last.
  BRAID_HOST_DEVICE int64_t Units() const { return layer.directions * layer.batch * layer.hidden; }
  BRAID_HOST_DEVICE int64_t RoundedAt() const { return 2 * Units() * (1 + layer.cell * parts); }
  BRAID_HOST_DEVICE int64_t ScratchDoubles() const {
    return RoundedAt() + (layer.rounds_state ? Units() : 0);
  }

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const int64_t direction = at.of[0];
    const int64_t row = at.of[1];
    const int64_t number = (direction * layer.batch + row) * layer.hidden + at.of[2];
    double* const h = static_cast<double*>(io.scratch()) + number;
    double* const c = h + Units();  // A GRU keeps its state here once that is reset.
    double* const sums =
        static_cast<double*>(io.scratch()) + 2 * (Units() + number * layer.cell * parts);
    const bool has_lengths = io.Has(Layer::kLengths);
    const int64_t length = has_lengths ? io.Integer(Layer::kLengths, row) : layer.steps;
    const int64_t state = layer.StateAt(direction, row) + at.of[2];
    if (stage == kStart) {
      if (length < 0 || length > layer.steps) io.ReportOutOfRange();
      // ONNX leaves open what a sequence of length 0 ends in. ONNX Runtime gives zeros.
      const bool starts = !has_lengths || length > 0;
      *h = starts ? Optional(io, Layer::kInitialH, state) : 0;
      *c = starts ? Optional(io, Layer::kInitialC, state) : 0;
      return;
    }
    if (stage == kFinish) {
      if (io.Has(kSecondResult)) io.SetReal(kSecondResult, state, *h);
      if (io.Has(kThirdResult)) io.SetReal(kThirdResult, state, *c);
      return;
    }
    const int64_t time = layer.IsBackward(direction) ? layer.steps - 1 - io.round() : io.round();
    if (time < length) {
      double* const factor = layer.rounds_state ? h + RoundedAt() : h;
      if (stage == kRound) {
        *factor = RowRounding(h - at.of[2], layer.hidden)(static_cast<float>(*h));
        return;
      }
      if (stage == kMultiply) return Multiply(io, at, time, factor - at.of[2], sums);
      Update(io, at, sums, *h, *c);
    }
    if (stage != kUpdate) return;
    io.SetReal(kResult, layer.YAt(time, direction, row) + at.of[2], time < length ? *h : 0);
  }

  template <class Io>
  BRAID_HOST_DEVICE static double Optional(const Io& io, int operand, int64_t offset) {
    return io.Has(operand) ? io.Real(operand, offset) : 0;
  }

  template <class Io>
  BRAID_HOST_DEVICE void Multiply(const Io& io, const Position& at, int64_t time,
                                  const double* state, double* sums) const {
    const int64_t gate = first_gate + at.of[3];
    const int64_t part = at.of[4];
    const int64_t weights = (at.of[0] * layer.cell + gate) * layer.hidden + at.of[2];
    const int64_t x = layer.XAt(time, at.of[1]);
    if (layer.resets_first && gate == Layer::kGruCandidate) state += Units();
    double of_input = 0;
    double of_state = 0;
    for (int64_t k = part; k < layer.inputs; k += parts) {
      of_input += io.Real(Layer::kW, weights * layer.inputs + k) * io.Real(Layer::kX, x + k);
    }
    for (int64_t k = part; k < layer.hidden; k += parts) {
      of_state += io.Real(Layer::kR, weights * layer.hidden + k) * state[k];
    }
    sums[2 * (gate * parts + part)] = of_input;
    sums[2 * (gate * parts + part) + 1] = of_state;
  }

  template <class Io>
  BRAID_HOST_DEVICE void Update(const Io& io, const Position& at, const double* sums, double& h,
                                double& c) const {
    const GateActivation* const activations = layer.activations[at.of[0]];
    const auto half = [&](int gate, bool of_state) {
      double sum = Optional(io, Layer::kBias, layer.BiasAt(at.of[0], gate, of_state) + at.of[2]);
      for (int64_t i = 0; i < parts; ++i) sum += sums[2 * (gate * parts + i) + (of_state ? 1 : 0)];
      return sum;
    };
    const auto gate = [&](int index) {
      double sum = half(index, false) + half(index, true);
      if (io.Has(Layer::kPeepholes)) {
        sum += c * io.Real(Layer::kPeepholes, layer.PeepholeAt(at.of[0], index) + at.of[2]);
      }
      return activations[0](sum);
    };
    if (stage == kReset) {
      c = gate(1) * h;
    } else if (layer.cell == Layer::kRnn) {
      h = gate(0);
    } else if (layer.cell == Layer::kGru) {
      const double update = gate(0);
      const double recalled = half(2, true) * (layer.resets_first ? 1 : gate(1));
      h = (1 - update) * activations[1](half(2, false) + recalled) + update * h;
    } else {
      const double input = gate(0);
      const double forget = layer.couples ? 1 - input : gate(2);
      c = forget * c + input * activations[1](half(3, false) + half(3, true));
      h = gate(1) * activations[2](c);
    }
  }

  Layer layer;
  int64_t parts = 1;
  Stage stage = kStart;
  int first_gate = 0;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_RECURRENT_H_
