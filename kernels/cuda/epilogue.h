#ifndef BRAID_KERNELS_CUDA_EPILOGUE_H_
#define BRAID_KERNELS_CUDA_EPILOGUE_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "engine/core/shape.h"
#include "engine/device/cuda/cuda_device.h"

namespace braid::cuda {

template <int N>
class MapLauncher;
enum class Activation;

// For none, Relu, Gelu (the exact form), GeluTanh, Tanh or Sigmoid.
absl::StatusOr<Activation> ActivationNamed(std::string_view name);

// Finishes a product in place, with one kernel: result = activation(result + bias + residual).
// Immutable and cheap to copy. One that has nothing to do, as a default one, launches nothing.
class Epilogue {
 public:
  // The operands are of one float type and have any strides. Bias and residual broadcast to the
  // result.
  static absl::StatusOr<Epilogue> Prepare(const CudaDevice& device,
                                          const engine::TensorDesc& result,
                                          const std::optional<engine::TensorDesc>& bias,
                                          const std::optional<engine::TensorDesc>& residual,
                                          std::string_view activation);

  // Only enqueues. The pointer of an operand that Prepare was not given is ignored.
  absl::Status Launch(engine::Context& context, std::byte* result, const std::byte* bias,
                      const std::byte* residual) const;

 private:
  std::shared_ptr<const MapLauncher<4>> map_;
  bool has_bias_ = false;
  bool has_residual_ = false;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_EPILOGUE_H_
