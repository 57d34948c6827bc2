// Col2Im, MaxUnpool and AffineGrid in float32, which fill row-major planes.

#include <algorithm>
#include <array>
#include <atomic>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/images/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/window.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

// The places of a window at which one tap lies inside the image.
struct PlacesInside {
  PlacesInside(const WindowAxis& axis, int64_t tap) {
    const int64_t start = tap * axis.dilation - axis.pad_before;
    first = start < 0 ? portable::CeilDiv(-start, axis.stride) : 0;
    const int64_t end = portable::CeilDiv(std::max<int64_t>(axis.input - start, 0), axis.stride);
    count = std::max<int64_t>(std::min(end, axis.output) - first, 0);
    pixel = start + first * axis.stride;
  }

  int64_t first;
  int64_t count;
  int64_t pixel;  // At the first of them.
};

void AddRow(const float* __restrict from, int64_t count, float* __restrict to, int64_t stride) {
  constexpr int64_t kBlock = 8;
  int64_t i = 0;
  for (; stride == 1 && i + kBlock <= count; i += kBlock) {
    for (int64_t j = 0; j < kBlock; ++j) to[i + j] += from[i + j];
  }
  for (; i < count; ++i) to[i * stride] += from[i];
}

// Adds one channel's columns to a band of rows, which `axes` describes as if it were the image.
void FoldBand(const std::array<WindowAxis, 3>& axes, const float* x, int64_t layer_stride,
              float* y) {
  const auto& [deep, down, across] = axes;
  const int64_t places = deep.output * down.output * across.output;
  for (int64_t layer = 0; layer < deep.input; ++layer) {
    std::fill_n(y + layer * layer_stride, down.input * across.input, 0.0F);
  }
  for (int64_t i = 0; i < deep.kernel; ++i) {
    const PlacesInside layers(deep, i);
    for (int64_t j = 0; j < down.kernel; ++j) {
      const PlacesInside rows(down, j);
      for (int64_t k = 0; k < across.kernel; ++k, x += places) {
        const PlacesInside columns(across, k);
        for (int64_t layer = 0; layer < layers.count && columns.count > 0; ++layer) {
          for (int64_t row = 0; row < rows.count; ++row) {
            AddRow(x + ((layers.first + layer) * down.output + rows.first + row) * across.output +
                       columns.first,
                   columns.count,
                   y + (layers.pixel + layer * deep.stride) * layer_stride +
                       (rows.pixel + row * down.stride) * across.input + columns.pixel,
                   across.stride);
          }
        }
      }
    }
  }
}

// Writes the values whose indices are from `begin` up to `end`, and says whether all were.
bool ScatterWithin(const float* x, const int64_t* indices, int64_t count, int64_t begin,
                   int64_t end, float* y) {
  std::fill(y + begin, y + end, 0.0F);
  bool all_within = true;
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] >= begin && indices[i] < end) {
      y[indices[i]] = x[i];
    } else {
      all_within = false;
    }
  }
  return all_within;
}

// From -1 to 1 along an axis.
struct GridLine {
  GridLine(int64_t count, bool align_corners)
      : extent(count),
        step(2 / static_cast<double>(align_corners ? std::max<int64_t>(count - 1, 1) : count)),
        start(align_corners ? -1 : step / 2 - 1) {}
  float operator[](int64_t i) const { return static_cast<float>(start + i * step); }

  int64_t extent;
  double step;
  double start;
};

template <int kRank>
void FillGridRow(const float* theta, const float* __restrict columns, int64_t count, float row,
                 float layer, float* __restrict y) {
  float slopes[kRank];
  float offsets[kRank];
  for (int i = 0; i < kRank; ++i, theta += kRank + 1) {
    slopes[i] = theta[0];
    offsets[i] = theta[kRank] + theta[1] * row + (kRank == 3 ? theta[2] * layer : 0);
  }
  constexpr int64_t kBlock = 4;
  const auto fill = [&](int64_t column) {
#pragma GCC unroll 3
    for (int i = 0; i < kRank; ++i)
      y[column * kRank + i] = slopes[i] * columns[column] + offsets[i];
  };
  int64_t column = 0;
  for (; column + kBlock <= count; column += kBlock) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kBlock; ++i) fill(column + i);
  }
  for (; column < count; ++column) fill(column);
}

}  // namespace

