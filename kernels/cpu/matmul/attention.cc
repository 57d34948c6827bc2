// FusedAttention. A task takes a band of queries through both products, so its scores exist only in
// one thread's cache. A thread packs a head's keys and values once for all of its bands.
// A band computes only the range of keys that some of its queries see.

#include "kernels/portable/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/families.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;
using portable::CeilDiv;
using portable::KeyRange;
using portable::RoundUp;

// The inputs, and then the result.
enum Operand { kQ, kK, kV, kMask, kKeep, kOffsets, kLengths, kY, kOperands };
using Loop = portable::Loop<kOperands>;
using Offsets = portable::Offsets<kOperands>;

// A band's scores fit the first-level cache while there are few keys, and else the second.
constexpr int64_t kBandScores = 4096;
constexpr int64_t kFewestQueryRows = 4 * simd::kTileRows;
constexpr int64_t kMostQueryRows = 16 * simd::kTileRows;
// Up to this many queries, packing costs more than it saves.
constexpr int64_t kMostRowsInPlace = 4;
// The keys whose values stay in the cache for a band.
constexpr int64_t kPassKeys = 512;
// Proving that a mask's hidden keys may be skipped costs a head about as much as this many queries.
constexpr int64_t kProofRows = 4;

struct Geometry {
  Loop batch;
  int64_t queries = 0;
  bool rows_are_heads = false;  // Each is the one query of a head.
  int64_t keys = 0;
  int64_t depth = 0;  // Of a query.
  int64_t width = 0;  // Of a value.
  Offsets row_strides;
  Offsets column_strides;
};

Geometry Measure(const engine::PrepareContext& context) {
  const TensorDesc& y = context.output(0);
  Geometry shape{.queries = y.shape.end()[-2],
                 .keys = context.input(kK).shape.back(),
                 .depth = context.input(kQ).shape.back(),
                 .width = y.shape.back()};
  std::array<engine::Shape, kOperands> strides;
  for (int i = 0; i < kOperands; ++i) {
    strides[i].resize(y.rank());
    if (i != kY && !context.node().HasInput(i)) continue;
    const TensorDesc& desc = i == kY ? y : context.input(i);
    for (int back = 1; back <= desc.rank(); ++back) {
      strides[i].end()[-back] = desc.shape.end()[-back] > 1 ? desc.strides.end()[-back] : 0;
    }
    shape.row_strides.of[i] = strides[i].end()[-2];
    shape.column_strides.of[i] = strides[i].back();
  }
  for (int axis = y.rank() - 3; axis >= 0; --axis) {
    Loop::Axis outer{y.shape[axis]};
    for (int i = 0; i < kOperands; ++i) outer.strides[i] = strides[i][axis];
    // Heads that share their keys, with one query each, are the queries of one head.
    const auto shares = [&](int operand) { return outer.strides[operand] == 0; };
    if (shape.queries == 1 && std::ranges::all_of(std::array{kK, kV, kOffsets, kLengths}, shares)) {
      shape.queries = outer.extent;
      shape.rows_are_heads = true;
      for (int i : {kQ, kMask, kKeep, kY}) shape.row_strides.of[i] = outer.strides[i];
    } else {
      shape.batch.AddOuter(outer);
    }
  }
  return shape;
}

