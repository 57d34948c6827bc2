// The float32 matrix product. b is cut into panels of a few vectors' width. A task multiplies one
// panel into one band of the rows of a, and finishes that strip of the result while it is in the
// cache. a is read where it lies, unless it has to be gathered, turned or rounded: then each thread
// stages its own bands.

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "engine/core/deferred.h"
#include "kernels/cpu/elementwise/activation.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/matmul/panels.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using portable::CeilDiv;
using portable::MatMulLowering;
using portable::RoundUp;

// A band of a, and this much of a panel, stay in the second-level cache together.
constexpr int64_t kMostDepth = 512;
constexpr int64_t kBandElements = 96 * 1024;
constexpr int64_t kFewestBandRows = 96;
constexpr int64_t kMostBandRows = 512;
// From this many rows on, a thread can afford to read all of b.
constexpr int64_t kFewestOwnRows = 48;
// Below this many rows, copying a panel costs more than it saves.
constexpr int64_t kFewestRowsToPack = 24;
// From this many rows on, a panel of 16-bit floats is widened once, and not for each tile.
constexpr int64_t kFewestRowsToWiden = 48;
// A thread keeps a packed b whose elements number between these.
constexpr int64_t kFewestKept = 8 * 1024;
constexpr int64_t kMostKept = 4 << 20;
// A b of up to this many elements is fetched while the product before it runs.
constexpr int64_t kMostFetched = 100 * 1024;
// With no more depth, the time goes to writing a result of this many elements or more.
constexpr int64_t kShallowDepth = 56;
constexpr int64_t kFewestUncached = 256 * 1024;
// A tall a is fetched this many elements ahead.
constexpr int64_t kLookahead = 1024;
// From this many columns on, it pays to turn a band of an a that lies by columns.
constexpr int64_t kFewestColumnsToTurn = 128;
// An activation goes over this many columns at a time: enough to be worth a call for each row.
constexpr int64_t kPassColumns = 128;

// Where a task finds its panel.
enum class Panels {
  kPrepacked,  // In the packed constant.
  kNarrow,     // The same, but as NarrowPanels.
  kInPlace,    // In b itself, except for a last panel that ends within a vector.
  kCopied,     // In scratch, where the task packs it.
  kKept,       // In scratch, where its thread has packed all of b for several bands.
  kColumns,    // Nowhere: the product is so thin that it is done as dot products.
};

// The size of each part, when `extent` is cut evenly into parts no larger than `most`.
int64_t EvenPart(int64_t extent, int64_t most) {
  return extent == 0 ? 1 : CeilDiv(extent, CeilDiv(extent, most));
}

int64_t BandRows(engine::PrepareContext& context, const MatMulLowering& product, bool prepacked,
                 int64_t panels, int threads) {
  // Each band packs a b that is too large to keep, which costs more than a tall band's cache
  // misses.
  const bool repacks = !prepacked && product.k() * product.n() > kMostKept;
  const int64_t most = std::clamp(kBandElements / std::max<int64_t>(product.k(), 1),
                                  repacks ? kMostBandRows : kFewestBandRows, kMostBandRows);
  // Further bands, until the tasks divide almost evenly among the threads.
  int64_t bands = CeilDiv(product.m(), most);
  // A thread that keeps to its rows from step to step reads nothing that another has written.
  if (product.batch.size == 1 && product.m() >= threads * kFewestOwnRows) {
    bands = RoundUp(bands, threads);
  }
  for (; CeilDiv(product.m(), bands + 1) >= 2 * simd::kTileRows; ++bands) {
    if (SharesEvenly(product.batch.size * bands * panels, threads)) break;
  }
  if (product.m() <= simd::kTileRows) return product.m();
  return context.Choose({.name = "rows",
                         .preferred = CeilDiv(product.m(), bands),
                         .least = simd::kTileRows,
                         .most = std::min(product.m(), 2 * most),
                         .extent = product.m()});
}

