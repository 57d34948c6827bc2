// The cuBLASLt functions, as its header defines them, for single column-major products.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <utility>

#include "tests/cuda/model/arithmetic.h"
#include "tests/cuda/model/machine.h"
#include "tests/cuda/model/model.h"

// What a cublasLtHandle_t points to.
struct cublasLtContext {
  int device = 0;
};

namespace braid::cuda::model {
namespace {

// The descriptors live in their caller's opaque space, and a tag tells that they were initialized.

struct Layout {
  static constexpr uint32_t kTag = 0x4c61796f;

  int64_t bytes() const { return ((columns - 1) * leading + rows) * SizeOf(type); }

  uint32_t tag = kTag;
  cudaDataType type = CUDA_R_32F;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
};

struct Operation {
  static constexpr uint32_t kTag = 0x4f706572;

  uint32_t tag = kTag;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cudaDataType scale = CUDA_R_32F;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  static constexpr uint32_t kTag = 0x50726566;

  uint32_t tag = kTag;
  uint32_t alignments[4] = {256, 256, 256, 256};  // Of A to D.
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint64_t workspace_bytes = 0;
};

// The heuristics' choice takes every liberty that it is offered. For an odd number of columns it
// also takes those that the manual leaves it: its ReLU loses a NaN, and its tanh is rough.
struct Algorithm {
  static constexpr uint32_t kTag = 0x416c676f;

  uint32_t tag = kTag;
  uint32_t alignments[5] = {};  // Of A to D, and the bias.
  uint32_t rounds_sums = 0;
  uint32_t careless = 0;
  uint64_t workspace_bytes = 0;
};

template <class T, class Opaque>
bool Store(Machine& machine, const T& value, Opaque* opaque, size_t bytes = sizeof(Opaque)) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  if (!machine.Require(bytes == sizeof(Opaque), "a descriptor has the wrong size")) return false;
  std::memcpy(opaque, &value, sizeof(T));
  return true;
}

template <class T, class Opaque>
bool Load(Machine& machine, const Opaque* opaque, T& value) {
  if (opaque != nullptr) std::memcpy(static_cast<void*>(&value), opaque, sizeof(T));
  return machine.Require(opaque != nullptr && value.tag == T::kTag,
                         "a cuBLASLt descriptor was not initialized");
}

template <class T>
bool Assign(Machine& machine, T& field, const void* value, size_t bytes) {
  if (!machine.Require(bytes == sizeof(T), "an attribute has the wrong size")) return false;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return true;
}

template <class Body>
cublasStatus_t Call(std::string_view function, Body body) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  if (const int error = machine.Enter(function)) return static_cast<cublasStatus_t>(error);
  return body(machine) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

bool IsUsable(Machine& machine, cublasLtHandle_t handle) {
  return machine.Require(machine.other_objects.contains(handle), "no such cuBLASLt handle") &&
         machine.Require(handle->device == Machine::CurrentDevice(),
                         "a cuBLASLt handle was used on another device");
}

View ViewOf(const void* data, const Layout& layout, int32_t operation = CUBLAS_OP_N) {
  View view{data, Steps(layout.rows, 1), Steps(layout.columns, layout.leading)};
  if (operation != CUBLAS_OP_N) view.rows.swap(view.columns);
  return view;
}

struct Problem {
  bool Read(Machine& machine, cublasLtMatmulDesc_t opaque,
            const std::array<cublasLtMatrixLayout_t, 4>& matrices) {
    if (!Load(machine, opaque, operation)) return false;
    for (int i = 0; i < 4; ++i) {
      if (!Load(machine, matrices[i], layouts[i])) return false;
    }
    const auto& [a, b, c, d] = layouts;
    for (const Layout& layout : layouts) {
      if (!machine.Require(layout.rows > 0 && layout.columns > 0,
                           "empty products are not modelled") ||
          !machine.Require(layout.leading >= layout.rows,
                           "a leading dimension is below the stored rows")) {
        return false;
      }
    }
    const auto shape = [](const Layout& layout, int32_t transpose) {
      return transpose == CUBLAS_OP_N ? std::pair(layout.rows, layout.columns)
                                      : std::pair(layout.columns, layout.rows);
    };
    const auto [m, k] = shape(a, operation.transpose_a);
    return machine.Require(shape(b, operation.transpose_b) == std::pair(k, d.columns) &&
                               d.rows == m && c.rows == m && c.columns == d.columns,
                           "the sizes of a product do not match") &&
           (is_integer() ? SuitsIntegers(machine) : SuitsFloats(machine));
  }

