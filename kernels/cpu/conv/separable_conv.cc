// A depthwise convolution and its 1x1 neighbours, a line of the result at a time. Each thread
// expands rows into a ring that is as tall as the window, so the wide images between the stages
// never leave its cache.

#include "engine/ops/separable_conv.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/matmul/panels.h"

namespace braid::cpu {
namespace {

using engine::SeparableOperand;
using engine::SeparableStage;
using portable::CeilDiv;
using portable::RoundUp;

// Each line reads all the weights again. Larger ones belong to late layers, whose images are small
// enough for the cache, and whose lines are too short for a GEMM.
constexpr int64_t kMostPointwiseWeights = 32 << 10;
// Threads that share an image both expand the rows that their windows share.
constexpr int64_t kLongestReach = 9;
constexpr int64_t kMostRingFloats = 64 << 10;

int64_t Reach(const WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

// One stage's 1x1 convolution. Without filters there is none.
struct PointwiseStage {
  // `pixels` has the rows, a, c and the addend.
  void Run(const engine::LaunchArgs& args, const simd::Strip& pixels) const {
    simd::Strip strip = pixels;
    strip.depth = channels;
    strip.a_column_stride = 1;
    strip.bounds = activation.bounds();
    const auto* const bias = args.input<float>(weights + 1);
    for (int64_t first = 0; first < filters; first += tiles->panel_width) {
      strip.columns = std::min(tiles->panel_width, filters - first);
      strip.b = args.input<float>(weights) + first * channels;
      strip.b_row_stride = RoundUp(strip.columns, tiles->lanes);
      strip.c = pixels.c + first;
      if (bias != nullptr) strip.bias = bias + first;
      if (pixels.addend != nullptr) strip.addend = pixels.addend + first;
      tiles->multiply(strip);
    }
    activation.Finish(args, {pixels.c, pixels.rows, pixels.c_row_stride, 0, filters});
  }

  double PixelNs() const {
    return static_cast<double>(filters) *
           (static_cast<double>(channels) / kMultiplyAddsPerNs + activation.element_ns());
  }

  int weights = 0;  // The input.
  int64_t channels = 0;
  int64_t filters = 0;
  Activation activation = {};
  const simd::TileFunctions* tiles = &simd::Tiles();
};

// A task is one row of a piece of an image's columns. Rows are innermost.
class SeparableConv final : public engine::Kernel {
 public:
  SeparableConv(const engine::PrepareContext& context, PointwiseStage expansion, Convolution conv,
                PointwiseStage projection, int threads)
      : expansion_(std::move(expansion)),
        projection_(std::move(projection)),
        activation_(std::move(conv.activation)),
        channels_(conv.groups),
        x_(ImageStrides::Of(context.input(0))),
        y_(ImageStrides::Of(context.output(0))),
        piece_(PieceWidth(conv, threads)),
        pieces_(CeilDiv(conv.window[1].output, piece_)),
        ring_rows_(expands() ? Reach(conv.window[0]) : 0),
        ring_stride_(RoundUp(std::min(conv.window[1].input, (piece_ - 1) * conv.window[1].stride +
                                                                Reach(conv.window[1])) *
                                 channels_,
                             kLineFloats)),
        slot_size_(ring_rows_ * ring_stride_ +
                   (projects() ? RoundUp(piece_ * channels_, kLineFloats) : 0)),
        lines_(conv, expands() ? ring_stride_ : x_.row, expands() ? channels_ : x_.column,
               activation_.bounds(), ring_rows_),
        partition_(conv.images * pieces_ * lines_.down().output, TaskNs(), threads) {}

  int64_t ScratchBytes() const { return partition_.ScratchBytes<float>(slot_size_); }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      const int64_t height = lines_.down().output;
      for (int64_t task = chunk.begin; task < chunk.end;) {
        const int64_t row = task % height;
        const int64_t end = std::min(height, row + chunk.end - task);
        RunRows(args, task / height / pieces_, task / height % pieces_ * piece_, row, end,
                Partition::Scratch<float>(args, chunk.slot, slot_size_));
        task += end - row;
      }
    });
    return absl::OkStatus();
  }

