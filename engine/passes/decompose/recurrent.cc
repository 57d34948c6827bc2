// RNN, GRU and LSTM, which every back end takes whole, for what a kernel cannot do. They are
// widened for a device that declines their types, and written out step by step to be
// differentiated. ONNX Runtime's DynamicQuantizeLSTM becomes an LSTM.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "engine/ops/recurrent_activations.h"
#include "engine/passes/decompose/byte_operands.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

Term Activate(const RecurrentActivation& activation, Term x) {
  const auto& [op, alpha, beta, clip] = activation;
  if (clip) x = x.Op("Clip", {-*clip, *clip});
  if (op == "Affine") return x * alpha + beta;
  if (op == "ScaledTanh") return (x * beta).Op("Tanh") * alpha;
  if (op == "HardSigmoid") return x.Op(op, {}, {{"alpha", alpha}, {"beta", beta}});
  const bool has_alpha = op == "LeakyRelu" || op == "ThresholdedRelu" || op == "Elu";
  return has_alpha ? x.Op(op, {}, {{"alpha", alpha}}) : x.Op(op);
}

// Each is [batch, hidden]. Only LSTM changes `c`.
struct State {
  Term h;
  Term c;
};

// One direction of a layer.
class Cell {
 public:
  Cell(Decomposer& out, int64_t direction, const RecurrentActivation* activations)
      : out_(out),
        direction_(direction),
        hidden_(KnownExtent(out, 2, 2).value()),
        activations_(activations),
        recurrence_(Own(2).Transpose({1, 0})),
        gating_(node().op == "GRU" ? Gates(recurrence_, 0, 2) : recurrence_),
        candidate_(node().op == "GRU" ? Gates(recurrence_, 2) : recurrence_) {}

  // This direction's part of an input.
  Term Own(int index, int64_t axis = 0) const { return Term(out_, index).At(axis, direction_); }

  // What the inputs and the biases add to the gates.
  Term Project(const Term& x) const {
    const Term product = x.Op("MatMul", {Own(1).Transpose({1, 0})});
    if (!node().HasInput(3)) return product;
    const int64_t gates = hidden_ * (node().op == "LSTM" ? 4 : node().op == "GRU" ? 3 : 1);
    const Term bias = Own(3);
    Term recurrent = bias.Slice(0, gates, kToTheEnd);
    if (resets_late())
      recurrent = Concat({Gates(recurrent, 0, 2), bias.Like(0).Expand({hidden_})}, 0);
    return product + (bias.Slice(0, 0, gates) + recurrent);
  }

  State Step(const Term& projected, const State& state) const {
    if (node().op == "GRU") return {GruStep(projected, state.h), state.c};
    Term h = state.h;
    if (node().Has("rounds_state")) {
      const auto [steps, scale] = QuantizeEachRow(h);
      h = steps * scale;
    }
    const Term gates = h.Op("MatMul", {recurrence_}) + projected;
    return node().op == "RNN" ? State{Activate(activations_[0], gates), state.c}
                              : LstmStep(gates, state.c);
  }

 private:
  const Node& node() const { return out_.node(); }
  bool resets_late() const { return node().op == "GRU" && node().Int("linear_before_reset") != 0; }

  Term Gates(const Term& all, int64_t first, int64_t count = 1) const {
    return all.Slice(-1, first * hidden_, (first + count) * hidden_);
  }

  // The gates are update, reset and candidate.
  Term GruStep(const Term& projected, const Term& h) const {
    const Term gates =
        Activate(activations_[0], h.Op("MatMul", {gating_}) + Gates(projected, 0, 2));
    const Term update = Gates(gates, 0);
    const Term reset = Gates(gates, 1);
    Term recalled = (resets_late() ? h : h * reset).Op("MatMul", {candidate_});
    if (resets_late()) {
      recalled = (node().HasInput(3) ? recalled + Gates(Own(3), 5) : recalled) * reset;
    }
    return (1 - update) * Activate(activations_[1], recalled + Gates(projected, 2)) + update * h;
  }

  // The gates are input, output, forget and candidate.
  State LstmStep(const Term& gates, const Term& c) const {
    const auto gate = [&](int64_t index, const Term& seen) {
      const Term sum = Gates(gates, index);
      return Activate(activations_[0],
                      node().HasInput(7) ? sum + Gates(Own(7), index) * seen : sum);
    };
    const Term input = gate(0, c);
    const Term forget = node().Int("input_forget") != 0 ? 1 - input : gate(2, c);
    const Term next = forget * c + input * Activate(activations_[1], Gates(gates, 3));
    return {gate(1, next) * Activate(activations_[2], next), next};
  }

  Decomposer& out_;
  const int64_t direction_;
  const int64_t hidden_;
  const RecurrentActivation* const activations_;
  const Term recurrence_;
  // GRU's two parts of it. Slicing at each step would fold into a copy for each.
  const Term gating_;
  const Term candidate_;
};

// Returns the outputs of a layer that computes in the type `work`.
void ReturnLayer(Decomposer& out, ValueId y, DType work) {
  for (int i = 0; i < std::ssize(out.node().outputs); ++i) {
    if (out.node().HasOutput(i)) Return({out, i == 0 ? y : out.AddOutput(y, i), work}, i);
  }
}

// The same layer with all its floats in one type of at least 32 bits. False if it has that form.
bool WidenLayer(Decomposer& out) {
  const Node& node = out.node();
  const DType work = out.dtype(0) == kFloat64 ? kFloat64 : kFloat32;
  std::vector<ValueId> inputs = node.inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (node.HasInput(i) && IsFloat(out.dtype(i))) inputs[i] = Term(out, i).As(work).id();
  }
  if (inputs == node.inputs) return false;
  ReturnLayer(out, out.Op(node.op, inputs, node.attributes), work);
  return true;
}

