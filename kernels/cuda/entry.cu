// All the code that only a GPU can run: the Thread of bodies/warp.h, and the wrapper that finds it.

#include "kernels/cuda/bodies/all.h"
#include "kernels/cuda/entry.h"

namespace braid::cuda {
namespace {

struct DeviceThread {
  // The word is in host memory, hence the system scope. Reading it first spares the bus an atomic
  // from each of the many threads that may see the same bad data.
  __device__ void Report(const FaultReport& fault) const {
    if (*static_cast<volatile uint32_t*>(fault.word) == 0) {
      atomicCAS_system(fault.word, 0U, fault.code);
    }
  }

  template <class T>
  __device__ T Shuffle(T value, int mask) const {
    constexpr unsigned kAllLanes = ~0U;
    return static_cast<T>(__shfl_xor_sync(kAllLanes, +value, mask));  // The + widens a bool.
  }

  __device__ void Barrier() const { __syncthreads(); }

  __device__ void* Shared() const {
    __shared__ uint64_t words[kSharedBytes / sizeof(uint64_t)];
    return words;
  }

  int64_t block;
  int64_t blocks;
  int index;
};

// Without __grid_constant__, indexing a loop's axes would make each thread copy the arguments.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    Run(const __grid_constant__ typename Body::Args args, const Body body) {
  body(DeviceThread{blockIdx.x, gridDim.x, static_cast<int>(threadIdx.x)}, args);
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
