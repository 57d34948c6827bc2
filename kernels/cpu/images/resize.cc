// Resize in nearest mode, and otherwise of float32, float16 and bytes, which it computes in
// float32. The rest, and crops, take the generic kernel. Two axes that are neighbours in memory are
// resized in one pass, through a few rows in the cache.

#include "kernels/generic/resize.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cpu/copy.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/resample.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;
using generic::ResizedAxis;
using generic::ResizeStage;
using simd::PlaceBlock;

int64_t PixelsOf(const ResizedAxis& axis) { return static_cast<int64_t>(axis.last) + 1; }

template <class Bits>
void PickElements(const PlaceBlock& block, const std::byte* from, std::byte* to) {
  const auto* const x = reinterpret_cast<const Bits*>(from);
  auto* const y = reinterpret_cast<Bits*>(to);
  for (int64_t i = 0, count = block.count; i < count; ++i) y[i] = x[block.pixels[i]];
}

// Has null functions for float32, and for a type that the loops do not convert.
simd::RowConversion ConversionOf(DType dtype) {
  const simd::ResampleFunctions& loops = simd::Resamplers();
  if (dtype == kFloat16) return loops.float16;
  return dtype == kUInt8 ? loops.uint8 : dtype == kInt8 ? loops.int8 : simd::RowConversion{};
}

bool HasFastLoop(const ResizedAxis& axis, DType dtype) {
  constexpr int64_t kMostExtent = std::numeric_limits<int32_t>::max() / PlaceBlock::kPadding;
  if (axis.crops || axis.places > kMostExtent || axis.last >= kMostExtent) return false;
  return axis.filter == ResizedAxis::kNearest ||
         ((dtype == kFloat32 || ConversionOf(dtype).widen != nullptr) &&
          axis.taps <= PlaceBlock::kMostTaps);
}

// The axes of one pass. Any between them in memory have an extent of 1.
struct ResizedAxes {
  double Growth() const {
    const auto of = [](const ResizeStage& stage) {
      return static_cast<double>(stage.settings.places) / (stage.settings.last + 1);
    };
    return of(*columns) * (rows != nullptr ? of(*rows) : 1);
  }

  const ResizeStage* columns = nullptr;
  const ResizeStage* rows = nullptr;  // May be null.
};

// Those that shrink most come first.
std::vector<ResizedAxes> PairAxes(const generic::ResizePlan& plan, const engine::Shape& shape) {
  std::vector<ResizedAxes> passes;
  bool is_open = false;
  for (auto axis = plan.order.rbegin(); axis != plan.order.rend(); ++axis) {
    const auto stage = std::ranges::find(plan.stages, *axis, &ResizeStage::axis);
    if (stage == plan.stages.end()) {
      is_open &= shape[*axis] == 1;
    } else if (std::exchange(is_open, !is_open)) {
      passes.back().rows = &*stage;
    } else {
      passes.push_back({&*stage});
    }
  }
  std::ranges::stable_sort(passes, {}, &ResizedAxes::Growth);
  return passes;
}

