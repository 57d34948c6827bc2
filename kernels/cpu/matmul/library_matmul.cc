// Matrix products by oneDNN, one after another, each shared among the threads.

#include <algorithm>
#include <utility>

#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/onednn/primitive.h"

namespace braid::cpu {
namespace {

using onednn::Primitive;
using portable::MatMulLowering;

// Below this, the tiled product is as fast, and has no code to generate for each new shape.
constexpr int64_t kLeastExtent = 512;
// oneDNN's generated code holds strides in 32 bits.
constexpr int64_t kMostElements = int64_t{1} << 28;
// oneDNN does not tell a primitive's size. This is what one adds to resident memory.
constexpr int64_t kMatMulPrimitiveBytes = 352 << 10;

class LibraryMatMul final : public engine::Kernel {
 public:
  LibraryMatMul(Primitive multiply, const portable::Loop<3>& batch)
      : multiply_(std::move(multiply)), batch_(batch) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    for (int64_t i = 0; i < batch_.size; ++i) {
      const portable::Offsets<3> first = batch_.At(i);
      BRAID_RETURN_IF_ERROR(multiply_.Execute(
          &context, {{DNNL_ARG_SRC, args.input<float>(0) + first.of[MatMulLowering::kA]},
                     {DNNL_ARG_WEIGHTS, args.input<float>(1) + first.of[MatMulLowering::kB]},
                     {DNNL_ARG_DST, args.output<float>(0) + first.of[MatMulLowering::kC]},
                     {DNNL_ARG_SCRATCHPAD, args.scratch.data}}));
    }
    return absl::OkStatus();
  }

  int64_t held_bytes() const override { return sizeof(*this) + kMatMulPrimitiveBytes; }

 private:
  const Primitive multiply_;
  const portable::Loop<3> batch_;
};

engine::TensorDesc ToDesc(const portable::Matrix& matrix) {
  return {kFloat32, {matrix.rows, matrix.columns}, {matrix.row_stride, matrix.column_stride}};
}

// Its tuned code takes these. Other layouts may fall to a reference loop.
bool IsDense(const portable::Matrix& matrix) {
  return ToDesc(matrix).DenseOrder() && matrix.rows * matrix.columns <= kMostElements;
}

}  // namespace

bool SuitsLibrary(const MatMulLowering& product) {
  return std::min({product.m(), product.n(), product.k()}) >= kLeastExtent && IsDense(product.a) &&
         IsDense(product.b) && IsDense(product.c) && onednn::HasTunedCode();
}

engine::KernelOr PrepareLibraryMatMul(engine::PrepareContext& context, int threads,
                                      const MatMulLowering& product) {
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout a, onednn::StridedLayout(ToDesc(product.a)));
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout b, onednn::StridedLayout(ToDesc(product.b)));
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout c, onednn::StridedLayout(ToDesc(product.c)));
  const auto describe = [&](auto* descriptor, auto engine, auto attributes) {
    return dnnl_matmul_primitive_desc_create(descriptor, engine, a.get(), b.get(), nullptr, c.get(),
                                             attributes);
  };
  BRAID_ASSIGN_OR_RETURN(Primitive multiply, Primitive::Create(threads, describe));
  context.SetScratchBytes(multiply.bytes(DNNL_ARG_SCRATCHPAD));
  return std::make_unique<LibraryMatMul>(std::move(multiply), product.batch);
}

}  // namespace braid::cpu
