#include "kernels/cuda/bodies/gather.h"

#include <algorithm>

#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::TensorDesc;

class GatherKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, const engine::PrepareContext& context) {
    const TensorDesc& table = context.input(0);
    const TensorDesc& indices = context.input(1);
    const TensorDesc& y = context.output(0);
    const int64_t axis = context.node().Int("axis");

    // Both inputs, seen under the result's shape.
    TensorDesc wide_table{table.dtype, y.shape, table.strides};
    wide_table.strides.insert(wide_table.strides.erase(wide_table.strides.begin() + axis),
                              indices.rank(), 0);
    TensorDesc wide_indices{indices.dtype, y.shape, engine::Shape(y.rank(), 0)};
    std::ranges::copy(indices.strides, wide_indices.strides.begin() + axis);

    args_.y.element = args_.table.element = BitsOf(table.dtype);
    args_.indices.element = ElementOf(indices.dtype);
    args_.choices = table.shape[axis];
    args_.choice_stride = table.strides[axis];
    args_.walk = Walk<2>::Of(
        portable::MakeLoop<2>({wide_table, wide_indices}, engine::RowMajorOrder(y.rank())));
    Choice<GatherArgs> choice;
    choice.Set(GatherElements{});
    return function_.Load(device, choice);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    GatherArgs args = args_;
    args.y.data = launch.outputs[0].data;
    args.table.data = launch.inputs[0].data;
    args.indices.data = launch.inputs[1].data;
    args.out_of_range = {launch.faults.gpu_word,
                         launch.faults.Code(engine::Fault::kIndexOutOfRange)};
    return function_.Launch(context, WarpsFor(args.walk.size), args);
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  Function<GatherArgs> function_;
  GatherArgs args_;
};

}  // namespace

engine::KernelOr PrepareGather(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<GatherKernel>(device, context);
}

}  // namespace braid::cuda
