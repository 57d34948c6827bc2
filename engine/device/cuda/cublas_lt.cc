#include "engine/device/cuda/cublas_lt.h"

#include <array>
#include <utility>

#include "engine/device/cuda/cublas.h"
#include "engine/device/cuda/handles.h"
#include "engine/device/cuda/shared_library.h"

namespace braid::cuda {
namespace {

cublasLtEpilogue_t EpilogueOf(const LtProduct& product) {
  if (!product.has_bias) return product.activation;
  if (product.activation == CUBLASLT_EPILOGUE_RELU) return CUBLASLT_EPILOGUE_RELU_BIAS;
  if (product.activation == CUBLASLT_EPILOGUE_GELU) return CUBLASLT_EPILOGUE_GELU_BIAS;
  return CUBLASLT_EPILOGUE_BIAS;
}

// What follows from the type of the factors.
struct LtTypes {
  cudaDataType result;
  cublasComputeType_t compute;
  cudaDataType scale;  // Of alpha and beta:
  const void* zero;
  const void* one;
};

template <class T>
constexpr T kZeroAndOne[2] = {0, 1};

LtTypes TypesOf(const LtProduct& product) {
  if (product.type == CUDA_R_8I) {
    return {CUDA_R_32I, CUBLAS_COMPUTE_32I, CUDA_R_32I, &kZeroAndOne<int32_t>[0],
            &kZeroAndOne<int32_t>[1]};
  }
  if (product.type == CUDA_R_64F) {
    return {CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F, &kZeroAndOne<double>[0],
            &kZeroAndOne<double>[1]};
  }
  return {product.type, product.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
          CUDA_R_32F, &kZeroAndOne<float>[0], &kZeroAndOne<float>[1]};
}

}  // namespace

std::string CublasLtLibraryName() { return absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR); }

absl::StatusOr<CublasLtApi> LoadCublasLt(const std::string& library) {
  CublasLtApi api;
  BRAID_RETURN_IF_ERROR(LoadSymbols("cuBLASLt", library,
                                    {{api.create, "cublasLtCreate"},
                                     {api.destroy, "cublasLtDestroy"},
                                     {api.status_name, "cublasLtGetStatusName"},
                                     {api.init_layout, "cublasLtMatrixLayoutInit_internal"},
                                     {api.init_operation, "cublasLtMatmulDescInit_internal"},
                                     {api.set_operation, "cublasLtMatmulDescSetAttribute"},
                                     {api.init_preference, "cublasLtMatmulPreferenceInit_internal"},
                                     {api.set_preference, "cublasLtMatmulPreferenceSetAttribute"},
                                     {api.heuristic, "cublasLtMatmulAlgoGetHeuristic"},
                                     {api.matmul, "cublasLtMatmul"}}));
  return api;
}

absl::StatusOr<std::unique_ptr<CublasLt>> CublasLt::Create(const CublasLtApi& api, int device) {
  const DeviceScope scope(device);
  BRAID_RETURN_IF_ERROR(scope.status());
  auto library = std::make_unique<CublasLt>(api, device);
  const auto check = [&](cublasStatus_t status) {
    return library->Check(status, "cublasLtCreate");
  };
  BRAID_ASSIGN_OR_RETURN(library->handle_, LeaseHandle(device, api.create, api.destroy, check));
  return library;
}

