#include "kernels/cpu/simd/bytes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/bytes.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/bytes-inl.h"
#include "kernels/cpu/simd/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

Interval Measure(const float* x, int64_t count) {
  constexpr int kChains = 4;
  Vec low[kChains] = {Splat(0), Splat(0), Splat(0), Splat(0)};
  Vec high[kChains] = {Splat(0), Splat(0), Splat(0), Splat(0)};
  // x - x has bits only where x is not finite, and is then NaN.
  Vec faults = Splat(0);
  const auto take = [&](Vec v, int chain) HWY_ATTR {
    low[chain] = hn::Min(low[chain], v);
    high[chain] = hn::Max(high[chain], v);
    faults = hn::Or(faults, hn::Sub(v, v));
  };
  int64_t i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain) {
      take(hn::LoadU(kFloats, x + i + chain * kLanes), chain);
    }
  }
  for (; i < count; i += kLanes) take(LoadUpTo(x + i, count - i), 0);
  if (!hn::AllFalse(kFloats, hn::IsNaN(faults))) return {NAN, NAN};
  return {hn::ReduceMin(kFloats, hn::Min(hn::Min(low[0], low[1]), hn::Min(low[2], low[3]))),
          hn::ReduceMax(kFloats, hn::Max(hn::Max(high[0], high[1]), hn::Max(high[2], high[3])))};
}

// `load(first, left)` gives the floats from `first`, of which `left` remain.
HWY_INLINE void QuantizeBy(auto load, int64_t count, ByteFormat format, uint8_t* y) {
  const ByteRounder rounder(format.zero, format.flip);
  const Divider steps_of(format.scale);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    rounder.Store(steps_of(load(i, kLanes)), steps_of(load(i + kLanes, kLanes)), y + i, 2 * kLanes);
  }
  if (const int64_t left = count - i; left > 0) {
    const Vec second = left > kLanes ? load(i + kLanes, left - kLanes) : Splat(0);
    rounder.Store(steps_of(load(i, left)), steps_of(second), y + i, left);
  }
}

void Quantize(const float* x, int64_t count, const ByteFormat& format, uint8_t* y) {
  QuantizeBy([x](int64_t i, int64_t left) HWY_ATTR { return LoadUpTo(x + i, left); }, count, format,
             y);
}

HWY_INLINE Vec Dequantized(IntVec given, ByteFormat format) {
  const IntVec bytes = hn::Xor(given, hn::Set(kInts, format.flip));
  return RoundedProduct(hn::ConvertTo(kFloats, hn::Sub(bytes, hn::Set(kInts, format.zero))),
                        Splat(format.scale));
}

HWY_INLINE Vec LoadDequantized(const uint8_t* x, int64_t count, ByteFormat format) {
  return Dequantized(LoadBytes(x, count), format);
}

void Dequantize(const uint8_t* x, int64_t count, const ByteFormat& format, float* y) {
  const ByteFormat own = format;
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreUpTo(LoadDequantized(x + i, count - i, own), y + i, count - i);
  }
}

ByteFormat FormatOf(const MapRow& row, uint8_t flip) {
  return ByteFormat::Of(reinterpret_cast<const float*>(row.inputs[1]),
                        reinterpret_cast<const uint8_t*>(row.inputs[2]), flip);
}

template <uint8_t kFlip>
bool QuantizeRow(const MapRow& row) {
  const Source<Floats> x(row, 0);
  QuantizeBy([x](int64_t i, int64_t left) HWY_ATTR { return x.Load(i, left); }, row.count,
             FormatOf(row, kFlip), reinterpret_cast<uint8_t*>(row.output));
  return true;
}

template <uint8_t kFlip>
bool DequantizeRow(const MapRow& row) {
  const auto dequantize = [format = FormatOf(row, kFlip)](hn::Vec<Bytes> x) HWY_ATTR {
    return Dequantized(hn::PromoteTo(kInts, x), {format.scale, format.zero, kFlip});
  };
  return Apply(row, dequantize, Source<Bytes>(row, 0));
}

void Rescale(float* x, int64_t count, float zero, ByColumn<float> scale) {
  const Vec single = Splat(*scale.data);
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    const Vec factor = scale.is_list ? LoadUpTo(scale.data + i, left) : single;
    StoreUpTo(hn::Mul(hn::Sub(LoadUpTo(x + i, left), Splat(zero)), factor), x + i, left);
  }
}

