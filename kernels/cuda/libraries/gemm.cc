// cuBLAS is column-major, and a row-major matrix read that way is its transpose. As c' = b' a',
// every call passes b before a and n before m, and no data moves.

#include "kernels/cuda/libraries/gemm.h"

namespace braid::cuda {
namespace {

using portable::MatMulLowering;

// Alpha and beta, which have the compute type.
constexpr float kFloats[] = {0, 1};
constexpr double kDoubles[] = {0, 1};

const void* Scalar(DType dtype, int value) {
  if (dtype == kFloat64) return &kDoubles[value];
  return &kFloats[value];
}

cublasComputeType_t ComputeType(DType dtype, bool tf32) {
  if (dtype == kFloat64) return CUBLAS_COMPUTE_64F;
  return dtype == kFloat32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

}  // namespace

cudaDataType BlasType(DType dtype) {
  switch (dtype) {
    case kFloat16:
      return CUDA_R_16F;
    case kBFloat16:
      return CUDA_R_16BF;
    case kFloat64:
      return CUDA_R_64F;
    default:
      return CUDA_R_32F;
  }
}

Gemm::Side Gemm::SideOf(const portable::Matrix& matrix) {
  const portable::BlasLayout layout = matrix.Blas().value();
  return {layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, layout.leading};
}

Gemm::Gemm(DType dtype, const MatMulLowering& product, const GemmOptions& options)
    : m_(product.m()),
      n_(product.n()),
      k_(product.k()),
      a_(SideOf(product.a)),
      b_(SideOf(product.b)),
      c_(SideOf(product.c)),
      type_(BlasType(dtype)),
      result_type_(options.widens ? CUDA_R_32F : type_),
      compute_(ComputeType(dtype, options.tf32)),
      alpha_(Scalar(dtype, 1)),
      beta_(Scalar(dtype, options.accumulate ? 1 : 0)) {}

absl::Status Gemm::Single(const Cublas& blas, const GemmOperands& operands) const {
  return blas.Check(
      blas.api().gemm(blas.handle(), b_.operation, a_.operation, n_, m_, k_, alpha_,  //
                      operands.b, type_, b_.leading,                                  //
                      operands.a, type_, a_.leading, beta_,                           //
                      operands.c, result_type_, c_.leading, compute_, CUBLAS_GEMM_DEFAULT),
      "cublasGemmEx");
}

absl::Status Gemm::Strided(const Cublas& blas, const GemmOperands& first,
                           const portable::Loop<3>::Axis& batch) const {
  return blas.Check(
      blas.api().gemm_strided(blas.handle(), b_.operation, a_.operation, n_, m_, k_, alpha_,  //
                              first.b, type_, b_.leading, batch.strides[MatMulLowering::kB],
                              first.a, type_, a_.leading, batch.strides[MatMulLowering::kA], beta_,
                              first.c, result_type_, c_.leading, batch.strides[MatMulLowering::kC],
                              batch.extent, compute_, CUBLAS_GEMM_DEFAULT),
      "cublasGemmStridedBatchedEx");
}

absl::Status Gemm::Pointers(const Cublas& blas, std::byte* const* arrays, int64_t count) const {
  const auto array = [&](int operand) {
    return reinterpret_cast<void* const*>(arrays + operand * count);
  };
  return blas.Check(
      blas.api().gemm_pointers(blas.handle(), b_.operation, a_.operation, n_, m_, k_, alpha_,  //
                               array(MatMulLowering::kB), type_, b_.leading,                   //
                               array(MatMulLowering::kA), type_, a_.leading, beta_,            //
                               array(MatMulLowering::kC), result_type_, c_.leading,            //
                               count, compute_, CUBLAS_GEMM_DEFAULT),
      "cublasGemmBatchedEx");
}

}  // namespace braid::cuda
