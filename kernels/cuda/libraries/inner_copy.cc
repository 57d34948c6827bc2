#include "kernels/cuda/libraries/inner_copy.h"

#include <string>

#include "kernels/cuda/families.h"

namespace braid::cuda {
namespace {

using engine::TensorDesc;

// A Copy takes its operands as they lie and needs no scratch, so any request is an error.
class CopyRequest final : public engine::PrepareContext {
 public:
  CopyRequest(const TensorDesc& source, const TensorDesc& target)
      : source_(source), target_(target) {}

  const absl::Status& status() const { return status_; }

  const engine::Node& node() const override { return node_; }
  const TensorDesc& input(int /*index*/) const override { return source_; }
  const TensorDesc& output(int /*index*/) const override { return target_; }
  Tensor constant(int /*index*/) const override { return {}; }
  void IgnoreInput(int /*index*/) override {}
  void AllowInPlace(int /*input_index*/) override {}

  absl::Status RequireInputOrder(int /*index*/, std::span<const int64_t> /*order*/) override {
    return Refuse();
  }
  absl::Status PackConstant(int /*index*/, std::string_view /*layout*/, int64_t /*bytes*/,
                            const Packer& /*pack*/) override {
    return Refuse();
  }
  void SetOutputOrder(int /*index*/, std::span<const int64_t> /*order*/) override {
    status_ = Refuse();
  }
  void SetScratchBytes(int64_t bytes) override {
    if (bytes > 0) status_ = Refuse();
  }

 private:
  static absl::Status Refuse() {
    return absl::InternalError("a copy within a kernel asked for a layout or for scratch");
  }

  const engine::Node node_{"", std::string(engine::kCopyOp), {0}, {1}};
  const TensorDesc& source_;
  const TensorDesc& target_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<InnerCopy> InnerCopy::Prepare(CudaDevice& device, const TensorDesc& source,
                                             const TensorDesc& target) {
  CopyRequest request(source, target);
  InnerCopy copy;
  BRAID_ASSIGN_OR_RETURN(copy.kernel_, PrepareCopy(device, request));
  BRAID_RETURN_IF_ERROR(request.status());
  copy.source_ = source.ByteSpan();
  copy.target_ = target.ByteSpan();
  return copy;
}

absl::Status InnerCopy::Launch(engine::Context& context, std::byte* source,
                               std::byte* target) const {
  const engine::Region inputs[] = {{source, source + source_.begin, source + source_.end}};
  const engine::Region outputs[] = {{target, target + target_.begin, target + target_.end}};
  return kernel_->Launch(context, {inputs, outputs});
}

}  // namespace braid::cuda
