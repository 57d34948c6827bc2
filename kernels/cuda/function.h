// From a body to a launch. For host code.

#ifndef BRAID_KERNELS_CUDA_FUNCTION_H_
#define BRAID_KERNELS_CUDA_FUNCTION_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <typeinfo>

#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/bodies/element.h"
#include "kernels/portable/dispatch.h"

namespace braid::cuda {

using portable::ElementOf;

// The most blocks of a launch: several times what a multiprocessor holds at once, so that the last
// wave is short.
inline constexpr int64_t kBlocksPerMultiprocessor = 32;

// The unsigned integer of the same size, for the class Bits.
Element BitsOf(DType dtype);

// A body whose type is known only at run time.
struct AnyBody {
  const std::type_info* type = nullptr;
  alignas(8) std::array<std::byte, 16> state = {};
};

// One of the bodies that take `Args`, or none yet.
template <class Args>
struct Choice {
  template <class Body>
  void Set(const Body& chosen) {
    static_assert(std::is_same_v<typename Body::Args, Args>);
    static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= sizeof(body.state));
    body.type = &typeid(Body);
    std::memcpy(body.state.data(), &chosen, sizeof(Body));
  }

  AnyBody body;
};

// What Function does, whatever its arguments.
class AnyFunction {
 public:
  absl::Status Load(const CudaDevice& device, const AnyBody& body);
  absl::Status Launch(engine::Context& context, int64_t warps, const void* args) const;
  int architecture() const { return architecture_; }

 private:
  AnyBody body_;
  const void* entry_ = nullptr;
  int64_t max_blocks_ = 0;
  int architecture_ = 0;
};

// A body that is ready to launch.
template <class Args>
class Function {
 public:
  static_assert(std::is_trivially_copyable_v<Args>);
  static_assert(sizeof(Args) + sizeof(AnyBody::state) <= 4096,
                "too large for a kernel's arguments");

  // For Prepare. Loads the code onto the GPU, since a first launch could otherwise wait for it.
  absl::Status Load(const CudaDevice& device, const Choice<Args>& choice) {
    return function_.Load(device, choice.body);
  }

  template <class Body>
  absl::Status Load(const CudaDevice& device, const Body& body) {
    Choice<Args> choice;
    choice.Set(body);
    return Load(device, choice);
  }

  // What the loaded code was compiled for, such as 80. The GPU itself may be newer.
  int architecture() const { return function_.architecture(); }

  // Enqueues the body on at most `warps` warps, rounded up to a block. `args` is copied.
  absl::Status Launch(engine::Context& context, int64_t warps, const Args& args) const {
    return function_.Launch(context, warps, &args);
  }

 private:
  AnyFunction function_;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_FUNCTION_H_
