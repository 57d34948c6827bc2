#include "kernels/cpu/simd/integer.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/simd/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/integer.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kLineBytes = 64;

void Stage(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t depth, uint8_t flip,
           uint8_t* to, int64_t to_stride, int32_t* sums) {
  constexpr hn::Repartition<uint64_t, Floats> kLongs;
  const auto flips = hn::Set(kBytes, flip);
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    auto total = hn::Zero(kLongs);
    for (int64_t i = 0, left = depth; left > 0; i += kVectorBytes, left -= kVectorBytes) {
      const auto bytes =
          hn::Xor(flips, left >= kVectorBytes ? hn::LoadU(kBytes, from + i)
                                              : hn::LoadNOr(flips, kBytes, from + i, left));
      if (sums != nullptr) total = hn::Add(total, hn::SumsOf8(bytes));
      hn::StoreU(bytes, kBytes, to + i);
    }
    if (sums != nullptr) sums[row] = static_cast<int32_t>(hn::ReduceSum(kLongs, total));
  }
}

// Whether 16 bits hold the products of each pair of bytes, added up over `count` quads: 255 * 128
// is the most that they do.
bool FitInShorts(const int8_t* b, int count, int64_t width) {
  const auto zero = hn::Zero(kSignedBytes);
  const IntVec ones = hn::BitCast(kInts, hn::Set(kBytes, 1));
  for (int64_t i = 0; i < 4 * width; i += kVectorBytes) {
    ShortVec above = hn::Zero(kShorts);
    ShortVec below = hn::Zero(kShorts);
    for (int quad = 0; quad < count; ++quad) {
      const auto weights = hn::LoadU(kSignedBytes, b + quad * 4 * width + i);
      above = hn::Add(above, PairProducts(ones, hn::BitCast(kInts, hn::Max(weights, zero))));
      below = hn::Sub(below, PairProducts(ones, hn::BitCast(kInts, hn::Min(weights, zero))));
    }
    if (!hn::AllFalse(kShorts, hn::Gt(hn::Max(above, below), hn::Set(kShorts, 128)))) return false;
  }
  return true;
}

// A schedule has two counts and then lists of quads: the first of each two that can be added up in
// 16 bits together, those that can alone, and the rest.
void SortQuads(const int8_t* b, int64_t quads, int64_t width, uint16_t* schedule) {
  std::array<std::vector<uint16_t>, 3> lists;
  for (int64_t quad = 0; quad < quads; ++quad) {
    const int8_t* const own = b + quad * 4 * width;
    const bool is_double = quad + 1 < quads && FitInShorts(own, 2, width);
    lists[is_double                    ? 0
          : FitInShorts(own, 1, width) ? 1
                                       : 2]
        .push_back(static_cast<uint16_t>(quad));
    if (is_double) ++quad;
  }
  *schedule++ = static_cast<uint16_t>(lists[0].size());
  *schedule++ = static_cast<uint16_t>(lists[1].size());
  for (const std::vector<uint16_t>& list : lists) schedule = std::ranges::copy(list, schedule).out;
}

// How a step of the depth is multiplied. The last two take half of a quad each, as 16-bit integers.
enum Step { kByVnni, kTwoInShorts, kOneInShorts, kEvenBytes, kOddBytes };

template <Step kStep>
HWY_INLINE IntVec UnsignedPart(IntVec bytes) {
  constexpr hn::RebindToUnsigned<decltype(kShorts)> kPairs;
  const auto pairs = hn::BitCast(kPairs, bytes);
  if constexpr (kStep == kEvenBytes)
    return hn::BitCast(kInts, hn::And(pairs, hn::Set(kPairs, 0xFF)));
  return kStep == kOddBytes ? hn::BitCast(kInts, hn::ShiftRight<8>(pairs)) : bytes;
}