// How much of the depth one pass over a band covers.
int64_t PassDepth(engine::PrepareContext& context, int64_t depth) {
  constexpr int64_t kLeastDepth = 64;
  if (depth <= kLeastDepth) return std::max<int64_t>(depth, 1);
  return context.Choose({.name = "depth",
                         .preferred = EvenPart(depth, kMostDepth),
                         .least = kLeastDepth,
                         .most = std::min(depth, 4 * kMostDepth),
                         .extent = depth});
}

// A b that spans no more than this stays in the first-level cache beside a and the result, so it is
// not worth copying.
int64_t NearElements() {
  static const int64_t kCacheBytes = std::max<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10);
  return kCacheBytes * 2 / 3 / int64_t{sizeof(float)};
}

Panels ChoosePanels(const MatMulLowering& product, const simd::TileFunctions& tiles, int64_t bands,
                    int threads) {
  const bool contiguous_rows = product.b.column_stride == 1 && product.n() > 1;
  if (product.a.column_stride == 1 && product.b.row_stride == 1 && product.k() >= tiles.lanes &&
      std::min(product.m(), product.n()) <= 3) {
    return Panels::kColumns;
  }
  const bool dense = product.b.row_stride == product.n() && product.n() <= tiles.panel_width;
  const bool small = product.k() * std::abs(product.b.row_stride) <= NearElements();
  if (contiguous_rows && (dense || small || product.m() < kFewestRowsToPack))
    return Panels::kInPlace;
  const bool reuses = bands > 1 && bands * product.batch.size >= 2 * int64_t{threads};
  const int64_t size = product.k() * product.n();
  return reuses && size > kFewestKept && size <= kMostKept ? Panels::kKept : Panels::kCopied;
}

