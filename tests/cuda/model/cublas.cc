// The cuBLAS functions, as the manual defines them: column-major.

#include <algorithm>
#include <utility>
#include <vector>

#include "tests/cuda/model/arithmetic.h"
#include "tests/cuda/model/machine.h"
#include "tests/cuda/model/model.h"

// What a cublasHandle_t points to.
struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  cublasMath_t mode = CUBLAS_DEFAULT_MATH;
};

namespace braid::cuda::model {
namespace {

// An operand that is `rows` by `columns` once its operation has been applied.
struct Matrix {
  int64_t stored_rows() const { return operation == CUBLAS_OP_N ? rows : columns; }
  int64_t stored_columns() const { return operation == CUBLAS_OP_N ? columns : rows; }
  int64_t bytes() const {
    return ((stored_columns() - 1) * leading + stored_rows()) * SizeOf(type);
  }
  int64_t At(int64_t row, int64_t column) const {
    return operation == CUBLAS_OP_N ? row + column * leading : column + row * leading;
  }

  View In(const void* data) const {
    return {data, Steps(rows, At(1, 0)), Steps(columns, At(0, 1))};
  }

  cublasOperation_t operation;
  int64_t rows;
  int64_t columns;
  cudaDataType type;
  int64_t leading;
};

struct Pointers {
  const void* a;
  const void* b;
  const void* c;
};

struct Product {
  void Compute(const Pointers& at) const {
    Multiplication{.type = a.type,
                   .a = a.In(at.a),
                   .b = b.In(at.b),
                   .d = c.In(at.c),
                   .c = c.In(at.c),
                   .alpha = alpha,
                   .beta = beta,
                   .dropped_bits = tf32 ? kTf32DroppedBits : 0,
                   .widens = a.type != c.type}
        .Run();
  }

  bool MayRun(Machine& machine, int device, const std::vector<Pointers>& batch,
              int64_t alignment) const {
    std::vector<uintptr_t> written;  // The columns of every c.
    for (const Pointers& at : batch) {
      for (const auto& [matrix, data] : {std::pair(a, at.a), {b, at.b}, {c, at.c}}) {
        if (!machine.Require(machine.Reaches(device, data, matrix.bytes()),
                             "a matrix leaves the device's memory") ||
            !machine.Require(IsAligned(data, std::max(alignment, SizeOf(matrix.type))),
                             "a matrix is misaligned")) {
          return false;
        }
      }
      for (int64_t column = 0; column < c.columns; ++column) {
        written.push_back(reinterpret_cast<uintptr_t>(at.c) + c.At(0, column) * SizeOf(c.type));
      }
    }
    std::ranges::sort(written);
    const auto overlap = [&](uintptr_t first, uintptr_t next) {
      return std::cmp_less(next - first, c.rows * SizeOf(c.type));
    };
    return machine.Require(std::ranges::adjacent_find(written, overlap) == written.end(),
                           "the outputs of a batch overlap");
  }

