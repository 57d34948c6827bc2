// How a GPU thread runs the bodies of kernels/generic. They have a translation unit of their own,
// so that nvcc builds them beside the other kernels.

#ifndef BRAID_KERNELS_CUDA_GENERIC_ENTRY_H_
#define BRAID_KERNELS_CUDA_GENERIC_ENTRY_H_

#include "kernels/cuda/bodies/walk.h"
#include "kernels/cuda/bodies/warp.h"
#include "kernels/generic/bodies/all.h"

namespace braid::cuda {

struct GenericArgs {
  generic::Operands operands;
  FaultReport out_of_range;
  Walk<generic::kCounters> walk;
};

template <class Thread, class Body>
BRAID_HOST_DEVICE void RunItems(const Thread& thread, const GenericArgs& args, const Body& body) {
  static_assert(sizeof(GenericArgs) + sizeof(Body) <= 4096, "too large for a kernel's arguments");
  generic::ThreadIo io(args.operands);
  ForEachItem(thread, args.walk.size, [&](int64_t item) { body(io, args.walk.At(item)); });
  if (io.out_of_range()) thread.Report(args.out_of_range);
}

// The function to give cudaLaunchKernel. Its parameters are a GenericArgs and the body that `body`
// holds. Blocks must be kBlockThreads along x.
const void* FindGenericEntry(const generic::AnyBody& body);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_GENERIC_ENTRY_H_
