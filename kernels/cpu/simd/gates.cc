#include "kernels/cpu/simd/gates.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gates.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

using generic::GateActivation;
using generic::RecurrentLayer;

template <int kGates, int kVectors>
HWY_INLINE void RecallVectors(const StateProduct& product, const float* weights, int64_t row_stride,
                              int64_t unit) {
  constexpr int kSums = kGates * kVectors;
  Vec sums[kSums];
#pragma GCC unroll 8
  for (int i = 0; i < kSums; ++i) {
    sums[i] = hn::LoadU(kFloats, product.addends[i / kVectors] + unit + i % kVectors * kLanes);
  }
  for (int64_t k = 0; k < product.depth; ++k, weights += row_stride) {
    const Vec state = Splat(product.state[k]);
#pragma GCC unroll 8
    for (int i = 0; i < kSums; ++i) {
      const float* const row = weights + i / kVectors * product.gate_size;
      sums[i] = hn::MulAdd(state, hn::LoadU(kFloats, row + i % kVectors * kLanes), sums[i]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSums; ++i) {
    hn::StoreU(sums[i], kFloats, product.sums[i / kVectors] + unit + i % kVectors * kLanes);
  }
}

template <int kGates>
void RecallGates(const StateProduct& product, int64_t unit) {
  const int64_t columns = std::min(product.panel_width, product.width - unit);
  const float* const panel = product.weights + unit * product.depth;
  int64_t i = 0;
  for (; i + 2 * kLanes <= columns; i += 2 * kLanes) {
    RecallVectors<kGates, 2>(product, panel + i, columns, unit + i);
  }
  if (i < columns) RecallVectors<kGates, 1>(product, panel + i, columns, unit + i);
}

void RecallPanel(const StateProduct& product, int64_t unit) {
  if (product.gates == 4) return RecallGates<4>(product, unit);
  if (product.gates == 3) return RecallGates<3>(product, unit);
  RecallGates<2>(product, unit);
}

float FindLevels(const float* state, int64_t count, int16_t* levels) {
  Vec low = Splat(0);
  Vec high = low;
  Vec poison = low;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec x = LoadUpTo(state + i, count - i);
    low = hn::Min(x, low);
    high = hn::Max(x, high);
    poison = hn::Add(poison, hn::Sub(x, x));
  }
  const float range[] = {hn::ReduceMin(kFloats, low), hn::ReduceMax(kFloats, high)};
  const generic::RowRounding rounding(range, 2);
  constexpr hn::Rebind<int16_t, Floats> kLevels;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec steps = hn::Div(LoadUpTo(state + i, count - i), Splat(rounding.step()));
    hn::StoreU(hn::DemoteTo(kLevels, hn::NearestInt(AtMost(steps, rounding.most()))), kLevels,
               levels + i);
  }
  // No level stands for a NaN or an infinity, so the scale passes it on.
  return rounding.step() + hn::ReduceSum(kFloats, poison);
}

void RecallLevels(const LevelProduct& given, int64_t unit) {
  constexpr hn::Repartition<int16_t, Floats> kLevels;
  const LevelProduct product = given;
  const float* const scales = product.weights + unit * LevelProduct::FloatsPerUnit(product.pairs);
  const float* words = scales + 4 * kLanes;
  hn::Vec<Ints> sums[4] = {hn::Zero(kInts), hn::Zero(kInts), hn::Zero(kInts), hn::Zero(kInts)};
  for (int64_t k = 0; k < product.pairs; ++k) {
    int32_t pair = 0;
    std::memcpy(&pair, product.state + 2 * k, sizeof(pair));
    const auto state = hn::BitCast(kLevels, hn::Set(kInts, pair));
#pragma GCC unroll 4
    for (auto& sum : sums) {
      const auto levels = hn::BitCast(kLevels, hn::LoadU(kFloats, words));
      sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, state, levels));
      words += kLanes;
    }
  }
#pragma GCC unroll 4
  for (int gate = 0; gate < 4; ++gate) {
    float* const to = product.sums + gate * product.width + unit;
    const Vec scale =
        hn::Mul(hn::LoadU(kFloats, scales + gate * kLanes), Splat(product.state_scale));
    hn::StoreU(hn::MulAdd(hn::ConvertTo(kFloats, sums[gate]), scale, hn::LoadU(kFloats, to)),
               kFloats, to);
  }
}

