// Launches TiledAttention. Its thresholds are estimates for a GPU of some 128 multiprocessors.
// Shapes alone settle them, so a row's terms are summed in the same order on any GPU that it suits.

#include <algorithm>
#include <array>
#include <memory>

#include "kernels/cuda/attention/routes.h"
#include "kernels/cuda/bodies/attention.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::PrepareContext;
using engine::Shape;
using engine::TensorDesc;
using portable::CeilDiv;
using Args = AttentionArgs;

// A block for each multiprocessor.
constexpr int64_t kWave = 128;
constexpr int64_t kMostParts = 64;
// The first architecture with the instructions of TensorCoreTiles.
constexpr int kAmpere = 80;

Choice<Args> ChooseBody(DType dtype, int64_t width) {
  Choice<Args> choice;
  const auto offer = [&]<class Tiles>(Tiles /*tiles*/) {
    if (ElementOf(dtype) == kElementOf<typename Tiles::Stored> && width <= Tiles::kWidth &&
        choice.body.type == nullptr) {
      choice.Set(TiledAttention<Tiles>{});
    }
  };
  ForEachAttentionTiles(offer);
  return choice;
}

// `packed` holds if the operand also starts on a multiple of kRunBytes.
HeadVectors VectorsOf(const TensorDesc& desc, int axis) {
  const int64_t run = kRunBytes / DTypeSize(desc.dtype);
  bool packed = desc.strides[axis] == 1 && desc.shape[axis] % run == 0;
  for (int other = 0; other < desc.rank(); ++other) {
    packed &= other == axis || desc.shape[other] == 1 || desc.strides[other] % run == 0;
  }
  return {
      .stride = desc.strides[axis], .length = static_cast<int>(desc.shape[axis]), .packed = packed};
}

// The operand's matrices, one for each of the result's.
TensorDesc ForEachMatrix(const TensorDesc& desc, const TensorDesc& y) {
  Shape shape = y.shape;
  std::copy(desc.shape.end() - 2, desc.shape.end(), shape.end() - 2);
  return desc.BroadcastTo(shape);
}

// All but the division of the work, and the pointers.
Args Describe(const PrepareContext& context) {
  const TensorDesc& y = context.output(0);
  const int row = y.rank() - 2;
  const int column = row + 1;
  const TensorDesc k = ForEachMatrix(context.input(kKeyInput), y);
  Shape scores = y.shape;
  scores[column] = k.shape[column];
  const Masks masks = Masks::Of(context, scores);
  const std::array<TensorDesc, 6> operands = {
      y, ForEachMatrix(context.input(kQueryInput), y), masks.mask, masks.keep,
      k, ForEachMatrix(context.input(kValueInput), y)};

  portable::Loop<6> batch;
  for (int axis = row; axis-- > 0;) {
    portable::Loop<6>::Axis outer{y.shape[axis]};
    for (int i = 0; i < 6; ++i) outer.strides[i] = operands[i].strides[axis];
    batch.AddOuter(outer);
  }
  portable::Loop<6>::Axis heads;
  portable::Loop<6> rest = batch;
  for (int axis = 0; axis < batch.rank; ++axis) {
    const auto& candidate = batch.axes[axis];
    if (candidate.strides[Args::kK] == 0 && candidate.strides[Args::kV] == 0 &&
        candidate.extent > heads.extent) {
      heads = candidate;
      rest = batch.Without(axis);
    }
  }

  Args args{.y = VectorsOf(y, column),
            .q = VectorsOf(operands[Args::kQ], column),
            .k = VectorsOf(k, row),
            .v = VectorsOf(operands[Args::kV], column),
            .element = ElementOf(y.dtype),
            .rules = masks.rules,
            .keys = k.shape[column],
            .k_stride = k.strides[column],
            .v_stride = operands[Args::kV].strides[row],
            .rows = Divisor::Of(y.shape[row] * heads.extent),
            .queries = Divisor::Of(y.shape[row]),
            .batch = Walk<6>::Of(rest)};
  for (int i = 0; i < 4; ++i) {
    args.query_strides[i] = operands[i].strides[row];
    args.head_strides[i] = heads.strides[i];
  }
  return args;
}