  // The manual's table of types, and its rules for integer tensor cores on the regular ordering.
  bool SuitsIntegers(Machine& machine) const {
    const auto& [a, b, c, d] = layouts;
    const auto is_padded = [](const Layout& layout) { return layout.leading % 4 == 0; };
    return machine.Require(a.type == CUDA_R_8I && b.type == CUDA_R_8I && c.type == CUDA_R_32I &&
                               d.type == CUDA_R_32I && operation.scale == CUDA_R_32I,
                           "int32 sums need signed 8-bit factors, and an int32 result and scale") &&
           machine.Require(operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT,
                           "int32 sums have no epilogue") &&
           machine.Require(
               operation.transpose_a == CUBLAS_OP_T && operation.transpose_b == CUBLAS_OP_N,
               "int8 factors must have the TN form") &&
           machine.Require(
               std::ranges::all_of(layouts, is_padded) && a.rows % 4 == 0 && a.columns % 4 == 0,
               "for int8, m, k and the leading dimensions must be multiples of 4");
  }

  bool SuitsFloats(Machine& machine) const {
    const cudaDataType type = layouts[3].type;
    const bool wide = type == CUDA_R_64F;
    const bool computes = (wide && operation.compute == CUBLAS_COMPUTE_64F) ||
                          (type == CUDA_R_32F && tf32()) ||
                          ((type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF) &&
                           operation.compute == CUBLAS_COMPUTE_32F);
    return machine.Require(std::ranges::count(layouts, type, &Layout::type) == 4,
                           "mixed types are not modelled") &&
           machine.Require(operation.scale == (wide ? CUDA_R_64F : CUDA_R_32F) && computes,
                           "the compute type does not suit the data") &&
           machine.Require(operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT || activation() == 0 ||
                               activation() == CUBLASLT_EPILOGUE_RELU ||
                               activation() == CUBLASLT_EPILOGUE_GELU,
                           "the epilogue is not modelled");
  }

