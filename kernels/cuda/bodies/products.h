// The bodies that MatMul needs beside cuBLAS. Their loops walk a, b and c, in that order.

#ifndef BRAID_KERNELS_CUDA_BODIES_PRODUCTS_H_
#define BRAID_KERNELS_CUDA_BODIES_PRODUCTS_H_

#include <cstddef>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/warp.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

struct PointerArrayArgs {
  std::byte** arrays = nullptr;  // Three of `batch.size` pointers each, end to end.
  std::byte* operands[3] = {};
  portable::Loop<3> batch;  // Its strides are in bytes.
};

// Lists where each product's matrices start. Done on the stream, the lists need no host buffer
// that would have to outlive the launch.
struct FillPointerArrays {
  using Args = PointerArrayArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.batch.size, [&](int64_t product) {
      const portable::Offsets<3> at = args.batch.At(product);
      for (int i = 0; i < 3; ++i) {
        args.arrays[i * args.batch.size + product] = args.operands[i] + at.of[i];
      }
    });
  }
};

struct DirectProductArgs {
  Operand a;
  Operand b;
  Operand c;
  portable::Loop<2>::Axis depth;  // The axis that is summed.
  portable::Loop<3> elements;     // Those of c.
};

// One thread for each element of the result. Takes any type, strides and alignment.
template <class Class>
struct DirectProduct {
  using Args = DirectProductArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.elements.size, [&](int64_t element) {
      const portable::Offsets<3> at = args.elements.At(element);
      typename Class::Type sum = 0;
      for (int64_t k = 0; k < args.depth.extent; ++k) {
        const auto a = Class::Load(args.a, at.of[0] + k * args.depth.strides[0]);
        const auto b = Class::Load(args.b, at.of[1] + k * args.depth.strides[1]);
        sum = portable::Add{}(sum, portable::Mul{}(a, b));
      }
      Class::Store(args.c, at.of[2], sum);
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_PRODUCTS_H_
