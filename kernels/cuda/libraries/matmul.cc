// Broadcast MatMul. docs/internals/cuda-libraries.md has a table of which kernel gets which
// product.

#include "kernels/portable/matmul.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/bodies/products.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/gemm.h"
#include "kernels/cuda/libraries/operators.h"

namespace braid::cuda {
namespace {

using engine::KernelOr;
using engine::LaunchArgs;
using engine::PrepareContext;
using engine::TensorDesc;
using portable::MatMulLowering;

// The multiply-adds that DirectProduct is assumed to do in the time of one call to cuBLAS.
constexpr double kWorkWorthACall = 1 << 20;

GemmOperands OperandsOf(const LaunchArgs& launch) {
  return {launch.inputs[0].data, launch.inputs[1].data, launch.outputs[0].data};
}

struct Types {
  // The same batch, with strides in bytes.
  portable::Loop<3> InBytes(portable::Loop<3> batch) const {
    for (int axis = 0; axis < batch.rank; ++axis) {
      for (int i = 0; i < 3; ++i) {
        batch.axes[axis].strides[i] *= DTypeSize(i == MatMulLowering::kC ? result : factors);
      }
    }
    return batch;
  }

  DType factors;
  DType result;
};

Gemm GemmOf(const CudaDevice& device, Types types, const MatMulLowering& product) {
  return {types.factors,
          product,
          {.tf32 = device.options().allow_tf32, .widens = types.result != types.factors}};
}

// The sum of no terms. All bits clear is zero in every type.
class ZeroKernel final : public engine::Kernel {
 public:
  explicit ZeroKernel(int64_t bytes) : bytes_(bytes) {}

  absl::Status Launch(engine::Context& context, const LaunchArgs& launch) const override {
    return Check(cudaMemsetAsync(launch.output(0), 0, bytes_, CudaContext::Of(context).stream()),
                 "cudaMemsetAsync");
  }

 private:
  int64_t bytes_;
};

class DirectKernel final : public engine::Kernel {
 public:
  static KernelOr Create(const CudaDevice& device, Types types, const MatMulLowering& product) {
    auto kernel = std::make_unique<DirectKernel>();
    const Element element = ElementOf(types.factors);
    Choice<DirectProductArgs> choice;
    ForEachClass([&]<class Class>(Class /*elements*/) {
      if constexpr (!std::is_same_v<Class, Bools>) {
        if (Class::Holds(element)) choice.Set(DirectProduct<Class>{});
      }
    });
    BRAID_RETURN_IF_ERROR(kernel->function_.Load(device, choice));

    const auto& [a, b, c, batch] = product;
    DirectProductArgs& args = kernel->args_;
    args.a.element = args.b.element = element;
    args.c.element = ElementOf(types.result);
    args.depth = {product.k(), {a.column_stride, b.row_stride}};
    args.elements.AddOuter({product.n(), {0, b.column_stride, c.column_stride}});
    args.elements.AddOuter({product.m(), {a.row_stride, 0, c.row_stride}});
    for (int axis = 0; axis < batch.rank; ++axis) args.elements.AddOuter(batch.axes[axis]);
    return kernel;
  }

  absl::Status Launch(engine::Context& context, const LaunchArgs& launch) const override {
    DirectProductArgs args = args_;
    args.a.data = launch.inputs[0].data;
    args.b.data = launch.inputs[1].data;
    args.c.data = launch.outputs[0].data;
    return function_.Launch(context, WarpsFor(args.elements.size), args);
  }

 private:
  Function<DirectProductArgs> function_;
  DirectProductArgs args_;
};

// A batch, cut into the runs that cuBLAS takes without pointer arrays.
struct Runs {
  // A run is the longest axis along which every operand advances. The cuBLAS manual does not allow
  // a stride of 0, which is what a broadcast has.
  static Runs Of(const portable::Loop<3>& batch) {
    Runs runs{.starts = batch};
    for (int axis = 0; axis < batch.rank; ++axis) {
      const auto& candidate = batch.axes[axis];
      if (std::ranges::min(candidate.strides) > 0 && candidate.extent > runs.run.extent) {
        runs = {candidate, batch.Without(axis)};
      }
    }
    return runs;
  }