absl::Status CublasLt::Describe(const LtProduct& product, const void* bias,
                                Descriptors& out) const {
  const LtTypes types = TypesOf(product);
  const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, cudaDataType type, int64_t rows,
                           int64_t columns, const LtProduct::Factor& factor) {
    // A layout describes the matrix as it is stored.
    if (factor.operation == CUBLAS_OP_T) std::swap(rows, columns);
    return Check(api_.init_layout(&layout, sizeof(layout), type, rows, columns, factor.leading),
                 "cublasLtMatrixLayoutInit");
  };
  BRAID_RETURN_IF_ERROR(lay_out(out.a, product.type, product.m, product.k, product.a));
  BRAID_RETURN_IF_ERROR(lay_out(out.b, product.type, product.k, product.n, product.b));
  BRAID_RETURN_IF_ERROR(
      lay_out(out.d, types.result, product.m, product.n, {CUBLAS_OP_N, product.m}));

  BRAID_RETURN_IF_ERROR(
      Check(api_.init_operation(&out.operation, sizeof(out.operation), types.compute, types.scale),
            "cublasLtMatmulDescInit"));
  const auto set = [&]<class T>(cublasLtMatmulDescAttributes_t attribute, const T& value) {
    return Check(
        api_.set_operation(&out.operation, attribute, static_cast<const void*>(&value), sizeof(T)),
        "cublasLtMatmulDescSetAttribute");
  };
  BRAID_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSA, product.a.operation));
  BRAID_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSB, product.b.operation));
  BRAID_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueOf(product)));
  return product.has_bias ? set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias) : absl::OkStatus();
}

absl::Status CublasLt::DescribeLimits(const LtProduct& product, uint64_t workspace_bytes,
                                      cublasLtMatmulPreferenceOpaque_t& out) const {
  BRAID_RETURN_IF_ERROR(
      Check(api_.init_preference(&out, sizeof(out)), "cublasLtMatmulPreferenceInit"));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return Check(api_.set_preference(&out, attribute, &value, sizeof(value)),
                 "cublasLtMatmulPreferenceSetAttribute");
  };
  for (auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    BRAID_RETURN_IF_ERROR(set(attribute, LtProduct::kAlignment));
  }
  if (product.type == CUDA_R_16F || product.type == CUDA_R_16BF) {
    // The other ways to split a sum keep its parts in the result's type.
    BRAID_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                              uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  }
  return set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
}

absl::StatusOr<std::optional<cublasLtMatmulAlgo_t>> CublasLt::Choose(const LtProduct& product,
                                                                     int64_t workspace_bytes,
                                                                     int64_t passed_over) const {
  // The heuristics take the bias's alignment from its pointer, which they do not follow. This one
  // has the alignment promised, and no more.
  alignas(2 *
          LtProduct::kAlignment) static constexpr std::byte kBias[2 * LtProduct::kAlignment] = {};
  Descriptors described;
  BRAID_RETURN_IF_ERROR(Describe(product, kBias + LtProduct::kAlignment, described));
  cublasLtMatmulPreferenceOpaque_t limits;
  BRAID_RETURN_IF_ERROR(DescribeLimits(product, workspace_bytes, limits));

  std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> results = {};
  int count = 0;
  const cublasStatus_t status =
      api_.heuristic(handle(), &described.operation, &described.a, &described.b, &described.d,
                     &described.d, &limits, results.size(), results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
  BRAID_RETURN_IF_ERROR(Check(status, "cublasLtMatmulAlgoGetHeuristic"));
  std::optional<cublasLtMatmulAlgo_t> chosen;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(count)) {
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    chosen = result.algo;
    if (passed_over-- == 0) break;
  }
  return chosen;
}

absl::Status CublasLt::Multiply(const LtProduct& product, const cublasLtMatmulAlgo_t& algorithm,
                                const LtOperands& operands, std::span<std::byte> workspace,
                                cudaStream_t stream) const {
  Descriptors described;
  BRAID_RETURN_IF_ERROR(Describe(product, operands.bias, described));
  const LtTypes types = TypesOf(product);
  const void* beta = operands.c != nullptr ? types.one : types.zero;
  const std::byte* c = operands.c != nullptr ? operands.c : operands.d;
  return Check(api_.matmul(handle(), &described.operation, types.one, operands.a, &described.a,
                           operands.b, &described.b, beta, c, &described.d, operands.d,
                           &described.d, &algorithm, workspace.data(), workspace.size(), stream),
               "cublasLtMatmul");
}

absl::Status CublasLt::Check(cublasStatus_t status, std::string_view call) const {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return CublasFailure(status, api_.status_name(status), call, device_);
}

}  // namespace braid::cuda