  int64_t held_bytes() const override {
    return sizeof(*this) + expansion_.activation.heap_bytes() + activation_.heap_bytes() +
           projection_.activation.heap_bytes();
  }

 private:
  struct ImageStrides {
    static ImageStrides Of(const engine::TensorDesc& desc) {
      return {desc.strides[kBatchAxis], desc.strides[kFirstSpatialAxis], desc.strides.back()};
    }

    int64_t image;
    int64_t row;
    int64_t column;
  };

  bool expands() const { return expansion_.filters > 0; }
  bool projects() const { return projection_.filters > 0; }

  int64_t PieceWidth(const Convolution& conv, int threads) const {
    const WindowAxis& down = conv.window[0];
    const WindowAxis& across = conv.window[1];
    const int64_t floats = (Reach(down) * across.stride + 1) * channels_;
    const int64_t for_cache =
        CeilDiv(across.output, std::max<int64_t>(kMostRingFloats / floats, 1));
    const int64_t for_threads = CeilDiv(4 * int64_t{threads}, conv.images * down.output);
    return RoundUp(CeilDiv(across.output, std::max(for_cache, for_threads)),
                   simd::kDepthwisePixels);
  }

  double TaskNs() const {
    const auto expanded = static_cast<double>(lines_.down().stride * lines_.across().stride);
    return static_cast<double>(std::min(piece_, lines_.across().output)) *
           (expanded * expansion_.PixelNs() + lines_.PixelNs() +
            static_cast<double>(channels_) * activation_.element_ns() + projection_.PixelNs());
  }

  void RunRows(const engine::LaunchArgs& args, int64_t image, int64_t column, int64_t begin,
               int64_t end, float* ring) const {
    const WindowAxis& down = lines_.down();
    const WindowAxis& across = lines_.across();
    const int64_t pixels = std::min(piece_, across.output - column);
    const float* const x = args.input<float>(SeparableOperand::kX) + image * x_.image;
    DepthwiseLines::Operands operands{x, args.input<float>(SeparableOperand::kDepthwise),
                                      args.input<float>(SeparableOperand::kDepthwiseBias)};
    if (expands()) {
      const auto inside = [&](int64_t at) { return std::clamp<int64_t>(at, 0, across.input); };
      operands.x = ring;
      operands.first_column = inside(across.Start(column));
      operands.end_column = inside(across.Start(column + pixels - 1) + Reach(across));
    }
    float* const line = ring + ring_rows_ * ring_stride_;
    int64_t next = 0;  // The first row that is not in the ring.
    for (int64_t row = begin; row < end; ++row) {
      const int64_t bottom = expands() ? std::min(down.Start(row) + ring_rows_, down.input) : 0;
      for (next = std::max(next, down.Start(row)); next < bottom; ++next) {
        expansion_.Run(args, {.rows = operands.end_column - operands.first_column,
                              .a = x + next * x_.row + operands.first_column * x_.column,
                              .a_row_stride = x_.column,
                              .c = ring + next % ring_rows_ * ring_stride_,
                              .c_row_stride = channels_});
      }
      const int64_t offset = image * y_.image + row * y_.row + column * y_.column;
      float* const y = args.output<float>(0) + offset;
      const auto* residual = args.input<float>(SeparableOperand::kResidual);
      if (residual != nullptr) residual += offset;
      float* const filtered = projects() ? line : y;
      const int64_t stride = projects() ? channels_ : y_.column;
      lines_.Run(operands, row, column, pixels, filtered, stride, projects() ? nullptr : residual);
      activation_.Finish(args, {filtered, pixels, stride, 0, channels_});
      if (!projects()) continue;
      projection_.Run(args, {.rows = pixels,
                             .a = line,
                             .a_row_stride = channels_,
                             .c = y,
                             .c_row_stride = y_.column,
                             .addend = residual});
    }
  }

  const PointwiseStage expansion_;
  const PointwiseStage projection_;
  const Activation activation_;
  const int64_t channels_;  // Between the stages.
  const ImageStrides x_;
  const ImageStrides y_;
  const int64_t piece_;
  const int64_t pieces_;
  const int64_t ring_rows_;
  const int64_t ring_stride_;
  const int64_t slot_size_;  // The ring, and then the line that is projected.
  const DepthwiseLines lines_;
  const Partition partition_;
};

