// QuantizedMatMul, and QuantizedConv as a matmul of the pixels by the filters. A task multiplies
// one packed panel of b into one band of the rows of a, over the whole depth, and requantizes the
// sums while they are in the first-level cache. Each thread stages its own bands.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "engine/ops/fused_operands.h"
#include "kernels/cpu/conv/window_gatherer.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/quantized/families.h"
#include "kernels/cpu/simd/integer.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using portable::CeilDiv;
using portable::RoundUp;
using Q = engine::QuantizedOperand;

constexpr int64_t kLineBytes = 64;
// A staged band stays in the second-level cache while the panels pass through.
constexpr int64_t kBandBytes = 192 << 10;
constexpr int64_t kFewestStagedRows = 24;
constexpr int64_t kMostStagedRows = 192;
// So many sums are requantized together.
constexpr int64_t kMostSums = 3072;
// From this many rows on, a thread can afford to read all of b.
constexpr int64_t kFewestRowsOfThread = 48;

// One matmul for each group. The result's rows have the columns of all groups.
struct IntegerProduct {
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t a_stride = 0;  // A row has the depth of each group in turn.
  std::optional<WindowGatherer> windows = {};
  int64_t taps =
      0;  // If not 0, b holds filters. The depth goes through each tap's channels in turn.
};

// The packed b begins with the sum of each column. Then come the panels of each group, each
// followed by its schedule if it needs one.
struct IntegerPanels {
  IntegerPanels(const IntegerProduct& product, const simd::TileFunctions& tiles)
      : width(tiles.panel_width),
        lanes(tiles.lanes),
        count(CeilDiv(product.columns, width)),
        depth(RoundUp(product.depth, 4)),
        schedule_bytes(
            simd::Integers().sort_quads == nullptr
                ? 0
                : RoundUp(2 * (simd::IntegerFunctions::kScheduleHeader + depth / 4), kLineBytes)),
        first(RoundUp(product.groups * product.columns * int64_t{sizeof(int32_t)}, kLineBytes)),
        group_bytes(depth * RoundUp(product.columns, lanes) + count * schedule_bytes),
        bytes(first + product.groups * group_bytes) {}

  int64_t Start(int64_t group, int64_t panel) const {
    return first + group * group_bytes + panel * (width * depth + schedule_bytes);
  }

  int64_t width;
  int64_t lanes;
  int64_t count;  // In a group.
  int64_t depth;
  int64_t schedule_bytes;
  int64_t first;
  int64_t group_bytes;
  int64_t bytes;
};

void PackIntegers(const IntegerProduct& product, const IntegerPanels& panels, const Tensor& b,
                  std::byte* packed) {
  std::memset(packed, 0, panels.bytes);
  const auto* const elements = static_cast<const uint8_t*>(b.data());
  const uint8_t flip = b.dtype() == kUInt8 ? 128 : 0;
  const int64_t taps = std::max<int64_t>(product.taps, 1);
  const int64_t channels = product.depth / taps;
  const int64_t column_stride = product.taps > 0 ? product.depth : 1;
  const int64_t channel_stride = product.taps > 0 ? taps : product.columns;
  for (int64_t group = 0; group < product.groups; ++group) {
    for (int64_t column = 0; column < product.columns; column += panels.width) {
      const int64_t count = std::min(panels.width, product.columns - column);
      const int64_t width = RoundUp(count, panels.lanes);
      const int64_t first = group * product.columns + column;
      int32_t* __restrict const sums = reinterpret_cast<int32_t*>(packed) + first;
      auto* const panel =
          reinterpret_cast<int8_t*>(packed + panels.Start(group, column / panels.width));
      for (int64_t tap = 0, k = 0; tap < taps; ++tap) {
        for (int64_t channel = 0; channel < channels; ++channel, ++k) {
          const uint8_t* const from =
              elements + first * column_stride + channel * channel_stride + tap;
          int8_t* __restrict const to = panel + k / 4 * 4 * width + k % 4;
          for (int64_t i = 0; i < count; ++i) {
            to[4 * i] = static_cast<int8_t>(from[i * column_stride] ^ flip);
            sums[i] += to[4 * i];
          }
        }
      }
      if (const auto sort_quads = simd::Integers().sort_quads) {
        sort_quads(panel, panels.depth / 4, width,
                   reinterpret_cast<uint16_t*>(panel + panels.depth * width));
      }
    }
  }
}

