// QuantizedMatMul, and QuantizedConv as a matmul of the pixels by the filters. A task multiplies
// one packed panel of b into one band of the rows of a, over the whole depth, and requantizes the
// sums while they are in the first-level cache. Each thread stages its own bands.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/ops/fused_operands.h"
#include "kernels/cpu/conv/window_gatherer.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/quantized/dynamic_quantizer.h"
#include "kernels/cpu/quantized/families.h"
#include "kernels/cpu/quantized/integer_panels.h"
#include "kernels/cpu/quantized/library_sums.h"
#include "kernels/cpu/simd/integer.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

using portable::CeilDiv;
using portable::RoundUp;
using Q = engine::QuantizedOperand;

constexpr int64_t kLineBytes = IntegerPanels::kLineBytes;
// A staged band stays in the second-level cache while the panels pass through.
constexpr int64_t kBandBytes = 192 << 10;
constexpr int64_t kFewestStagedRows = 24;
constexpr int64_t kMostStagedRows = 192;
// So many sums are requantized together.
constexpr int64_t kMostSums = 3072;
// From this many rows on, a thread can afford to read all of b.
constexpr int64_t kFewestRowsOfThread = 48;

// One matmul for each group. The result's rows have the columns of all groups.
struct IntegerProduct : IntegerMatrices {
  int64_t rows = 0;
  int64_t a_stride = 0;  // A row has the depth of each group in turn.
  std::optional<WindowGatherer> windows = {};
};

class IntegerMatMul final : public engine::Kernel {
 public:
  IntegerMatMul(const engine::PrepareContext& context, const IntegerProduct& product,
                const Epilogue& epilogue, bool uses_library, int threads)
      : product_(product),
        panels_(product, uses_library),
        a_type_(context.input(Q::kA).dtype),
        epilogue_(epilogue),
        converts_(a_type_ == kInt8 || epilogue.has_b_zero() || (uses_library && !IsStagedAnyway())),
        // An odd number of lines keeps the rows out of one another's cache sets.
        staged_stride_(converts_ || IsStagedAnyway() || product.depth % 4 != 0
                           ? (CeilDiv(product.depth, kLineBytes) | 1) * kLineBytes
                           : 0),
        band_rows_(BandRows(threads)),
        bands_(CeilDiv(product.rows, band_rows_)),
        threads_(threads) {
    if (context.node().Has("dynamic")) dynamic_.emplace(product.rows * product.depth, threads);
  }

  absl::Status Prepare(engine::PrepareContext& context, bool uses_library) {
    if (uses_library) {
      BRAID_ASSIGN_OR_RETURN(library_, LibrarySums::Create(panels_, band_rows_, staged_stride_));
    }
    if (library_) task_panels_ = library_->panels();
    tasks_ = CeilDiv(panels_.count, task_panels_);
    partition_ = Partition(product_.groups * bands_ * tasks_,
                           TaskNs() * static_cast<double>(task_panels_), threads_);
    // No less than a smaller shape needs, so that both can share a plan.
    const int64_t rows = std::min(product_.rows, MostRows());
    library_offset_ =
        sizeof(Slot) + (library_ ? LibrarySums::RowsFor(rows) : rows) * staged_stride_;
    slot_bytes_ = library_offset_ + (library_ ? library_->scratch_bytes() : 0);
    int64_t bytes = partition_.ScratchBytes<uint8_t>(slot_bytes_);
    if (dynamic_) {
      quantized_offset_ = RoundUp(std::max(bytes, dynamic_->scratch_bytes()), kLineBytes);
      bytes = quantized_offset_ + std::min(product_.rows, threads_ * MostRows()) * product_.depth;
    }
    context.SetScratchBytes(bytes);
    return panels_.Pack(context, Q::kB);
  }

