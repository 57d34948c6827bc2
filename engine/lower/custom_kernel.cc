#include "engine/lower/custom_kernel.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/core/float_mode.h"
#include "engine/graph/value_info.h"
#include "engine/ops/custom.h"

namespace braid::engine {
namespace {

class CustomKernel final : public Kernel {
 public:
  explicit CustomKernel(PreparedKernel kernel) : kernel_(std::move(kernel)) {}

  absl::Status Launch(Context& context, const LaunchArgs& args) const override {
    absl::InlinedVector<const void*, 32> inputs;
    absl::InlinedVector<void*, 32> outputs;
    for (const Region& input : args.inputs) inputs.push_back(input.data);
    for (const Region& output : args.outputs) outputs.push_back(output.data);
    // A mode that the user's kernel sets must not reach the steps after it.
    const DefaultFloatMode mode;
    return CallUser(kernel_.launch,
                    KernelCall{inputs, outputs, args.scratch.data, context.native_stream()});
  }

 private:
  const PreparedKernel kernel_;
};

}  // namespace

KernelOr PrepareOn(Device& device, PrepareContext& context) {
  const Node& node = context.node();
  if (node.custom == nullptr) return device.Prepare(context);
  const Operator& op = node.custom->definition;
  const Operator::Prepare& prepare = device.place().kind == DeviceKind::kCpu ? op.cpu : op.cuda;
  if (!prepare) return Unsupported("the operator has no kernel for ", device.place().ToString());
  std::vector<ValueInfo> inputs;
  for (int index = 0; index < std::ssize(node.inputs); ++index) {
    BRAID_RETURN_IF_ERROR(context.RequireRowMajor(index));
    const TensorDesc& input = context.input(index);
    inputs.push_back(ToValueInfo("", {input.dtype, ToDims(input.shape)}));
  }
  BRAID_ASSIGN_OR_RETURN(PreparedKernel kernel, CallUser(prepare, inputs, node.attributes));
  if (!kernel.launch) return Invalid("the prepared kernel has no launch function");
  BRAID_RETURN_IF_ERROR(
      Annotate("scratch", CheckedBytes(kUInt8, {&kernel.scratch_bytes, 1}).status()));
  context.SetScratchBytes(kernel.scratch_bytes);
  return std::make_unique<CustomKernel>(std::move(kernel));
}

}  // namespace braid::engine
