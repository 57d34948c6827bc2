#include "kernels/cpu/simd/narrow.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/narrow.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// How far ahead of itself a loop that is bound by memory fetches its weights.
constexpr int64_t kAheadBytes = 2048;

template <int kBytesInRow>
HWY_INLINE void FetchAhead(const void* row) {
#pragma GCC unroll 4
  for (int i = 0; i < kBytesInRow; i += 64) {
    __builtin_prefetch(static_cast<const char*>(row) + kAheadBytes + i, 0, 3);
  }
}

// The rest of a Strip's work, for the rows from `top` on.
template <int kRows, int kVectors>
HWY_INLINE void StoreTile(const Strip& strip, int64_t top, Vec (&sums)[kRows][kVectors]) {
  ForEachSum(sums, [&](Vec& sum, int row, int column) HWY_ATTR {
    const int64_t left = strip.columns - column;
    const int64_t offset = (top + row) * strip.c_row_stride + column;
    if (strip.bias != nullptr) sum = hn::Add(sum, LoadUpTo(strip.bias + column, left));
    if (strip.addend != nullptr) sum = hn::Add(sum, LoadUpTo(strip.addend + offset, left));
    StoreUpTo(Within(sum, strip.bounds), strip.c + offset, left);
  });
}

// Calls `use` with the vectors in a row of a panel, as a constant.
template <int kMost = kTileVectors, class Use>
HWY_INLINE void WithVectors(int64_t width, const Use& use) {
  if constexpr (kMost > 1) {
    if (width < kMost * kLanes) return WithVectors<kMost - 1>(width, use);
  }
  use(std::integral_constant<int, kMost>());
}

// Sums that do not wait for one another, for one row of a.
constexpr int kChains = kTileVectors == 2 ? 4 : 2;

HWY_INLINE Vec SumOfChains(const auto& chains, int v) {
  Vec sum = chains[0][v];
#pragma GCC unroll 4
  for (int i = 1; i < kChains; ++i) sum = hn::Add(sum, chains[i][v]);
  return sum;
}

HWY_INLINE IntVec LoadWords(const uint32_t* words) {
  return hn::LoadU(kInts, reinterpret_cast<const int32_t*>(words));
}

HWY_INLINE IntVec ShiftDown(IntVec words, int bits) {
  return hn::BitCast(kInts,
                     hn::ShiftRightSame(hn::BitCast(hn::RebindToUnsigned<Ints>(), words), bits));
}

template <int kBits>
HWY_INLINE Vec LoadZeros(const BlockPanel& panel, int64_t at) {
  if (panel.zeros == nullptr) return Splat(1 << (kBits - 1));
  return hn::ConvertTo(kFloats, LoadBytes(panel.zeros + at, kLanes));
}

template <int kBits>
void Unpack(const BlockPanel& given, int64_t first, int64_t rows, float* to) {
  constexpr int kPerWord = 32 / kBits;
  const BlockPanel panel = given;
  const IntVec mask = hn::Set(kInts, (1 << kBits) - 1);
  for (int64_t begin = first, block = first / panel.block_size; begin < first + rows; ++block) {
    const int64_t end = std::min((block + 1) * panel.block_size, first + rows);
    for (int64_t i = 0; i < panel.width; i += kLanes) {
      const Vec scale = hn::LoadU(kFloats, panel.scales + block * panel.width + i);
      const Vec zero = LoadZeros<kBits>(panel, block * panel.width + i);
      for (int64_t k = begin; k < end; k += kPerWord) {
        const IntVec words = LoadWords(panel.words + k / kPerWord * panel.width + i);
#pragma GCC unroll 16
        for (int j = 0; j < kPerWord; ++j) {
          const Vec steps = hn::ConvertTo(kFloats, hn::And(ShiftDown(words, j * kBits), mask));
          hn::StoreU(hn::Mul(hn::Sub(steps, zero), scale), kFloats,
                     to + (k - first + j) * panel.width + i);
        }
      }
    }
    begin = end;
  }
}

// The exact product masks each integer where it lies in half a word, which multiplies it by a power
// of two. A staged row makes up for that, and ends with the sum of each block.

int64_t ExactSize(int64_t blocks, int64_t block_size) { return blocks * (block_size + 1); }

template <int kBits>
void StageExactly(const float* a, int64_t depth, int64_t blocks, int64_t block_size, float* to) {
  static constexpr auto kFactors = [] {
    std::array<float, 16> factors = {};
    for (int i = 0; i < 16; ++i) factors[i] = 1.0F / static_cast<float>(1 << (i * kBits % 16));
    return factors;
  }();
  for (int64_t block = 0, k = 0; block < blocks; ++block) {
    Vec sum = Splat(0);
    for (const int64_t end = k + block_size; k < end; k += kLanes) {
      const Vec x = k < depth ? LoadUpTo(a + k, depth - k) : Splat(0);
      sum = hn::Add(sum, x);
      hn::StoreU(hn::Mul(x, hn::LoadU(kFloats, &kFactors[k % 16])), kFloats, to + k);
    }
    to[blocks * block_size + block] = hn::ReduceSum(kFloats, sum);
  }
}