  int64_t held_bytes() const override {
    return int64_t{sizeof(*this)} + (library_ ? LibrarySums::kHeldBytes : 0);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    const Left a = ReadLeft(context, args);
    simd::Requantization how = epilogue_.ForLaunch(args);
    how.column_sums = args.input<int32_t>(Q::kB);
    how.a_scale = a.format.scale;
    how.a_zero = a.format.zero;
    how.depth = static_cast<int>(product_.depth);
    for (int slot = 0; slot < partition_.slots(); ++slot) SlotOf(args, slot).band = -1;
    std::atomic<bool> has_failed = false;
    absl::Status failure;
    partition_.Run(context, [&](const Chunk& chunk) {
      Slot& slot = SlotOf(args, chunk.slot);
      for (int64_t task = chunk.begin; task < chunk.end;) {
        const int64_t group = task / tasks_ / bands_;
        const int64_t row = task / tasks_ % bands_ * band_rows_;
        if (std::exchange(slot.band, task / tasks_) != task / tasks_) {
          slot.strip = ReadBand(a, group, row, slot);
        }
        for (int64_t part = task % tasks_; part < tasks_ && task < chunk.end; ++part, ++task) {
          if (!library_) {
            RunPanel(args, how, group, row, part, slot);
            continue;
          }
          absl::Status status = RunLibrary(args, how, group, row, part * task_panels_, slot);
          if (!status.ok() && !has_failed.exchange(true)) failure = std::move(status);
        }
      }
    });
    return failure;
  }

 private:
  // A thread's scratch begins with this, and goes on with a staged band and the library's part.
  struct alignas(kLineBytes) Slot {
    int32_t sums[kMostSums];
    int32_t row_sums[kMostStagedRows];
    simd::ByteFormat row_formats[kMostStagedRows];
    int64_t band;              // The one that it has read last, counted through the groups,
    simd::IntegerStrip strip;  // with only its rows and a.
  };

  // The left operand, as one or the other.
  struct Left {
    const uint8_t* bytes = nullptr;
    const float* floats = nullptr;
    simd::ByteFormat format;
  };

  Slot& SlotOf(const engine::LaunchArgs& args, int slot) const {
    return *reinterpret_cast<Slot*>(Partition::Scratch<uint8_t>(args, slot, slot_bytes_));
  }

  bool IsStagedAnyway() const { return product_.windows || a_type_ == kFloat32; }

  Left ReadLeft(engine::Context& context, const engine::LaunchArgs& args) const {
    const simd::ByteFormat given = ReadByteFormat(args, Q::kAScale, a_type_);
    if (a_type_ != kFloat32) return {.bytes = args.input<uint8_t>(Q::kA), .format = given};
    const auto* const x = args.input<float>(Q::kA);
    if (!dynamic_) return {.floats = x, .format = given};
    const simd::ByteFormat format = dynamic_->Measure(context, args, x);
    if (bands_ >= partition_.slots()) return {.floats = x, .format = format};
    // Threads that share a band would each quantize all of it.
    auto* const bytes = reinterpret_cast<uint8_t*>(args.scratch.data) + quantized_offset_;
    dynamic_->Quantize(context, x, format, bytes);
    return {.bytes = bytes, .format = format};
  }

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

