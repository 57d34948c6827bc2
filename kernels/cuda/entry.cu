// All the code that only a GPU can run: the Thread of bodies/warp.h, and the wrapper that finds it.

#include "kernels/cuda/bodies/all.h"
#include "kernels/cuda/entry.h"

namespace braid::cuda {
namespace {

template <int kBytes>
struct DeviceThread {
  // The word is in host memory, and only this GPU writes it. Reading it first spares the bus an
  // atomic from each of the many threads that may see the same bad data.
  __device__ void Report(const FaultReport& fault) const {
    if (*static_cast<volatile uint32_t*>(fault.word) == 0) {
      atomicCAS(fault.word, 0U, fault.code);
    }
  }

  template <class T>
  __device__ T Shuffle(T value, int mask) const {
    constexpr unsigned kAllLanes = ~0U;
    return static_cast<T>(__shfl_xor_sync(kAllLanes, +value, mask));  // The + widens a bool.
  }

  __device__ void Barrier() const { __syncthreads(); }

  __device__ void* Shared() const {
    __shared__ uint4 runs[kBytes / sizeof(uint4)];
    return runs;
  }

#if __CUDA_ARCH__ >= 800
  __device__ static uint32_t SharedAddress(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
  }

  __device__ void StartCopy(void* to, const void* from) const {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(SharedAddress(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
  }

  __device__ void AwaitCopies() const { asm volatile("cp.async.wait_all;" ::: "memory"); }

#define BRAID_MULTIPLY_ADD(type)                                            \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

  template <class Half>
  __device__ void MultiplyAdd(Half /*type*/, const uint32_t (&a)[4], const uint32_t (&b)[2],
                              float (&sums)[4]) const {
    if constexpr (portable::kSame<Half, __half>) {
      BRAID_MULTIPLY_ADD("f16");
    } else {
      BRAID_MULTIPLY_ADD("bf16");
    }
  }

#undef BRAID_MULTIPLY_ADD

  __device__ void LoadTransposed(const uint16_t* row, uint32_t (&words)[4]) const {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  }
#else
  __device__ void StartCopy(void* to, const void* from) const {
    *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
  }

  __device__ void AwaitCopies() const {}

  // Launchers ask for a function's architecture, and so never reach these.
  template <class Half>
  __device__ void MultiplyAdd(Half /*type*/, const uint32_t (& /*a*/)[4],
                              const uint32_t (& /*b*/)[2], float (& /*sums*/)[4]) const {
    __trap();
  }

  __device__ void LoadTransposed(const uint16_t* /*row*/, uint32_t (& /*words*/)[4]) const {
    __trap();
  }
#endif

  int64_t block;
  int64_t blocks;
  int index;
};

// 0 leaves the registers to the compiler.
template <class Body>
constexpr int kResidentBlocksOf = 0;
template <class Body>
  requires(Body::kResidentBlocks > 0)
constexpr int kResidentBlocksOf<Body> = Body::kResidentBlocks;

// Without __grid_constant__, indexing a loop's axes would make each thread copy the arguments.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocksOf<Body>)
    RunBody(const __grid_constant__ typename Body::Args args, const Body body) {
  using Thread = DeviceThread<kSharedBytesOf<Body>>;
  body(Thread{blockIdx.x, gridDim.x, static_cast<int>(threadIdx.x)}, args);
}

struct Finder {
  template <class Body>
  void operator()(Body /*body*/) {
    if (typeid(Body) == wanted) entry = reinterpret_cast<const void*>(&RunBody<Body>);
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