// Sixteen entries at a time. A byte that is not among them gets its high bit set, and so finds 0.
void LookUp(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y) {
  int64_t i = 0;
  for (; kLanes > 4 && i + kVectorBytes <= count; i += kVectorBytes) {
    auto bytes = hn::LoadU(kBytes, x + i);
    auto found = hn::Zero(kBytes);
#pragma GCC unroll 4
    for (int first = 0; first < 256; first += 16) {
      found =
          hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(kBytes, table + first),
                                                hn::SaturatedAdd(bytes, hn::Set(kBytes, 0x70))));
      bytes = hn::Sub(bytes, hn::Set(kBytes, 16));
    }
    hn::StoreU(found, kBytes, y + i);
  }
  for (; i < count; ++i) y[i] = table[x[i]];
}

// What the elements of a vector of columns need, whatever their row.
struct Columns {
  IntVec b_zero;
  IntVec sums;  // Of b less its zero point.
  IntVec offset;
  Vec factor;
  Vec bias;
};

// The scaled sums will count steps of `unit`.
HWY_INLINE Columns ReadColumns(const Requantization& how, int64_t first, int64_t count,
                               float unit) {
  Columns columns = {hn::Zero(kInts), hn::Zero(kInts), hn::Zero(kInts), Splat(0), Splat(0)};
  if (count <= 0) return columns;
  const auto ints = [&](const int32_t* list) HWY_ATTR {
    if (list == nullptr) return hn::Zero(kInts);
    return count >= kLanes ? hn::LoadU(kInts, list + first) : hn::LoadN(kInts, list + first, count);
  };
  IntVec zero = hn::Zero(kInts);
  if (const auto& [zeros, is_list] = how.b_zero; zeros != nullptr) {
    zero = is_list ? LoadBytes(zeros + first, count) : hn::Set(kInts, *zeros);
  }
  columns.b_zero =
      hn::Sub(how.b_was_unsigned ? zero : hn::Xor(zero, hn::Set(kInts, 128)), hn::Set(kInts, 128));
  columns.sums = hn::Sub(ints(how.column_sums), hn::Mul(columns.b_zero, hn::Set(kInts, how.depth)));
  columns.offset =
      hn::Sub(ints(how.integer_bias), hn::Mul(columns.sums, hn::Set(kInts, how.a_zero)));
  if (const auto& [scales, is_list] = how.b_scale; scales != nullptr) {
    const Vec scale = is_list ? LoadUpTo(scales + first, count) : Splat(*scales);
    columns.factor = hn::Div(hn::Mul(Splat(how.a_scale), scale), Splat(unit));
  }
  if (how.bias != nullptr) columns.bias = hn::Div(LoadUpTo(how.bias + first, count), Splat(unit));
  return columns;
}

// What a pass over two vectors of columns does, in this order. With an activation there are two
// passes, and between them the block holds floats.
enum Work : uint32_t {
  kScales = 1U << 0,
  kByRow = 1U << 1,
  kRounds = 1U << 2,
  kAddsFloats = 1U << 3,
  kAddsBytes = 1U << 4,
  kBounds = 1U << 5,
  kDivides = 1U << 6,  // If not, one factor has taken the sums to the result's steps.
  kGivesSums = 1U << 7,
  kGivesFloats = 1U << 8,
  kGivesBytes = 1U << 9,
  kIsRagged = 1U << 10,
  kAnyWork = ~0U,
};

