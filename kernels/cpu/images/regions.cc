// RoiAlign and MaxRoiPool in float32. A bin's weights are the product of its row's and its
// column's, so a thread works those out once for a region, and then pools across the channels.

#include <algorithm>
#include <cmath>
#include <limits>
#include <new>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/images/sampled_image.h"
#include "kernels/cpu/launch.h"
#include "kernels/generic/images.h"

namespace braid::cpu {
namespace {

using generic::AlignRegion;
using generic::PoolRegion;
using simd::BinAxis;

constexpr float kLowestPeak = -std::numeric_limits<float>::infinity();

// The most taps that one bin has on an axis.
int64_t MostTaps(const AlignRegion& body, int axis) { return 2 * body.MostSamples(axis); }
int64_t MostTaps(const PoolRegion& body, int axis) { return body.regions.image.axes[axis].input; }

bool TakesMax(const AlignRegion& body) { return body.takes_max; }
bool TakesMax(const PoolRegion& /*body*/) { return true; }

// For a region between these edges. An average has each pixel once, with all its weight.
BinAxis FindBin(const AlignRegion& body, int axis, double low, double high, int64_t bin,
                BinAxis::Tap* taps) {
  const AlignRegion::Samples samples = body.Place(axis, low, high, bin);
  if (!std::isfinite(samples.start)) return {.initial = std::numeric_limits<float>::quiet_NaN()};
  const double share = body.takes_max ? 1 : 1 / std::max(samples.all, 1.0);
  size_t count = 0;
  for (int64_t sample = 0; sample < samples.count; ++sample) {
    const generic::Taps found = samples.At(sample, body.regions.image.axes[axis]);
    for (int i = 0; i < found.count; ++i) {
      // Samples go in order, so a pixel that recurs is one of the last two.
      size_t same = body.takes_max ? count : count - std::min<size_t>(count, 2);
      while (same < count && taps[same].offset != found.offsets[i]) ++same;
      if (same == count) taps[count++] = {found.offsets[i], 0};
      taps[same].weight += share * found.weights[i];
    }
  }
  // The taps that are left out are zeros.
  const bool is_complete = count > 0 && static_cast<double>(count) == 2 * samples.all;
  return {{taps, count}, body.takes_max && is_complete ? kLowestPeak : 0};
}

BinAxis FindBin(const PoolRegion& body, int axis, double low, double high, int64_t bin,
                BinAxis::Tap* taps) {
  const PoolRegion::Pixels pixels = body.Place(axis, low, high, bin);
  size_t count = 0;
  for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    taps[count++] = {pixel * body.regions.image.axes[axis].image_stride, 1};
  }
  return {{taps, count}, count > 0 ? kLowestPeak : 0};
}

// A task is a tile's worth of the channels of one region.
template <class Body>
class RegionPooler {
 public:
  RegionPooler(const Body& body, const engine::PrepareContext& context, int threads)
      : body_(body),
        columns_(body.regions.image.axes[0].output),
        rows_(body.regions.image.axes[1].output),
        channels_(context.input(0).shape[kChannelAxis]),
        channel_stride_(context.input(0).strides[kChannelAxis]),
        groups_(portable::CeilDiv(channels_, ChannelTile::kChannels)),
        wide_indices_(context.node().HasInput(2) && context.input(2).dtype == kInt64),
        slot_bytes_(
            portable::RoundUp((columns_ + rows_) * int64_t{sizeof(BinAxis)} +
                                  (columns_ * MostTaps(body, 0) + rows_ * MostTaps(body, 1)) *
                                      int64_t{sizeof(BinAxis::Tap)},
                              engine::kScratchAlignment)),
        partition_(context.input(1).shape[0] * groups_, 200 + 40.0 * rows_ * columns_, threads) {}

  int64_t scratch_bytes() const { return partition_.ScratchBytes<std::byte>(slot_bytes_); }

