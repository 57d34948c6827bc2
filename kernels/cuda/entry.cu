// All the code that only a GPU can run: the Warp of bodies/warp.h, and the wrapper that finds it.

#include "kernels/cuda/bodies/all.h"
#include "kernels/cuda/entry.h"

namespace braid::cuda {
namespace {

struct DeviceWarp {
  template <class Visitor>
  __device__ void ForEachLane(Visitor visit) const {
    visit(lane);
  }

  template <class Combine, class Partial>
  __device__ auto Reduce(Combine combine, Partial partial) const {
    constexpr unsigned kAllLanes = ~0U;
    auto value = partial(lane);
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }

  // The word is in host memory, hence the system scope.
  __device__ void Report(const FaultReport& fault) const {
    atomicCAS_system(fault.word, 0U, fault.code);
  }

  int64_t index;
  int64_t count;
  int lane;
};

// Without __grid_constant__, indexing a loop's axes would make each thread copy the arguments.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    Run(const __grid_constant__ typename Body::Args args, const Body body) {
  const int64_t block_warps = blockDim.x / kLanes;
  body(DeviceWarp{blockIdx.x * block_warps + threadIdx.x / kLanes, gridDim.x * block_warps,
                  static_cast<int>(threadIdx.x % kLanes)},
       args);
}

struct Finder {
  template <class Body>
  void operator()(Body /*body*/) {
    if (typeid(Body) == wanted) entry = reinterpret_cast<const void*>(&Run<Body>);
  }

  const std::type_info& wanted;
  const void* entry = nullptr;
};

}  // namespace

const void* FindEntry(const std::type_info& body) {
  Finder finder{body};
  ForEachBody(finder);
  return finder.entry;
}

}  // namespace braid::cuda