class TiledMatMul final : public engine::Kernel {
 public:
  TiledMatMul(engine::PrepareContext& context, const TiledProduct& tiled,
              const std::optional<PanelLayout>& packed, Activation activation, int threads)
      : product_(tiled.product),
        gather_(tiled.gather),
        narrow_(tiled.narrow),
        packed_(packed.value_or(PanelLayout{.rows = product_.k(), .columns = product_.n()})),
        activation_(std::move(activation)),
        depth_(RoundUp(PassDepth(context, packed_.PackedDepth()), narrow_ ? 16 : 1)),
        // A last panel of one vector would be bound by its loads, so the others leave it a share.
        panel_width_(RoundUp(packed ? std::min(tiles_.panel_width, product_.n())
                                    : EvenPart(product_.n(), tiles_.panel_width),
                             tiles_.lanes)),
        panels_(CeilDiv(product_.n(), panel_width_)),
        band_rows_(BandRows(context, product_, packed.has_value(), panels_, threads)),
        bands_(CeilDiv(product_.m(), band_rows_)),
        source_(narrow_  ? Panels::kNarrow
                : packed ? Panels::kPrepacked
                         : ChoosePanels(product_, tiles_, bands_, threads)),
        turns_(product_.a.row_stride == 1 && std::abs(product_.a.column_stride) > kLineFloats &&
               !gather_ && (product_.n() >= kFewestColumnsToTurn || tiled.taps > 0)),
        // An odd number of lines keeps the rows out of one another's cache sets.
        staged_stride_(StagedSize() > 0 ? (CeilDiv(StagedSize(), kLineFloats) | 1) * kLineFloats
                                        : 0),
        fetches_next_(FetchesNext()),
        panels_size_(PanelsSize()),
        slot_size_(panels_size_ + band_rows_ * staged_stride_),
        partition_(product_.batch.size * bands_ * panels_, TaskNs(), threads) {}

  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(slot_size_); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    for (int slot = 0; source_ == Panels::kKept && slot < partition_.slots(); ++slot) {
      KeptOf(Partition::Scratch<float>(args, slot, slot_size_)) = nullptr;
    }
    partition_.Run(context, [&](const Chunk& chunk) {
      float* const scratch = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      const int64_t tasks = bands_ * panels_;
      int64_t left = chunk.end - chunk.begin;
      int64_t band = chunk.begin % tasks / panels_;
      int64_t panel = chunk.begin % panels_;
      ForEach(product_.batch, chunk.begin / tasks, CeilDiv(chunk.end, tasks), [&](auto first) {
        for (; band < bands_ && left > 0; ++band, panel = 0) {
          const int64_t row = band * band_rows_;
          const simd::Strip rows =
              ReadBand(args, first.of[MatMulLowering::kA], row, scratch + panels_size_);
          while (panel < panels_ && left > 0) {
            const int64_t count =
                std::min({panels_ - panel, left, kPassColumns / tiles_.panel_width});
            RunTasks(args, rows, first, row, panel, count, scratch);
            panel += count;
            left -= count;
          }
        }
        band = 0;
      });
    });
    return absl::OkStatus();
  }

  int64_t held_bytes() const override { return sizeof(*this) + activation_.heap_bytes(); }

 private:
  int64_t StagedSize() const {
    if (gather_ || packed_.pairs || turns_) return product_.k();
    return narrow_ ? narrow_->staged_size() : 0;
  }

  // A b that is read in place gets a panel even if none ends within a vector, so that shapes nearby
  // can share its plan.
  int64_t PanelsSize() const {
    if (source_ == Panels::kKept) return kLineFloats + RoundUp(matrix_size_, kLineFloats);
    const bool copies =
        halves_ > 0 || (source_ != Panels::kPrepacked && source_ != Panels::kColumns);
    return copies ? RoundUp(depth_ * panel_width_, kLineFloats) : 0;
  }

  int64_t BatchStep(int operand) const { return product_.batch.axes[0].strides[operand]; }

  // Whether a is dense, and is read where it lies in one pass.
  bool StreamsA() const {
    return product_.k() <= depth_ && staged_stride_ == 0 && product_.a.row_stride == product_.k();
  }

  // The processor does not foresee where the next of a batch of small products begins.
  bool FetchesNext() const {
    return product_.batch.size > 1 && bands_ == 1 && StreamsA() &&
           product_.b.row_stride == product_.n() && product_.k() * product_.n() <= kMostFetched &&
           source_ != Panels::kPrepacked &&
           (panels_ > 1 || product_.n() > product_.m() || BatchStep(MatMulLowering::kA) == 0);
  }

  // The first of a product's panels each fetch a share of the next b, and the others of the next a.
  void FetchNext(simd::Strip& strip, const float* b, int64_t column) const {
    const int64_t a_size = BatchStep(MatMulLowering::kA) != 0 ? product_.m() : 0;
    const int64_t b_size = BatchStep(MatMulLowering::kB) != 0 ? product_.n() : 0;
    if (a_size + b_size == 0) return;
    const int64_t for_b = (panels_ * b_size + (a_size + b_size) / 2) / (a_size + b_size);
    const int64_t panel = column / panel_width_;
    if (panel < for_b) {
      strip.upcoming_size = product_.k() * b_size / for_b;
      strip.upcoming = b + BatchStep(MatMulLowering::kB) + panel * strip.upcoming_size;
    } else {
      strip.upcoming_size = product_.k() * a_size / (panels_ - for_b);
      strip.upcoming =
          strip.a + BatchStep(MatMulLowering::kA) + (panel - for_b) * strip.upcoming_size;
    }
  }

  // The first line of a slot with kept panels says which b they are of.
  static const float*& KeptOf(float* scratch) { return *reinterpret_cast<const float**>(scratch); }

  const float* Keep(const float* b, float* scratch) const {
    float* const panels = scratch + kLineFloats;
    if (std::exchange(KeptOf(scratch), b) == b) return panels;
    // Either way, b is read in the order in which it lies.
    const int64_t most = product_.b.column_stride == 1 ? kLineFloats : product_.k();
    for (int64_t k = 0; k < product_.k(); k += most) {
      for (int64_t column = 0; column < product_.n(); column += panel_width_) {
        const int64_t count = std::min(panel_width_, product_.n() - column);
        tiles_.pack(b + k * product_.b.row_stride + column * product_.b.column_stride,
                    std::min(most, product_.k() - k), count, product_.b.row_stride,
                    product_.b.column_stride,
                    panels + column * product_.k() + k * RoundUp(count, tiles_.lanes));
      }
    }
    return panels;
  }

  double TaskNs() const {
    // Thin bands are bound by reading the panel.
    const double rows = std::max(band_rows_, simd::kTileRows);
    return 50 +
           rows * panel_width_ * (product_.k() / kMultiplyAddsPerNs + activation_.element_ns());
  }

  // A strip with only its rows and a.
  simd::Strip ReadBand(const engine::LaunchArgs& args, int64_t first, int64_t row,
                       float* scratch) const {
    const int64_t rows = std::min(band_rows_, product_.m() - row);
    if (product_.k() == 0) return {.rows = rows};
    const simd::Strip staged{
        .rows = rows, .a = scratch, .a_row_stride = staged_stride_, .a_column_stride = 1};
    simd::Strip band = staged;
    if (gather_) {
      gather_(args.input<float>(0), first / product_.k() + row, rows, scratch, staged_stride_);
    } else {
      band.a = args.input<float>(0) + first + row * product_.a.row_stride;
      band.a_row_stride = product_.a.row_stride;
      band.a_column_stride = product_.a.column_stride;
    }
    for (int64_t k = 0; turns_ && k < product_.k(); k += kLineFloats) {
      tiles_.transpose(band.a + k * band.a_column_stride, band.a_column_stride, rows,
                       std::min(kLineFloats, product_.k() - k), scratch + k, staged_stride_);
    }
    if (!packed_.pairs && !(narrow_ && narrow_->staged_size() > 0)) return turns_ ? staged : band;
    for (int64_t i = 0; i < rows; ++i) {
      const float* const from = band.a + i * band.a_row_stride;
      float* const to = scratch + i * staged_stride_;
      narrow_ ? narrow_->Stage(from, to) : tiles_.pair_columns(from, product_.k(), to);
    }
    return staged;
  }

  // Neighbouring panels of one band, and then their activation.
  void RunTasks(const engine::LaunchArgs& args, const simd::Strip& band,
                const portable::Offsets<3>& first, int64_t row, int64_t panel, int64_t count,
                float* scratch) const {
    const int64_t begin = panel * panel_width_;
    const int64_t end = std::min(begin + count * panel_width_, product_.n());
    for (int64_t column = begin; column < end; column += panel_width_) {
      RunTask(args, band, first, row, column, scratch);
    }
    if (!activation_.has_pass()) return;
    const int64_t stride = product_.c.row_stride;
    activation_.Apply(args,
                      {args.output<float>(0) + first.of[MatMulLowering::kC] + row * stride + begin,
                       band.rows, stride, FirstChannel(first) + begin, end - begin});
  }

  // Which of the packed matrices a product has for its b.
  int64_t MatrixOf(const portable::Offsets<3>& first) const {
    return packed_.matrices > 1 ? first.of[MatMulLowering::kB] / (product_.k() * product_.n()) : 0;
  }
  int64_t FirstChannel(const portable::Offsets<3>& first) const {
    return packed_.taps > 0 ? MatrixOf(first) * product_.n() : 0;
  }

  void RunTask(const engine::LaunchArgs& args, simd::Strip strip, const portable::Offsets<3>& first,
               int64_t row, int64_t column, float* scratch) const {
    const int64_t c_offset = first.of[MatMulLowering::kC] + row * product_.c.row_stride + column;
    strip.columns = std::min(panel_width_, product_.n() - column);
    strip.c = args.output<float>(0) + c_offset;
    strip.c_row_stride = product_.c.row_stride;
    strip.bounds = activation_.bounds();
    strip.fetches_c = fetches_c_;
    if (const auto* bias = args.input<float>(kBiasInput)) {
      strip.bias = bias + column + FirstChannel(first);
    }
    if (const auto* residual = args.input<float>(kResidualInput)) {
      strip.addend = residual + c_offset;
    }
    const float* b = args.input<float>(1);
    if (product_.k() == 0) {
      tiles_.multiply(strip);
    } else if (source_ == Panels::kNarrow) {
      MultiplyNarrow(strip, {args, column, RoundUp(strip.columns, tiles_.lanes)}, scratch);
    } else if (source_ == Panels::kPrepacked) {
      MultiplyPanel(strip, b + MatrixOf(first) * matrix_size_, column, scratch);
    } else if (source_ == Panels::kKept) {
      MultiplyPanel(strip, Keep(b + first.of[MatMulLowering::kB], scratch), column, scratch);
    } else {
      b += first.of[MatMulLowering::kB];
      if (fetches_next_) FetchNext(strip, b, column);
      b += column * product_.b.column_stride;
      if (source_ == Panels::kColumns) {
        MultiplyColumns(strip, b);
      } else {
        MultiplyPanel(strip, b, column, scratch);
      }
    }
  }

  // Goes through the depth in passes. `find_b(part, k)` gives each its rows of the panel.
  void MultiplyInPasses(simd::Strip strip, const auto& find_b) const {
    const float* const a = strip.a;
    const int64_t depth = packed_.PackedDepth();
    for (int64_t k = 0; k < depth; k += depth_) {
      strip.depth = std::min(depth_, depth - k);
      strip.a = a + k * strip.a_column_stride;
      strip.b_row_stride = RoundUp(strip.columns, tiles_.lanes) >> halves_;
      strip.bounds = k + strip.depth == depth ? activation_.bounds() : simd::Bounds();
      find_b(strip, k);
      if (fetches_a_) {
        strip.upcoming = a + std::max(kLookahead, simd::kTileRows * depth);
        strip.upcoming_size = strip.rows * depth;
      }
      multiply_(strip);
      strip.bias = nullptr;
      strip.addend = strip.c;
    }
  }

  void MultiplyPanel(const simd::Strip& strip, const float* b, int64_t column,
                     float* scratch) const {
    MultiplyInPasses(strip, [&](simd::Strip& part, int64_t k) {
      const int64_t width = part.b_row_stride;
      if (source_ == Panels::kPrepacked || source_ == Panels::kKept) {
        const int64_t begin = (column * packed_.PackedDepth() >> halves_) + k * width;
        const int64_t end = begin + part.depth * width;
        part.b = b + begin;
        part.upcoming = b + end;
        part.upcoming_size = std::min(end - begin, matrix_size_ - end);
        if (!widens_) return;
        part.b_row_stride = 2 * width;
        packed_.Halves(tiles_).widen(part.b, part.depth * part.b_row_stride, scratch);
        part.b = scratch;
      } else if (source_ == Panels::kInPlace && width == part.columns) {
        part.b = b + k * product_.b.row_stride;
        part.b_row_stride = product_.b.row_stride;
      } else {
        tiles_.pack(b + k * product_.b.row_stride, part.depth, part.columns, product_.b.row_stride,
                    product_.b.column_stride, scratch);
        part.b = scratch;
      }
    });
  }

  void MultiplyNarrow(const simd::Strip& strip, const NarrowPanels::Panel& panel,
                      float* scratch) const {
    if (narrow_->multiplies()) return narrow_->Multiply(panel, strip);
    MultiplyInPasses(strip, [&](simd::Strip& part, int64_t k) {
      narrow_->Unpack(panel, k, part, scratch);
      part.b = scratch;
    });
  }

  void MultiplyColumns(const simd::Strip& strip, const float* b) const {
    for (int64_t j = 0; j < strip.columns; ++j) {
      for (int64_t i = 0; i < strip.rows; ++i) {
        float sum = tiles_.dot(strip.a + i * strip.a_row_stride, b + j * product_.b.column_stride,
                               product_.k());
        const int64_t offset = i * strip.c_row_stride + j;
        if (strip.bias != nullptr) sum += strip.bias[j];
        if (strip.addend != nullptr) sum += strip.addend[offset];
        strip.c[offset] = std::min(std::max(sum, strip.bounds.low), strip.bounds.high);
      }
    }
  }

  const simd::TileFunctions& tiles_ = simd::Tiles();
  const MatMulLowering product_;
  const TiledProduct::Gather gather_;
  const std::shared_ptr<const NarrowPanels> narrow_;
  const PanelLayout packed_;  // Of one float32 matrix, if b is not packed.
  const int halves_ = packed_.type != kFloat32 ? 1 : 0;  // A shift, from elements of b to floats.
  const int64_t matrix_size_ = packed_.MatrixSize(tiles_) >> halves_;
  const Activation activation_;
  const int64_t depth_;
  const int64_t panel_width_;
  const int64_t panels_;
  const int64_t band_rows_;
  const int64_t bands_;
  const Panels source_;
  const bool widens_ = halves_ > 0 && band_rows_ >= kFewestRowsToWiden;
  void (*const multiply_)(const simd::Strip&) = packed_.pairs ? tiles_.multiply_pairs
                                                : halves_ > 0 && !widens_
                                                    ? packed_.Halves(tiles_).multiply
                                                    : tiles_.multiply;
  const bool turns_;
  const int64_t staged_stride_;  // 0 if a is read where it lies.
  const bool fetches_next_;
  // With one panel, each element of a is used so briefly that the time goes to reading it.
  const bool fetches_a_ =
      !fetches_next_ && panels_ == 1 && product_.m() >= product_.n() && StreamsA();
  const bool fetches_c_ = product_.k() <= kShallowDepth &&
                          product_.batch.size * product_.m() * product_.n() >= kFewestUncached;
  // A slot's scratch holds its panels, and then a staged band.
  const int64_t panels_size_;
  const int64_t slot_size_;
  const Partition partition_;
};