template <Step kStep>
HWY_INLINE IntVec SignedPart(IntVec bytes) {
  const ShortVec pairs = hn::BitCast(kShorts, bytes);
  if constexpr (kStep == kEvenBytes)
    return hn::BitCast(kInts, hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)));
  return kStep == kOddBytes ? hn::BitCast(kInts, hn::ShiftRight<8>(pairs)) : bytes;
}

// Left to itself, the compiler makes all products first and moves the sums between registers.
HWY_INLINE IntVec AddNow(IntVec sum, IntVec products) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  return sum;
#else
  return hn::Add(sum, products);
#endif
}

template <Step kStep, int kRows, int kVectors>
HWY_INLINE void AddStep(const uint8_t* const (&rows)[kRows], const int8_t* panel, int64_t quad,
                        IntVec (&sums)[kRows][kVectors]) {
  const int8_t* const b = Pinned(panel + quad * kVectors * kVectorBytes);
  IntVec right[2][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < (kStep == kTwoInShorts ? 2 : 1) * kVectors; ++i) {
    right[i / kVectors][i % kVectors] =
        SignedPart<kStep>(hn::BitCast(kInts, hn::LoadU(kSignedBytes, b + i * kVectorBytes)));
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const IntVec left = UnsignedPart<kStep>(SplatWord(rows[row] + 4 * quad));
    const IntVec next = kStep == kTwoInShorts ? SplatWord(rows[row] + 4 * quad + 4) : left;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      IntVec& sum = sums[row][v];
      if constexpr (kStep == kByVnni) {
        sum = AddQuads(sum, left, right[0][v]);
      } else if constexpr (kStep == kTwoInShorts) {
        sum = AddNow(sum, SumPairs(hn::Add(PairProducts(left, right[0][v]),
                                           PairProducts(next, right[1][v]))));
      } else if constexpr (kStep == kOneInShorts) {
        sum = AddNow(sum, SumPairs(PairProducts(left, right[0][v])));
      } else {
        sum = AddNow(sum, hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, left),
                                                  hn::BitCast(kShorts, right[0][v])));
      }
    }
  }
}

HWY_INLINE void Fetch(const int8_t*& upcoming, int64_t step) {
  __builtin_prefetch(upcoming, 0, 2);
  upcoming = Pinned(upcoming + step);
}

// The rows from `top` up to `end`. For each quad it fetches `fetch_step` more bytes of what is
// `upcoming`, and it returns where that ends.
template <bool kHasVnni, int kRows, int kVectors>
HWY_FLATTEN const int8_t* MultiplyTiles(const IntegerStrip& strip, int64_t top, int64_t end,
                                        const int8_t* upcoming, int64_t fetch_step) {
  const int64_t quads = (strip.depth + 3) >> 2;
  const int8_t* const b = strip.b;
  const int64_t stride = strip.sums_stride;
  for (; top < end; top += kRows) {
    const uint8_t* rows[kRows];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row)
      rows[row] = Pinned(strip.a + (top + row) * strip.a_stride);
    IntVec sums[kRows][kVectors];
    Clear(sums);
    if constexpr (kHasVnni) {
      for (int64_t quad = 0; quad < quads; ++quad, Fetch(upcoming, fetch_step)) {
        AddStep<kByVnni>(rows, b, quad, sums);
      }
    } else {
      const uint16_t* quad = strip.schedule + IntegerFunctions::kScheduleHeader;
      const uint16_t* const singles = quad + strip.schedule[0];
      const uint16_t* const rest = singles + strip.schedule[1];
      const uint16_t* const last = quad + quads - strip.schedule[0];
      for (; quad < singles; ++quad, Fetch(upcoming, fetch_step), Fetch(upcoming, fetch_step)) {
        AddStep<kTwoInShorts>(rows, b, *quad, sums);
      }
      for (; quad < rest; ++quad, Fetch(upcoming, fetch_step))
        AddStep<kOneInShorts>(rows, b, *quad, sums);
      for (; quad < last; ++quad, Fetch(upcoming, fetch_step)) {
        AddStep<kEvenBytes>(rows, b, *quad, sums);
        AddStep<kOddBytes>(rows, b, *quad, sums);
      }
    }
    int32_t* const first = strip.sums + top * stride;
    ForEachSum(sums, [=](IntVec& sum, int row, int column)
                         HWY_ATTR { hn::StoreU(sum, kInts, first + row * stride + column); });
  }
  return upcoming;
}

