// GroupNormalization and InstanceNormalization, row-major or channels-last. A group's moments are
// summed in double around its first element, so that a large mean does not cancel a small spread.

#include <algorithm>
#include <cmath>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/simd/columns.h"
#include "kernels/cpu/window.h"

namespace braid::cpu {
namespace {

// With fewer channels, vectors across them would be mostly empty.
constexpr int64_t kFewestChannelsLast = 8;
constexpr double kNormElementNs = 0.3;

struct GroupNorm {
  struct Parameters {
    float mean = 0;
    float factor = 0;
    float offset = 0;
  };

  // Of a channel, given its group's sums.
  Parameters For(const engine::LaunchArgs& args, int64_t channel, float pivot, double sum,
                 double squares) const {
    const auto count = static_cast<double>(group_size * pixels);
    const double shift = sum / count;
    const double variance = std::max(squares / count - shift * shift, 0.0);
    const int64_t index = per_group ? channel / group_size : channel;
    const double factor = args.input<float>(1)[index] / std::sqrt(variance + epsilon);
    const auto mean = static_cast<float>(pivot + shift);
    const double rest = static_cast<double>(pivot) - mean + shift;
    return {mean, static_cast<float>(factor),
            static_cast<float>(args.input<float>(2)[index] - rest * factor)};
  }

  int64_t images = 0;
  int64_t channels = 0;
  int64_t group_size = 0;
  int64_t pixels = 0;
  bool per_group = false;  // Whether the scale and the bias have an element for each group.
  float epsilon = 0;
  const simd::ColumnFunctions* vectors = &simd::AcrossColumns();
};

// A task takes a group through both passes.
engine::KernelOr PrepareRowMajorNorm(const GroupNorm& norm, int threads) {
  const int64_t size = norm.group_size * norm.pixels;
  const Partition partition(norm.images * norm.channels / norm.group_size,
                            30 + kNormElementNs * static_cast<double>(size), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t group = chunk.begin; group < chunk.end; ++group) {
        const float* const x = args.input<float>(0) + group * size;
        const float pivot = *x;
        double sum = 0;
        double squares = 0;
        norm.vectors->add_row_moments(x, size, pivot, &sum, &squares);
        const int64_t first = group * norm.group_size % norm.channels;
        for (int64_t i = 0; i < norm.group_size; ++i) {
          const GroupNorm::Parameters by = norm.For(args, first + i, pivot, sum, squares);
          norm.vectors->standardize_row(x + i * norm.pixels, norm.pixels,
                                        {&by.mean, &by.factor, &by.offset},
                                        args.output<float>(0) + group * size + i * norm.pixels);
        }
      }
    });
  });
}

// An image's pixels are cut into parts. One pass sums each part, and another normalizes it.
class ChannelsLastNorm final : public engine::Kernel {
 public:
  ChannelsLastNorm(const GroupNorm& norm, int threads)
      : norm_(norm),
        parts_(SharesEvenly(norm.images, threads) ? 1 : std::min<int64_t>(threads, norm.pixels)),
        stride_(portable::RoundUp(norm.channels, kLineFloats)),
        partition_(norm.images * parts_,
                   kNormElementNs * static_cast<double>(norm.channels * norm.pixels) /
                       static_cast<double>(parts_),
                   threads) {}

  int64_t ScratchBytes() const {
    return norm_.images * parts_ * kPartRows * stride_ * int64_t{sizeof(double)};
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      for (int64_t part = chunk.begin; part < chunk.end; ++part) {
        AddUp(args, part);
        if (parts_ == 1) Normalize(args, part);
      }
    });
    if (parts_ == 1) return absl::OkStatus();
    partition_.Run(context, [&](const Chunk& chunk) {
      for (int64_t part = chunk.begin; part < chunk.end; ++part) Normalize(args, part);
    });
    return absl::OkStatus();
  }

 private:
  // A part's scratch has two rows of doubles and four of floats.
  static constexpr int64_t kPartRows = 4;

  double* Sums(const engine::LaunchArgs& args, int64_t part) const {
    return reinterpret_cast<double*>(args.scratch.data) + part * kPartRows * stride_;
  }
  float* Pivots(const engine::LaunchArgs& args, int64_t part) const {
    return reinterpret_cast<float*>(Sums(args, part) + 2 * stride_);
  }

  simd::Columns PixelsOf(const engine::LaunchArgs& args, int64_t part) const {
    const int64_t begin = norm_.pixels * part / parts_;
    return {args.input<float>(0) + begin * norm_.channels,
            norm_.pixels * (part + 1) / parts_ - begin, norm_.channels, norm_.channels};
  }

  void AddUp(const engine::LaunchArgs& args, int64_t part) const {
    const float* const first = PixelsOf(args, part - part % parts_).data;
    float* const pivots = Pivots(args, part);
    for (int64_t i = 0; i < norm_.channels; i += norm_.group_size)
      std::fill_n(pivots + i, norm_.group_size, first[i]);
    double* const sums = Sums(args, part);
    std::fill_n(sums, 2 * stride_, 0.0);
    norm_.vectors->add_moments(PixelsOf(args, part), pivots, sums, sums + stride_);
  }

  void Normalize(const engine::LaunchArgs& args, int64_t part) const {
    const float* const pivots = Pivots(args, part);
    float* const means = Pivots(args, part) + stride_;
    float* const factors = means + stride_;
    float* const offsets = factors + stride_;
    for (int64_t first = 0; first < norm_.channels; first += norm_.group_size) {
      double sum = 0;
      double squares = 0;
      for (int64_t other = 0; other < parts_; ++other) {
        const double* const sums = Sums(args, part - part % parts_ + other) + first;
        for (int64_t i = 0; i < norm_.group_size; ++i) {
          sum += sums[i];
          squares += sums[stride_ + i];
        }
      }
      for (int64_t i = first; i < first + norm_.group_size; ++i) {
        const GroupNorm::Parameters by = norm_.For(args, i, pivots[i], sum, squares);
        means[i] = by.mean;
        factors[i] = by.factor;
        offsets[i] = by.offset;
      }
    }
    const simd::Columns pixels = PixelsOf(args, part);
    norm_.vectors->standardize(pixels, {means, factors, offsets},
                               args.output<float>(0) + (pixels.data - args.input<float>(0)));
  }

  const GroupNorm norm_;
  const int64_t parts_;
  const int64_t stride_;
  const Partition partition_;
};

}  // namespace

engine::KernelOr PrepareGroupNorm(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const engine::TensorDesc x = context.input(0);
  const int64_t channels = x.shape[kChannelAxis];
  const GroupNorm norm{.images = x.shape[kBatchAxis],
                       .channels = channels,
                       .group_size = node.Has("num_groups") ? channels / node.Int("num_groups") : 1,
                       .pixels = x.size() / x.shape[kBatchAxis] / channels,
                       .per_group = node.Has("per_group") && node.Int("per_group") != 0,
                       .epsilon = node.Float("epsilon")};
  const bool channels_last =
      x.strides[kChannelAxis] == 1 && channels >= kFewestChannelsLast && norm.pixels > 1;
  const engine::Shape order =
      channels_last ? engine::ChannelsLastOrder(x.rank()) : engine::RowMajorOrder(x.rank());
  BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, order));
  for (const int input : {1, 2}) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  context.SetOutputOrder(0, order);
  context.AllowInPlace(0);
  if (!channels_last) return PrepareRowMajorNorm(norm, threads);
  auto kernel = std::make_unique<ChannelsLastNorm>(norm, threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
