// Launches the bodies of bodies/map.h. For host code.

#ifndef BRAID_KERNELS_CUDA_MAP_LAUNCHER_H_
#define BRAID_KERNELS_CUDA_MAP_LAUNCHER_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/bodies/map.h"
#include "kernels/cuda/function.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {

template <int N>
struct MapChoice {
  template <class Body>
  void Set(const Body& body) {
    choice.Set(body);
    has_packs = Body::kHasPacks;
    moves_bits = Body::kMovesBits;
  }

  Choice<MapArgs<N>> choice;
  bool has_packs = false;
  bool moves_bits = false;
};

// How many packs a loop begins with, if its operands are aligned. Each operand must be contiguous
// along the innermost axis, or an input that repeats along it, and no pack may straddle two rows.
template <int N>
int64_t CountPacks(const portable::Loop<N>& loop) {
  if (loop.rank > 1 && loop.axes[0].extent % kPackSize != 0) return 0;
  for (int i = 0; i < N; ++i) {
    if (i > 0 && loop.axes[0].strides[i] == 0) continue;
    if (loop.axes[0].strides[i] != 1) return 0;
    for (int axis = 1; axis < loop.rank; ++axis) {
      if (loop.axes[axis].strides[i] % kPackSize != 0) return 0;
    }
  }
  return loop.size / kPackSize;
}

// Operand 0 is the output, to whose shape the others broadcast.
template <int N>
class MapLauncher {
 public:
  absl::Status Prepare(const CudaDevice& device, const MapChoice<N>& map,
                       const std::array<engine::TensorDesc, N>& operands) {
    if (map.choice.body.type == nullptr) {
      return engine::Unsupported("CUDA has no kernel for ", DTypeName(operands[1].dtype));
    }
    const portable::Loop<N> loop = portable::MakeLoop<N>(operands);
    args_.walk = Walk<N>::Of(loop);
    args_.packs = map.has_packs ? CountPacks(loop) : 0;
    for (int i = 0; i < N; ++i) {
      const DType dtype = operands[i].dtype;
      args_.operands[i].element = map.moves_bits ? BitsOf(dtype) : ElementOf(dtype);
      alignments_[i] = loop.axes[0].strides[i] == 0 ? 1 : PackAlignment(DTypeSize(dtype));
    }
    return function_.Load(device, map.choice);
  }

  absl::Status Launch(engine::Context& context, const std::array<const std::byte*, N>& operands,
                      const FaultReport& division_by_zero = {}) const {
    MapArgs<N> args = args_;
    args.division_by_zero = division_by_zero;
    for (int i = 0; i < N; ++i) {
      args.operands[i].data = const_cast<std::byte*>(operands[i]);
      if (reinterpret_cast<uintptr_t>(operands[i]) % alignments_[i] != 0) args.packs = 0;
    }
    return function_.Launch(context, WarpsFor(args.packs > 0 ? args.packs : args.walk.size), args);
  }

 private:
  Function<MapArgs<N>> function_;
  MapArgs<N> args_;
  std::array<size_t, N> alignments_ = {};  // That packs need.
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_MAP_LAUNCHER_H_