class IntegerMatMul final : public engine::Kernel {
 public:
  IntegerMatMul(const IntegerProduct& product, DType a_type, const Epilogue& epilogue, int threads)
      : product_(product),
        a_type_(a_type),
        epilogue_(epilogue),
        converts_(a_type == kInt8 || epilogue.has_b_zero()),
        // An odd number of lines keeps the rows out of one another's cache sets.
        staged_stride_(converts_ || product.windows || a_type == kFloat32 || product.depth % 4 != 0
                           ? (CeilDiv(product.depth, kLineBytes) | 1) * kLineBytes
                           : 0),
        band_rows_(BandRows(threads)),
        bands_(CeilDiv(product.rows, band_rows_)),
        // No less than a smaller shape needs, so that both can share a plan.
        slot_bytes_(sizeof(Slot) + std::min(product.rows, MostRows()) * staged_stride_),
        partition_(product.groups * bands_ * panels_.count, TaskNs(), threads) {}

  const IntegerPanels& panels() const { return panels_; }
  int64_t ScratchBytes() const { return partition_.ScratchBytes<uint8_t>(slot_bytes_); }
  int64_t held_bytes() const override { return sizeof(*this); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    const simd::ByteFormat a_format = ReadByteFormat(args, Q::kAScale, a_type_);
    simd::Requantization how = epilogue_.ForLaunch(args);
    how.column_sums = args.input<int32_t>(Q::kB);
    how.a_zero = a_format.zero;
    how.depth = static_cast<int>(product_.depth);
    partition_.Run(context, [&](const Chunk& chunk) {
      auto& slot =
          *reinterpret_cast<Slot*>(Partition::Scratch<uint8_t>(args, chunk.slot, slot_bytes_));
      for (int64_t task = chunk.begin; task < chunk.end;) {
        const int64_t group = task / panels_.count / bands_;
        const int64_t row = task / panels_.count % bands_ * band_rows_;
        const simd::IntegerStrip band = ReadBand(args, a_format, group, row, slot);
        for (int64_t panel = task % panels_.count; panel < panels_.count && task < chunk.end;
             ++panel, ++task) {
          RunTask(args, how, band, group, row, panel, slot);
        }
      }
    });
    return absl::OkStatus();
  }

 private:
  // A thread's scratch begins with this, and goes on with a staged band.
  struct alignas(kLineBytes) Slot {
    int32_t sums[kMostSums];
    int32_t row_sums[kMostStagedRows];
    simd::ByteFormat row_formats[kMostStagedRows];
  };

  int64_t MostRows() const {
    return std::clamp(kBandBytes / std::max(staged_stride_, product_.depth), kFewestStagedRows,
                      kMostStagedRows);
  }

  int64_t BandRows(int threads) const {
    int64_t bands = CeilDiv(product_.rows, MostRows());
    // A thread that keeps to its rows stages them alone, and reads nothing that another has
    // written.
    if (bands > 1 || product_.rows >= threads * kFewestRowsOfThread)
      bands = RoundUp(bands, threads);
    return std::max(CeilDiv(product_.rows, bands), std::min(product_.rows, simd::kTileRows));
  }

  double TaskNs() const {
    // Thin bands are bound by reading the panel.
    const auto rows = static_cast<double>(std::max(band_rows_, simd::kTileRows));
    const auto columns = static_cast<double>(std::min(panels_.width, product_.columns));
    return 50 +
           rows * columns * (0.1 + static_cast<double>(product_.depth) / (2 * kMultiplyAddsPerNs));
  }

