#ifndef BRAID_KERNELS_CPU_COPY_H_
#define BRAID_KERNELS_CPU_COPY_H_

#include <cstddef>
#include <cstdint>

#include "engine/core/shape.h"
#include "engine/device/device.h"
#include "engine/device/kernel.h"
#include "kernels/cpu/launch.h"
#include "kernels/portable/index.h"

namespace braid::cpu {

// Copies the elements of two axes, whose strides are those of the target and of the source.
using BlockCopy = void (*)(portable::Loop<2>::Axis inner, portable::Loop<2>::Axis outer,
                           const std::byte* from, std::byte* to);
BlockCopy FindBlockCopy(DType dtype);

// Copies between two layouts of one type and shape, which must have elements.
class Copier {
 public:
  Copier(const engine::TensorDesc& from, const engine::TensorDesc& to, int threads);

  void Run(engine::Context& context, const std::byte* from, std::byte* to) const;

 private:
  using Loop = portable::Loop<2>;  // Over the target and the source.

  // Two axes are copied in blocks, and the rest are looped over.
  struct Blocking {
    explicit Blocking(const Loop& loop, int64_t element_size);

    Loop::Axis inner;
    Loop::Axis outer;
    Loop rest;
    int64_t inner_step;
    int64_t outer_step;
    int64_t inner_blocks;
    int64_t outer_blocks;
    double block_ns;
  };

  int64_t element_size_;
  BlockCopy copy_block_;
  Blocking blocking_;
  Partition partition_;
};

engine::KernelOr PrepareCopy(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_COPY_H_
