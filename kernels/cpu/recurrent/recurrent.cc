// RNN, GRU and LSTM in float32. Each gate's weights are a matrix of panels. The inputs of a block
// of positions go through one GEMM, and each position then adds its state's product to its own
// rows.

#include "kernels/generic/recurrent.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "kernels/cpu/element.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/matmul/panels.h"
#include "kernels/cpu/recurrent/families.h"
#include "kernels/cpu/recurrent/levels.h"
#include "kernels/cpu/simd/gates.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using generic::RecurrentLayer;

// A block has about this many rows, which repay reading the input's weights.
constexpr int64_t kBlockRows = 96;

// W or R.
struct GateWeights {
  GateWeights(const engine::PrepareContext& context, const RecurrentLayer& layer, int input)
      : layout{.matrices = layer.directions * layer.cell,
               .rows = context.input(input).shape[2],
               .columns = layer.hidden,
               .taps = 1},
        is_packed(context.constant(input).has_value() && layout.rows > 0) {}

  // A launch packs weights that are not constant.
  int64_t ScratchSize() const {
    return is_packed ? 0 : layout.matrices * layout.MatrixSize(simd::Tiles());
  }

  PanelLayout layout;
  bool is_packed;
};

// How the work is shared. A sweep takes some rows of the batch through one direction. Either
// threads take whole sweeps and never meet, or they share the units of each position.
struct RecurrentPlan {
  RecurrentPlan(const engine::PrepareContext& context, const RecurrentLayer& given, int threads)
      : layer(given),
        w(context, layer, RecurrentLayer::kW),
        r(context, layer, RecurrentLayer::kR),
        width(portable::RoundUp(layer.hidden, tiles.lanes)),
        panels(portable::CeilDiv(layer.hidden, tiles.panel_width)),
        rows(SweepRows(threads)),
        groups(portable::CeilDiv(layer.batch, rows)),
        block_steps(std::clamp<int64_t>(kBlockRows / rows, 1, std::max<int64_t>(layer.steps, 1))),
        units(panels, PanelNs(rows, layer.hidden), threads),
        projection(panels, PanelNs(rows * block_steps, layer.inputs), threads),
        sweeps(layer.directions * groups,
               PanelNs(rows, layer.inputs + layer.hidden) * panels * layer.steps,
               SharesUnits(threads) ? 1 : threads) {}

  // Few rows are bound by reading the panel. The gates cost as much as some more depth.
  double PanelNs(int64_t count, int64_t depth) const {
    const double columns = layer.cell * std::min(tiles.panel_width, width);
    return columns * std::max<int64_t>(count, 4) * (depth + 16) / kMultiplyAddsPerNs;
  }

  // Each group of rows reads all the weights, so none is thinner than a tile.
  int64_t SweepRows(int threads) const {
    const int64_t wanted = portable::CeilDiv(threads, layer.directions);
    const int64_t count = std::clamp<int64_t>(layer.batch / simd::kTileRows, 1, wanted);
    const bool splits =
        count == wanted || Partition(panels, PanelNs(layer.batch, layer.hidden), threads).slots() <=
                               count * layer.directions;
    const int64_t least = splits ? count : 1;
    return portable::CeilDiv(layer.batch,
                             portable::RoundUp(portable::CeilDiv(layer.batch, kBlockRows), least));
  }

  bool SharesUnits(int threads) const {
    return units.slots() > std::min<int64_t>(layer.directions * groups, threads);
  }

  // The arrays of a Sweep, in floats.
  int64_t SweepSize() const {
    return portable::RoundUp(
        width * (kVectors + (layer.rounds_state ? 4 : 3) * rows + block_steps * rows * layer.cell) +
            block_steps * rows * layer.inputs,
        kLineFloats);
  }
  int64_t PackedSize() const {
    return portable::RoundUp(w.ScratchSize() + r.ScratchSize(), kLineFloats);
  }

  // Four biases, and three peepholes.
  static constexpr int64_t kVectors = 7;