// How to pack b, if it is a constant that gains by it.
std::optional<PanelLayout> ChooseLayout(const engine::PrepareContext& context,
                                        const TiledProduct& tiled) {
  const simd::TileFunctions& tiles = simd::Tiles();
  const MatMulLowering& product = tiled.product;
  if (tiled.narrow) return PanelLayout{.rows = product.k(), .columns = product.n()};
  // Padding a few columns to a vector would multiply their size.
  const bool suits = product.k() > 0 && product.n() >= tiles.lanes / 2 &&
                     context.constant(1).has_value() && context.input(1).IsRowMajor();
  if (!suits && tiled.taps == 0) return std::nullopt;
  PanelLayout layout{
      .matrices = context.input(1).size() / (product.k() * product.n()),
      .rows = product.k(),
      .columns = product.n(),
      .taps = tiled.taps,
      .pairs = product.a.column_stride == 1 && MultipliesPairs(tiled.operand_type, product.k())};
  if (!layout.pairs) layout.type = engine::StoredType(context.constant(1));
  return layout;
}

}  // namespace

engine::KernelOr PrepareTiledMatMul(engine::PrepareContext& context, int threads,
                                    const TiledProduct& tiled) {
  BRAID_ASSIGN_OR_RETURN(const Activation activation, Activation::Prepare(context));
  const std::optional<PanelLayout> packed = ChooseLayout(context, tiled);
  if (packed && !tiled.narrow) BRAID_RETURN_IF_ERROR(PackPanels(context, simd::Tiles(), *packed));
  auto kernel = std::make_unique<TiledMatMul>(context, tiled, packed, activation, threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