using StageActivations = std::array<Activation, SeparableStage::kCount>;

absl::StatusOr<StageActivations> PrepareStageActivations(const engine::PrepareContext& context) {
  const engine::Node& node = context.node();
  StageActivations activations;
  if (!node.Has("ops")) return activations;
  BRAID_ASSIGN_OR_RETURN(const std::vector<engine::ChainStep> all,
                         engine::DecodeChain(node, engine::kMaxChainInputs));
  std::span steps(all);
  int input = SeparableOperand::kCount;
  for (size_t stage = 0; stage < activations.size(); ++stage) {
    const int64_t own = node.Ints("stage_steps")[stage];
    const auto inputs = static_cast<int>(node.Ints("stage_inputs")[stage]);
    BRAID_ASSIGN_OR_RETURN(activations[stage],
                           Activation::Prepare(context, steps.first(own), input, inputs));
    steps = steps.subspan(own);
    input += inputs;
  }
  return activations;
}

absl::StatusOr<PointwiseStage> PreparePointwiseStage(engine::PrepareContext& context, int weights,
                                                     Activation activation) {
  if (!context.node().HasInput(weights)) return PointwiseStage();
  const engine::Shape& shape = context.input(weights).shape;
  PointwiseStage stage{weights, shape[kChannelAxis], shape[0], std::move(activation)};
  BRAID_RETURN_IF_ERROR(PackPanels(context, *stage.tiles,
                                   {.rows = stage.channels, .columns = stage.filters, .taps = 1},
                                   weights));
  return stage;
}

}  // namespace

bool SupportsSeparableConv(const engine::Graph& graph, const engine::Node& node) {
  for (const int input : {SeparableOperand::kExpansion, SeparableOperand::kProjection}) {
    if (node.HasInput(input) &&
        graph.facts(node.inputs[input]).constant.size() > kMostPointwiseWeights) {
      return false;
    }
  }
  for (const int axis : {0, 1}) {
    const WindowAxis window{.kernel = node.Ints("kernel_shape")[axis],
                            .stride = node.Ints("strides")[axis],
                            .dilation = node.Ints("dilations")[axis]};
    if (Reach(window) > kLongestReach || window.stride > Reach(window)) return false;
  }
  return graph.facts(node.inputs[0]).dtype == kFloat32;
}

engine::KernelOr PrepareSeparableConv(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  BRAID_RETURN_IF_ERROR(SettleLayouts(context));
  if (node.HasInput(SeparableOperand::kResidual)) {
    BRAID_RETURN_IF_ERROR(
        context.RequireInputOrder(SeparableOperand::kResidual, engine::ChannelsLastOrder(4)));
    context.AllowInPlace(SeparableOperand::kResidual);
  }
  for (const int weights : SeparableStage::kWeights) {
    if (node.HasInput(weights + 1)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(weights + 1));
  }
  BRAID_ASSIGN_OR_RETURN(StageActivations activations, PrepareStageActivations(context));
  BRAID_ASSIGN_OR_RETURN(PointwiseStage expansion,
                         PreparePointwiseStage(context, SeparableOperand::kExpansion,
                                               std::move(activations[SeparableStage::kExpansion])));
  BRAID_ASSIGN_OR_RETURN(
      PointwiseStage projection,
      PreparePointwiseStage(context, SeparableOperand::kProjection,
                            std::move(activations[SeparableStage::kProjection])));
  BRAID_RETURN_IF_ERROR(DepthwiseLines::Pack(context, SeparableOperand::kDepthwise));
  Convolution depthwise{.window = ReadWindow(context),
                        .images = context.input(0).shape[kBatchAxis],
                        .groups = context.input(SeparableOperand::kDepthwise).shape[0],
                        .activation = std::move(activations[SeparableStage::kDepthwise])};
  auto kernel = std::make_unique<SeparableConv>(context, std::move(expansion), std::move(depthwise),
                                                std::move(projection), threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
