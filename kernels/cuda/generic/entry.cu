#include "kernels/cuda/generic/entry.h"

namespace braid::cuda {
namespace {

struct GenericThread {
  // The word is in host memory, and only this GPU writes it.
  __device__ void Report(const FaultReport& fault) const {
    if (*static_cast<volatile uint32_t*>(fault.word) == 0) {
      atomicCAS(fault.word, 0U, fault.code);
    }
  }

  int64_t block;
  int64_t blocks;
  int index;
};

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    Run(const __grid_constant__ GenericArgs args, const __grid_constant__ Body body) {
  RunItems(GenericThread{blockIdx.x, gridDim.x, static_cast<int>(threadIdx.x)}, args, body);
}

template <class... Bodies>
const void* EntryOf(const std::variant<Bodies...>& body) {
  const void* const entries[] = {reinterpret_cast<const void*>(&Run<Bodies>)...};
  return entries[body.index()];
}

}  // namespace

const void* FindGenericEntry(const generic::AnyBody& body) { return EntryOf(body); }

}  // namespace braid::cuda