  portable::Loop<3>::Axis run;
  portable::Loop<3> starts;
};

// One call to cuBLAS for each run.
class RunsKernel final : public engine::Kernel {
 public:
  RunsKernel(const CudaDevice& device, Types types, const MatMulLowering& product)
      : gemm_(GemmOf(device, types, product)), runs_(Runs::Of(product.batch)) {
    runs_.starts = types.InBytes(runs_.starts);
  }

  absl::Status Launch(engine::Context& context, const LaunchArgs& launch) const override {
    BRAID_ASSIGN_OR_RETURN(const Cublas* blas, OnComputeStream(CudaContext::Of(context).cublas()));
    const GemmOperands base = OperandsOf(launch);
    for (int64_t i = 0; i < runs_.starts.size; ++i) {
      const portable::Offsets<3> at = runs_.starts.At(i);
      const GemmOperands first = {base.a + at.of[MatMulLowering::kA],
                                  base.b + at.of[MatMulLowering::kB],
                                  base.c + at.of[MatMulLowering::kC]};
      BRAID_RETURN_IF_ERROR(runs_.run.extent == 1 ? gemm_.Single(*blas, first)
                                                  : gemm_.Strided(*blas, first, runs_.run));
    }
    return absl::OkStatus();
  }

 private:
  Gemm gemm_;
  Runs runs_;  // The starts are in bytes.
};

// One call to cuBLAS for any batch, through pointer arrays in the step's scratch.
class PointersKernel final : public engine::Kernel {
 public:
  // Whether aligned operands have every matrix aligned.
  static bool Fits(Types types, const MatMulLowering& product) {
    const portable::Loop<3> batch = types.InBytes(product.batch);
    for (int axis = 0; axis < batch.rank; ++axis) {
      for (int64_t stride : batch.axes[axis].strides) {
        if (stride % Gemm::kPointerAlignment != 0) return false;
      }
    }
    return true;
  }

  PointersKernel(const CudaDevice& device, Types types, const MatMulLowering& product,
                 std::unique_ptr<engine::Kernel> unaligned)
      : gemm_(GemmOf(device, types, product)),
        args_{.batch = types.InBytes(product.batch)},
        unaligned_(std::move(unaligned)) {}

  int64_t scratch_bytes() const { return 3 * args_.batch.size * int64_t{sizeof(std::byte*)}; }

  absl::Status Prepare(const CudaDevice& device) { return fill_.Load(device, FillPointerArrays{}); }

  absl::Status Launch(engine::Context& context, const LaunchArgs& launch) const override {
    const GemmOperands base = OperandsOf(launch);
    // A view may start anywhere, and only now is it known where.
    if (!AreAligned({base.a, base.b, base.c}, Gemm::kPointerAlignment)) {
      return unaligned_->Launch(context, launch);
    }
    BRAID_ASSIGN_OR_RETURN(const Cublas* blas, OnComputeStream(CudaContext::Of(context).cublas()));
    PointerArrayArgs args = args_;
    args.arrays = reinterpret_cast<std::byte**>(launch.scratch.data);
    args.operands[MatMulLowering::kA] = base.a;
    args.operands[MatMulLowering::kB] = base.b;
    args.operands[MatMulLowering::kC] = base.c;
    BRAID_RETURN_IF_ERROR(fill_.Launch(context, WarpsFor(args.batch.size), args));
    return gemm_.Pointers(*blas, args.arrays, args.batch.size);
  }

 private:
  Gemm gemm_;
  Function<PointerArrayArgs> fill_;
  PointerArrayArgs args_;
  std::unique_ptr<engine::Kernel> unaligned_;
};

// One call to cuBLAS for a batch of one axis, along which an operand is broadcast. NVIDIA's own
// MatX passes such a stride of 0, but the manual does not allow it, so there is a fallback.
class ZeroStrideKernel final : public engine::Kernel {
 public:
  static bool Fits(const MatMulLowering& product) {
    return product.batch.rank == 1 && std::ranges::min(product.batch.axes[0].strides) == 0;
  }

  ZeroStrideKernel(const CudaDevice& device, Types types, const MatMulLowering& product,
                   std::unique_ptr<engine::Kernel> fallback)
      : gemm_(GemmOf(device, types, product)),
        batch_(product.batch.axes[0]),
        fallback_(std::move(fallback)) {}

