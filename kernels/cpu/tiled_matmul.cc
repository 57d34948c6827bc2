// The float32 matrix product. b is cut into panels of a few vectors' width. A task multiplies one
// panel into one band of the rows of a, which is read where it lies, and finishes that strip of the
// result while it is in the cache.

#include <algorithm>
#include <string>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/simd/map.h"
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
// Below this many rows, copying a panel costs more than it saves.
constexpr int64_t kFewestRowsToPack = 24;

// Where a task finds its panel.
enum class Panels {
  kPrepacked,  // In the packed constant: dense panels one after another, padded to whole vectors.
  kInPlace,    // In b itself, except for a last panel that ends within a vector.
  kCopied,     // In scratch, where the task packs it.
  kColumns,    // Nowhere: the product is so thin that it is done as dot products.
};

// Relu is applied in registers. The others take a pass over the finished strip.
struct Activation {
  bool relu = false;
  MapFunction pass = nullptr;
};

absl::StatusOr<Activation> ReadActivation(const engine::Node& node) {
  const std::string name = node.Has("activation") ? node.String("activation") : "none";
  if (name == "none" || name == "Relu") return Activation{.relu = name == "Relu"};
  if (name == "Gelu" || name == "Tanh" || name == "Sigmoid") {
    return Activation{.pass = simd::FindMap(name)};
  }
  return engine::Unsupported("a matrix product cannot be fused with ", name);
}

// The size of each part, when `extent` is cut evenly into parts no larger than `most`.
int64_t EvenPart(int64_t extent, int64_t most) {
  return extent == 0 ? 1 : CeilDiv(extent, CeilDiv(extent, most));
}

int64_t BandRows(const MatMulLowering& product, int64_t panels, int threads) {
  const int64_t most =
      std::clamp(kBandElements / std::max<int64_t>(product.k(), 1), kFewestBandRows, kMostBandRows);
  // Further bands, until the tasks divide almost evenly among the threads.
  int64_t bands = CeilDiv(product.m(), most);
  for (; CeilDiv(product.m(), bands + 1) >= 2 * simd::kTileRows; ++bands) {
    if (SharesEvenly(product.batch.size * bands * panels, threads)) break;
  }
  return CeilDiv(product.m(), bands);
}

class TiledMatMul final : public engine::Kernel {
 public:
  TiledMatMul(const MatMulLowering& product, const simd::TileFunctions& tiles, Panels source,
              Activation activation, int threads)
      : product_(product),
        tiles_(tiles),
        source_(source),
        activation_(activation),
        depth_(EvenPart(product.k(), kMostDepth)),
        panel_width_(std::min(tiles.panel_width, RoundUp(product.n(), tiles.lanes))),
        panels_(CeilDiv(product.n(), panel_width_)),
        band_rows_(BandRows(product, panels_, threads)),
        bands_(CeilDiv(product.m(), band_rows_)),
        partition_(product.batch.size * bands_ * panels_, TaskNs(), threads) {}