template <bool kHasVnni>
constexpr int64_t kRowsOfTile = kHasVnni ? kTileRows : 4;

template <bool kHasVnni, int... kIndices>
constexpr auto ListTiles(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{
      MultiplyTiles<kHasVnni, kIndices / kTileVectors + 1, kIndices % kTileVectors + 1>...};
}

template <bool kHasVnni>
void Multiply(const IntegerStrip& strip) {
  constexpr int64_t kRows = kRowsOfTile<kHasVnni>;
  static constexpr auto kTiles =
      ListTiles<kHasVnni>(std::make_integer_sequence<int, kRows * kTileVectors>());
  const int64_t vectors = portable::CeilDiv(strip.columns, kLanes);
  const int64_t steps = portable::CeilDiv(strip.depth, 4) * portable::CeilDiv(strip.rows, kRows);
  const int64_t fetch_step = std::min(kLineBytes, portable::CeilDiv(strip.upcoming_size, steps));
  const int8_t* upcoming = strip.upcoming;
  for (int64_t row = 0; row < strip.rows;) {
    const auto [height, count] = NextTiles(strip.rows - row, kRows);
    upcoming = kTiles[(height - 1) * kTileVectors + vectors - 1](strip, row, row + count * height,
                                                                 upcoming, fetch_step);
    row += count * height;
  }
}

// Depthwise sums are made in float32, which holds them exactly. Each byte is converted once.
constexpr int64_t kPixelFloats = 2 * kLanes;

void StagePixels(const DepthwiseStrip& strip, int64_t row, float* to) {
  const int64_t pixels = DepthwiseStrip::StagedPixels(strip.across);
  const int64_t begin = std::min(strip.across.pad_before, pixels);
  const int64_t end = std::min(begin + strip.across.input, pixels);
  const int64_t stride = strip.column_stride;
  const IntVec flip = hn::Set(kInts, strip.flip);
  const IntVec zero = hn::Set(kInts, strip.zero);
  for (int64_t i = 0, left = strip.channels; left > 0; i += kLanes, left -= kLanes) {
    const uint8_t* x = strip.x + row * strip.row_stride + i;
    const auto convert = [&](int64_t count) HWY_ATTR {
#pragma GCC unroll 4
      for (int64_t pixel = begin; pixel < end; ++pixel, x += stride) {
        const IntVec steps = hn::Sub(hn::Xor(LoadBytes(x, count), flip), zero);
        hn::StoreU(hn::ConvertTo(kFloats, steps), kFloats, to + pixel * kPixelFloats + i);
      }
    };
    left >= kLanes ? convert(kLanes) : convert(left);
    for (int64_t at = 0; at < begin; ++at)
      hn::StoreU(Splat(0), kFloats, to + at * kPixelFloats + i);
    for (int64_t at = end; at < pixels; ++at)
      hn::StoreU(Splat(0), kFloats, to + at * kPixelFloats + i);
  }
}

// The two ways to sum the taps. Both take their operands as floats.
struct InFloats {
  static constexpr int64_t kPixelSize = kPixelFloats;
  static HWY_INLINE Vec Add(Vec x, Vec weight, Vec total) { return hn::MulAdd(x, weight, total); }
  static HWY_INLINE IntVec Sum(Vec total) { return hn::ConvertInRangeTo(kInts, total); }
};

struct InQuads {
  static constexpr int64_t kPixelSize = 4 * kLanes;
  static HWY_INLINE Vec Add(Vec x, Vec weight, Vec total) {
    return hn::BitCast(kFloats, AddQuads(Sum(total), Sum(x), Sum(weight)));
  }
  static HWY_INLINE IntVec Sum(Vec total) { return hn::BitCast(kInts, total); }
};