  // A strip with only its rows and a.
  simd::IntegerStrip ReadBand(const engine::LaunchArgs& args, const simd::ByteFormat& format,
                              int64_t group, int64_t row, Slot& slot) const {
    const int64_t rows = std::min(band_rows_, product_.rows - row);
    const int64_t first = row * product_.a_stride + group * product_.depth;
    auto* const staged = reinterpret_cast<uint8_t*>(&slot + 1);
    simd::IntegerStrip band{
        .rows = rows, .depth = product_.depth, .a = staged, .a_stride = staged_stride_};
    if (product_.windows) {
      const auto padding = static_cast<uint8_t>(format.zero ^ format.flip);
      product_.windows->Gather(args.input<uint8_t>(Q::kA), group * product_.rows + row, rows,
                               staged, staged_stride_,
                               [&](auto... copy) { bytes_.copy_rows(copy..., padding); });
    } else if (a_type_ == kFloat32) {
      for (int64_t i = 0; i < rows; ++i) {
        slot.row_formats[i] = QuantizeRow(args.input<float>(Q::kA) + first + i * product_.a_stride,
                                          staged + i * staged_stride_);
      }
    } else {
      band.a = args.input<uint8_t>(Q::kA) + first;
      band.a_stride = product_.a_stride;
    }
    if (staged_stride_ == 0 || (band.a == staged && !converts_)) return band;
    integers_.stage(band.a, band.a_stride, rows, product_.depth, format.flip, staged,
                    staged_stride_, epilogue_.has_b_zero() ? slot.row_sums : nullptr);
    band.a = staged;
    band.a_stride = staged_stride_;
    return band;
  }

  // A row that is not finite gets a scale of NaN, and so does its result.
  simd::ByteFormat QuantizeRow(const float* x, uint8_t* to) const {
    const auto [low, high] = bytes_.measure(x, product_.depth);
    const float scale = std::max(high - low, 0x1p-100F) / 255;
    const simd::ByteFormat format{scale,
                                  low < 0 ? static_cast<int>(std::nearbyint(-low / scale)) : 0};
    bytes_.quantize(x, product_.depth, format, to);
    return format;
  }

  void RunTask(const engine::LaunchArgs& args, const simd::Requantization& how,
               const simd::IntegerStrip& band, int64_t group, int64_t row, int64_t panel,
               Slot& slot) const {
    const int64_t column = panel * panels_.width;
    simd::IntegerStrip strip = band;
    strip.columns = std::min(panels_.width, product_.columns - column);
    strip.sums = slot.sums;
    strip.sums_stride = panels_.width;
    const int64_t begin = panels_.Start(group, panel);
    const int64_t end = begin + panels_.depth * RoundUp(strip.columns, panels_.lanes);
    strip.b = args.input<int8_t>(Q::kB) + begin;
    strip.schedule = reinterpret_cast<const uint16_t*>(args.input(Q::kB) + end);
    strip.upcoming = args.input<int8_t>(Q::kB) + end;
    strip.upcoming_size =
        std::min(end - begin + 2 * panels_.schedule_bytes, panels_.bytes - end) / parts_;
    for (int64_t top = 0; top < band.rows;
         top += part_rows_, strip.upcoming += strip.upcoming_size) {
      strip.rows = std::min(part_rows_, band.rows - top);
      strip.a = band.a + top * band.a_stride;
      integers_.multiply(strip);
      bytes_.requantize(how,
                        {.sums = slot.sums,
                         .stride = panels_.width,
                         .first_row = row + top,
                         .rows = strip.rows,
                         .first_column = group * product_.columns + column,
                         .columns = strip.columns,
                         .row_sums = epilogue_.has_b_zero() ? slot.row_sums + top : nullptr,
                         .row_formats = a_type_ == kFloat32 ? slot.row_formats + top : nullptr});
    }
  }

  const simd::IntegerFunctions& integers_ = simd::Integers();
  const simd::ByteFunctions& bytes_ = simd::Bytes();
  const IntegerProduct product_;
  const IntegerPanels panels_{product_, simd::Tiles()};
  const DType a_type_;
  const Epilogue epilogue_;
  const bool converts_;          // Whether even bytes that have been gathered must be staged.
  const int64_t staged_stride_;  // 0 if a is read where it lies.
  const int64_t band_rows_;
  const int64_t bands_;
  // A band's sums are made in so many parts.
  const int64_t parts_ = CeilDiv(band_rows_, kMostSums / panels_.width);
  const int64_t part_rows_ = RoundUp(CeilDiv(band_rows_, parts_), integers_.tile_rows);
  const int64_t slot_bytes_;
  const Partition partition_;
};