bool CublasMayWin(const Args& args, bool is_float32, bool tf32) {
  const int64_t rows = args.rows.value;
  const int64_t tiles = args.batch.size * CeilDiv(args.keys, kTileKeys);
  const bool is_large = tiles * CeilDiv(rows, kWarpRows) > 8 * kWave;
  // cuBLAS reads across vectors as well as along them.
  if ((args.k.stride != 1 && args.k_stride == 1) || (args.v.stride != 1 && args.v_stride == 1)) {
    return is_large;
  }
  // Most of each tile would be padding, or only cuBLAS would have tensor cores.
  return is_large && (args.keys <= kTileKeys / 4 || (is_float32 && (tf32 || rows < kWarpRows / 2)));
}

// Spreads few rows over more blocks, and then cuts long keys into parts.
void DivideWork(PrepareContext& context, Args& args) {
  const auto bands = [&](int64_t warps) { return CeilDiv(args.rows.value, warps * kWarpRows); };
  const int64_t most_warps = std::min<int64_t>(kBlockWarps, bands(1));
  int64_t warps = most_warps;
  while (warps > 1 && args.batch.size * bands(CeilDiv(warps, 2)) <= kWave) {
    warps = CeilDiv(warps, 2);
  }
  args.warps = static_cast<int>(context.Choose(
      {.name = "attention_warps", .preferred = warps, .least = 1, .most = most_warps}));
  args.bands = Divisor::Of(bands(args.warps));

  // Joining the parts takes a launch, which is worth about two tiles.
  const int64_t tiles = CeilDiv(args.keys, kTileKeys);
  const int64_t most_parts = std::min(tiles, kMostParts);
  const int64_t idle = 2 * kWave / (args.batch.size * args.bands.value);
  const int64_t parts =
      context.Choose({.name = "attention_parts",
                      .preferred = tiles < 4 ? 1 : std::clamp<int64_t>(idle, 1, most_parts),
                      .least = 1,
                      .most = most_parts});
  args.part_keys = CeilDiv(tiles, parts) * kTileKeys;
  args.parts = Divisor::Of(CeilDiv(args.keys, args.part_keys));
}

class TiledKernel final : public engine::Kernel {
 public:
  TiledKernel(const Args& args, const Function<Args>& attend, const Function<Args>& join)
      : args_(args), attend_(attend), join_(join) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    Args args = args_;
    const auto bind = [](HeadVectors& vectors, const engine::Region& region) {
      vectors.data = region.data;
      vectors.packed &= AreAligned({region.data}, kRunBytes);
    };
    bind(args.y, launch.outputs[0]);
    bind(args.q, launch.inputs[kQueryInput]);
    bind(args.k, launch.inputs[kKeyInput]);
    bind(args.v, launch.inputs[kValueInput]);
    Masks::Bind(launch, args.rules);
    if (args.parts.value > 1) args.records = reinterpret_cast<float*>(launch.scratch.data);
    const int64_t blocks = args.batch.size * args.bands.value * args.parts.value;
    BRAID_RETURN_IF_ERROR(attend_.Launch(context, blocks * kBlockWarps, args));
    if (args.records == nullptr) return absl::OkStatus();
    return join_.Launch(context, WarpsFor(args.batch.size * args.rows.value * args.y.length), args);
  }

 private:
  Args args_;
  Function<Args> attend_;
  Function<Args> join_;
};

}  // namespace

engine::KernelOr PrepareTiledAttention(CudaDevice& device, PrepareContext& context) {
  const TensorDesc& y = context.output(0);
  const Choice<Args> body =
      ChooseBody(y.dtype, std::max(context.input(kQueryInput).shape.back(), y.shape.back()));
  if (body.body.type == nullptr) return nullptr;
  Function<Args> attend;
  BRAID_RETURN_IF_ERROR(attend.Load(device, body));
  const bool is_float32 = y.dtype == kFloat32;
  if (!is_float32 && attend.architecture() < kAmpere) return nullptr;

  Args args = Describe(context);
  const bool loses = CublasMayWin(args, is_float32, device.options().allow_tf32);
  if (context.Choose({.name = "attention_tiled", .preferred = loses ? 0 : 1}) == 0) return nullptr;
  DivideWork(context, args);
  Function<Args> join;
  if (args.parts.value > 1) {
    Choice<Args> choice;
    choice.Set(JoinAttentionParts{});
    BRAID_RETURN_IF_ERROR(join.Load(device, choice));
    context.SetScratchBytes(args.batch.size * args.rows.value * args.parts.value *
                            (args.y.length + Args::kPartTail) * DTypeSize(kFloat32));
  }
  return std::make_unique<TiledKernel>(args, attend, join);
}

}  // namespace braid::cuda