  absl::Status Launch(engine::Context& context, const LaunchArgs& launch) const override {
    if (refused_) return fallback_->Launch(context, launch);
    BRAID_ASSIGN_OR_RETURN(const Cublas* blas, OnComputeStream(CudaContext::Of(context).cublas()));
    absl::Status status = gemm_.Strided(*blas, OperandsOf(launch), batch_);
    if (!absl::IsInternal(status)) return status;
    // If this fails too, the stride was not the cause.
    status = fallback_->Launch(context, launch);
    if (status.ok()) refused_ = true;
    return status;
  }

 private:
  Gemm gemm_;
  portable::Loop<3>::Axis batch_;
  std::unique_ptr<engine::Kernel> fallback_;
  mutable std::atomic<bool> refused_ = false;
};

// The kernel for a batch that cannot use pointer arrays.
KernelOr WithoutPointers(const CudaDevice& device, Types types, const MatMulLowering& product) {
  const Runs runs = Runs::Of(product.batch);
  const double work_per_call = static_cast<double>(runs.run.extent * product.m() * product.n()) *
                               static_cast<double>(product.k());
  if (work_per_call < kWorkWorthACall) return DirectKernel::Create(device, types, product);
  return std::make_unique<RunsKernel>(device, types, product);
}

// For a batch of several runs.
absl::StatusOr<Product> WithoutZeroStrides(const CudaDevice& device, Types types,
                                           const MatMulLowering& product) {
  BRAID_ASSIGN_OR_RETURN(auto fallback, WithoutPointers(device, types, product));
  if (!PointersKernel::Fits(types, product)) return Product{std::move(fallback)};
  auto kernel = std::make_unique<PointersKernel>(device, types, product, std::move(fallback));
  BRAID_RETURN_IF_ERROR(kernel->Prepare(device));
  const int64_t scratch_bytes = kernel->scratch_bytes();
  return Product{std::move(kernel), scratch_bytes};
}

MatMulLowering Lower(const PrepareContext& context) {
  return portable::LowerMatMul(context.input(0), context.input(1), context.output(0));
}

}  // namespace

bool IsBroadcast(const TensorDesc& desc) {
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] > 1 && desc.strides[axis] == 0) return true;
  }
  return false;
}

std::unique_ptr<engine::Kernel> MakeZeroKernel(int64_t bytes) {
  return std::make_unique<ZeroKernel>(bytes);
}

absl::StatusOr<Product> PrepareProduct(CudaDevice& device, DType factors, DType result,
                                       const MatMulLowering& product) {
  const Types types = {factors, result};
  if (!engine::IsFloat(factors) || !product.a.Blas() || !product.b.Blas()) {
    BRAID_ASSIGN_OR_RETURN(auto direct, DirectKernel::Create(device, types, product));
    return Product{std::move(direct)};
  }
  BRAID_RETURN_IF_ERROR(device.RequireCublas());
  if (Runs::Of(product.batch).starts.size == 1) {
    return Product{std::make_unique<RunsKernel>(device, types, product)};
  }
  BRAID_ASSIGN_OR_RETURN(Product prepared, WithoutZeroStrides(device, types, product));
  if (ZeroStrideKernel::Fits(product)) {
    prepared.kernel =
        std::make_unique<ZeroStrideKernel>(device, types, product, std::move(prepared.kernel));
  }
  return prepared;
}

KernelOr PrepareMatMul(CudaDevice& device, PrepareContext& context) {
  const DType dtype = context.input(0).dtype;
  const DType result = context.output(0).dtype;
  const MatMulLowering product = Lower(context);
  if (product.k() == 0) {
    context.IgnoreInput(0);
    context.IgnoreInput(1);
    return std::make_unique<ZeroKernel>(context.output(0).bytes());
  }

  const bool needs_copy[] = {!product.a.Blas().has_value(), !product.b.Blas().has_value()};
  if (!engine::IsFloat(dtype) || (needs_copy[0] && IsBroadcast(context.input(0))) ||
      (needs_copy[1] && IsBroadcast(context.input(1)))) {
    return DirectKernel::Create(device, {dtype, result}, product);
  }
  for (int input : {0, 1}) {
    if (needs_copy[input]) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  }
  BRAID_ASSIGN_OR_RETURN(Product prepared, PrepareProduct(device, dtype, result, Lower(context)));
  context.SetScratchBytes(prepared.scratch_bytes);
  return std::move(prepared.kernel);
}

}  // namespace braid::cuda