engine::KernelOr PrepareIntegerProduct(engine::PrepareContext& context, int threads,
                                       const IntegerProduct& product, const Epilogue& epilogue) {
  auto kernel =
      std::make_unique<IntegerMatMul>(product, context.input(Q::kA).dtype, epilogue, threads);
  const IntegerPanels& panels = kernel->panels();
  const auto pack = [&, b = context.constant(Q::kB)](std::byte* packed) {
    PackIntegers(product, panels, b, packed);
    return absl::OkStatus();
  };
  BRAID_RETURN_IF_ERROR(
      context.PackConstant(Q::kB,
                           absl::StrCat("quads in ", product.groups, " groups of ", product.taps,
                                        " taps by ", panels.width),
                           panels.bytes, pack));
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

// The stride of input 0's rows, once its axes are in `order` and all but the last are one.
absl::StatusOr<int64_t> RequireRows(engine::PrepareContext& context, const engine::Shape& order) {
  const engine::TensorDesc& a = context.input(Q::kA);
  engine::TensorDesc ordered{a.dtype};
  for (const int64_t axis : order) {
    ordered.shape.push_back(a.shape[axis]);
    ordered.strides.push_back(a.strides[axis]);
  }
  const int64_t depth = ordered.shape.back();
  const std::optional<engine::TensorDesc> matrix = ordered.Reshaped({a.size() / depth, depth});
  if (matrix && (depth == 1 || matrix->strides[1] == 1)) return matrix->strides[0];
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(Q::kA, order));
  return depth;
}

}  // namespace

bool SupportsQuantizedProduct(const engine::Graph& graph, const engine::Node& node) {
  const bool is_conv = node.op == "QuantizedConv";
  const Tensor& b = graph.facts(node.inputs[Q::kB]).constant;
  if (!b.has_value() || b.size() == 0 || (is_conv ? b.shape().size() > 5 : b.shape().size() != 2)) {
    return false;
  }
  const auto has_at_most = [&](int input, int64_t count) {
    if (!node.HasInput(input)) return true;
    const std::optional<engine::Dims>& shape = graph.facts(node.inputs[input]).shape;
    return shape && (engine::Product(*shape) == 1 || engine::Product(*shape) == count);
  };
  const int64_t columns = b.shape()[is_conv ? 0 : 1];
  // A schedule counts its quads in 16 bits.
  if (b.size() / columns >= int64_t{1} << 17) return false;
  const bool has_float_a = graph.facts(node.inputs[Q::kA]).dtype == kFloat32;
  return has_at_most(Q::kAScale, 1) && has_at_most(Q::kAZero, 1) &&
         has_at_most(Q::kBScale, columns) && has_at_most(Q::kBZero, columns) &&
         !(has_float_a && (is_conv || node.HasInput(Q::kBZero) || b.dtype() != kInt8));
}

engine::KernelOr PrepareQuantizedMatMul(engine::PrepareContext& context, int threads) {
  const engine::Shape b = context.input(Q::kB).shape;
  IntegerProduct product{.rows = context.output(0).size() / b[1], .columns = b[1], .depth = b[0]};
  BRAID_ASSIGN_OR_RETURN(product.a_stride,
                         RequireRows(context, engine::RowMajorOrder(context.input(Q::kA).rank())));
  BRAID_ASSIGN_OR_RETURN(
      const Epilogue epilogue,
      Epilogue::Prepare(context, engine::RowMajorOrder(context.output(0).rank())));
  return PrepareIntegerProduct(context, threads, product, epilogue);
}

engine::KernelOr PrepareQuantizedConv(engine::PrepareContext& context, int threads) {
  const Convolution conv = ReadConvolution(context);
  const engine::Shape order = engine::ChannelsLastOrder(context.output(0).rank());
  BRAID_RETURN_IF_ERROR(UseContiguousChannels(context));
  BRAID_ASSIGN_OR_RETURN(const Epilogue epilogue, Epilogue::Prepare(context, order));
  if (SuitsDepthwise(conv)) return PrepareDepthwise(context, threads, conv, epilogue);
  IntegerProduct product{.groups = conv.groups,
                         .rows = context.output(0).size() / (conv.groups * conv.filters),
                         .columns = conv.filters,
                         .depth = context.input(Q::kB).size() / (conv.groups * conv.filters)};
  product.taps = product.depth / conv.channels;
  if (IsPointwise(conv.window)) {
    BRAID_ASSIGN_OR_RETURN(product.a_stride, RequireRows(context, order));
  } else {
    product.windows.emplace(conv, context.input(Q::kA));
  }
  return PrepareIntegerProduct(context, threads, product, epilogue);
}

}  // namespace braid::cpu