  bool is_integer() const { return operation.compute == CUBLAS_COMPUTE_32I; }
  bool tf32() const { return operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32; }
  bool has_bias() const { return (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  uint32_t activation() const { return operation.epilogue & ~uint32_t{CUBLASLT_EPILOGUE_BIAS}; }

  Operation operation;
  std::array<Layout, 4> layouts;
};

cublasStatus_t Heuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                         cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                         cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                         cublasLtMatmulPreference_t limits, int room,
                         cublasLtMatmulHeuristicResult_t results[], int* count) {
  return Call("cublasLtMatmulAlgoGetHeuristic", [&](Machine& machine) {
    Problem problem;
    Preference preference;
    if (!IsUsable(machine, handle) || !problem.Read(machine, operation, {a, b, c, d}) ||
        !Load(machine, limits, preference) || !machine.Require(room > 0, "no room for a result")) {
      return false;
    }
    constexpr uint32_t kInOutputType =
        CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
    Algorithm algorithm{.rounds_sums = (preference.reductions & kInOutputType) != 0,
                        .careless = problem.layouts[3].columns % 2 != 0,
                        .workspace_bytes = preference.workspace_bytes};
    std::ranges::copy(preference.alignments, algorithm.alignments);
    const auto bias = reinterpret_cast<uintptr_t>(problem.operation.bias) | 256;
    algorithm.alignments[4] = bias & -bias;
    // A result may be a bad one, and success may bring none.
    *count = 0;
    if (room > 1) results[(*count)++] = {.state = CUBLAS_STATUS_NOT_SUPPORTED};
    if (machine.Enter("cuBLASLt algorithm") != 0) return true;
    cublasLtMatmulHeuristicResult_t& result = results[(*count)++];
    result = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
    return Store(machine, algorithm, &result.algo);
  });
}

template <bool kCareless>
double Relu(double x) {
  return x > 0 || (std::isnan(x) && !kCareless) ? x : 0;
}

template <bool kCareless>
double Gelu(double x) {
  const double tanh = std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  return x * (1 + (kCareless ? std::round(tanh * 1024) / 1024 : tanh)) / 2;
}

// The manual does not say what a sum that overflows gives.
void SumIntegers(Machine& machine, const Problem& problem, const std::array<const void*, 4>& data,
                 int64_t alpha, int64_t beta) {
  const auto& [a, b, c, d] = problem.layouts;
  for (int64_t column = 0; column < d.columns; ++column) {
    const int8_t* right = static_cast<const int8_t*>(data[1]) + column * b.leading;
    for (int64_t row = 0; row < d.rows; ++row) {
      const int8_t* left = static_cast<const int8_t*>(data[0]) + row * a.leading;
      int64_t sum = alpha * std::inner_product(left, left + a.rows, right, int64_t{0});
      if (beta != 0) sum += beta * static_cast<const int32_t*>(data[2])[column * c.leading + row];
      if (!machine.Require(std::in_range<int32_t>(sum), "an int32 sum overflows")) return;
      static_cast<int32_t*>(const_cast<void*>(data[3]))[column * d.leading + row] =
          static_cast<int32_t>(sum);
    }
  }
}

// Once the product's turn has come.
void Compute(Machine& machine, int device, const Problem& problem, const Algorithm& algorithm,
             const std::array<const void*, 4>& data, double alpha, double beta) {
  const Operation& operation = problem.operation;
  const auto& [a, b, c, d] = problem.layouts;
  const void* bias = problem.has_bias() ? operation.bias : nullptr;
  bool inside = !problem.has_bias() || machine.Reaches(device, bias, d.rows * SizeOf(d.type));
  for (int i = 0; i < 4; ++i) {
    inside = inside && machine.Reaches(device, data[i], problem.layouts[i].bytes());
  }
  if (!machine.Require(inside, "a matrix leaves the device's memory")) return;
  if (problem.is_integer()) {
    return SumIntegers(machine, problem, data, static_cast<int64_t>(alpha),
                       static_cast<int64_t>(beta));
  }
  double (*activate)(double) = nullptr;
  const bool careless = algorithm.careless != 0;
  if (problem.activation() == CUBLASLT_EPILOGUE_RELU)
    activate = careless ? Relu<true> : Relu<false>;
  if (problem.activation() == CUBLASLT_EPILOGUE_GELU)
    activate = careless ? Gelu<true> : Gelu<false>;
  Multiplication{.type = d.type,
                 .a = ViewOf(data[0], a, operation.transpose_a),
                 .b = ViewOf(data[1], b, operation.transpose_b),
                 .d = ViewOf(data[3], d),
                 .c = ViewOf(data[2], c),
                 .bias = bias,
                 .alpha = alpha,
                 .beta = beta,
                 .dropped_bits = problem.tf32() ? kTf32DroppedBits : 0,
                 .rounds_sums = algorithm.rounds_sums != 0,
                 .activate = activate}
      .Run();
}

cublasStatus_t Matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                      const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                      cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                      cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                      const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes,
                      cudaStream_t stream) {
  return Call("cublasLtMatmul", [&](Machine& machine) {
    Problem problem;
    Algorithm algorithm;
    if (!IsUsable(machine, handle) || !machine.IsLive(stream) ||
        !problem.Read(machine, operation, {a_layout, b_layout, c_layout, d_layout}) ||
        !Load(machine, chosen, algorithm)) {
      return false;
    }
    const std::array<const void*, 4> data = {a, b, c, d};
    // Room for sixteen partial sums of each element, if that was offered.
    const uint64_t needed = std::min<uint64_t>(
        algorithm.workspace_bytes, 64 * problem.layouts[3].rows * problem.layouts[3].columns);
    bool aligned = IsAligned(problem.operation.bias, algorithm.alignments[4]);
    for (int i = 0; i < 4; ++i) {
      aligned = aligned && IsAligned(data[i], algorithm.alignments[i]) &&
                (!problem.is_integer() || IsAligned(data[i], 4));
    }
    if (!machine.Require(aligned, "a matrix is misaligned") ||
        !machine.Require(stream->device == handle->device, "used another device's stream") ||
        !machine.Require(c != d || problem.layouts[2].leading == problem.layouts[3].leading,
                         "a product in place needs one layout for C and D") ||
        !machine.Require(workspace_bytes >= needed && IsAligned(workspace, 256),
                         "a workspace is misaligned or too small") ||
        !machine.Require(!machine.InDeviceMemory(alpha) && !machine.InDeviceMemory(beta),
                         "alpha and beta must be in host memory")) {
      return false;
    }
    const auto read = [&](const void* scalar) -> double {
      if (problem.operation.scale == CUDA_R_64F) return *static_cast<const double*>(scalar);
      if (problem.operation.scale == CUDA_R_32I) return *static_cast<const int32_t*>(scalar);
      return *static_cast<const float*>(scalar);
    };
    EnqueueWithWorkspace(
        machine, stream, {static_cast<std::byte*>(workspace), needed},
        [&machine, problem, algorithm, data, device = handle->device, scale = read(alpha),
         kept = read(beta)] { Compute(machine, device, problem, algorithm, data, scale, kept); });
    return true;
  });
}

cublasStatus_t Create(cublasLtHandle_t* handle) {
  return Call("cublasLtCreate", [&](Machine& machine) {
    if (!machine.MayBlock()) return false;
    *handle = new cublasLtContext{Machine::CurrentDevice()};
    machine.other_objects.insert(*handle);
    return true;
  });
}

cublasStatus_t Destroy(cublasLtHandle_t handle) {
  return Call("cublasLtDestroy", [&](Machine& machine) {
    if (!IsUsable(machine, handle)) return false;
    machine.SynchronizeDevice();
    machine.other_objects.erase(handle);
    delete handle;
    return true;
  });
}

cublasStatus_t InitLayout(cublasLtMatrixLayout_t opaque, size_t bytes, cudaDataType type,
                          uint64_t rows, uint64_t columns, int64_t leading) {
  return Call("cublasLtMatrixLayoutInit", [&](Machine& machine) {
    const Layout layout{.type = type,
                        .rows = static_cast<int64_t>(rows),
                        .columns = static_cast<int64_t>(columns),
                        .leading = leading};
    return Store(machine, layout, opaque, bytes);
  });
}

cublasStatus_t InitOperation(cublasLtMatmulDesc_t opaque, size_t bytes, cublasComputeType_t compute,
                             cudaDataType scale) {
  return Call("cublasLtMatmulDescInit", [&](Machine& machine) {
    return Store(machine, Operation{.compute = compute, .scale = scale}, opaque, bytes);
  });
}

cublasStatus_t SetOperation(cublasLtMatmulDesc_t opaque, cublasLtMatmulDescAttributes_t attribute,
                            const void* value, size_t bytes) {
  return Call("cublasLtMatmulDescSetAttribute", [&](Machine& machine) {
    Operation operation;
    const auto set = [&](auto& field) {
      return Load(machine, opaque, operation) && Assign(machine, field, value, bytes) &&
             Store(machine, operation, opaque);
    };
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA:
        return set(operation.transpose_a);
      case CUBLASLT_MATMUL_DESC_TRANSB:
        return set(operation.transpose_b);
      case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return set(operation.epilogue);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return set(operation.bias);
      default:
        return machine.Require(false, "the attribute is not modelled");
    }
  });
}

