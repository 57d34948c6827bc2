// Braid's Eigen expressions, with a stand-in for the launcher that Eigen defines only under nvcc.
// The evaluators, the device and its temporaries are the real ones.

#include "kernels/cuda/eigen/tensor.h"
#include "tests/cuda/model/machine.h"

namespace braid::cuda::model {
namespace {

// The memory that an expression reads and writes where it lies.
template <class Expression>
bool ReachesOperands(const Machine& machine, int device, const Expression& expression) {
  const auto reaches = [&](const auto& part) { return ReachesOperands(machine, device, part); };
  if constexpr (requires { expression.lhsExpression(); }) {
    return reaches(expression.lhsExpression()) && reaches(expression.rhsExpression());
  } else if constexpr (requires { expression.nestedExpression(); }) {
    return reaches(expression.nestedExpression());
  } else if constexpr (requires { expression.expression(); }) {
    return reaches(expression.expression());
  } else {
    return machine.Reaches(device, expression.data(),
                           expression.size() * sizeof(*expression.data()));
  }
}

}  // namespace
}  // namespace braid::cuda::model

// As on a GPU, the evaluator is copied, and has released its temporaries before the copy runs.
template <class Expression, bool Vectorizable, Eigen::internal::TiledEvaluation Tiling>
void Eigen::internal::TensorExecutor<Expression, Eigen::GpuDevice, Vectorizable, Tiling>::run(
    const Expression& expr, const GpuDevice& device) {
  namespace model = braid::cuda::model;
  static_assert(!Vectorizable, "packets are not modelled");
  TensorEvaluator<Expression, GpuDevice> evaluator(expr, device);
  if (evaluator.evalSubExprsIfNeeded(nullptr)) {
    model::Call("Eigen launch", [&](model::Machine& machine) {
      cudaStream_t stream = device.stream();
      if (!machine.IsLive(stream) ||
          !machine.Require(stream->device == model::Machine::CurrentDevice(),
                           "launched into another device's stream")) {
        return cudaErrorInvalidResourceHandle;
      }
      if (!machine.Require(model::ReachesOperands(machine, stream->device, expr),
                           "a kernel was given memory that its device cannot reach")) {
        return cudaErrorIllegalAddress;
      }
      machine.Enqueue(stream, [copy = evaluator]() mutable {
        // Last first, so that an expression cannot get by on ascending order.
        for (StorageIndex i = array_prod(copy.dimensions()); i-- > 0;) copy.evalScalar(i);
      });
      return cudaSuccess;
    });
  }
  evaluator.cleanup();
}

#include "kernels/cuda/eigen/expressions.h"
