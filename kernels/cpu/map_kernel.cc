#include "kernels/cpu/map_kernel.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "kernels/cpu/launch.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;

// Chunks start a whole number of cache lines into the result, whatever its type.
constexpr int64_t kChunkAlignment = 64;
constexpr double kRowNs = 8;

double ElementNs(std::string_view op, bool vectorized) {
  constexpr std::string_view kCostly[] = {"Sigmoid", "Tanh",     "Erf",  "Exp",   "Log",   "Gelu",
                                          "Sin",     "Cos",      "Pow",  "Tan",   "Asin",  "Acos",
                                          "Atan",    "Sinh",     "Cosh", "Asinh", "Acosh", "Atanh",
                                          "Elu",     "Softplus", "Mod"};
  const bool costly = std::ranges::count(kCostly, op) > 0;
  return (vectorized ? 0.2 : 1.5) * (costly ? 4 : 1);
}

// Operand 0 is the result.
template <int kInputs>
std::unique_ptr<engine::Kernel> MakeMapKernel(engine::PrepareContext& context, int threads,
                                              MapFunction function, double element_ns) {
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
  const Partition partition(loop.size, element_ns + kRowNs / loop.axes[0].extent, threads,
                            kChunkAlignment);

  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      MapRow row = pattern;
      ForEachRow(loop, chunk.begin, chunk.end, [&](const auto& offsets, int64_t count) {
        row.count = count;
        row.output = args.outputs[0].data + offsets.of[0] * sizes[0];
        for (int i = 0; i < kInputs; ++i) {
          row.inputs[i] = args.inputs[i].data + offsets.of[i + 1] * sizes[i + 1];
        }
        if (!function(row)) args.faults.Report(engine::Fault::kDivisionByZero);
      });
    });
  });
}

}  // namespace

engine::KernelOr PrepareMap(engine::PrepareContext& context, int threads, MapFunction plain) {
  const engine::Node& node = context.node();
  const int inputs = static_cast<int>(node.inputs.size());
  if (plain == nullptr) {
    return engine::Unsupported(node.op, " is not defined on ", DTypeName(context.input(0).dtype));
  }
  bool all_float32 = true;
  for (int i = node.op == "Where" ? 1 : 0; i < inputs; ++i) {
    all_float32 &= context.input(i).dtype == kFloat32;
  }
  const MapFunction vector = all_float32 ? simd::FindMap(portable::FunctorName(node)) : nullptr;
  const MapFunction function = vector != nullptr ? vector : plain;
  const double element_ns = ElementNs(node.op, vector != nullptr);
  if (inputs == 1) return MakeMapKernel<1>(context, threads, function, element_ns);
  if (inputs == 2) return MakeMapKernel<2>(context, threads, function, element_ns);
  return MakeMapKernel<kMaxMapInputs>(context, threads, function, element_ns);
}

}  // namespace braid::cpu
