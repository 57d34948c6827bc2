#include "kernels/cpu/elementwise/map_kernel.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "kernels/cpu/elementwise/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/portable/dispatch.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;

double ElementNs(std::string_view op, bool vectorized) {
  constexpr std::string_view kCostly[] = {"Sigmoid",  "Tanh",  "Erf",  "Exp",      "Log",  "Gelu",
                                          "GeluTanh", "Fmod",  "Sin",  "Cos",      "Pow",  "Tan",
                                          "Asin",     "Acos",  "Atan", "Sinh",     "Cosh", "Asinh",
                                          "Acosh",    "Atanh", "Elu",  "Softplus", "Mod"};
  const bool costly = std::ranges::count(kCostly, op) > 0;
  return (vectorized ? 0.2 : 1.5) * (costly ? 4 : 1);
}

// Operand 0 is the result.
template <int kInputs>
std::unique_ptr<engine::Kernel> MakeMapKernel(engine::PrepareContext& context, int threads,
                                              const Map& map) {
  std::array<TensorDesc, kInputs + 1> operands;
  for (int i = 0; i < kInputs; ++i) operands[i + 1] = context.input(i);
  const engine::Shape order =
      portable::ElementwiseOrder(context.output(0).shape, std::span(operands).subspan(1));
  context.SetOutputOrder(0, order);
  operands[0] = context.output(0);
  const auto loop = portable::MakeLoop<kInputs + 1>(operands, order);

  std::array<int64_t, kInputs + 1> sizes;
  for (int i = 0; i <= kInputs; ++i) sizes[i] = DTypeSize(operands[i].dtype);
  MapRow pattern;
  if (context.node().Has("alpha")) pattern.alpha = context.node().Float("alpha");
  for (int i = 0; i < kInputs; ++i) {
    pattern.strides[i] = loop.axes[0].strides[i + 1];
    if (operands[i + 1].dtype == operands[0].dtype) context.AllowInPlace(i);
  }
  const Partition partition(loop.size, map.element_ns + kMapRowNs / loop.axes[0].extent, threads,
                            kMapAlignment);

  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      MapRow row = pattern;
      ForEachRow(loop, chunk.begin, chunk.end, [&](const auto& offsets, int64_t count) {
        row.count = count;
        row.output = args.outputs[0].data + offsets.of[0] * sizes[0];
        for (int i = 0; i < kInputs; ++i) {
          row.inputs[i] = args.inputs[i].data + offsets.of[i + 1] * sizes[i + 1];
        }
        if (!map.function(row)) args.faults.Report(engine::Fault::kDivisionByZero);
      });
    });
  });
}

}  // namespace

absl::StatusOr<Map> ChooseMap(std::string_view name, std::span<const DType> operands,
                              DType result) {
  const MapFunction plain = name == "Cast"    ? FindCastRow(operands[0], result)
                            : name == "Pow"   ? FindPowRow(operands[0], operands[1])
                            : name == "Where" ? FindWhereRow(result)
                                              : FindFunctorRow(name, operands[0]);
  if (plain == nullptr) {
    return engine::Unsupported(name, " is not defined on ", DTypeName(operands[0]));
  }
  const bool all_float32 = std::ranges::all_of(operands.subspan(name == "Where" ? 1 : 0),
                                               [](DType dtype) { return dtype == kFloat32; });
  const MapFunction vector = all_float32 ? simd::FindMap(name) : nullptr;
  return Map{vector != nullptr ? vector : plain, ElementNs(name, vector != nullptr)};
}

engine::KernelOr PrepareMap(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const size_t inputs = node.inputs.size();
  if (inputs != 2 && portable::Lists(portable::BinaryFunctors{}, node.op)) {
    return engine::Invalid("a kernel takes two operands");
  }
  std::array<DType, kMaxMapInputs> types;
  for (size_t i = 0; i < inputs; ++i) types[i] = context.input(static_cast<int>(i)).dtype;
  BRAID_ASSIGN_OR_RETURN(const Map map, ChooseMap(portable::FunctorName(node),
                                                  {types.data(), inputs}, context.output(0).dtype));
  if (inputs == 1) return MakeMapKernel<1>(context, threads, map);
  if (inputs == 2) return MakeMapKernel<2>(context, threads, map);
  return MakeMapKernel<kMaxMapInputs>(context, threads, map);
}

}  // namespace braid::cpu