template <int kBits, int kVectors>
HWY_FLATTEN void MultiplyRowExactly(const Strip& strip, int64_t row, const BlockPanel& panel) {
  constexpr int kPerHalf = 16 / kBits;
  const float* a = strip.a + row * strip.a_row_stride;
  const float* const block_sums = a + panel.blocks * panel.block_size;
  const uint32_t* words = panel.words;
  Vec totals[1][kVectors];
  Clear(totals);
  for (int64_t block = 0; block < panel.blocks; ++block) {
    Vec chains[kChains][kVectors];
    Clear(chains);
    for (const float* end = a + panel.block_size; a < end;
         a += 2 * kPerHalf, words += kVectors * kLanes) {
      FetchAhead<kVectors * kVectorBytes>(words);
#pragma GCC unroll 16
      for (int j = 0; j < 2 * kPerHalf; ++j) {
        const IntVec mask = hn::Set(kInts, ((1 << kBits) - 1) << (j % kPerHalf * kBits));
        const Vec left = Splat(a[j]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          const IntVec half = ShiftDown(LoadWords(words + v * kLanes), j / kPerHalf * 16);
          Vec& chain = chains[j % kChains][v];
          chain = hn::MulAdd(hn::ConvertTo(kFloats, hn::And(half, mask)), left, chain);
        }
      }
    }
    FetchAhead<kVectors * kVectorBytes>(panel.scales + block * kVectors * kLanes);
    ForEachSum(totals, [&](Vec& total, int /*row*/, int column) HWY_ATTR {
      const int64_t at = block * kVectors * kLanes + column;
      const Vec sum = hn::NegMulAdd(LoadZeros<kBits>(panel, at), Splat(block_sums[block]),
                                    SumOfChains(chains, column / kLanes));
      total = hn::MulAdd(sum, hn::LoadU(kFloats, panel.scales + at), total);
    });
  }
  StoreTile(strip, row, totals);
}

template <int kBits>
void MultiplyExactly(const Strip& strip, const BlockPanel& panel) {
  WithVectors(panel.width, [&](auto vectors) {
    for (int64_t row = 0; row < strip.rows; ++row)
      MultiplyRowExactly<kBits, vectors>(strip, row, panel);
  });
}

// A row for the rounded product is a list of these.
struct Group {
  static constexpr int kSize = 32;

  // With 4-bit weights, each eight have their even ones first, as the weights' low nibbles do.
  int8_t steps[kSize];
  float scale;
  float sum;  // Of the steps.
};

int64_t RoundedSize(int64_t blocks, int64_t block_size) {
  return blocks * block_size / Group::kSize * int64_t{sizeof(Group) / sizeof(float)};
}

template <int kBits>
HWY_INLINE void RoundGroup(const float* x, Group& group) {
  constexpr hn::Full128<float> kQuad;
  constexpr hn::Full128<int32_t> kQuadInts;
  constexpr hn::Full128<int16_t> kEight;
  constexpr hn::Full128<int8_t> kSixteen;
  constexpr int kQuads = Group::kSize / 4;
  hn::Vec<decltype(kQuad)> quads[kQuads];
  auto largest = hn::Zero(kQuadInts);
#pragma GCC unroll 8
  for (int i = 0; i < kQuads; ++i) {
    quads[i] = hn::LoadU(kQuad, x + 4 * i);
    // Without their signs, floats sort as integers do, and NaNs are the highest.
    largest = hn::Max(largest, hn::BitCast(kQuadInts, hn::Abs(quads[i])));
  }
  const auto magnitude = hn::BitCast(kQuad, hn::MaxOfLanes(kQuadInts, largest));
  const auto scale =
      hn::Add(hn::Mul(magnitude, hn::Set(kQuad, 1.0F / 127)), hn::Set(kQuad, 0x1p-120F));
  const auto inverse = hn::Div(hn::Set(kQuad, 1), scale);
  auto sum = hn::Zero(kQuadInts);
  const auto pair = [&](int i) HWY_ATTR {
    const auto first = hn::NearestInt(hn::Mul(quads[i], inverse));
    const auto second = hn::NearestInt(hn::Mul(quads[i + 1], inverse));
    sum = hn::Add(sum, hn::Add(first, second));
    return hn::OrderedDemote2To(kEight, first, second);
  };
#pragma GCC unroll 2
  for (int i = 0; i < kQuads; i += 4) {
    auto bytes = hn::OrderedDemote2To(kSixteen, pair(i), pair(i + 2));
    if constexpr (kBits == 4) {
      bytes = hn::TableLookupBytes(bytes, hn::Dup128VecFromValues(kSixteen, 0, 2, 4, 6, 1, 3, 5, 7,
                                                                  8, 10, 12, 14, 9, 11, 13, 15));
    }
    hn::StoreU(bytes, kSixteen, group.steps + 4 * i);
  }
  group.scale = hn::GetLane(scale);
  group.sum = static_cast<float>(hn::ReduceSum(kQuadInts, sum));
}