cublasStatus_t InitPreference(cublasLtMatmulPreference_t opaque, size_t bytes) {
  return Call("cublasLtMatmulPreferenceInit",
              [&](Machine& machine) { return Store(machine, Preference{}, opaque, bytes); });
}

cublasStatus_t SetPreference(cublasLtMatmulPreference_t opaque,
                             cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                             size_t bytes) {
  return Call("cublasLtMatmulPreferenceSetAttribute", [&](Machine& machine) {
    Preference preference;
    const auto set = [&](auto& field) {
      return Load(machine, opaque, preference) && Assign(machine, field, value, bytes) &&
             Store(machine, preference, opaque);
    };
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
      return set(preference.workspace_bytes);
    }
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set(preference.reductions);
    const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    return machine.Require(matrix >= 0 && matrix < 4, "the attribute is not modelled") &&
           set(preference.alignments[matrix]);
  });
}

}  // namespace

CublasLtApi CublasLtTable() {
  return {.create = Create,
          .destroy = Destroy,
          .status_name = [](cublasStatus_t /*status*/) { return "a modelled status"; },
          .init_layout = InitLayout,
          .init_operation = InitOperation,
          .set_operation = SetOperation,
          .init_preference = InitPreference,
          .set_preference = SetPreference,
          .heuristic = Heuristic,
          .matmul = Matmul};
}

}  // namespace braid::cuda::model
