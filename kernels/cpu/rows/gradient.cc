// The gradient operators. Each group of rows has sums of its own, in float32, which are then added
// up in double. The groups do not depend on the threads, so neither does the result.

#include <algorithm>
#include <array>
#include <span>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/simd/columns.h"
#include "kernels/cpu/simd/gradients.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

class GradientKernel final : public engine::Kernel {
 public:
  // `rows` runs over the result, g and x.
  GradientKernel(simd::GradientFunction function, const portable::Loop<3>& rows, int64_t count,
                 int sums, float epsilon, int threads)
      : function_(function),
        rows_(rows),
        count_(count),
        sums_(sums),
        epsilon_(epsilon),
        group_rows_(sums > 0 ? kGroupRows : 1),
        groups_(portable::CeilDiv(rows.size, group_rows_)),
        sum_size_(portable::RoundUp(count, kLineFloats)),
        partition_(groups_, group_rows_ * (30 + 0.7 * count), threads) {}

  int64_t ScratchBytes() const { return groups_ * sums_ * sum_size_ * int64_t{sizeof(float)}; }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    partition_.Run(context, [&](const Chunk& chunk) {
      simd::GradientRow row{.count = count_, .scale = args.input<float>(2), .epsilon = epsilon_};
      int64_t index = chunk.begin * group_rows_;
      ForEach(rows_, index, std::min(chunk.end * group_rows_, rows_.size), [&](const auto& first) {
        for (int sum = 0; sum < sums_ && index % kGroupRows == 0; ++sum) {
          row.sums[sum] = SumOf(args, index / kGroupRows, sum);
          std::fill_n(row.sums[sum], sum_size_, 0.0F);
        }
        row.result = args.output<float>(0) + first.of[0];
        row.g = args.input<float>(0) + first.of[1];
        row.x = args.input<float>(1) + first.of[2];
        function_(row);
        ++index;
      });
    });
    for (int sum = 0; sum < sums_; ++sum) {
      if (float* const output = args.output<float>(1 + sum)) AddGroups(args, sum, output);
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kGroupRows = 32;

  float* SumOf(const engine::LaunchArgs& args, int64_t group, int sum) const {
    return reinterpret_cast<float*>(args.scratch.data) + (group * sums_ + sum) * sum_size_;
  }

  void AddGroups(const engine::LaunchArgs& args, int sum, float* output) const {
    std::array<double, 512> totals;
    for (int64_t first = 0; first < count_; first += std::ssize(totals)) {
      const int64_t count = std::min(std::ssize(totals), count_ - first);
      std::fill_n(totals.begin(), count, 0.0);
      simd::AcrossColumns().sum({SumOf(args, 0, sum) + first, groups_, sums_ * sum_size_, count},
                                totals.data());
      std::copy_n(totals.begin(), count, output + first);
    }
  }

  const simd::GradientFunction function_;
  const portable::Loop<3> rows_;
  const int64_t count_;
  const int sums_;
  const float epsilon_;
  const int64_t group_rows_;
  const int64_t groups_;
  const int64_t sum_size_;
  const Partition partition_;
};

}  // namespace

engine::KernelOr PrepareGradient(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const bool is_tanh = node.Has("approximate") && node.String("approximate") == "tanh";
  const simd::GradientFunction function = simd::FindGradient(is_tanh ? "GeluTanhGrad" : node.op);
  const int sums = node.HasInput(2) ? 3 : node.HasOutput(1) ? 1 : 0;
  const engine::Shape shape = context.output(0).shape;
  // An activation alone can take any axis for its rows.
  const engine::Shape order =
      sums == 0 && !node.Has("axis")
          ? portable::ElementwiseOrder(shape, std::array{context.input(0), context.input(1)})
          : engine::RowMajorOrder(std::ssize(shape));
  context.SetOutputOrder(0, order);
  const int64_t count = shape[order.back()];
  for (int input : {0, 1}) {
    if (count > 1 && context.input(input).strides[order.back()] != 1) {
      BRAID_RETURN_IF_ERROR(context.RequireInputOrder(input, order));
    }
    context.AllowInPlace(input);
  }
  if (node.HasInput(2)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(2));
  const auto rows = portable::MakeLoop<3>({context.output(0), context.input(0), context.input(1)},
                                          std::span(order).first(order.size() - 1));
  auto kernel = std::make_unique<GradientKernel>(
      function, rows, count, sums, node.HasInput(2) ? node.Float("epsilon") : 0, threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
