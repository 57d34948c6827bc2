// ScatterND that adds whole rows of float32, as the gradient of an embedding does. Each thread
// takes some columns of every row, so the updates that meet are added in their order.

#include <algorithm>
#include <span>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/map.h"

namespace braid::cpu {

engine::KernelOr PrepareScatterNd(engine::PrepareContext& context, int threads) {
  const engine::Shape shape = context.output(0).shape;
  const int64_t width = engine::ElementCount(std::span(shape).subspan(shape.empty() ? 0 : 1));
  if (context.node().String("reduction") != "add" || context.input(0).dtype != kFloat32 ||
      context.input(1).dtype != kInt64 || context.input(1).shape.back() != 1 ||
      width < kLineFloats) {
    return PrepareGeneric(context, threads);
  }
  for (int input : {0, 1, 2}) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  context.AllowInPlace(0);
  const int64_t rows = shape[0];
  const int64_t updates = context.input(1).size();
  const MapFunction add = simd::FindMap("Add");
  const Partition partition(width, 0.3 * static_cast<double>(rows + updates), threads,
                            4 * kLineFloats);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      const float* const table = args.input<float>(0) + chunk.begin;
      float* const result = args.output<float>(0) + chunk.begin;
      MapRow sum{.count = chunk.end - chunk.begin, .strides = {1, 1}};
      for (int64_t row = 0; row < rows && table != result; ++row) {
        std::copy_n(table + row * width, sum.count, result + row * width);
      }
      for (int64_t i = 0; i < updates; ++i) {
        const int64_t row = args.input<int64_t>(1)[i];
        if (row < -rows || row >= rows) {
          args.faults.Report(engine::Fault::kIndexOutOfRange);
          continue;
        }
        sum.output = reinterpret_cast<std::byte*>(result + (row < 0 ? row + rows : row) * width);
        sum.inputs[0] = sum.output;
        sum.inputs[1] =
            reinterpret_cast<const std::byte*>(args.input<float>(2) + i * width + chunk.begin);
        add(sum);
      }
    });
  });
}

}  // namespace braid::cpu