// A pass sees a dense input as [planes, rows, columns, width]. A task is one row of the result,
// within a block of columns. A thread works out the taps on its stack, so a kernel holds no table.
class ImageResizer {
 public:
  ImageResizer(const ResizedAxes& axes, const engine::Shape& order, const TensorDesc& x,
               const TensorDesc& y, int threads)
      : columns_(axes.columns->settings),
        rows_(axes.rows != nullptr ? std::optional(axes.rows->settings) : std::nullopt),
        x_size_(DTypeSize(x.dtype)),
        y_size_(DTypeSize(y.dtype)),
        widen_(columns_.taps > 1 ? ConversionOf(x.dtype).widen : nullptr),
        narrow_(columns_.taps > 1 ? ConversionOf(y.dtype).narrow : nullptr),
        planes_(PlanesOf(axes, order, x, y)),
        height_(rows_ ? rows_->places : 1),
        width_(y.size() / planes_.size / height_ / columns_.places),
        is_narrow_(width_ < loops_->lanes),
        x_row_bytes_(PixelsOf(columns_) * width_ * x_size_),
        y_row_stride_(rows_ ? y.strides[axes.rows->axis] : 0),
        y_pixel_stride_(columns_.places > 1 ? y.strides[axes.columns->axis] : width_),
        block_places_(BlockPlaces()),
        pick_(VisitBits(x.dtype,
                        []<class Bits>(std::type_identity<Bits>) { return &PickElements<Bits>; })),
        partition_(portable::CeilDiv(columns_.places, block_places_) * planes_.size * height_,
                   15 + 0.1 * static_cast<double>(block_places_ * width_ * columns_.taps),
                   threads) {
    // Blending whole rows is the cheaper step, so it comes when there are fewer columns or rows.
    const bool blends_rows = rows_ && rows_->taps > 1;
    blends_rows_first_ =
        blends_rows && widen_ == nullptr && rows_->places < PixelsOf(*rows_) &&
        PixelsOf(columns_) <= columns_.places * columns_.taps * (is_narrow_ ? loops_->lanes : 1);
    if (blends_rows && !blends_rows_first_) {
      cached_rows_ = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows_->taps)));
    }
    row_size_ = portable::RoundUp(block_places_ * width_, kLineFloats);
    slot_size_ = (cached_rows_ + (narrow_ != nullptr ? 1 : 0)) * row_size_;
    if (blends_rows_first_ || widen_ != nullptr) {
      // No transformation steps further than from corner to corner.
      const int64_t step = PixelsOf(columns_) / std::max<int64_t>(columns_.places - 1, 1) + 2;
      const int64_t pixels = std::min(PixelsOf(columns_), block_places_ * step + columns_.taps);
      slot_size_ += portable::RoundUp(pixels * width_, kLineFloats);
    }
  }

  int64_t scratch_bytes() const { return partition_.ScratchBytes<float>(slot_size_); }

  void Run(engine::Context& context, const engine::LaunchArgs& args, const std::byte* x,
           std::byte* y) const {
    partition_.Run(context, [&](const Chunk& chunk) {
      Tables tables;
      tables.cache = Partition::Scratch<float>(args, chunk.slot, slot_size_);
      tables.target = tables.cache + cached_rows_ * row_size_;
      tables.source = tables.target + (narrow_ != nullptr ? row_size_ : 0);
      const int64_t block_tasks = planes_.size * height_;
      for (int64_t task = chunk.begin; task < chunk.end;) {
        const int64_t place = task / block_tasks * block_places_;
        tables.places = std::min(block_places_, columns_.places - place);
        loops_->locate(columns_, place, place + tables.places, is_narrow_ ? width_ : 1,
                       tables.columns);
        const std::byte* const from = x + tables.columns.first * EntryWidth() * x_size_;
        std::byte* const to = y + place * y_pixel_stride_ * y_size_;
        const int64_t begin = task % block_tasks;
        const int64_t end = std::min(block_tasks, begin + chunk.end - task);
        task += end - begin;
        int64_t row = begin % height_;
        int64_t left = end - begin;
        ForEach(planes_, begin / height_, portable::CeilDiv(end, height_), [&](const auto& at) {
          const int64_t count = std::min(height_ - row, left);
          ResizePlane(tables, from + at.of[1] * x_size_, to + at.of[0] * y_size_, row, row + count);
          left -= count;
          row = 0;
        });
      }
    });
  }

 private:
  static constexpr int64_t kTaskElements = 4096;

  struct Tables {
    PlaceBlock columns;
    PlaceBlock rows;
    int64_t places = 0;  // Of `columns`.
    int64_t first_row = 0;
    int64_t end_row = 0;
    float* cache = nullptr;   // Rows of the input whose columns are resized.
    float* source = nullptr;  // A row before its columns are resized.
    float* target = nullptr;  // A row before it is narrowed.
    int64_t
        cached[PlaceBlock::kMostTaps];  // The row of the input that each row of the cache holds.
  };

  static portable::Loop<2> PlanesOf(const ResizedAxes& axes, const engine::Shape& order,
                                    const TensorDesc& x, const TensorDesc& y) {
    const int64_t outermost = (axes.rows != nullptr ? axes.rows : axes.columns)->axis;
    portable::Loop<2> planes;
    for (auto axis = std::find(order.rbegin(), order.rend(), outermost); ++axis != order.rend();) {
      planes.AddOuter({y.shape[*axis], {y.strides[*axis], x.strides[*axis]}});
    }
    return planes;
  }

  // Narrow pixels have an entry for each element, and vectors run along the row.
  int64_t EntryWidth() const { return is_narrow_ ? 1 : width_; }

  int64_t BlockPlaces() const {
    const int64_t most =
        std::min(PlaceBlock::MostEntries(columns_.taps) * EntryWidth(), kTaskElements);
    const int64_t blocks = portable::CeilDiv(columns_.places, std::max<int64_t>(most / width_, 1));
    return portable::CeilDiv(columns_.places, blocks);
  }

  void PickColumns(const PlaceBlock& block, const std::byte* x, std::byte* y) const {
    if (is_narrow_ && x_size_ == sizeof(float)) {
      return loops_->blend_elements(block, reinterpret_cast<const float*>(x),
                                    reinterpret_cast<float*>(y));
    }
    if (is_narrow_) return pick_(block, x, y);
    const int64_t bytes = width_ * x_size_;
    for (int64_t i = 0; i < block.count; ++i) {
      std::memcpy(y + i * y_pixel_stride_ * y_size_, x + block.pixels[i] * bytes, bytes);
    }
  }

  const float* Widened(const Tables& tables, const std::byte* x) const {
    if (widen_ == nullptr) return reinterpret_cast<const float*>(x);
    widen_(x, tables.columns.length * EntryWidth(), tables.source);
    return tables.source;
  }

  void BlendColumns(const Tables& tables, const float* x, float* y, int64_t y_step) const {
    if (is_narrow_) return loops_->blend_elements(tables.columns, x, y);
    loops_->blend_pixels(tables.columns, x, width_, y, y_step);
  }

  // Which of the table's entries a row of the result has.
  int64_t FindRow(Tables& tables, int64_t row) const {
    if (row < tables.first_row || row >= tables.end_row) {
      const int64_t most = PlaceBlock::MostEntries(rows_->taps);
      tables.first_row = row - row % most;
      tables.end_row = std::min(tables.first_row + most, height_);
      loops_->locate(*rows_, tables.first_row, tables.end_row, 1, tables.rows);
    }
    return row - tables.first_row;
  }

  void ResizePlane(Tables& tables, const std::byte* x, std::byte* y, int64_t row,
                   int64_t end) const {
    const int64_t length = tables.places * width_;
    const int64_t y_row_bytes = y_row_stride_ * y_size_;
    std::fill_n(tables.cached, cached_rows_, -1);
    for (int64_t previous = -1; row < end; ++row) {
      const int64_t entry = rows_ ? FindRow(tables, row) : 0;
      std::byte* const to = y + row * y_row_bytes;
      if (columns_.taps > 1) {
        BlendRow(tables, entry, x,
                 narrow_ != nullptr ? tables.target : reinterpret_cast<float*>(to));
        if (narrow_ != nullptr) narrow_(tables.target, length, to);
        continue;
      }
      const int64_t pixel = rows_ ? tables.rows.first + tables.rows.pixels[entry] : 0;
      if (std::exchange(previous, pixel) == pixel && y_pixel_stride_ == width_) {
        std::memcpy(to, to - y_row_bytes, length * y_size_);
      } else {
        PickColumns(tables.columns, RowAt(x, pixel), to);
      }
    }
  }

  const std::byte* RowAt(const std::byte* x, int64_t row) const { return x + row * x_row_bytes_; }

  void BlendRow(Tables& tables, int64_t entry, const std::byte* x, float* y) const {
    if (!rows_) return BlendColumns(tables, Widened(tables, x), y, y_pixel_stride_);
    const PlaceBlock& rows = tables.rows;
    const float* sources[PlaceBlock::kMostTaps];
    for (int64_t tap = 0; tap < rows.taps; ++tap) {
      const int64_t pixel = rows.first + rows.pixels[tap * rows.tap_stride + entry];
      if (blends_rows_first_) {
        sources[tap] = reinterpret_cast<const float*>(RowAt(x, pixel));
        continue;
      }
      const int64_t slot = pixel & (cached_rows_ - 1);
      float* const cached = tables.cache + slot * row_size_;
      if (std::exchange(tables.cached[slot], pixel) != pixel) {
        BlendColumns(tables, Widened(tables, RowAt(x, pixel)), cached, width_);
      }
      sources[tap] = cached;
    }
    if (blends_rows_first_) {
      loops_->blend_rows(rows, entry, sources, {1, tables.columns.length * EntryWidth()},
                         tables.source);
      return BlendColumns(tables, tables.source, y, y_pixel_stride_);
    }
    loops_->blend_rows(rows, entry, sources,
                       y_pixel_stride_ == width_
                           ? simd::Runs{1, tables.places * width_}
                           : simd::Runs{tables.places, width_, y_pixel_stride_},
                       y);
  }

  const simd::ResampleFunctions* loops_ = &simd::Resamplers();
  ResizedAxis columns_;
  std::optional<ResizedAxis> rows_;
  int64_t x_size_;  // Of an element.
  int64_t y_size_;
  decltype(simd::RowConversion::widen) widen_;
  decltype(simd::RowConversion::narrow) narrow_;
  portable::Loop<2> planes_;  // Over the result and the input.
  int64_t height_;
  int64_t width_;
  bool is_narrow_;
  int64_t x_row_bytes_;
  int64_t y_row_stride_;
  int64_t y_pixel_stride_;
  int64_t block_places_;
  void (*pick_)(const PlaceBlock& block, const std::byte* x, std::byte* y);
  Partition partition_;
  bool blends_rows_first_ = false;
  int64_t cached_rows_ = 0;
  int64_t row_size_ = 0;
  int64_t slot_size_ = 0;
};

