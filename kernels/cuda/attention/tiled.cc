// Launches TiledAttention. Its thresholds are estimates for a GPU of some 128 multiprocessors.
// Shapes alone settle them, so a row's terms are summed in the same order on any GPU that it suits.

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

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
// Looking for keys that the masks hide takes two launches, which pay from about this many queries.
constexpr int64_t kFewestSurveyedQueries = 256;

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

// The scores' rows, but for those that repeat another's masks. Its last extent is 1.
TensorDesc DistinctRows(const Masks& masks) {
  Shape shape = masks.mask.shape;
  shape.back() = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (masks.mask.strides[axis] == 0 && masks.keep.strides[axis] == 0) shape[axis] = 1;
  }
  return TensorDesc::RowMajor(kUInt8, shape);
}

// All but the division of the work, and the pointers.
Args Describe(const PrepareContext& context, const Masks& masks) {
  using Loop = portable::Loop<Args::kOperands>;
  const TensorDesc& y = context.output(0);
  const int row = y.rank() - 2;
  const int column = row + 1;
  const TensorDesc k = ForEachMatrix(context.input(kKeyInput), y);
  const std::array<TensorDesc, Args::kOperands> operands = {
      y,
      ForEachMatrix(context.input(kQueryInput), y),
      masks.mask,
      masks.keep,
      DistinctRows(masks).BroadcastTo(masks.mask.shape),
      k,
      ForEachMatrix(context.input(kValueInput), y),
      masks.offsets,
      masks.lengths};

  Loop batch;
  for (int axis = row; axis-- > 0;) {
    Loop::Axis outer{y.shape[axis]};
    for (int i = 0; i < Args::kOperands; ++i) outer.strides[i] = operands[i].strides[axis];
    batch.AddOuter(outer);
  }
  Loop::Axis heads;
  Loop rest = batch;
  for (int axis = 0; axis < batch.rank; ++axis) {
    const auto& candidate = batch.axes[axis];
    if (std::all_of(candidate.strides + Args::kK, candidate.strides + Args::kOperands,
                    [](int64_t stride) { return stride == 0; }) &&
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
            .batch = Walk<Args::kOperands>::Of(rest)};
  for (int i = 0; i < Args::kK; ++i) {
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

bool MayHideTiles(const Args& args) {
  const ScoreRules& rules = args.rules;
  return !rules.limits.any && (rules.mask_stride != 0 || rules.keep_stride != 0) &&
         args.keys > kTileKeys;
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

// The launches before the tiled kernel that let it skip the keys that masks hide.
class Survey {
 public:
  // Its findings lie in the scratch from `offset`.
  absl::Status Prepare(CudaDevice& device, PrepareContext& context, const Masks& masks,
                       int64_t offset) {
    const TensorDesc rows = DistinctRows(masks);
    TensorDesc mask = masks.mask;
    TensorDesc keep = masks.keep;
    mask.shape = keep.shape = rows.shape;
    masks_args_ = {.rules = masks.rules,
                   .rows = Walk<3>::Of(portable::MakeLoop<3>({rows, mask, keep}))};
    for (int input : {kQueryInput, kKeyInput, kValueInput}) {
      TensorDesc x = context.input(input);
      for (int axis = 0; axis < x.rank(); ++axis) {
        if (x.strides[axis] == 0) x.shape[axis] = 1;
      }
      magnitude_args_.elements[input] = Walk<1>::Of(portable::MakeLoop<1>({x}));
      magnitude_args_.operands[input].element = ElementOf(x.dtype);
    }
    magnitudes_at_ = portable::RoundUp(offset, engine::kScratchAlignment);
    unmasked_at_ = magnitudes_at_ + 3 * kMagnitudeParts * DTypeSize(kFloat32);
    context.SetScratchBytes(unmasked_at_ + rows.size() * int64_t{sizeof(UnmaskedKeys)});
    Choice<MaskSurveyArgs> survey;
    survey.Set(SurveyMasks{});
    BRAID_RETURN_IF_ERROR(survey_masks_.Load(device, survey));
    Choice<MagnitudeArgs> measure;
    measure.Set(MeasureMagnitudes{});
    return measure_.Load(device, measure);
  }

  // `args` has its operands, and is given the findings.
  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch,
                      Args& args) const {
    MaskSurveyArgs masks = masks_args_;
    masks.rules = args.rules;
    args.unmasked = masks.unmasked =
        reinterpret_cast<UnmaskedKeys*>(launch.scratch.data + unmasked_at_);
    BRAID_RETURN_IF_ERROR(survey_masks_.Launch(context, masks.rows.size, masks));
    MagnitudeArgs magnitudes = magnitude_args_;
    for (int input : {kQueryInput, kKeyInput, kValueInput}) {
      magnitudes.operands[input].data = launch.inputs[input].data;
    }
    args.magnitudes = magnitudes.parts =
        reinterpret_cast<float*>(launch.scratch.data + magnitudes_at_);
    return measure_.Launch(context, int64_t{3} * kMagnitudeParts * kBlockWarps, magnitudes);
  }

 private:
  Function<MaskSurveyArgs> survey_masks_;
  MaskSurveyArgs masks_args_;
  Function<MagnitudeArgs> measure_;
  MagnitudeArgs magnitude_args_;
  int64_t magnitudes_at_ = 0;
  int64_t unmasked_at_ = 0;
};

class TiledKernel final : public engine::Kernel {
 public:
  TiledKernel(const Args& args, const Function<Args>& attend, const Function<Args>& join,
              std::unique_ptr<Survey> survey)
      : args_(args), attend_(attend), join_(join), survey_(std::move(survey)) {}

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
    if (survey_ != nullptr) BRAID_RETURN_IF_ERROR(survey_->Launch(context, launch, args));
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
  std::unique_ptr<Survey> survey_;  // May be null.
};

}  // namespace

engine::KernelOr PrepareTiledAttention(CudaDevice& device, PrepareContext& context) {
  const TensorDesc& y = context.output(0);
  const int64_t depth = context.input(kQueryInput).shape.back();
  Shape scores = y.shape;
  scores.back() = context.input(kKeyInput).shape.back();
  const Choice<Args> body = ChooseBody(y.dtype, std::max(depth, y.shape.back()));
  if (body.body.type == nullptr || depth == 0 || scores.back() > INT32_MAX - kTileKeys)
    return nullptr;
  Function<Args> attend;
  BRAID_RETURN_IF_ERROR(attend.Load(device, body));
  const bool is_float32 = y.dtype == kFloat32;
  if (!is_float32 && attend.architecture() < kAmpere) return nullptr;

  const Masks masks = Masks::Of(context, scores);
  Args args = Describe(context, masks);
  const bool loses = CublasMayWin(args, is_float32, device.options().allow_tf32);
  if (context.Choose({.name = "attention_tiled", .preferred = loses ? 0 : 1}) == 0) return nullptr;
  DivideWork(context, args);
  Function<Args> join;
  int64_t record_bytes = 0;
  if (args.parts.value > 1) {
    Choice<Args> choice;
    choice.Set(JoinAttentionParts{});
    BRAID_RETURN_IF_ERROR(join.Load(device, choice));
    record_bytes = args.batch.size * args.rows.value * args.parts.value *
                   (args.y.length + Args::kPartTail) * DTypeSize(kFloat32);
    context.SetScratchBytes(record_bytes);
  }
  std::unique_ptr<Survey> survey;
  if (MayHideTiles(args) &&
      context.Choose({.name = "attention_survey",
                      .preferred = args.queries.value >= kFewestSurveyedQueries ? 1 : 0}) != 0) {
    survey = std::make_unique<Survey>();
    BRAID_RETURN_IF_ERROR(survey->Prepare(device, context, masks, record_bytes));
  }
  return std::make_unique<TiledKernel>(args, attend, join, std::move(survey));
}

}  // namespace braid::cuda