  const simd::TileFunctions& tiles = simd::Tiles();
  const simd::GateFunctions& gates = simd::Gates();
  RecurrentLayer layer;
  GateWeights w;
  GateWeights r;
  int64_t width;  // The units, padded to whole vectors.
  int64_t panels;
  int64_t rows;  // Of a sweep.
  int64_t groups;
  int64_t block_steps;
  Partition units;
  Partition projection;
  Partition sweeps;
  bool wide_lengths = false;
  bool has_levels = false;  // R is packed for a simd::LevelProduct.
};

// Its rows go from the longest to the shortest, so that each position computes only the first few.
class Sweep {
 public:
  Sweep(const RecurrentPlan& plan, const engine::LaunchArgs& args, const float* w, const float* r,
        int64_t index, float* scratch)
      : plan_(plan),
        layer_(plan.layer),
        args_(args),
        direction_(index / plan.groups),
        first_row_(index % plan.groups * plan.rows),
        rows_(std::min(plan.rows, layer_.batch - first_row_)),
        width_(plan.width),
        sums_stride_(layer_.cell * width_),
        resets_late_(layer_.cell == RecurrentLayer::kGru && !layer_.resets_first),
        w_(w + direction_ * sums_stride_ * layer_.inputs),
        r_(r + direction_ * (plan.has_levels ? width_ * simd::LevelProduct::FloatsPerUnit(Pairs())
                                             : sums_stride_ * layer_.hidden)),
        biases_(scratch),
        peepholes_(biases_ + 4 * width_),
        h_(biases_ + RecurrentPlan::kVectors * width_),
        next_h_(h_ + rows_ * width_),
        c_(next_h_ + rows_ * width_),
        rounded_h_(c_ + rows_ * width_),
        sums_(rounded_h_ + (layer_.rounds_state ? rows_ * width_ : 0)),
        x_(sums_ + plan.block_steps * rows_ * sums_stride_) {}

  void Run(engine::Context& context) {
    if (!Start()) return args_.faults.Report(engine::Fault::kIndexOutOfRange);
    // A run that has failed need not finish a long sequence.
    for (int64_t first = 0; first < longest_ && !args_.faults.Any(); first += plan_.block_steps) {
      const int64_t steps = std::min(plan_.block_steps, longest_ - first);
      Project(context, first, steps);
      float* sums = sums_;
      for (int64_t i = 0; i < steps; ++i, sums += active_ * sums_stride_) {
        active_ = ActiveRows(TimeOf(first + i));
        Step(context, TimeOf(first + i), sums);
      }
    }
    Finish();
  }

 private:
  int64_t LengthInBatch(int64_t row) const {
    const std::byte* lengths = args_.input(RecurrentLayer::kLengths);
    if (lengths == nullptr) return layer_.steps;
    return plan_.wide_lengths ? Load<int64_t>(lengths, row) : Load<int32_t>(lengths, row);
  }
  int64_t LengthOf(int64_t row) const { return LengthInBatch(batch_rows_[row]); }

  int64_t ActiveRows(int64_t time) const {
    int64_t count = rows_;
    while (LengthOf(count - 1) <= time) --count;
    return count;
  }

  int64_t TimeOf(int64_t step) const {
    return layer_.IsBackward(direction_) ? longest_ - 1 - step : step;
  }

  // Adds a vector of an input, if that is given.
  void AddInput(int input, int64_t offset, float* to) const {
    const float* from = args_.input<float>(input);
    for (int64_t i = 0; from != nullptr && i < layer_.hidden; ++i) to[i] += from[offset + i];
  }