  Matrix a;
  Matrix b;
  Matrix c;
  double alpha = 0;
  double beta = 0;
  bool tf32 = false;
};

template <class Body>
cublasStatus_t Call(std::string_view function, cublasHandle_t handle, Body body) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  if (const int error = machine.Enter(function)) return static_cast<cublasStatus_t>(error);
  if (!machine.Require(machine.cublas_handles.contains(handle), "no such cuBLAS handle") ||
      !machine.Require(handle->device == Machine::CurrentDevice(),
                       "a cuBLAS handle was used on another device")) {
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  return body(machine) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// `locate` lists the batch once its turn has come, since pointer arrays are read only then.
bool Enqueue(Machine& machine, const cublasContext& handle, Product product, const void* alpha,
             const void* beta, cublasComputeType_t compute, int64_t alignment,
             std::function<std::vector<Pointers>()> locate) {
  const cudaDataType type = product.a.type;
  const bool widens = SizeOf(type) == 2 && product.c.type == CUDA_R_32F;
  if (!machine.Require(product.b.type == type && (product.c.type == type || widens),
                       "cuBLAS has no such mix of types")) {
    return false;
  }
  for (const Matrix& matrix : {product.a, product.b, product.c}) {
    if (!machine.Require(matrix.rows > 0 && matrix.columns > 0,
                         "empty products are not modelled") ||
        !machine.Require(matrix.leading >= matrix.stored_rows(),
                         "a leading dimension is below the stored rows")) {
      return false;
    }
  }
  const bool fast = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (!machine.Require(type == CUDA_R_64F ? compute == CUBLAS_COMPUTE_64F
                                          : compute == CUBLAS_COMPUTE_32F || fast,
                       "the compute type does not suit the data") ||
      !machine.Require(handle.stream != nullptr, "cuBLAS would run on the default stream") ||
      !machine.Require(handle.workspace != nullptr, "cuBLAS has no workspace") ||
      !machine.Require(!machine.InDeviceMemory(alpha) && !machine.InDeviceMemory(beta),
                       "alpha and beta must be in host memory")) {
    return false;
  }
  for (const void* other : machine.cublas_handles) {
    const auto& peer = *static_cast<const cublasContext*>(other);
    if (!machine.Require(peer.workspace != handle.workspace || peer.stream == handle.stream,
                         "two streams share a workspace")) {
      return false;
    }
  }
  const auto scalar = [&](const void* value) {
    return type == CUDA_R_64F ? *static_cast<const double*>(value)
                              : *static_cast<const float*>(value);
  };
  product.alpha = scalar(alpha);
  product.beta = scalar(beta);
  constexpr int kModeBits = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION - 1;
  product.tf32 =
      type == CUDA_R_32F && (fast || (handle.mode & kModeBits) == CUBLAS_TF32_TENSOR_OP_MATH);
  machine.Enqueue(handle.stream, [&machine, product, alignment, device = handle.device,
                                  locate = std::move(locate)] {
    const std::vector<Pointers> batch = locate();
    if (!product.MayRun(machine, device, batch, alignment)) return;
    for (const Pointers& at : batch) product.Compute(at);
  });
  return true;
}

cublasStatus_t Gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                    int64_t m, int64_t n, int64_t k, const void* alpha, const void* a,
                    cudaDataType a_type, int64_t lda, const void* b, cudaDataType b_type,
                    int64_t ldb, const void* beta, void* c, cudaDataType c_type, int64_t ldc,
                    cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  return Call("cublasGemmEx", handle, [&](Machine& machine) {
    return Enqueue(
        machine, *handle,
        {{op_a, m, k, a_type, lda}, {op_b, k, n, b_type, ldb}, {CUBLAS_OP_N, m, n, c_type, ldc}},
        alpha, beta, compute, /*alignment=*/1, [=] { return std::vector<Pointers>{{a, b, c}}; });
  });
}

cublasStatus_t GemmStrided(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int64_t m, int64_t n, int64_t k, const void* alpha, const void* a,
                           cudaDataType a_type, int64_t lda, long long stride_a, const void* b,
                           cudaDataType b_type, int64_t ldb, long long stride_b, const void* beta,
                           void* c, cudaDataType c_type, int64_t ldc, long long stride_c,
                           int64_t count, cublasComputeType_t compute,
                           cublasGemmAlgo_t /*algorithm*/) {
  const auto locate = [=] {
    const auto step = [&](const void* first, int64_t elements, cudaDataType type) {
      return static_cast<const std::byte*>(first) + elements * SizeOf(type);
    };
    std::vector<Pointers> batch(count);
    for (int64_t i = 0; i < count; ++i) {
      batch[i] = {step(a, i * stride_a, a_type), step(b, i * stride_b, b_type),
                  step(c, i * stride_c, c_type)};
    }
    return batch;
  };
  return Call("cublasGemmStridedBatchedEx", handle, [&](Machine& machine) {
    // The manual does not allow a factor's stride to be 0, though the library is known to take it.
    if (std::min(stride_a, stride_b) == 0 && machine.Enter("zero stride") != 0) return false;
    return machine.Require(std::min({stride_a, stride_b, stride_c}) >= 0,
                           "a batch stride is negative") &&
           Enqueue(machine, *handle,
                   {{op_a, m, k, a_type, lda},
                    {op_b, k, n, b_type, ldb},
                    {CUBLAS_OP_N, m, n, c_type, ldc}},
                   alpha, beta, compute, /*alignment=*/1, locate);
  });
}

cublasStatus_t GemmPointers(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int64_t m, int64_t n, int64_t k, const void* alpha,
                            const void* const a[], cudaDataType a_type, int64_t lda,
                            const void* const b[], cudaDataType b_type, int64_t ldb,
                            const void* beta, void* const c[], cudaDataType c_type, int64_t ldc,
                            int64_t count, cublasComputeType_t compute,
                            cublasGemmAlgo_t /*algorithm*/) {
  const auto locate = [=] {
    std::vector<Pointers> batch(count);
    for (int64_t i = 0; i < count; ++i) batch[i] = {a[i], b[i], c[i]};
    return batch;
  };
  return Call("cublasGemmBatchedEx", handle, [&](Machine& machine) {
    const auto on_device = [&](const void* const* array) {
      return machine.Reaches(handle->device, static_cast<const void*>(array),
                             count * sizeof(void*));
    };
    return machine.Require(on_device(a) && on_device(b) && on_device(c),
                           "a pointer array leaves the device's memory") &&
           Enqueue(machine, *handle,
                   {{op_a, m, k, a_type, lda},
                    {op_b, k, n, b_type, ldb},
                    {CUBLAS_OP_N, m, n, c_type, ldc}},
                   alpha, beta, compute, /*alignment=*/16, locate);
  });
}

cublasStatus_t Create(cublasHandle_t* handle) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  if (const int error = machine.Enter("cublasCreate")) return static_cast<cublasStatus_t>(error);
  *handle = new cublasContext{.device = Machine::CurrentDevice()};
  machine.cublas_handles.insert(*handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t Destroy(cublasHandle_t handle) {
  return Call("cublasDestroy", handle, [&](Machine& machine) {
    machine.SynchronizeDevice();
    machine.cublas_handles.erase(handle);
    delete handle;
    return true;
  });
}

cublasStatus_t SetStream(cublasHandle_t handle, cudaStream_t stream) {
  return Call("cublasSetStream", handle, [&](Machine& machine) {
    handle->stream = stream;
    handle->workspace = nullptr;
    return machine.Require(stream == nullptr || stream->device == handle->device,
                           "a cuBLAS handle was given another device's stream");
  });
}

cublasStatus_t SetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return Call("cublasSetWorkspace", handle, [&](Machine& machine) {
    handle->workspace = workspace;
    return machine.Require(
        machine.Reaches(handle->device, workspace, bytes) && IsAligned(workspace, 256),
        "a workspace is misaligned, or leaves the device's memory");
  });
}

cublasStatus_t SetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return Call("cublasSetMathMode", handle, [&](Machine& /*machine*/) {
    handle->mode = mode;
    return true;
  });
}

}  // namespace

CublasApi CublasTable() {
  return {.create = Create,
          .destroy = Destroy,
          .set_stream = SetStream,
          .set_workspace = SetWorkspace,
          .set_math_mode = SetMathMode,
          .status_name = [](cublasStatus_t /*status*/) { return "a modelled status"; },
          .gemm = Gemm,
          .gemm_strided = GemmStrided,
          .gemm_pointers = GemmPointers};
}

}  // namespace braid::cuda::model