  simd::IntegerStrip ReadBand(const Left& a, int64_t group, int64_t row, Slot& slot) const {
    const simd::ByteFormat& format = a.format;
    const int64_t rows = std::min(band_rows_, product_.rows - row);
    const int64_t first = row * product_.a_stride + group * product_.depth;
    auto* const staged = reinterpret_cast<uint8_t*>(&slot + 1);
    simd::IntegerStrip band{
        .rows = rows, .depth = product_.depth, .a = staged, .a_stride = staged_stride_};
    if (product_.windows) {
      const auto padding = static_cast<uint8_t>(format.zero ^ format.flip);
      product_.windows->Gather(a.bytes, group * product_.rows + row, rows, staged, staged_stride_,
                               [&](auto... copy) { bytes_.copy_rows(copy..., padding); });
    } else if (a.floats != nullptr) {
      for (int64_t i = 0; i < rows; ++i) {
        const float* const x = a.floats + first + i * product_.a_stride;
        if (!dynamic_) slot.row_formats[i] = FormatOfRow(x);
        bytes_.quantize(x, product_.depth, dynamic_ ? format : slot.row_formats[i],
                        staged + i * staged_stride_);
      }
    } else {
      band.a = a.bytes + first;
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
  simd::ByteFormat FormatOfRow(const float* x) const {
    const auto [low, high] = bytes_.measure(x, product_.depth);
    const float scale = std::max(high - low, 0x1p-100F) / 255;
    return {scale, low < 0 ? static_cast<int>(std::nearbyint(-low / scale)) : 0};
  }

  // For the sums of the band's rows from `top` on, by one panel.
  void Requantize(const simd::Requantization& how, simd::SumBlock block, int64_t group,
                  int64_t panel, int64_t top, const Slot& slot) const {
    block.first_row += top;
    block.first_column = group * product_.columns + panel * panels_.width;
    block.columns = panels_.Columns(panel);
    if (epilogue_.has_b_zero()) block.row_sums = slot.row_sums + top;
    if (a_type_ == kFloat32 && !dynamic_) block.row_formats = slot.row_formats + top;
    bytes_.requantize(how, block);
  }

  void RunPanel(const engine::LaunchArgs& args, const simd::Requantization& how, int64_t group,
                int64_t row, int64_t panel, Slot& slot) const {
    const simd::IntegerStrip& band = slot.strip;
    simd::IntegerStrip strip = band;
    strip.columns = panels_.Columns(panel);
    strip.sums = slot.sums;
    strip.sums_stride = panels_.width;
    const int64_t begin = panels_.Start(group, panel);
    const int64_t end = begin + panels_.depth * panels_.Width(panel);
    strip.b = args.input<int8_t>(Q::kB) + begin;
    strip.schedule =
        reinterpret_cast<const uint16_t*>(args.input(Q::kB) + panels_.ScheduleStart(group, panel));
    strip.upcoming = args.input<int8_t>(Q::kB) + end;
    strip.upcoming_size =
        std::min(end - begin + 2 * panels_.schedule_bytes, panels_.bytes - end) / parts_;
    for (int64_t top = 0; top < band.rows;
         top += part_rows_, strip.upcoming += strip.upcoming_size) {
      strip.rows = std::min(part_rows_, band.rows - top);
      strip.a = band.a + top * band.a_stride;
      integers_.multiply(strip);
      Requantize(how, {slot.sums, panels_.width, row, strip.rows}, group, panel, top, slot);
    }
  }

  // Every call has the same shape, so the last one goes back over panels that it then leaves. A
  // panel that is not whole is not in the library's layout.
  absl::Status RunLibrary(const engine::LaunchArgs& args, const simd::Requantization& how,
                          int64_t group, int64_t row, int64_t first, Slot& slot) const {
    const int64_t whole = product_.columns / panels_.width;
    const int64_t end = std::min(first + task_panels_, panels_.count);
    if (end > whole) RunPanel(args, how, group, row, whole, slot);
    if (first >= whole) return absl::OkStatus();
    const int64_t start = std::min(first, whole - task_panels_);
    uint8_t* const scratch = reinterpret_cast<uint8_t*>(&slot) + library_offset_;
    BRAID_RETURN_IF_ERROR(
        library_->Multiply(slot.strip.a, args.input(Q::kB) + panels_.Start(group, start), scratch));
    const int64_t stride = task_panels_ * panels_.width;
    for (int64_t panel = first; panel < std::min(end, whole); ++panel) {
      for (int64_t top = 0; top < slot.strip.rows; top += part_rows_) {
        const int64_t rows = std::min(part_rows_, slot.strip.rows - top);
        // An activation goes over a block as one row, so the block must be dense.
        bytes_.copy_rows(scratch + 4 * (top * stride + (panel - start) * panels_.width), 4 * stride,
                         rows, 4 * panels_.width, reinterpret_cast<uint8_t*>(slot.sums),
                         4 * panels_.width, 0);
        Requantize(how, {slot.sums, panels_.width, row, rows}, group, panel, top, slot);
      }
    }
    return absl::OkStatus();
  }

  const simd::IntegerFunctions& integers_ = simd::Integers();
  const simd::ByteFunctions& bytes_ = simd::Bytes();
  const IntegerProduct product_;
  const IntegerPanels panels_;
  const DType a_type_;
  const Epilogue epilogue_;
  const bool converts_;          // Whether even bytes that have been gathered must be staged.
  const int64_t staged_stride_;  // 0 if a is read where it lies.
  const int64_t band_rows_;
  const int64_t bands_;
  // A band's sums are made in so many parts.
  const int64_t parts_ = CeilDiv(band_rows_, kMostSums / panels_.width);
  const int64_t part_rows_ = RoundUp(CeilDiv(band_rows_, parts_), integers_.tile_rows);
  const int threads_;
  std::optional<DynamicQuantizer> dynamic_;
  std::optional<LibrarySums> library_;
  int64_t task_panels_ = 1;
  int64_t tasks_ = 0;  // Of a band.
  Partition partition_{0, 0, 1};
  int64_t slot_bytes_ = 0;
  int64_t library_offset_ = 0;    // In a slot.
  int64_t quantized_offset_ = 0;  // In the scratch.
};

engine::KernelOr PrepareIntegerProduct(engine::PrepareContext& context, int threads,
                                       const IntegerProduct& product, const Epilogue& epilogue) {
  BRAID_ASSIGN_OR_RETURN(const bool uses_library,
                         LibrarySums::IsChosen(context, product, product.rows));
  auto kernel = std::make_unique<IntegerMatMul>(context, product, epilogue, uses_library, threads);
  BRAID_RETURN_IF_ERROR(kernel->Prepare(context, uses_library));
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
  // A range is measured over dense elements.
  if (matrix && (depth == 1 || matrix->strides[1] == 1) && !context.node().Has("dynamic")) {
    return matrix->strides[0];
  }
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(Q::kA, order));
  return depth;
}

// Whether a convolution multiplies each pixel by one matrix.
bool IsPlainMatMul(const engine::Node& conv, const Tensor& filters) {
  const auto all_are = [&](const char* name, int64_t value) {
    return !conv.Has(name) ||
           std::ranges::count(conv.Ints(name), value) == std::ssize(conv.Ints(name));
  };
  return conv.Int("group") == 1 && engine::ElementCount(filters.shape().subspan(2)) == 1 &&
         all_are("strides", 1) && all_are("pads", 0);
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
  if (node.Has("dynamic") && is_conv && !IsPlainMatMul(node, b)) return false;
  const bool has_float_a =
      graph.facts(node.inputs[Q::kA]).dtype == kFloat32 && !node.Has("dynamic");
  return has_at_most(Q::kAScale, 1) && has_at_most(Q::kAZero, 1) &&
         has_at_most(Q::kBScale, columns) && has_at_most(Q::kBZero, columns) &&
         !(has_float_a && is_conv);
}

engine::KernelOr PrepareQuantizedMatMul(engine::PrepareContext& context, int threads) {
  const engine::Shape b = context.input(Q::kB).shape;
  IntegerProduct product{{.columns = b[1], .depth = b[0]}, context.output(0).size() / b[1]};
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
  const int64_t filters = conv.groups * conv.filters;
  const int64_t depth = context.input(Q::kB).size() / filters;
  IntegerProduct product{{conv.groups, conv.filters, depth, depth / conv.channels},
                         context.output(0).size() / filters};
  if (IsPointwise(conv.window)) {
    BRAID_ASSIGN_OR_RETURN(product.a_stride, RequireRows(context, order));
  } else {
    product.windows.emplace(conv, context.input(Q::kA));
  }
  return PrepareIntegerProduct(context, threads, product, epilogue);
}

}  // namespace braid::cpu
