// FusedAttention. A task takes a band of queries through both products, so its scores exist only in
// one thread's cache. A thread packs a head's keys and values once for all of its bands.

#include <algorithm>
#include <array>

#include "kernels/cpu/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;
using portable::CeilDiv;
using portable::RoundUp;

// The inputs, and then the result.
enum Operand { kQ, kK, kV, kMask, kKeep, kY, kOperands };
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

struct Geometry {
  Loop batch;
  int64_t queries = 0;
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
    if (shape.queries == 1 && outer.strides[kK] == 0 && outer.strides[kV] == 0) {
      shape.queries = outer.extent;
      for (int i : {kQ, kMask, kKeep, kY}) shape.row_strides.of[i] = outer.strides[i];
    } else {
      shape.batch.AddOuter(outer);
    }
  }
  return shape;
}

class Attention final : public engine::Kernel {
 public:
  Attention(engine::PrepareContext& context, int threads)
      : shape_(Measure(context)),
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
        band_rows_(BandRows(context, threads)),
        bands_(CeilDiv(shape_.queries, band_rows_)),
        keys_size_(packs_keys_ ? shape_.depth * RoundUp(shape_.keys, kLineFloats) : 0),
        values_size_(packs_values_ ? shape_.keys * RoundUp(shape_.width, kLineFloats) : 0),
        // No less than a smaller shape needs, so that both can share a plan.
        slot_size_(keys_size_ + values_size_ +
                   std::min(shape_.queries, kMostQueryRows) * scores_.row_stride),
        partition_(shape_.batch.size * bands_, TaskNs(), threads) {}

  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(slot_size_); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      float* const keys = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      float* const values = keys + keys_size_;
      const float* k = nullptr;
      const float* v = nullptr;
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        Offsets first = shape_.batch.At(task / bands_);
        const int64_t row = task % bands_ * band_rows_;
        for (int i : {kQ, kMask, kKeep, kY}) first.of[i] += row * RowStride(i);
        if (const float* own = args.input<float>(kK) + first.of[kK]; own != k) {
          k = own;
          if (packs_keys_) Pack(k, kK, shape_.depth, shape_.keys, keys);
        }
        if (const float* own = args.input<float>(kV) + first.of[kV]; own != v) {
          v = own;
          if (packs_values_) Pack(v, kV, shape_.keys, shape_.width, values);
        }
        simd::Scores scores = scores_;
        scores.data = values + values_size_;
        scores.rows = std::min(band_rows_, shape_.queries - row);
        if (const auto* mask = args.input<float>(kMask)) scores.mask.data = mask + first.of[kMask];
        if (const auto* keep = args.input<uint8_t>(kKeep))
          scores.keep.data = keep + first.of[kKeep];
        Score(args.input<float>(kQ) + first.of[kQ], packs_keys_ ? keys : k, scores);
        weigh_(scores);
        Mix(scores, packs_values_ ? values : v, args.output<float>(0) + first.of[kY]);
      }
    });
    return absl::OkStatus();
  }

 private:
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

  // Into panels, one after another.
  void Pack(const float* matrix, int operand, int64_t rows, int64_t columns, float* packed) const {
    for (int64_t column = 0; column < columns; column += tiles_.panel_width) {
      tiles_.pack(matrix + column * ColumnStride(operand), rows,
                  std::min(tiles_.panel_width, columns - column), RowStride(operand),
                  ColumnStride(operand), packed + column * rows);
    }
  }

  void Score(const float* q, const float* k, const simd::Scores& scores) const {
    if (!packs_keys_) {
      for (int64_t key = 0; key < shape_.keys; ++key) {
        for (int64_t row = 0; row < scores.rows; ++row) {
          scores.data[row * scores.row_stride + key] =
              tiles_.dot(q + row * RowStride(kQ), k + key * ColumnStride(kK), shape_.depth);
        }
      }
      return;
    }
    for (int64_t key = 0; key < shape_.keys; key += tiles_.panel_width) {
      const int64_t width = RoundUp(std::min(tiles_.panel_width, shape_.keys - key), tiles_.lanes);
      tiles_.multiply({.rows = scores.rows,
                       .columns = width,
                       .depth = shape_.depth,
                       .a = q,
                       .a_row_stride = RowStride(kQ),
                       .a_column_stride = ColumnStride(kQ),
                       .b = k + key * shape_.depth,
                       .b_row_stride = width,
                       .c = scores.data + key,
                       .c_row_stride = scores.row_stride});
    }
  }

  void Mix(const simd::Scores& weights, const float* v, float* y) const {
    for (int64_t column = 0; column < shape_.width; column += tiles_.panel_width) {
      const int64_t count = std::min(tiles_.panel_width, shape_.width - column);
      const float* const panel = v + column * (packs_values_ ? shape_.keys : 1);
      const int64_t stride = packs_values_ ? RoundUp(count, tiles_.lanes) : RowStride(kV);
      for (int64_t key = 0; key < shape_.keys; key += kPassKeys) {
        tiles_.multiply({.rows = weights.rows,
                         .columns = count,
                         .depth = std::min(kPassKeys, shape_.keys - key),
                         .a = weights.data + key,
                         .a_row_stride = weights.row_stride,
                         .a_column_stride = 1,
                         .b = panel + key * stride,
                         .b_row_stride = stride,
                         .c = y + column,
                         .c_row_stride = RowStride(kY),
                         .addend = key > 0 ? y + column : nullptr});
      }
    }
  }

  const simd::TileFunctions& tiles_ = simd::Tiles();
  void (*const weigh_)(const simd::Scores&) = simd::Rows().weigh;
  const Geometry shape_;
  const simd::Scores scores_;  // Without pointers or rows.
  const bool packs_keys_;
  const bool packs_values_;
  const int64_t band_rows_;
  const int64_t bands_;
  // A slot's scratch: the keys, the values, and a band's scores.
  const int64_t keys_size_;
  const int64_t values_size_;
  const int64_t slot_size_;
  const Partition partition_;
};

}  // namespace

engine::KernelOr PrepareAttention(engine::PrepareContext& context, int threads) {
  if (context.output(0).dtype != kFloat32) {
    return engine::Unsupported("FusedAttention is defined only on float32");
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
  auto kernel = std::make_unique<Attention>(context, threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