// For the columns from `begin` up to `end`, which are whole pairs of vectors unless it is ragged.
// `work` is kWork, unless that is kAnyWork.
template <uint32_t kWork>
HWY_NOINLINE void RunPass(const Requantization& given, const SumBlock& block, int64_t begin,
                          int64_t end, uint32_t work) {
  const auto does = [=](uint32_t any) { return ((kWork == kAnyWork ? work : kWork) & any) != 0; };
  const int64_t count = does(kIsRagged) ? end - begin : 2 * kLanes;
  const bool is_direct = does(kGivesBytes) && !does(kDivides);
  const float unit = does(kRounds) ? given.sum.scale : is_direct ? given.y_format.scale : 1;
  const auto [y_scale, y_zero, y_flip] = given.y_format;
  const ByteRounder rounder =
      y_scale > 0 ? ByteRounder(y_zero, y_flip, given.min / y_scale, given.max / y_scale)
                  : ByteRounder(y_zero, y_flip);
  const Divider steps_of(y_scale);
  // A store of bytes could change anything that is not copied.
  int32_t* const sums = block.sums;
  const int64_t stride = block.stride;
  const int64_t first_row = block.first_row;
  const int64_t rows = block.rows;
  const int64_t first_column = block.first_column;
  const int32_t* const row_sums = block.row_sums;
  const ByteFormat* const row_formats = block.row_formats;
  const ByteFormat sum_format = given.sum;
  const ByteFormat residual_format = given.residual_format;
  const std::byte* const residual = given.residual;
  std::byte* const y = given.y;
  const int64_t y_stride = given.y_stride;
  const float min = given.min;
  const float max = given.max;

  const auto run_row = [&](const Columns(&columns)[2], int64_t row,
                           int64_t column) HWY_ATTR __attribute__((always_inline)) {
    const int64_t offset = (first_row + row) * y_stride + first_column + column;
    Vec pair[2] = {Splat(0), Splat(0)};
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      const int64_t at = offset + i * kLanes;
      const int64_t left = count - i * kLanes;
      if (left <= 0) break;
      int32_t* const held = sums + row * stride + column + i * kLanes;
      IntVec sum = hn::LoadU(kInts, held);
      Vec x = hn::BitCast(kFloats, sum);
      if (does(kScales)) {
        sum = hn::Add(sum, columns[i].offset);
        if (does(kByRow) && row_sums != nullptr) {
          sum = hn::Sub(sum, hn::Mul(columns[i].b_zero, hn::Set(kInts, row_sums[row])));
        }
        Vec factor = columns[i].factor;
        if (does(kByRow) && row_formats != nullptr) {
          sum = hn::Sub(sum, hn::Mul(columns[i].sums, hn::Set(kInts, row_formats[row].zero)));
          factor = hn::Mul(factor, Splat(row_formats[row].scale));
        }
        x = hn::ConvertTo(kFloats, sum);
        x = is_direct || does(kRounds) ? hn::MulAdd(x, factor, columns[i].bias)
                                       : hn::Add(RoundedProduct(x, factor), columns[i].bias);
      }
      if (does(kRounds)) {
        x = hn::Max(x, Splat(static_cast<float>(-sum_format.zero)));
        x = RoundedProduct(hn::Round(hn::Min(x, Splat(static_cast<float>(255 - sum_format.zero)))),
                           Splat(sum_format.scale));
      }
      if (does(kAddsFloats))
        x = hn::Add(x, LoadUpTo(reinterpret_cast<const float*>(residual) + at, left));
      if (does(kAddsBytes)) {
        x = hn::Add(x, LoadDequantized(reinterpret_cast<const uint8_t*>(residual) + at, left,
                                       residual_format));
      }
      if (does(kBounds)) x = AtMost(AtLeast(x, min), max);
      if (does(kGivesBytes)) {
        pair[i] = does(kDivides) ? steps_of(x) : x;
      } else if (does(kGivesSums | kGivesFloats)) {
        StoreUpTo(does(kGivesSums) ? hn::BitCast(kFloats, sum) : x,
                  reinterpret_cast<float*>(y) + at, left);
      } else {
        hn::StoreU(hn::BitCast(kInts, x), kInts, held);
      }
    }
    if (does(kGivesBytes))
      rounder.Store(pair[0], pair[1], reinterpret_cast<uint8_t*>(y) + offset, count);
  };
  for (int64_t column = begin; column < end; column += count) {
    const int64_t first = first_column + column;
    const Columns columns[2] = {ReadColumns(given, first, count, unit),
                                ReadColumns(given, first + kLanes, count - kLanes, unit)};
    for (int64_t row = 0; row < rows; ++row) run_row(columns, row, column);
  }
}

// The usual kinds of work have loops of their own, with no branch in them.
template <uint32_t... kUsual>
void RunPassesAmong(const Requantization& how, const SumBlock& block, uint32_t work) {
  auto* pass = RunPass<kAnyWork>;
  ((pass = work == kUsual ? RunPass<kUsual> : pass), ...);
  const int64_t whole = block.columns - block.columns % (2 * kLanes);
  if (whole > 0) pass(how, block, 0, whole, work);
  if (whole == block.columns) return;
  pass = RunPass<kAnyWork>;
  ((pass = work == kUsual && (kUsual & kGivesBytes) != 0 ? RunPass<kUsual | kIsRagged> : pass),
   ...);
  pass(how, block, whole, block.columns, work | kIsRagged);
}