engine::KernelOr PrepareCol2Im(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc y = context.output(0);
  const int rank = y.rank() - kFirstSpatialAxis;
  if (y.dtype != kFloat32 || rank > 3 || context.input(0).size() == 0) {
    return PrepareGeneric(context, threads);
  }
  for (int index : {1, 2}) context.IgnoreInput(index);
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  std::array<WindowAxis, 3> axes;
  for (int i = 0; i < rank; ++i) {
    axes[3 - rank + i] = portable::ReadWindowAxis(context.node(), i, y.shape[kFirstSpatialAxis + i],
                                                  context.node().Ints("places")[i]);
  }
  // A band stays in the first-level cache through all the taps.
  constexpr int64_t kBandFloats = 4096;
  const int64_t height = axes[1].input;
  const int64_t layer_size = height * axes[2].input;
  const int64_t area = axes[0].input * layer_size;
  const int64_t band_rows = std::min(height, std::max(kBandFloats * height / area, axes[1].stride));
  const int64_t bands = portable::CeilDiv(height, band_rows);
  const int64_t planes = y.size() / area;
  const int64_t plane_inputs = context.input(0).size() / planes;
  const Partition partition(planes * bands, 50 + 0.3 * (plane_inputs + area) / bands, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const int64_t row = task % bands * band_rows;
        std::array<WindowAxis, 3> band = axes;
        band[1].pad_before += row;
        band[1].input = std::min(band_rows, height - row);
        FoldBand(band, args.input<float>(0) + task / bands * plane_inputs, layer_size,
                 args.output<float>(0) + task / bands * area + row * axes[2].input);
      }
    });
  });
}

bool SupportsMaxUnpool(const engine::Graph& graph, const engine::Node& node) {
  return graph.facts(node.inputs[0]).dtype == kFloat32 &&
         graph.facts(node.inputs[1]).dtype != kInt32;
}

// MaxPool's indices stay in their own plane, so threads take planes. If one strays, a single thread
// starts again, so that the last of equal indices wins.
engine::KernelOr PrepareMaxUnpool(engine::PrepareContext& context, int threads) {
  for (int index : {0, 1}) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(index));
  if (context.node().HasInput(2)) context.IgnoreInput(2);
  const engine::TensorDesc& y = context.output(0);
  const int64_t planes = y.shape[kBatchAxis] * y.shape[kChannelAxis];
  const int64_t count = context.input(0).size() / planes;
  const int64_t area = y.size() / planes;
  const Partition partition(planes, 10 + count + 0.1 * area, threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    const auto scatter = [&](int64_t plane, int64_t end) {
      return ScatterWithin(args.input<float>(0) + plane * count,
                           args.input<int64_t>(1) + plane * count, (end - plane) * count,
                           plane * area, end * area, args.output<float>(0));
    };
    std::atomic<bool> strays = false;
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t plane = chunk.begin; plane < chunk.end; ++plane) {
        if (!scatter(plane, plane + 1)) return strays.store(true, std::memory_order_relaxed);
      }
    });
    if (strays && !scatter(0, planes)) args.faults.Report(engine::Fault::kIndexOutOfRange);
  });
}

engine::KernelOr PrepareAffineGrid(engine::PrepareContext& context, int threads) {
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  context.IgnoreInput(1);
  const engine::TensorDesc& y = context.output(0);
  const int64_t rank = y.shape.back();
  const bool align_corners = context.node().Int("align_corners") != 0;
  const GridLine across(y.shape[rank], align_corners);
  const GridLine down(y.shape[rank - 1], align_corners);
  const GridLine deep(rank == 3 ? y.shape[1] : 1, align_corners);
  const auto fill = rank == 3 ? FillGridRow<3> : FillGridRow<2>;
  const int64_t row_size = across.extent * rank;
  const Partition partition(y.size() / row_size, 15 + 0.2 * row_size, threads);
  context.SetScratchBytes(partition.ScratchBytes<float>(across.extent));
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      float* const columns = Partition::Scratch<float>(args, chunk.slot, across.extent);
      for (int64_t i = 0; i < across.extent; ++i) columns[i] = across[i];
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        const int64_t layer = row / down.extent;
        fill(args.input<float>(0) + layer / deep.extent * rank * (rank + 1), columns, across.extent,
             down[row % down.extent], deep[layer % deep.extent],
             args.output<float>(0) + row * row_size);
      }
    });
  });
}

}  // namespace braid::cpu