  // False if a length is out of range.
  bool Start() {
    std::iota(batch_rows_.begin(), batch_rows_.begin() + rows_, first_row_);
    std::sort(batch_rows_.begin(), batch_rows_.begin() + rows_, [&](int64_t a, int64_t b) {
      return std::pair(LengthInBatch(b), a) < std::pair(LengthInBatch(a), b);
    });
    std::fill(biases_, sums_, 0.0F);
    for (int gate = 0; gate < layer_.cell; ++gate) {
      const bool apart = resets_late_ && gate == RecurrentLayer::kGruCandidate;
      AddInput(RecurrentLayer::kBias, layer_.BiasAt(direction_, gate, false),
               biases_ + gate * width_);
      AddInput(RecurrentLayer::kBias, layer_.BiasAt(direction_, gate, true),
               biases_ + (apart ? gate + 1 : gate) * width_);
    }
    for (int gate = 0; gate < 3; ++gate) {
      AddInput(RecurrentLayer::kPeepholes, layer_.PeepholeAt(direction_, gate),
               peepholes_ + gate * width_);
    }
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t length = LengthOf(row);
      if (length < 0 || length > layer_.steps) return false;
      longest_ = std::max(longest_, length);
      // As in ONNX Runtime, a length of 0 ends in zeros.
      if (length == 0 && args_.input(RecurrentLayer::kLengths) != nullptr) continue;
      const int64_t state = layer_.StateAt(direction_, batch_rows_[row]);
      AddInput(RecurrentLayer::kInitialH, state, h_ + row * width_);
      AddInput(RecurrentLayer::kInitialC, state, c_ + row * width_);
    }
    return true;
  }

  void Finish() const {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t time = LengthOf(row); time < layer_.steps; ++time) {
        std::fill_n(args_.output<float>(0) + layer_.YAt(time, direction_, batch_rows_[row]),
                    layer_.hidden, 0.0F);
      }
      for (int output : {1, 2}) {
        if (args_.output(output) == nullptr) continue;
        std::copy_n((output == 1 ? h_ : c_) + row * width_, layer_.hidden,
                    args_.output<float>(output) + layer_.StateAt(direction_, batch_rows_[row]));
      }
    }
  }

  // One panel of one gate. `strip` has the rows, the depth and a, and its other pointers are at
  // unit 0 of the gate. Meanwhile it fetches the next panel, or with `turns` the one before.
  void Multiply(simd::Strip strip, const float* weights, int64_t gate, int64_t panel,
                bool turns = false) const {
    const int64_t unit = panel * plan_.tiles.panel_width;
    strip.columns = strip.b_row_stride = std::min(plan_.tiles.panel_width, width_ - unit);
    strip.a_column_stride = 1;
    strip.b = weights + (gate * width_ + unit) * strip.depth;
    const int64_t size = strip.columns * strip.depth;
    const int64_t next = strip.b - weights + (turns ? -size : size);
    if (next >= 0 && next + size <= sums_stride_ * strip.depth) {
      strip.upcoming = weights + next;
      strip.upcoming_size = size;
    }
    strip.c += unit;
    if (strip.bias != nullptr) strip.bias += unit;
    if (strip.addend != nullptr) strip.addend += unit;
    plan_.tiles.multiply(strip);
  }

  void Project(engine::Context& context, int64_t first, int64_t steps) const {
    const int64_t inputs = layer_.inputs;
    int64_t count = 0;
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t time = TimeOf(first + i);
      for (int64_t row = 0, end = ActiveRows(time); row < end; ++row, ++count) {
        if (inputs == 0) continue;
        std::copy_n(args_.input<float>(0) + layer_.XAt(time, batch_rows_[row]), inputs,
                    x_ + count * inputs);
      }
    }
    plan_.projection.Run(context, [&](const Chunk& chunk) {
      for (int gate = 0; gate < layer_.cell; ++gate) {
        for (int64_t panel = chunk.begin; panel < chunk.end; ++panel) {
          Multiply({.rows = count,
                    .depth = inputs,
                    .a = x_,
                    .a_row_stride = inputs,
                    .c = sums_ + gate * width_,
                    .c_row_stride = sums_stride_,
                    .bias = biases_ + gate * width_},
                   w_, gate, panel);
        }
      }
    });
  }

  simd::StateProduct OneRow(const float* state, int gates, float* sums) const {
    const auto of = [&](int gate) { return sums + std::min(gate, gates - 1) * width_; };
    return {.gates = gates,
            .depth = layer_.hidden,
            .state = state,
            .weights = r_,
            .gate_size = width_ * layer_.hidden,
            .panel_width = plan_.tiles.panel_width,
            .width = width_,
            .addends = {of(0), of(1), resets_late_ ? biases_ + 3 * width_ : of(2), of(3)},
            .sums = {of(0), of(1), resets_late_ ? c_ : of(2), of(3)}};
  }

  // Adds the products of `state` to some gates' sums. Odd positions go through the weights from the
  // back, and so start with those that are still in the cache.
  void Recall(const float* state, int first_gate, int end_gate, const Chunk& chunk, int64_t time,
              float* sums) const {
    const bool turns = time % 2 != 0;
    if (active_ == 1 && end_gate - first_gate > 1) {
      const simd::StateProduct product = OneRow(state, end_gate, sums);
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const int64_t panel = turns ? chunk.begin + chunk.end - 1 - i : i;
        plan_.gates.recall(product, panel * product.panel_width);
      }
      return;
    }
    for (int i = first_gate; i < end_gate; ++i) {
      const int gate = turns ? first_gate + end_gate - 1 - i : i;
      simd::Strip strip{.rows = active_,
                        .depth = layer_.hidden,
                        .a = state,
                        .a_row_stride = width_,
                        .c = sums + gate * width_,
                        .c_row_stride = sums_stride_,
                        .addend = sums + gate * width_};
      if (resets_late_ && gate == RecurrentLayer::kGruCandidate) {
        strip.c = c_;
        strip.c_row_stride = width_;
        strip.bias = biases_ + (gate + 1) * width_;
        strip.addend = nullptr;
      }
      for (int64_t panel = chunk.begin; panel < chunk.end; ++panel) {
        Multiply(strip, r_, gate, turns ? chunk.begin + chunk.end - 1 - panel : panel, turns);
      }
    }
  }

  simd::GateRow RowOf(int64_t row, const Chunk& chunk, const float* sums) const {
    const int64_t unit = chunk.begin * plan_.tiles.panel_width;
    const bool peeps = args_.input(RecurrentLayer::kPeepholes) != nullptr;
    return {.layer = &layer_,
            .activations = layer_.activations[direction_],
            .count = std::min(chunk.end * plan_.tiles.panel_width, layer_.hidden) - unit,
            .gate_stride = width_,
            .sums = sums + row * sums_stride_ + unit,
            .peepholes = peeps ? peepholes_ + unit : nullptr,
            .h = h_ + row * width_ + unit,
            .next_h = next_h_ + row * width_ + unit,
            .c = c_ + row * width_ + unit};
  }

  int64_t Pairs() const { return portable::CeilDiv(layer_.hidden, 2); }
  int16_t* LevelsOf(int64_t row) const {
    return reinterpret_cast<int16_t*>(rounded_h_ + row * width_);
  }

  void RecallLevels(const Chunk& chunk, int64_t time, float* sums) const {
    const int64_t lanes = plan_.tiles.lanes;
    const int64_t first = chunk.begin * plan_.tiles.panel_width;
    const int64_t count = std::min(chunk.end * plan_.tiles.panel_width, width_) - first;
    for (int64_t i = 0; i < count; i += lanes) {
      for (int64_t row = 0; row < active_; ++row) {
        plan_.gates.recall_levels(
            {Pairs(), LevelsOf(row), level_scales_[row], r_, width_, sums + row * sums_stride_},
            first + (time % 2 != 0 ? count - lanes - i : i));
      }
    }
  }

  const float* RoundState() {
    for (int64_t row = 0; row < active_; ++row) {
      const float* const h = h_ + row * width_;
      if (plan_.has_levels) {
        level_scales_[row] = plan_.gates.find_levels(h, layer_.hidden, LevelsOf(row));
        continue;
      }
      std::transform(h, h + layer_.hidden, rounded_h_ + row * width_,
                     generic::RowRounding(h, layer_.hidden));
    }
    return rounded_h_;
  }

  void Step(engine::Context& context, int64_t time, float* sums) {
    const int early_gates = layer_.resets_first ? RecurrentLayer::kGruCandidate : 0;
    if (layer_.resets_first) {
      plan_.units.Run(context, [&](const Chunk& chunk) {
        Recall(h_, 0, early_gates, chunk, time, sums);
        for (int64_t row = 0; row < active_; ++row) plan_.gates.reset(RowOf(row, chunk, sums));
      });
    }
    const float* const factor = layer_.resets_first ? c_ : layer_.rounds_state ? RoundState() : h_;
    plan_.units.Run(context, [&](const Chunk& chunk) {
      plan_.has_levels ? RecallLevels(chunk, time, sums)
                       : Recall(factor, early_gates, layer_.cell, chunk, time, sums);
      for (int64_t row = 0; row < rows_; ++row) {
        const simd::GateRow units = RowOf(row, chunk, sums);
        if (row >= active_) {
          std::copy_n(units.h, units.count, units.next_h);
          continue;
        }
        plan_.gates.update(units);
        std::copy_n(units.next_h, units.count,
                    args_.output<float>(0) + layer_.YAt(time, direction_, batch_rows_[row]) +
                        chunk.begin * plan_.tiles.panel_width);
      }
    });
    std::swap(h_, next_h_);
  }

  const RecurrentPlan& plan_;
  const RecurrentLayer& layer_;
  const engine::LaunchArgs& args_;
  const int64_t direction_;
  const int64_t first_row_;
  const int64_t rows_;
  const int64_t width_;
  const int64_t sums_stride_;
  const bool resets_late_;
  const float* const w_;
  const float* const r_;
  float* const biases_;
  float* const peepholes_;
  float* h_;
  float* next_h_;
  float* const c_;
  float* const rounded_h_;
  float* const sums_;  // For each position of a block, all the gates of each active row.
  float* const x_;     // The block's inputs, in the same order.
  std::array<int64_t, kBlockRows> batch_rows_{};
  std::array<float, kBlockRows> level_scales_{};
  int64_t longest_ = 0;
  int64_t active_ = 0;  // The rows that have the current position.
};