template <int kBits>
HWY_FLATTEN void StageRounded(const float* a, int64_t depth, int64_t blocks, int64_t block_size,
                              float* to) {
  auto* group = reinterpret_cast<Group*>(to);
  for (int64_t k = 0; k < blocks * block_size; k += Group::kSize, ++group) {
    if (k + Group::kSize <= depth) {
      RoundGroup<kBits>(a + k, *group);
      continue;
    }
    float padded[Group::kSize] = {};
    if (k < depth) std::copy(a + k, a + depth, padded);
    RoundGroup<kBits>(padded, *group);
  }
}

// Without VNNI a lane holds two 16-bit sums, which a group of 4-bit weights cannot overflow.
template <bool kQuads>
HWY_INLINE IntVec AddSteps(IntVec sum, IntVec weights, IntVec steps) {
  if constexpr (kQuads) return AddQuads(sum, weights, steps);
  sum = hn::BitCast(kInts, hn::Add(hn::BitCast(kShorts, sum), PairProducts(weights, steps)));
  // Else the compiler makes all products first, and runs out of registers.
  asm volatile("" : "+v"(sum.raw));
  return sum;
}

constexpr int64_t kRoundedRows = 4;

template <int kBits, bool kQuads, int kRows, int kVectors>
HWY_FLATTEN void MultiplyRoundedTile(const Strip& strip, int64_t top, const BlockPanel& panel) {
  constexpr int kPerByte = 8 / kBits;
  const Group* rows[kRows];
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) {
    rows[row] = reinterpret_cast<const Group*>(strip.a + (top + row) * strip.a_row_stride);
  }
  const uint32_t* words = panel.words;
  const IntVec mask = hn::BitCast(kInts, hn::Set(kBytes, (1 << kBits) - 1));
  Vec totals[kRows][kVectors];
  Clear(totals);
  for (int64_t block = 0, group = 0; block < panel.blocks; ++block) {
    const int64_t first = block * kVectors * kLanes;
    FetchAhead<kVectors * kVectorBytes>(panel.scales + first);
    for (const int64_t end = group + panel.block_size / Group::kSize; group < end; ++group) {
      IntVec sums[kRows][kVectors];
      Clear(sums);
#pragma GCC unroll 8
      for (int quad = 0; quad < Group::kSize / 4; ++quad) {
        const uint32_t* const own = words + quad / kPerByte * kVectors * kLanes;
        if (quad % kPerByte == 0) FetchAhead<kVectors * kVectorBytes>(own);
        IntVec right[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          right[v] = hn::And(ShiftDown(LoadWords(own + v * kLanes), quad % kPerByte * kBits), mask);
        }
        ForEachSum(sums, [&](IntVec& sum, int row, int column) HWY_ATTR {
          sum = AddSteps<kQuads>(sum, right[column / kLanes],
                                 SplatWord(rows[row][group].steps + 4 * quad));
        });
      }
      words += kBits * kVectors * kLanes;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Vec zero = LoadZeros<kBits>(panel, first + v * kLanes);
        const Vec scale = hn::LoadU(kFloats, panel.scales + first + v * kLanes);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const Group& own = rows[row][group];
          const IntVec sum = kQuads ? sums[row][v] : SumPairs(hn::BitCast(kShorts, sums[row][v]));
          totals[row][v] =
              hn::MulAdd(hn::NegMulAdd(zero, Splat(own.sum), hn::ConvertTo(kFloats, sum)),
                         hn::Mul(scale, Splat(own.scale)), totals[row][v]);
        }
      }
    }
  }
  StoreTile(strip, top, totals);
}

template <int kBits, bool kQuads>
void MultiplyRounded(const Strip& strip, const BlockPanel& panel) {
  WithVectors(panel.width, [&](auto vectors) {
    int64_t top = 0;
    for (; top + kRoundedRows <= strip.rows; top += kRoundedRows) {
      MultiplyRoundedTile<kBits, kQuads, kRoundedRows, vectors>(strip, top, panel);
    }
    for (; top < strip.rows; ++top)
      MultiplyRoundedTile<kBits, kQuads, 1, vectors>(strip, top, panel);
  });
}

template <int kBits>
BlockFunctions FunctionsOfBits() {
  BlockFunctions functions = {Unpack<kBits>,
                              {ExactSize, StageExactly<kBits>, MultiplyExactly<kBits>}};
  if constexpr (kBits == 4) {
    functions.rounded = {RoundedSize, StageRounded<kBits>, MultiplyRounded<kBits, false>};
  }
  if constexpr (kBits > 2) {
    if (HasQuads())
      functions.rounded = {RoundedSize, StageRounded<kBits>, MultiplyRounded<kBits, true>};
  }
  return functions;
}

const NarrowFunctions* Table() {
  static const NarrowFunctions kTable = {FunctionsOfBits<2>(), FunctionsOfBits<4>(),
                                         FunctionsOfBits<8>()};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Table);

const NarrowFunctions& Narrow() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace braid::cpu::simd
#endif
