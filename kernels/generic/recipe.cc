#include "kernels/generic/recipe.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/generic/families.h"
#include "kernels/portable/dispatch.h"
#include "kernels/portable/layout.h"

namespace braid::generic {
namespace {

using Writer = Passes (*)(PrepareContext&);

Writer FindWriter(std::string_view op) {
  static constexpr std::pair<std::string_view, Writer> kWriters[] = {
      {"AppendToCache", AppendToCache},
      {"Bernoulli", RandomElements},
      {"Cast", StorageCast},
      {"Col2Im", Col2Im},
      {"CountGrams", CountGrams},
      {"CumProd", Cumulative},
      {"CumSum", Cumulative},
      {"DeformedColumns", DeformedColumns},
      {"Det", Det},
      {"EmbeddingBag", EmbeddingBag},
      {"FusedRotaryEmbedding", RotaryEmbedding},
      {"GRU", Recurrent},
      {"GatherElements", GatherByIndices},
      {"GatherND", GatherByIndices},
      {"GlobalLpPool", Pool},
      {"GridSample", GridSample},
      {"GroupSlices", GroupSlices},
      {"KeptBoxes", KeptBoxes},
      {"LSTM", Recurrent},
      {"LogCumSumExp", LogCumSumExp},
      {"LpPool", Pool},
      {"MaxPoolIndices", Pool},
      {"MaxRoiPool", RegionsOfInterest},
      {"Multinomial", Multinomial},
      {"Pad", Pad},
      {"RNN", Recurrent},
      {"RandomNormal", RandomElements},
      {"RandomNormalLike", RandomElements},
      {"RandomUniform", RandomElements},
      {"RandomUniformLike", RandomElements},
      {"Resize", Resize},
      {"ReverseSequence", ReverseSequence},
      {"RoiAlign", RegionsOfInterest},
      {"ScatterElements", ScatterElements},
      {"ScatterND", ScatterNd},
      {"TensorScatter", TensorScatter},
      {"TopK", TopK},
      {"TruePositions", TruePositions},
      {"UnravelPositions", UnravelPositions},
  };
  for (const auto& [name, writer] : kWriters) {
    if (name == op) return writer;
  }
  return nullptr;
}

void* DataOf(const engine::Region& region) {
  return region.begin != region.end ? region.data : nullptr;
}

// False for an empty pass, and for a copy onto itself.
bool HasWork(const Pass& pass, const Operands& operands) {
  return pass.loop.size > 0 && !(std::holds_alternative<Duplicate>(pass.body) &&
                                 operands.of[0].data == operands.of[kResult].data);
}

}  // namespace

Loop LoopOver(const Shape& shape, std::initializer_list<Shape> strides, const Shape& order) {
  Loop loop;
  for (size_t position = shape.size(); position-- > 0;) {
    const size_t axis = order.empty() ? position : order[position];
    Loop::Axis outer{shape[axis]};
    int counter = 0;
    for (const Shape& list : strides) {
      outer.strides[counter++] = axis < list.size() ? list[axis] : 0;
    }
    loop.AddOuter(outer);
  }
  return loop;
}

Shape With(Shape list, int64_t axis, int64_t value) {
  if (axis >= std::ssize(list)) list.resize(axis + 1);
  list[axis] = value;
  return list;
}

Shape DenseStrides(const Shape& shape) { return TensorDesc::RowMajor(kUInt8, shape).strides; }

Shape FollowInput(PrepareContext& context) {
  Shape order = portable::ElementwiseOrder(context.input(0).shape, {&context.input(0), 1});
  context.SetOutputOrder(0, order);
  return order;
}

double AsElement(double value, DType dtype) {
  if (dtype == kBool) return value != 0 ? 1 : 0;
  return engine::IsFloat(dtype) ? value : std::trunc(value);
}

bool CastsStorageType(const PrepareContext& context) {
  return engine::IsForStorage(context.input(0).dtype) ||
         engine::IsForStorage(context.output(0).dtype);
}

bool Recipe::Exists(std::string_view op) { return FindWriter(op) != nullptr; }

absl::StatusOr<Recipe> Recipe::Prepare(PrepareContext& context) {
  const engine::Node& node = context.node();
  const Writer write = FindWriter(node.op);
  if (write == nullptr) return engine::Unsupported("no generic kernel for ", node.op);
  Recipe recipe;
  BRAID_ASSIGN_OR_RETURN(recipe.passes_, write(context));
  recipe.types_ = TypesOf(context);
  return recipe;
}

Operands TypesOf(const PrepareContext& context) {
  const engine::Node& node = context.node();
  Operands types;
  for (int i = 0; i < kInputs; ++i) {
    if (node.HasInput(i)) types.of[i].element = portable::ElementOf(context.input(i).dtype);
  }
  for (int i = 0; i < kOutputs; ++i) {
    if (node.HasOutput(i))
      types.of[kResult + i].element = portable::ElementOf(context.output(i).dtype);
  }
  return types;
}

Operands Bind(const Operands& types, const engine::LaunchArgs& args) {
  Operands operands = types;
  for (size_t i = 0; i < std::min<size_t>(args.inputs.size(), kInputs); ++i) {
    operands.of[i].data = DataOf(args.inputs[i]);
  }
  for (size_t i = 0; i < std::min<size_t>(args.outputs.size(), kOutputs); ++i) {
    operands.of[kResult + i].data = DataOf(args.outputs[i]);
  }
  operands.scratch = DataOf(args.scratch);
  return operands;
}

absl::Status Recipe::ForEachPass(
    const engine::LaunchArgs& args,
    absl::FunctionRef<absl::Status(size_t, const Operands&)> run) const {
  Operands operands = Bind(types_, args);
  for (size_t first = 0, end = 0; first < passes_.size(); first = end) {
    const int64_t rounds = passes_[first].rounds;
    while (end < passes_.size() && passes_[end].rounds == rounds) ++end;
    for (operands.round = 0; operands.round < rounds; ++operands.round) {
      for (size_t index = first; index < end; ++index) {
        const Pass& pass = passes_[index];
        if (!HasWork(pass, operands)) continue;
        for (int i : {0, 1}) {
          if (const std::optional<Temporary>& temporary = pass.temporaries[i]) {
            operands.of[kTemporary + i].element = portable::ElementOf(temporary->dtype);
            operands.of[kTemporary + i].data = args.scratch.data + temporary->offset;
          }
        }
        BRAID_RETURN_IF_ERROR(run(index, operands));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace braid::generic