void LaunchRecurrent(const RecurrentPlan& plan, engine::Context& context,
                     const engine::LaunchArgs& args) {
  auto* const scratch = reinterpret_cast<float*>(args.scratch.data);
  const auto panels_of = [&](const GateWeights& weights, int input, float* room) -> const float* {
    if (weights.is_packed) return args.input<float>(input);
    if (weights.layout.rows > 0) {
      PackMatrices(plan.tiles, weights.layout, args.input<float>(input), room);
    }
    return room;
  };
  const float* const w = panels_of(plan.w, RecurrentLayer::kW, scratch);
  const float* const r = panels_of(plan.r, RecurrentLayer::kR, scratch + plan.w.ScratchSize());
  plan.sweeps.Run(context, [&](const Chunk& chunk) {
    float* const own =
        Partition::Scratch<float>(args, chunk.slot, plan.SweepSize()) + plan.PackedSize();
    for (int64_t i = chunk.begin; i < chunk.end; ++i) Sweep(plan, args, w, r, i, own).Run(context);
  });
}

}  // namespace

bool SupportsRecurrent(const engine::Graph& graph, const engine::Node& node) {
  const DType dtype = graph.facts(node.inputs[0]).dtype;
  return DTypeSize(dtype) > 2 && std::ranges::all_of(node.inputs, [&](engine::ValueId id) {
           return id == engine::kNoValue || !engine::IsFloat(graph.facts(id).dtype) ||
                  graph.facts(id).dtype == dtype;
         });
}