void RunPasses(const Requantization& how, const SumBlock& block, uint32_t work) {
  constexpr uint32_t kRowwise = kScales | kByRow;
  constexpr uint32_t kToFloats = kScales | kGivesFloats;
  RunPassesAmong<kScales, kRowwise, kGivesFloats, kScales | kGivesBytes, kRowwise | kGivesBytes,
                 kToFloats, kToFloats | kBounds, kToFloats | kAddsFloats, kToFloats | kByRow,
                 kToFloats | kByRow | kAddsFloats,
                 kScales | kRounds | kAddsBytes | kDivides | kGivesBytes>(how, block, work);
}

void Requantize(const Requantization& how, const SumBlock& block) {
  const auto when = [](bool condition, uint32_t work) { return condition ? work : 0; };
  const uint32_t before =
      kScales | when(block.row_sums != nullptr || block.row_formats != nullptr, kByRow) |
      when(how.rounds, kRounds) |
      when(how.residual != nullptr,
           how.residual_type == Requantization::kFloats ? kAddsFloats : kAddsBytes);
  uint32_t after = how.y_type == Requantization::kSums ? kGivesSums : kGivesFloats;
  if (how.y_type == Requantization::kBytes) {
    const bool is_plain = !how.rounds && how.residual == nullptr && how.activation == nullptr;
    after = kGivesBytes | when(!is_plain || !(how.y_format.scale > 0), kDivides);
  }
  // Rounding to bytes clamps anyway.
  const bool clamps = how.y_type == Requantization::kBytes && how.y_format.scale > 0;
  after |= when(!clamps && (how.min > -kInfinity || how.max < kInfinity), kBounds);
  if (how.activation == nullptr) return RunPasses(how, block, before | after);
  RunPasses(how, block, before);
  auto* const all = reinterpret_cast<std::byte*>(block.sums);
  how.activation(
      {.count = block.rows * block.stride, .output = all, .inputs = {all}, .strides = {1}});
  RunPasses(how, block, after);
}

// With the widest pieces that fit in a row. The last overlaps the one before.
template <int64_t kPiece>
void CopyRowsBy(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t columns,
                uint8_t* to, int64_t to_stride, uint8_t fill) {
  if constexpr (kPiece > 1) {
    if (columns < kPiece) {
      return CopyRowsBy<kPiece / 2>(from, from_stride, rows, columns, to, to_stride, fill);
    }
  }
  constexpr hn::CappedTag<uint8_t, kPiece> kTag;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += kPiece) {
      const int64_t at = std::min(i, columns - kPiece);
      hn::StoreU(
          from != nullptr ? hn::LoadU(kTag, from + row * from_stride + at) : hn::Set(kTag, fill),
          kTag, to + row * to_stride + at);
    }
  }
}

void MaxPool(const PatchOf<uint8_t>& first, int64_t step, int64_t pixels, uint8_t flip, uint8_t* y,
             int64_t y_step, int64_t channels) {
  const PatchOf<uint8_t> patch = first;
  const auto flips = hn::Set(kBytes, flip);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t i = 0, left = channels; left > 0; i += kVectorBytes, left -= kVectorBytes) {
      auto best = hn::Zero(kBytes);
      for (int64_t row = 0; row < patch.rows; ++row) {
        const uint8_t* x = patch.first + pixel * step + row * patch.row_stride + i;
        for (int64_t column = 0; column < patch.columns; ++column, x += patch.column_stride) {
          const auto bytes =
              left >= kVectorBytes ? hn::LoadU(kBytes, x) : hn::LoadN(kBytes, x, left);
          best = hn::Max(best, hn::Xor(bytes, flips));
        }
      }
      hn::StoreN(hn::Xor(best, flips), kBytes, y + pixel * y_step + i, left);
    }
  }
}

const ByteFunctions* Table() {
  static constexpr ByteFunctions kTable = {.measure = Measure,
                                           .quantize = Quantize,
                                           .dequantize = Dequantize,
                                           .quantize_row = {QuantizeRow<0>, QuantizeRow<128>},
                                           .dequantize_row = {DequantizeRow<0>, DequantizeRow<128>},
                                           .rescale = Rescale,
                                           .look_up = LookUp,
                                           .requantize = Requantize,
                                           .copy_rows = CopyRowsBy<kVectorBytes>,
                                           .max_pool = MaxPool};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Table);

const ByteFunctions& Bytes() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace braid::cpu::simd
#endif