// The rare activations go lane by lane.
HWY_NOINLINE void ActivateLanes(const GateActivation& activation, float* lanes) {
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = static_cast<float>(activation(lanes[i]));
}

HWY_INLINE Vec Activate(const GateActivation& activation, Vec x) {
  if (activation.clip < kInfinity) x = AtMost(AtLeast(x, -activation.clip), activation.clip);
  if (activation.kind == GateActivation::kSigmoid) return Sigmoid(x);
  if (activation.kind == GateActivation::kTanh) return Tanh(x);
  if (activation.kind == GateActivation::kRelu) return Relu(x);
  if (activation.kind == GateActivation::kHardSigmoid) {
    return AtMost(Relu(hn::MulAdd(x, Splat(activation.alpha), Splat(activation.beta))), 1);
  }
  HWY_ALIGN float lanes[kLanes];
  hn::Store(x, kFloats, lanes);
  ActivateLanes(activation, lanes);
  return hn::Load(kFloats, lanes);
}

HWY_INLINE Vec GateSum(const GateRow& row, int gate, int64_t i) {
  return hn::LoadU(kFloats, row.sums + gate * row.gate_stride + i);
}

HWY_INLINE Vec Gate(const GateRow& row, int gate, int64_t i) {
  return Activate(row.activations[0], GateSum(row, gate, i));
}

HWY_INLINE Vec LstmGate(const GateRow& row, int gate, int64_t i, Vec c) {
  Vec sum = GateSum(row, gate, i);
  if (row.peepholes != nullptr) {
    sum = hn::MulAdd(hn::LoadU(kFloats, row.peepholes + gate * row.gate_stride + i), c, sum);
  }
  return Activate(row.activations[0], sum);
}

void ResetState(const GateRow& given) {
  const GateRow row = given;
  for (int64_t i = 0; i < row.count; i += kLanes) {
    hn::StoreU(hn::Mul(Gate(row, 1, i), hn::LoadU(kFloats, row.h + i)), kFloats, row.c + i);
  }
}

HWY_INLINE Vec NextOfGru(const GateRow& row, int64_t i) {
  Vec sum = GateSum(row, RecurrentLayer::kGruCandidate, i);
  if (!row.layer->resets_first) {
    sum = hn::MulAdd(Gate(row, 1, i), hn::LoadU(kFloats, row.c + i), sum);
  }
  const Vec update = Gate(row, 0, i);
  return hn::MulAdd(hn::Sub(Splat(1), update), Activate(row.activations[1], sum),
                    hn::Mul(update, hn::LoadU(kFloats, row.h + i)));
}

// In two loops, since a short chain of dependent instructions overlaps better with the next.
HWY_INLINE void UpdateLstm(const GateRow& row) {
  for (int64_t i = 0; i < row.count; i += kLanes) {
    const Vec c = hn::LoadU(kFloats, row.c + i);
    const Vec input = LstmGate(row, 0, i, c);
    const Vec forget = row.layer->couples ? hn::Sub(Splat(1), input) : LstmGate(row, 2, i, c);
    const Vec candidate = Activate(row.activations[1], GateSum(row, 3, i));
    hn::StoreU(hn::MulAdd(forget, c, hn::Mul(input, candidate)), kFloats, row.c + i);
  }
  for (int64_t i = 0; i < row.count; i += kLanes) {
    const Vec c = hn::LoadU(kFloats, row.c + i);
    hn::StoreU(hn::Mul(LstmGate(row, 1, i, c), Activate(row.activations[2], c)), kFloats,
               row.next_h + i);
  }
}

void UpdateState(const GateRow& given) {
  const GateRow row = given;
  const RecurrentLayer::Cell cell = row.layer->cell;
  if (cell == RecurrentLayer::kLstm) return UpdateLstm(row);
  for (int64_t i = 0; i < row.count; i += kLanes) {
    const Vec next = cell == RecurrentLayer::kGru ? NextOfGru(row, i) : Gate(row, 0, i);
    hn::StoreU(next, kFloats, row.next_h + i);
  }
}

const GateFunctions* GateTable() {
  static constexpr GateFunctions kTable = {FindLevels, RecallLevels, RecallPanel, ResetState,
                                           UpdateState};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(GateTable);

const GateFunctions& Gates() { return *HWY_DYNAMIC_DISPATCH(GateTable)(); }

}  // namespace braid::cpu::simd
#endif