engine::KernelOr PrepareRecurrent(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    const bool is_real = node.HasInput(input) && input != RecurrentLayer::kLengths;
    if (is_real && context.input(input).dtype != kFloat32) return PrepareGeneric(context, threads);
  }
  BRAID_ASSIGN_OR_RETURN(const RecurrentLayer layer, generic::ReadRecurrentLayer(context));
  RecurrentPlan plan(context, layer, threads);
  plan.wide_lengths = node.HasInput(RecurrentLayer::kLengths) &&
                      context.input(RecurrentLayer::kLengths).dtype == kInt64;
  if (plan.w.is_packed) {
    BRAID_RETURN_IF_ERROR(PackPanels(context, plan.tiles, plan.w.layout, RecurrentLayer::kW));
  }
  plan.has_levels = plan.r.is_packed && HasLevels(context, layer);
  if (plan.has_levels) {
    BRAID_RETURN_IF_ERROR(PackLevels(context, layer));
  } else if (plan.r.is_packed) {
    BRAID_RETURN_IF_ERROR(PackPanels(context, plan.tiles, plan.r.layout, RecurrentLayer::kR));
  }
  context.SetScratchBytes(plan.PackedSize() * int64_t{sizeof(float)} +
                          plan.sweeps.ScratchBytes<float>(plan.SweepSize()));
  return MakeKernel([plan](engine::Context& device, const engine::LaunchArgs& args) {
    LaunchRecurrent(plan, device, args);
  });
}

}  // namespace braid::cpu