// Whether the last pass can step over a gap between any two pixels.
bool WritesPixelsApart(const ResizedAxes& last, const engine::Shape& order, const TensorDesc& y) {
  return last.columns->axis == order.back() || (last.columns->axis == order[order.size() - 2] &&
                                                y.shape[order.back()] >= simd::Resamplers().lanes);
}

}  // namespace

engine::KernelOr PrepareResize(engine::PrepareContext& context, int threads) {
  const generic::ResizePlan plan = generic::PlanResize(context);
  if (plan.stages.empty()) {
    context.AllowInPlace(0);
    const Copier copier(context.input(0), context.output(0), threads);
    return MakeKernel([copier](engine::Context& device, const engine::LaunchArgs& args) {
      if (args.input(0) != args.output(0)) copier.Run(device, args.input(0), args.output(0));
    });
  }
  for (const ResizeStage& stage : plan.stages) {
    if (!HasFastLoop(stage.settings, context.input(0).dtype)) {
      return PrepareGeneric(context, threads);
    }
  }
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, plan.order));
  TensorDesc x = context.input(0);
  const std::vector<ResizedAxes> pairs = PairAxes(plan, x.shape);
  const DType between = plan.stages[0].settings.taps > 1 ? kFloat32 : x.dtype;
  if (between == x.dtype && WritesPixelsApart(pairs.back(), plan.order, context.output(0))) {
    context.AllowGapsInOutput();
  }

  // Scratch holds the threads' rows, and then two arrays that the passes write in turn.
  std::vector<ImageResizer> resizers;
  resizers.reserve(pairs.size());
  int64_t bytes[3] = {};
  for (const ResizedAxes& axes : pairs) {
    engine::Shape shape = x.shape;
    for (const ResizeStage* stage : {axes.columns, axes.rows}) {
      if (stage != nullptr) shape[stage->axis] = stage->settings.places;
    }
    const bool is_last = &axes == &pairs.back();
    const TensorDesc y =
        is_last ? context.output(0) : TensorDesc::Dense(between, shape, plan.order);
    int64_t& target_bytes = bytes[1 + resizers.size() % 2];
    if (!is_last) target_bytes = std::max(target_bytes, y.bytes());
    bytes[0] =
        std::max(bytes[0], resizers.emplace_back(axes, plan.order, x, y, threads).scratch_bytes());
    x = y;
  }
  const int64_t first_at = portable::RoundUp(bytes[0], engine::kScratchAlignment);
  const int64_t second_at = first_at + portable::RoundUp(bytes[1], engine::kScratchAlignment);
  context.SetScratchBytes(second_at + bytes[2]);
  return MakeKernel(
      [=, passes = std::move(resizers)](engine::Context& device, const engine::LaunchArgs& args) {
        const std::byte* from = args.input(0);
        for (size_t i = 0; i < passes.size(); ++i) {
          std::byte* const to = i + 1 == passes.size()
                                    ? args.output(0)
                                    : args.scratch.data + (i % 2 == 0 ? first_at : second_at);
          passes[i].Run(device, args, from, to);
          from = to;
        }
      },
      pairs.size() * sizeof(ImageResizer));
}

}  // namespace braid::cpu