// A kStride of 0 stands for any.
template <class Form, int kStride>
HWY_FLATTEN void SlideBy(const portable::WindowAxis across, int64_t channels,
                         std::span<const float* const> rows, const float* weights, int32_t* sums) {
  constexpr int kPixels = DepthwiseStrip::kPixels;
  const int64_t step = (kStride > 0 ? kStride : across.stride) * Form::kPixelSize;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    for (int64_t pixel = 0; pixel < across.output; pixel += kPixels) {
      Vec totals[kPixels][1];
      Clear(totals);
      const float* w = weights + channel;
      for (const float* const row : rows) {
        const float* x = row + pixel * step + channel;
        for (int64_t tap = 0; tap < across.kernel; ++tap, w += Form::kPixelSize) {
          const Vec weight = hn::LoadU(kFloats, w);
          ForEachSum(totals, [&](Vec& total, int i, int /*column*/) HWY_ATTR {
            total = Form::Add(hn::LoadU(kFloats, x + i * step), weight, total);
          });
          x += across.dilation * Form::kPixelSize;
        }
      }
      ForEachSum(totals, [&](Vec& total, int i, int /*column*/) HWY_ATTR {
        hn::StoreU(Form::Sum(total), kInts, sums + (pixel + i) * Form::kPixelSize + channel);
      });
    }
  }
}

template <class Form>
HWY_INLINE auto FindSlide(int64_t stride) {
  return stride == 1 ? SlideBy<Form, 1> : stride == 2 ? SlideBy<Form, 2> : SlideBy<Form, 0>;
}

void ConvolveDepthwise(DepthwiseStrip& strip, int64_t row, int32_t* sums) {
  const portable::WindowAxis::Taps taps = strip.down.Inside(row);
  const int64_t row_size = DepthwiseStrip::StagedPixels(strip.across) * kPixelFloats;
  const float* rows[DepthwiseStrip::kMostKernelRows];
  int64_t slot = taps.count > 0 ? taps.position / strip.down.dilation % strip.down.kernel : 0;
  for (int64_t i = 0; i < taps.count; ++i) {
    const int64_t position = taps.position + i * strip.down.dilation;
    float* const staged = strip.staged + slot * row_size;
    if (std::exchange(strip.staged_rows[slot], position) != position)
      StagePixels(strip, position, staged);
    rows[i] = staged;
    if (++slot == strip.down.kernel) slot = 0;
  }
  FindSlide<InFloats>(strip.across.stride)(
      strip.across, strip.channels, {rows, rows + taps.count},
      strip.weights + taps.first * strip.across.kernel * kPixelFloats, sums);
}

