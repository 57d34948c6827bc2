// The gates of RNN, GRU and LSTM, in float32.

#ifndef BRAID_KERNELS_CPU_SIMD_GATES_H_
#define BRAID_KERNELS_CPU_SIMD_GATES_H_

#include <array>
#include <cstdint>

#include "kernels/generic/bodies/recurrent.h"

namespace braid::cpu::simd {

// Some units of one row of the batch. Every array has room for whole vectors.
struct GateRow {
  const generic::RecurrentLayer* layer = nullptr;
  const generic::GateActivation* activations = nullptr;  // Those of the direction.
  int64_t count = 0;
  int64_t gate_stride = 0;  // In `sums` and `peepholes`.

  const float* sums = nullptr;       // Each gate's products and biases.
  const float* peepholes = nullptr;  // May be null.
  const float* h = nullptr;
  float* next_h = nullptr;
  // LSTM's cell. A GRU that resets first has its reset state here. Any other has the state's share
  // of the candidate, which `sums` then lacks.
  float* c = nullptr;
};

// sums = addend + state R, for one row and several gates at once. The tiled GEMM would take the
// gates one by one, with too few sums to keep the multipliers busy.
struct StateProduct {
  int gates;  // From 2 to 4.
  int64_t depth;
  const float* state;
  const float* weights;  // The first gate's panels.
  int64_t gate_size;     // From one gate's panels to the next one's.
  int64_t panel_width;
  int64_t width;  // The units, padded to whole vectors.
  std::array<const float*, 4> addends;
  std::array<float*, 4> sums;
};

// The same for an LSTM whose state and R are small integers times a scale. Two neighbours along the
// depth share a 32-bit word.
struct LevelProduct {
  int64_t pairs;
  const int16_t* state;
  float state_scale;
  // For each vector of units: a vector of scales for each gate, and then a vector of words for
  // each pair and gate.
  const float* weights;
  int64_t width;
  float* sums;  // Each gate's, `width` apart.

  static int64_t FloatsPerUnit(int64_t pairs) { return 4 * (1 + pairs); }
};

struct GateFunctions {
  // Rounds as generic::RowRounding does, to whole vectors of levels. Returns their scale.
  float (*find_levels)(const float* state, int64_t count, int16_t* levels);
  // For the vector of units that starts at `unit`.
  void (*recall_levels)(const LevelProduct& product, int64_t unit);
  // For the units of one panel, which starts at `unit`.
  void (*recall)(const StateProduct& product, int64_t unit);
  // Writes `c` for a GRU that resets first.
  void (*reset)(const GateRow& row);
  void (*update)(const GateRow& row);
};

// Those of the widest instruction set that this processor has.
const GateFunctions& Gates();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_GATES_H_