  void operator()(engine::Context& context, const engine::LaunchArgs& args) const {
    partition_.Run(context, [&](const Chunk& chunk) {
      auto* const bins =
          reinterpret_cast<BinAxis*>(Partition::Scratch<std::byte>(args, chunk.slot, slot_bytes_));
      for (int64_t task = chunk.begin; task < chunk.end;) {
        const int64_t region = task / groups_;
        const double image = ImageOf(args, region);
        const bool exists = image >= 0 && image < static_cast<double>(body_.regions.images);
        if (!exists) args.faults.Report(engine::Fault::kIndexOutOfRange);
        FindBins(args, region, exists, bins);
        const float* const x =
            args.input<float>(0) +
            (exists ? static_cast<int64_t>(image) * body_.regions.batch_stride : 0);
        for (; task < std::min(chunk.end, (region + 1) * groups_); ++task) {
          const int64_t first = (task - region * groups_) * ChannelTile::kChannels;
          PoolBins(bins, x + first * channel_stride_,
                   std::min(ChannelTile::kChannels, channels_ - first),
                   args.output<float>(0) + (region * channels_ + first) * rows_ * columns_);
        }
      }
    });
  }

 private:
  double Edge(const engine::LaunchArgs& args, int64_t region, int coordinate) const {
    return args.input<float>(1)[body_.regions.EdgeAt(region, coordinate)];
  }

  double ImageOf(const engine::LaunchArgs& args, int64_t region) const {
    if constexpr (std::is_same_v<Body, AlignRegion>) {
      const int64_t offset = region * body_.index_stride;
      return static_cast<double>(wide_indices_ ? Load<int64_t>(args.input(2), offset)
                                               : Load<int32_t>(args.input(2), offset));
    } else {
      return Edge(args, region, -1);
    }
  }

  // Writes the columns, the rows, and then their taps.
  void FindBins(const engine::LaunchArgs& args, int64_t region, bool exists, BinAxis* bins) const {
    auto* taps = reinterpret_cast<BinAxis::Tap*>(bins + columns_ + rows_);
    for (int axis : {0, 1}) {
      const double low = Edge(args, region, axis);
      const double high = Edge(args, region, axis + 2);
      for (int64_t bin = 0; bin < (axis == 0 ? columns_ : rows_); ++bin, ++bins) {
        new (bins) BinAxis(exists ? FindBin(body_, axis, low, high, bin, taps) : BinAxis());
        taps += bins->taps.size();
      }
    }
  }

  void PoolBins(const BinAxis* bins, const float* x, int64_t channels, float* y) const {
    ChannelTile tile;
    const int64_t area = rows_ * columns_;
    int64_t row = 0;
    int64_t column = 0;
    for (int64_t first = 0; first < area; first += ChannelTile::kPoints) {
      const int64_t count = std::min(ChannelTile::kPoints, area - first);
      for (int64_t i = 0; i < count; ++i) {
        loops_->pool_bin(bins[columns_ + row], bins[column], TakesMax(body_), x, channel_stride_,
                         channels, tile.rows[i]);
        if (++column < columns_) continue;
        column = 0;
        ++row;
      }
      tile.Transpose(*tiles_, count, channels, y + first, area);
    }
  }

  Body body_;
  int64_t columns_;
  int64_t rows_;
  int64_t channels_;
  int64_t channel_stride_;
  int64_t groups_;
  bool wide_indices_;
  int64_t slot_bytes_;
  Partition partition_;
  const simd::SampleFunctions* loops_ = &simd::Samplers();
  const simd::TileFunctions* tiles_ = &simd::Tiles();
};

template <class Body>
engine::KernelOr PrepareRegions(engine::PrepareContext& context, int threads,
                                absl::StatusOr<Body> (*read)(const engine::PrepareContext&)) {
  if (!HasSampleLoops(context)) return PrepareGeneric(context, threads);
  constexpr double kUsualTaps = 9;
  BRAID_RETURN_IF_ERROR(
      TransposeIfWorthwhile(context, kUsualTaps * static_cast<double>(context.output(0).size())));
  BRAID_ASSIGN_OR_RETURN(const Body body, read(context));
  const RegionPooler<Body> pooler(body, context, threads);
  context.SetScratchBytes(pooler.scratch_bytes());
  return MakeKernel(pooler);
}

}  // namespace

engine::KernelOr PrepareRoiAlign(engine::PrepareContext& context, int threads) {
  return PrepareRegions(context, threads, generic::ReadRoiAlign);
}

engine::KernelOr PrepareMaxRoiPool(engine::PrepareContext& context, int threads) {
  return PrepareRegions(context, threads, generic::ReadMaxRoiPool);
}

}  // namespace braid::cpu