// Makes quads of kRows rows from `top`, for the columns from `begin` up to `end`. Their other bytes
// meet weights of 0.
template <int kRows>
void StageQuads(const DepthwiseStrip& image, int64_t top, int64_t begin, int64_t end, float* to) {
  const auto padding = hn::Set(kBytes, static_cast<uint8_t>(image.zero));
  const auto flips = hn::Set(kBytes, image.flip);
  const int64_t channels = image.channels;
  const int64_t columns = image.across.input;
  const int64_t stride = image.column_stride;
  // Interleaving works within blocks of 16 bytes, so each block gets a word of each vector first.
  constexpr int kBlocks = kLanes / 4;
  const IntVec lanes = hn::Iota(kInts, 0);
  const auto order = hn::IndicesFromVec(
      kInts, hn::Add(hn::Mul(hn::And(lanes, hn::Set(kInts, 3)), hn::Set(kInts, kBlocks)),
                     hn::ShiftRight<2>(lanes)));
  const uint8_t* rows[kRows];
  for (int i = 0; i < kRows; ++i) {
    const int64_t row = top + i * image.down.dilation;
    rows[i] = row >= 0 && row < image.down.input ? image.x + row * image.row_stride : nullptr;
  }
  for (int64_t column = begin; column < end; ++column, to += InQuads::kPixelSize) {
    hn::Vec<decltype(kBytes)> bytes[4] = {padding, padding, padding, padding};
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      if (HWY_UNLIKELY(rows[i] == nullptr || column < 0 || column >= columns)) continue;
      const uint8_t* const x = rows[i] + column * stride;
      const auto given =
          channels == kVectorBytes ? hn::LoadU(kBytes, x) : hn::LoadN(kBytes, x, channels);
      bytes[i] = hn::BitCast(
          kBytes, hn::TableLookupLanes(hn::BitCast(kInts, hn::Xor(given, flips)), order));
    }
    const auto store = [&](auto first, auto second, int64_t at) HWY_ATTR {
      const ShortVec a = hn::BitCast(kShorts, first);
      const ShortVec b = hn::BitCast(kShorts, second);
      hn::StoreU(hn::BitCast(kFloats, hn::InterleaveLower(kShorts, a, b)), kFloats, to + at);
      hn::StoreU(hn::BitCast(kFloats, hn::InterleaveUpper(kShorts, a, b)), kFloats,
                 to + at + kLanes);
    };
    store(hn::InterleaveLower(kBytes, bytes[0], bytes[1]),
          hn::InterleaveLower(kBytes, bytes[2], bytes[3]), 0);
    if (channels <= 2 * kLanes) continue;
    store(hn::InterleaveUpper(kBytes, bytes[0], bytes[1]),
          hn::InterleaveUpper(kBytes, bytes[2], bytes[3]), 2 * kLanes);
  }
}

void ConvolveQuads(const DepthwiseQuads& piece, int32_t* sums) {
  static constexpr std::array kStagers = {StageQuads<1>, StageQuads<2>, StageQuads<3>,
                                          StageQuads<4>};
  const DepthwiseStrip& image = *piece.image;
  portable::WindowAxis across = image.across;
  across.output = piece.pixels;
  const int64_t begin = across.Start(piece.column);
  const int64_t end =
      across.Start(piece.column + piece.pixels - 1) + (across.kernel - 1) * across.dilation + 1;
  const int64_t groups = DepthwiseQuads::Groups(image.down);
  const float* rows[DepthwiseStrip::kMostKernelRows / 4];
  for (int64_t group = 0; group < groups; ++group) {
    float* const staged =
        piece.staged + group * DepthwiseStrip::StagedPixels(across) * InQuads::kPixelSize;
    kStagers[std::min<int64_t>(image.down.kernel - 4 * group, 4) - 1](
        image, image.down.Start(piece.row) + 4 * group * image.down.dilation, begin, end, staged);
    rows[group] = staged;
  }
  FindSlide<InQuads>(across.stride)(across, image.channels, {rows, rows + groups}, piece.weights,
                                    sums);
}

void CenterTaps(const int8_t* from, int64_t stride, int64_t taps, const float* zeros, float* to) {
  constexpr hn::Rebind<int8_t, Floats> kTag;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t i = 0; i < kPixelFloats; i += kLanes) {
      const IntVec steps = hn::PromoteTo(kInts, hn::LoadU(kTag, from + tap * stride + i));
      hn::StoreU(hn::Sub(hn::ConvertTo(kFloats, steps), hn::LoadU(kFloats, zeros + i)), kFloats,
                 to + tap * kPixelFloats + i);
    }
  }
}

template <bool kHasVnni>
constexpr IntegerFunctions kFunctions = {.tile_rows = kRowsOfTile<kHasVnni>,
                                         .sort_quads = kHasVnni ? nullptr : SortQuads,
                                         .stage = Stage,
                                         .multiply = Multiply<kHasVnni>,
                                         .convolve_depthwise = ConvolveDepthwise,
                                         .convolve_quads = kHasVnni ? ConvolveQuads : nullptr,
                                         .center_taps = CenterTaps};

const IntegerFunctions* Table() { return HasQuads() ? &kFunctions<true> : &kFunctions<false>; }

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Table);

const IntegerFunctions& Integers() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace braid::cpu::simd
#endif