  int64_t ScratchBytes() const {
    const bool copies = source_ == Panels::kCopied ||
                        (source_ == Panels::kInPlace && product_.n() % tiles_.lanes != 0);
    return copies ? partition_.slots() * depth_ * panel_width_ * int64_t{sizeof(float)} : 0;
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      const int64_t tasks = bands_ * panels_;
      int64_t left = chunk.end - chunk.begin;
      int64_t band = chunk.begin % tasks / panels_;
      int64_t panel = chunk.begin % panels_;
      ForEach(product_.batch, chunk.begin / tasks, CeilDiv(chunk.end, tasks), [&](auto first) {
        for (; band < bands_; ++band, panel = 0) {
          for (; panel < panels_; ++panel) {
            if (left-- == 0) return;
            RunTask(args, first, band * band_rows_, panel * panel_width_, chunk.slot);
          }
        }
        band = 0;
      });
    });
    return absl::OkStatus();
  }

 private:
  double TaskNs() const {
    // Thin bands are bound by reading the panel.
    const double rows = std::max(band_rows_, simd::kTileRows);
    return 50 + rows * panel_width_ * product_.k() / kMultiplyAddsPerNs;
  }

  void RunTask(const engine::LaunchArgs& args, const portable::Offsets<3>& first, int64_t row,
               int64_t column, int slot) const {
    const int64_t c_offset = first.of[MatMulLowering::kC] + row * product_.c.row_stride + column;
    simd::Strip strip{.rows = std::min(band_rows_, product_.m() - row),
                      .columns = std::min(panel_width_, product_.n() - column),
                      .a_row_stride = product_.a.row_stride,
                      .a_column_stride = product_.a.column_stride,
                      .c = args.output<float>(0) + c_offset,
                      .c_row_stride = product_.c.row_stride,
                      .relu = activation_.relu};
    if (const auto* bias = args.input<float>(kBiasInput)) strip.bias = bias + column;
    if (const auto* residual = args.input<float>(kResidualInput)) {
      strip.addend = residual + c_offset;
    }
    if (product_.k() == 0) {
      tiles_.multiply(strip);
    } else {
      strip.a = args.input<float>(0) + first.of[MatMulLowering::kA] + row * strip.a_row_stride;
      const float* b = args.input<float>(1);
      if (source_ != Panels::kPrepacked) {
        b += first.of[MatMulLowering::kB] + column * product_.b.column_stride;
      }
      if (source_ == Panels::kColumns) {
        MultiplyColumns(strip, b);
      } else {
        MultiplyPanel(strip, b, column, args.scratch.data, slot);
      }
    }
    if (activation_.pass != nullptr) Activate(strip);
  }

  void MultiplyPanel(simd::Strip strip, const float* b, int64_t column, std::byte* scratch,
                     int slot) const {
    const float* const a = strip.a;
    const int64_t width = RoundUp(strip.columns, tiles_.lanes);
    for (int64_t k = 0; k < product_.k(); k += depth_) {
      strip.depth = std::min(depth_, product_.k() - k);
      strip.a = a + k * strip.a_column_stride;
      strip.b_row_stride = width;
      strip.relu = activation_.relu && k + strip.depth == product_.k();
      if (source_ == Panels::kPrepacked) {
        const int64_t begin = column * product_.k() + k * width;
        const int64_t end = begin + strip.depth * width;
        const int64_t total = RoundUp(product_.n(), tiles_.lanes) * product_.k();
        strip.b = b + begin;
        strip.upcoming = b + end;
        strip.upcoming_size = std::min(end - begin, total - end);
      } else if (source_ == Panels::kInPlace && width == strip.columns) {
        strip.b = b + k * product_.b.row_stride;
        strip.b_row_stride = product_.b.row_stride;
      } else {
        float* packed = reinterpret_cast<float*>(scratch) + slot * depth_ * panel_width_;
        tiles_.pack(b + k * product_.b.row_stride, strip.depth, strip.columns,
                    product_.b.row_stride, product_.b.column_stride, packed);
        strip.b = packed;
      }
      tiles_.multiply(strip);
      strip.bias = nullptr;
      strip.addend = strip.c;
    }
  }

  void MultiplyColumns(const simd::Strip& strip, const float* b) const {
    for (int64_t j = 0; j < strip.columns; ++j) {
      for (int64_t i = 0; i < strip.rows; ++i) {
        float sum = tiles_.dot(strip.a + i * strip.a_row_stride, b + j * product_.b.column_stride,
                               product_.k());
        const int64_t offset = i * strip.c_row_stride + j;
        if (strip.bias != nullptr) sum += strip.bias[j];
        if (strip.addend != nullptr) sum += strip.addend[offset];
        strip.c[offset] = strip.relu && sum < 0 ? 0 : sum;
      }
    }
  }

  void Activate(const simd::Strip& strip) const {
    MapRow row{.count = strip.columns, .strides = {1}};
    for (int64_t i = 0; i < strip.rows; ++i) {
      row.output = reinterpret_cast<std::byte*>(strip.c + i * strip.c_row_stride);
      row.inputs[0] = row.output;
      activation_.pass(row);
    }
  }

  const MatMulLowering product_;
  const simd::TileFunctions& tiles_;
  const Panels source_;
  const Activation activation_;
  const int64_t depth_;
  const int64_t panel_width_;
  const int64_t panels_;
  const int64_t band_rows_;
  const int64_t bands_;
  const Partition partition_;
};

// Packs b if it is one constant matrix. The layout depends on nothing but b and the processor.
absl::StatusOr<bool> Prepack(engine::PrepareContext& context, const simd::TileFunctions& tiles,
                             int64_t k, int64_t n, bool transposed) {
  // Padding a few columns to a vector would multiply their size.
  if (k == 0 || n < tiles.lanes / 2 || context.input(1).size() != k * n) return false;
  const Tensor weights = context.constant(1);
  if (!weights.has_value()) return false;
  const std::string layout = absl::StrCat(transposed ? "transposed " : "", "panels ", k, "x", n,
                                          " by ", tiles.panel_width);
  const int64_t row_stride = transposed ? 1 : n;
  const int64_t column_stride = transposed ? k : 1;
  const int64_t bytes = k * RoundUp(n, tiles.lanes) * int64_t{sizeof(float)};
  BRAID_RETURN_IF_ERROR(context.PackConstant(1, layout, bytes, [=, &tiles](std::byte* packed) {
    for (int64_t column = 0; column < n; column += tiles.panel_width) {
      tiles.pack(weights.values<float>().data() + column * column_stride, k,
                 std::min(tiles.panel_width, n - column), row_stride, column_stride,
                 reinterpret_cast<float*>(packed) + column * k);
    }
    return absl::OkStatus();
  }));
  return true;
}

Panels ChoosePanels(const MatMulLowering& product, const simd::TileFunctions& tiles) {
  const bool contiguous_rows = product.b.column_stride == 1 && product.n() > 1;
  if (product.a.column_stride == 1 && product.b.row_stride == 1 && product.k() >= tiles.lanes &&
      std::min(product.m(), product.n()) <= 3) {
    return Panels::kColumns;
  }
  if (!contiguous_rows) return Panels::kCopied;
  const bool dense = product.b.row_stride == product.n() && product.n() <= tiles.panel_width;
  return dense || product.m() < kFewestRowsToPack ? Panels::kInPlace : Panels::kCopied;
}

}  // namespace

engine::KernelOr PrepareTiledMatMul(engine::PrepareContext& context, int threads,
                                    const MatMulLowering& product, bool transposed) {
  BRAID_ASSIGN_OR_RETURN(const Activation activation, ReadActivation(context.node()));
  const simd::TileFunctions& tiles = simd::Tiles();
  BRAID_ASSIGN_OR_RETURN(const bool prepacked,
                         Prepack(context, tiles, product.k(), product.n(), transposed));
  auto kernel = std::make_unique<TiledMatMul>(
      product, tiles, prepacked ? Panels::kPrepacked : ChoosePanels(product, tiles), activation,
      threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