// An LSTM on floats that have been rounded as its 8-bit factors would be. The input has one scale,
// which ignores the positions that no sequence reaches.
absl::Status DecomposeQuantizedLstm(Decomposer& out) {
  const Node& node = out.node();
  Term x(out, 0);
  if (node.HasInput(4)) {
    const int64_t time = node.Int("layout");
    const Term longest = Term(out, 4).As(kInt64).ReduceAll("ReduceMax");
    x = Where(Iota(x.Extent(time)).Trailed(2 - time).Test("Less", {longest}), x, 0);
  }
  const ValueId bytes = out.Op("DynamicQuantizeLinear", {x.id()});
  std::vector<ValueId> inputs(node.inputs.begin(), node.inputs.begin() + 8);
  inputs[0] = out.Op("DequantizeLinear", {bytes, out.AddOutput(bytes, 1), out.AddOutput(bytes, 2)});
  for (const int index : {1, 2}) {
    // A row for each direction and unit of a gate, with its own scale.
    const Term weights = Term(out, index).Transpose({0, 2, 1});
    const auto of_rows = [&](const Term& parameter) {
      return parameter.Reshape({weights.Extent(0), -1})
          .Expand({weights.Extents(0, 2)})
          .Reshape({-1});
    };
    const Term rows = weights.Reshape({weights.Extent(0) * weights.Extent(1), weights.Extent(2)});
    const Term scales = of_rows(Term(out, 6 + 2 * index).As(kFloat32));
    const Term real =
        rows.Op("DequantizeLinear", {scales, of_rows({out, 7 + 2 * index})}, {{"axis", 0}});
    inputs[index] = real.Reshape({weights.Extents()}).id();
  }
  if (node.HasInput(3)) inputs[3] = Term(out, 3).As(kFloat32).id();
  Attributes attributes = node.attributes;
  attributes["rounds_state"] = 1;
  if (const Tensor& scales = out.facts(10).constant;
      scales.has_value() && out.dtype(10) == kFloat32) {
    attributes["r_scales"] =
        std::vector(scales.values<float>().begin(), scales.values<float>().end());
  }
  ReturnLayer(out, out.Op("LSTM", inputs, attributes), kFloat32);
  return absl::OkStatus();
}

absl::Status DecomposeRecurrent(Decomposer& out) {
  if (WidenLayer(out)) return absl::OkStatus();
  const Node& node = out.node();
  const int64_t batch_first = node.Int("layout");
  const std::optional<int64_t> length = KnownExtent(out, 0, batch_first);
  const std::optional<int64_t> units = KnownExtent(out, 2, 2);
  if (!length || !units || *length > kMaxUnrolledSteps) return absl::OkStatus();
  const int64_t steps = *length;
  const int64_t hidden = *units;
  const int64_t directions = node.String("direction") == "bidirectional" ? 2 : 1;
  const std::vector<RecurrentActivation> activations = ReadActivations(node);
  const Term x(out, 0);
  const Term zeros = x.Like(0).Expand({x.Extent(1 - batch_first), hidden});
  std::optional<Term> lengths;
  if (node.HasInput(4)) lengths = InRange({out, 4}, x.Extent(batch_first) + 1).Trailed(1);

  std::vector<Term> results[3];
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Cell cell(out, direction, &activations[direction * activations.size() / directions]);
    const auto initial = [&](int index) {
      return node.HasInput(index) ? cell.Own(index, batch_first) : zeros;
    };
    const Term projected = cell.Project(x);
    const bool backward = direction == 1 || node.String("direction") == "reverse";
    State state = {initial(5), initial(6)};
    std::vector<Term> rows;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t time = backward ? steps - 1 - step : step;
      State next = cell.Step(projected.At(batch_first, time), state);
      Term row = next.h;
      if (lengths) {
        const Term live = lengths->Test("Greater", {time});
        row = Where(live, next.h, 0);
        next = {Where(live, next.h, state.h), Where(live, next.c, state.c)};
      }
      state = next;
      rows.push_back(row.Unsqueeze({batch_first}));
    }
    if (lengths) {
      // ONNX leaves open what a sequence of length 0 ends in. ONNX Runtime gives zeros.
      const Term ran = lengths->Test("Greater", {0});
      state = {Where(ran, state.h, 0), Where(ran, state.c, 0)};
    }
    if (backward) std::ranges::reverse(rows);
    if (rows.empty()) rows.push_back(x.Like(0).Expand({x.Extents(0, 2), hidden}));
    results[0].push_back(Concat(rows, batch_first).Unsqueeze({1 + batch_first}));
    results[1].push_back(state.h.Unsqueeze({batch_first}));
    results[2].push_back(state.c.Unsqueeze({batch_first}));
  }
  for (int output : {1, 2}) Return(Concat(results[output], batch_first), output);
  return Return(Concat(results[0], 1 + batch_first));
}

}  // namespace

std::vector<Decomposition> RecurrentDecompositions() {
  return {
      {"RNN", Decomposition::kTypes, DecomposeRecurrent},
      {"GRU", Decomposition::kTypes, DecomposeRecurrent},
      {"LSTM", Decomposition::kTypes, DecomposeRecurrent},
      {"com.microsoft.DynamicQuantizeLSTM", Decomposition::kTypes, DecomposeQuantizedLstm},
  };
}

}  // namespace braid::engine