class Attention final : public engine::Kernel {
 public:
  Attention(engine::PrepareContext& context, int threads, DType operand_type)
      : shape_(Measure(context)),
        limits_(portable::KeyLimits::Of(context.node(), context.output(0).shape.end()[-2],
                                        shape_.keys)),
        zero_empty_rows_(context.node().Has("zero_empty_rows") &&
                         context.node().Int("zero_empty_rows") != 0),
        scores_{.row_stride = (CeilDiv(shape_.keys, kLineFloats) | 1) * kLineFloats,
                .columns = shape_.keys,
                .scale = context.node().Float("scale"),
                .keep = {nullptr, RowStride(kKeep), ColumnStride(kKeep)},
                .fill = context.node().Float("fill"),
                .mask = {nullptr, RowStride(kMask), ColumnStride(kMask)},
                .zero_nans = context.node().Int("zero_nans") != 0},
        packs_keys_(shape_.queries > kMostRowsInPlace || RowStride(kK) != 1 ||
                    ColumnStride(kQ) != 1),
        packs_values_(shape_.queries > kMostRowsInPlace || ColumnStride(kV) != 1 ||
                      shape_.width % tiles_.lanes != 0),
        pairs_(shape_.queries > kMostRowsInPlace && ColumnStride(kQ) == 1 &&
               MultipliesPairs(operand_type, shape_.depth)),
        scans_masks_(!limits_.any && (ColumnStride(kMask) != 0 || ColumnStride(kKeep) != 0) &&
                     shape_.queries > kMostRowsInPlace && shape_.keys > 2 * kLineFloats &&
                     ColumnStride(kQ) == 1),
        band_rows_(BandRows(context, threads)),
        bands_(CeilDiv(shape_.queries, band_rows_)),
        keys_size_(packs_keys_ ? shape_.depth * RoundUp(shape_.keys, kLineFloats) : 0),
        values_size_(packs_values_ ? shape_.keys * RoundUp(shape_.width, kLineFloats) : 0),
        // No less than a smaller shape needs, so that both can share a plan.
        scores_size_(std::min(shape_.queries, kMostQueryRows) * scores_.row_stride),
        slot_size_(keys_size_ + values_size_ + scores_size_ +
                   (pairs_ ? keys_size_ + values_size_ +
                                 kMostQueryRows * RoundUp(shape_.depth, kLineFloats)
                           : 0)),
        partition_(shape_.batch.size * bands_, TaskNs(), threads) {}

  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(slot_size_); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    portable::KeyLimits limits = limits_;
    limits.offsets = args.input<int64_t>(kOffsets);
    limits.lengths = args.input<int64_t>(kLengths);
    partition_.Run(context, [&](const Chunk& chunk) {
      float* const scratch = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      Head head{.k = {.packed = scratch}, .v = {.packed = scratch + keys_size_}};
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        Offsets first = shape_.batch.At(task / bands_);
        // Early and late bands alternate, so that causal chunks cost about the same.
        const int64_t turn = task % bands_;
        const int64_t row = (turn % 2 == 0 ? turn / 2 : bands_ - 1 - turn / 2) * band_rows_;
        for (int i : {kQ, kMask, kKeep, kY}) first.of[i] += row * RowStride(i);
        head.k.Select(args.input<float>(kK) + first.of[kK]);
        head.v.Select(args.input<float>(kV) + first.of[kV]);
        Attend(args, limits, first, row, head);
      }
    });
    return absl::OkStatus();
  }

 private:
  // A head's keys or values, and what a thread has made of them so far.
  struct Matrix {
    void Select(const float* own) {
      if (own != data) *this = {own, packed};
    }

    const float* data = nullptr;
    float* packed = nullptr;
    int64_t packed_keys = 0;
    std::optional<float> magnitude = {};
  };
  struct Head {
    Matrix k;
    Matrix v;
    std::array<KeyRange, kMostQueryRows> ranges = {};  // Of the band at hand.
  };

  // The band that starts at `row`, whose operands start at `first`.
  void Attend(const engine::LaunchArgs& args, const portable::KeyLimits& limits,
              const Offsets& first, int64_t row, Head& head) const {
    const float* const q = args.input<float>(kQ) + first.of[kQ];
    float* const y = args.output<float>(0) + first.of[kY];
    simd::Scores scores = scores_;
    scores.data = head.v.packed + values_size_;
    scores.rows = std::min(band_rows_, shape_.queries - row);
    if (const auto* mask = args.input<float>(kMask)) scores.mask.data = mask + first.of[kMask];
    if (const auto* keep = args.input<uint8_t>(kKeep)) scores.keep.data = keep + first.of[kKeep];
    const auto range_of = [&](int64_t i) {
      return limits.For(shape_.rows_are_heads ? 0 : row + i, first.of[kOffsets],
                        first.of[kLengths]);
    };

    KeyRange band = scans_masks_ ? UnmaskedKeys(q, scores, head)
                                 : KeyRange{range_of(0).begin, range_of(scores.rows - 1).end};
    // Where no query sees any key, one hidden key gives them their NaNs or zeros.
    if (band.empty()) band = {0, 1};
    if (packs_keys_) band.begin -= band.begin % tiles_.panel_width;
    scores.columns = band.end - band.begin;
    if (scores.mask.data != nullptr) scores.mask.data += band.begin * ColumnStride(kMask);
    if (scores.keep.data != nullptr) scores.keep.data += band.begin * ColumnStride(kKeep);
    if (limits.any) {
      scores.ranges = head.ranges.data();
      for (int64_t i = 0; i < scores.rows; ++i) {
        const KeyRange own = range_of(i);
        head.ranges[i] = {own.begin - band.begin, own.end - band.begin};
      }
    }

    PackUpTo(band.end, head);
    Score(q, head.k, band.begin, scores);
    rows_.weigh(scores);
    for (int64_t i = 0; pairs_ && i < scores.rows; ++i) {
      float* const weights = scores.data + i * scores.row_stride;
      tiles_.pair_columns(weights, scores.columns, weights);
    }
    Mix(scores, head.v, band.begin, y);
    for (int64_t i = 0; zero_empty_rows_ && i < scores.rows; ++i) {
      float* const result = y + i * RowStride(kY);
      if (std::isnan(*result) && SeesNoKey(scores, i)) std::fill_n(result, shape_.width, 0.0F);
    }
  }

  // All the keys, unless the masks hide some from the whole band and skipping those changes
  // nothing.
  KeyRange UnmaskedKeys(const float* q, const simd::Scores& scores, Head& head) const {
    const KeyRange all = {0, shape_.keys};
    const auto [range, gap] = rows_.find_unmasked(scores);
    const int64_t hidden = shape_.keys - std::max<int64_t>(range.end - range.begin, 0);
    if (hidden * shape_.queries <= kProofRows * shape_.keys) return all;
    PackUpTo(shape_.keys, head);
    const auto measure = [&](Matrix& matrix, int64_t size) {
      if (!matrix.magnitude) matrix.magnitude = rows_.magnitude(matrix.packed, size);
      return *matrix.magnitude;
    };
    float largest = 0;
    for (int64_t row = 0; row < scores.rows; ++row) {
      const float own = rows_.magnitude(q + row * RowStride(kQ), shape_.depth);
      if (std::isnan(own)) return all;
      largest = std::max(largest, own);
    }
    const float k = measure(head.k, shape_.depth * RoundUp(shape_.keys, tiles_.lanes));
    const float v = measure(head.v, shape_.keys * RoundUp(shape_.width, tiles_.lanes));
    return portable::MaySkipHidden(gap, scores.scale, shape_.depth, largest, k, v) ? range : all;
  }

  static bool SeesNoKey(const simd::Scores& scores, int64_t row) {
    const auto at = [&](const auto& operand, int64_t key) {
      return operand.data[row * operand.row_stride + key * operand.column_stride];
    };
    const auto [begin, end] =
        scores.ranges != nullptr ? scores.ranges[row] : KeyRange{0, scores.columns};
    for (int64_t key = begin; key < end; ++key) {
      float level = scores.keep.data == nullptr || at(scores.keep, key) != 0 ? 0 : scores.fill;
      if (scores.mask.data != nullptr) level += at(scores.mask, key);
      if (level != -INFINITY) return false;
    }
    return true;
  }

  int64_t RowStride(int operand) const { return shape_.row_strides.of[operand]; }
  int64_t ColumnStride(int operand) const { return shape_.column_strides.of[operand]; }

  int64_t BandRows(engine::PrepareContext& context, int threads) const {
    if (shape_.queries <= simd::kTileRows) return shape_.queries;
    int64_t rows = std::clamp(kBandScores / shape_.keys / simd::kTileRows * simd::kTileRows,
                              kFewestQueryRows, kMostQueryRows);
    while (rows > 2 * simd::kTileRows &&
           !SharesEvenly(shape_.batch.size * CeilDiv(shape_.queries, rows), threads)) {
      rows -= simd::kTileRows;
    }
    return context.Choose({.name = "rows",
                           .preferred = std::min(rows, shape_.queries),
                           .least = simd::kTileRows,
                           .most = std::min(shape_.queries, kMostQueryRows),
                           .extent = shape_.queries});
  }

  double TaskNs() const {
    const double rows = std::max(band_rows_, simd::kTileRows);
    return 100 + rows * shape_.keys * (0.4 + (shape_.depth + shape_.width) / kMultiplyAddsPerNs);
  }

  // From a packed panel to where it lies in pairs.
  int64_t ToPairs() const { return pairs_ ? keys_size_ + values_size_ + scores_size_ : 0; }
  int64_t PairedDepth(int64_t depth) const { return pairs_ ? CeilDiv(depth, 2) : depth; }
  void Multiply(const simd::Strip& strip) const {
    (pairs_ ? tiles_.multiply_pairs : tiles_.multiply)(strip);
  }

  // Both are panels, one after another: of keys in k, and of columns in v.
  void PackUpTo(int64_t end, Head& head) const {
    Matrix& k = head.k;
    Matrix& v = head.v;
    for (; packs_keys_ && k.packed_keys < end; k.packed_keys += tiles_.panel_width) {
      const int64_t count = std::min(tiles_.panel_width, shape_.keys - k.packed_keys);
      float* const panel = k.packed + k.packed_keys * shape_.depth;
      tiles_.pack(k.data + k.packed_keys * ColumnStride(kK), shape_.depth, count, RowStride(kK),
                  ColumnStride(kK), panel);
      if (pairs_)
        tiles_.pair_rows(panel, shape_.depth, RoundUp(count, tiles_.lanes), panel + ToPairs());
    }
    if (!packs_values_ || v.packed_keys >= end) return;
    for (int64_t column = 0; column < shape_.width; column += tiles_.panel_width) {
      const int64_t count = std::min(tiles_.panel_width, shape_.width - column);
      const int64_t width = RoundUp(count, tiles_.lanes);
      float* const panel = v.packed + column * shape_.keys;
      tiles_.pack(v.data + v.packed_keys * RowStride(kV) + column * ColumnStride(kV),
                  end - v.packed_keys, count, RowStride(kV), ColumnStride(kV),
                  panel + v.packed_keys * width);
      if (!pairs_) continue;
      const int64_t pair = v.packed_keys / 2;
      tiles_.pair_rows(panel + 2 * pair * width, end - 2 * pair, width,
                       panel + ToPairs() + pair * width);
    }
    v.packed_keys = end;
  }

  // Column 0 of the scores is key `first`.
  void Score(const float* q, const Matrix& k, int64_t first, const simd::Scores& scores) const {
    if (!packs_keys_) {
      const float* const keys = k.data + first * ColumnStride(kK);
      for (int64_t key = 0; key < scores.columns; ++key) {
        for (int64_t row = 0; row < scores.rows; ++row) {
          scores.data[row * scores.row_stride + key] =
              tiles_.dot(q + row * RowStride(kQ), keys + key * ColumnStride(kK), shape_.depth);
        }
      }
      return;
    }
    simd::Strip strip{.rows = scores.rows,
                      .depth = PairedDepth(shape_.depth),
                      .a = q,
                      .a_row_stride = RowStride(kQ),
                      .a_column_stride = ColumnStride(kQ),
                      .c_row_stride = scores.row_stride};
    if (pairs_) {
      float* const rounded = k.packed + ToPairs() + keys_size_ + values_size_;
      strip.a = rounded;
      strip.a_row_stride = RoundUp(shape_.depth, kLineFloats);
      for (int64_t row = 0; row < scores.rows; ++row) {
        tiles_.pair_columns(q + row * RowStride(kQ), shape_.depth,
                            rounded + row * strip.a_row_stride);
      }
    }
    const auto width = [&](int64_t left) {
      return RoundUp(std::min(tiles_.panel_width, left), tiles_.lanes);
    };
    for (int64_t key = 0; key < scores.columns; key += tiles_.panel_width) {
      strip.columns = width(scores.columns - key);
      strip.b = k.packed + ToPairs() + (first + key) * shape_.depth;
      strip.b_row_stride = width(shape_.keys - first - key);
      strip.c = scores.data + key;
      Multiply(strip);
    }
  }

  // With pairs, `first` is even.
  void Mix(const simd::Scores& weights, const Matrix& v, int64_t first, float* y) const {
    for (int64_t column = 0; column < shape_.width; column += tiles_.panel_width) {
      const int64_t count = std::min(tiles_.panel_width, shape_.width - column);
      const float* const panel =
          packs_values_ ? v.packed + ToPairs() + column * shape_.keys : v.data + column;
      const int64_t stride = packs_values_ ? RoundUp(count, tiles_.lanes) : RowStride(kV);
      for (int64_t key = 0; key < weights.columns; key += kPassKeys) {
        Multiply({.rows = weights.rows,
                  .columns = count,
                  .depth = PairedDepth(std::min(kPassKeys, weights.columns - key)),
                  .a = weights.data + PairedDepth(key),
                  .a_row_stride = weights.row_stride,
                  .a_column_stride = 1,
                  .b = panel + PairedDepth(first + key) * stride,
                  .b_row_stride = stride,
                  .c = y + column,
                  .c_row_stride = RowStride(kY),
                  .addend = key > 0 ? y + column : nullptr});
      }
    }
  }

  const simd::TileFunctions& tiles_ = simd::Tiles();
  const simd::RowFunctions& rows_ = simd::Rows();
  const Geometry shape_;
  const portable::KeyLimits limits_;  // Without pointers.
  const bool zero_empty_rows_;
  const simd::Scores scores_;  // Without pointers or rows.
  const bool packs_keys_;
  const bool packs_values_;
  const bool pairs_;  // Of bfloat16.
  const bool scans_masks_;
  const int64_t band_rows_;
  const int64_t bands_;
  // A slot's scratch: the keys, the values, and a band's scores. With pairs, the first two follow
  // again in that form, and then the band's queries.
  const int64_t keys_size_;
  const int64_t values_size_;
  const int64_t scores_size_;
  const int64_t slot_size_;
  const Partition partition_;
};

}  // namespace

engine::KernelOr PrepareAttention(engine::PrepareContext& context, int threads,
                                  DType operand_type) {
  if (context.output(0).dtype != kFloat32) {
    return engine::Unsupported("FusedAttention is defined only on float32");
  }
  if (context.input(kK).shape.back() == 0) {
    return MakeKernel([bytes = context.output(0).bytes()](engine::Context& /*device*/,
                                                          const engine::LaunchArgs& args) {
      std::memset(args.output(0), 0, bytes);
    });
  }
  for (int input : {kMask, kKeep}) {
    if (!context.node().HasInput(input)) continue;
    const TensorDesc& desc = context.input(input);
    if (desc.rank() > 0 && desc.shape.back() > 1 && desc.strides.back() != 1 &&
        desc.strides.back() != 0) {
      BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
    }
  }
  context.SetOutputOrder(0, ResultOrder(context.input(kQ), context.output(0)));
  auto kernel = std::make_unique<Attention>(context, threads, operand_type);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
