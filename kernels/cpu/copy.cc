#include "kernels/cpu/copy.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/cpu/element.h"
#include "kernels/cpu/simd/shuffles.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using Axis = portable::Loop<2>::Axis;

constexpr int kTo = 0;
constexpr int kFrom = 1;
// Both sides of a block fit in the first-level cache.
constexpr int64_t kBlockBytes = 8192;
// A transposing block keeps a line open for each of this many rows, or enough to fill one.
constexpr int64_t kTransposedEdge = 16;
constexpr int64_t kCopyLineBytes = 64;
// Shorter rows are not worth a call of memcpy.
constexpr int64_t kShortCopy = 8;

bool IsContiguous(const Axis& axis) {
  return axis.strides[kTo] == 1 && axis.strides[kFrom] == 1 && axis.extent >= kShortCopy;
}

// In pieces of a vector, of which the last overlaps the one before.
template <class Bits>
void FillRow(Bits value, int64_t count, Bits* to) {
  constexpr int64_t kPiece = 16 / sizeof(Bits);
  if (count < kPiece) {
    for (int64_t i = 0; i < count; ++i) to[i] = value;
    return;
  }
  std::array<Bits, kPiece> piece;
  piece.fill(value);
#pragma GCC unroll 4
  for (int64_t i = 0; i < count - kPiece; i += kPiece) std::memcpy(to + i, &piece, sizeof(piece));
  std::memcpy(to + count - kPiece, &piece, sizeof(piece));
}

template <class Bits>
void CopyBlock(Axis inner, Axis outer, const std::byte* from, std::byte* to) {
  if (inner.strides[kTo] == 1 && outer.strides[kFrom] == 1 && inner.strides[kFrom] != 1 &&
      std::min(inner.extent, outer.extent) > 1 &&
      (inner.strides[kFrom] != 0 || inner.extent <= 4)) {
    simd::FindTranspose(sizeof(Bits))(from, inner.strides[kFrom], outer.extent, inner.extent, to,
                                      outer.strides[kTo]);
    return;
  }
  const bool fills = inner.strides[kTo] == 1 && inner.strides[kFrom] == 0;
  if (!fills && inner.extent < kShortCopy && outer.extent > inner.extent) std::swap(inner, outer);
  for (int64_t row = 0; row < outer.extent; ++row) {
    const Bits* source = reinterpret_cast<const Bits*>(from) + row * outer.strides[kFrom];
    Bits* target = reinterpret_cast<Bits*>(to) + row * outer.strides[kTo];
    if (IsContiguous(inner)) {
      std::memcpy(target, source, inner.extent * sizeof(Bits));
    } else if (fills) {
      FillRow(*source, inner.extent, target);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < inner.extent; ++i)
        target[i * inner.strides[kTo]] = source[i * inner.strides[kFrom]];
    }
  }
}

}  // namespace

BlockCopy FindBlockCopy(DType dtype) {
  return VisitBits(dtype, []<class Bits>(std::type_identity<Bits>) { return &CopyBlock<Bits>; });
}

Copier::Blocking::Blocking(const Loop& loop, int64_t element_size) : inner(loop.axes[0]) {
  // If the source is contiguous along another axis than the target, that one is the second.
  int second = 1;
  bool transposes = false;
  for (int axis = 1; axis < loop.rank && std::abs(inner.strides[kFrom]) > 1; ++axis) {
    if (std::abs(loop.axes[axis].strides[kFrom]) != 1) continue;
    second = axis;
    transposes = true;
  }
  outer = loop.axes[second];
  for (int axis = 1; axis < loop.rank; ++axis) {
    if (axis != second) rest.AddOuter(loop.axes[axis]);
  }
  const int64_t elements = kBlockBytes / element_size;
  inner_step =
      std::min(inner.extent,
               transposes ? std::max({kTransposedEdge, kCopyLineBytes / element_size,
                                      elements / outer.extent / kTransposedEdge * kTransposedEdge})
                          : elements);
  outer_step = std::min(outer.extent, elements / inner_step);
  inner_blocks = portable::CeilDiv(inner.extent, inner_step);
  outer_blocks = portable::CeilDiv(outer.extent, outer_step);
  const double element_ns = IsContiguous(inner) || inner.strides[kFrom] == 0 ? 0.03 * element_size
                            : transposes                                     ? 0.3
                                                                             : 1;
  block_ns = 10 + element_ns * inner_step * outer_step;
}

Copier::Copier(const engine::TensorDesc& from, const engine::TensorDesc& to, int threads)
    : element_size_(DTypeSize(to.dtype)),
      copy_block_(FindBlockCopy(to.dtype)),
      blocking_(portable::MakeLoop<2>({to, from}), element_size_),
      partition_(blocking_.rest.size * blocking_.outer_blocks * blocking_.inner_blocks,
                 blocking_.block_ns, threads) {}

void Copier::Run(engine::Context& context, const std::byte* from, std::byte* to) const {
  const Blocking& plan = blocking_;
  partition_.Run(context, [&](const Chunk& chunk) {
    const int64_t blocks = plan.inner_blocks * plan.outer_blocks;
    int64_t index = chunk.begin;
    int64_t column = index % plan.inner_blocks * plan.inner_step;
    int64_t row = index % blocks / plan.inner_blocks * plan.outer_step;
    ForEach(plan.rest, index / blocks, portable::CeilDiv(chunk.end, blocks), [&](const auto& base) {
      for (; row < plan.outer.extent; row += plan.outer_step, column = 0) {
        for (; column < plan.inner.extent; column += plan.inner_step) {
          if (index++ == chunk.end) return;
          Axis inner = plan.inner;
          Axis outer = plan.outer;
          inner.extent = std::min(plan.inner_step, inner.extent - column);
          outer.extent = std::min(plan.outer_step, outer.extent - row);
          const auto offset = [&](int side) {
            return (base.of[side] + column * inner.strides[side] + row * outer.strides[side]) *
                   element_size_;
          };
          copy_block_(inner, outer, from + offset(kFrom), to + offset(kTo));
        }
      }
      row = 0;
    });
  });
}

engine::KernelOr PrepareCopy(engine::PrepareContext& context, int threads) {
  const Copier copier(context.input(0), context.output(0), threads);
  return MakeKernel([copier](engine::Context& device, const engine::LaunchArgs& args) {
    copier.Run(device, args.input(0), args.output(0));
  });
}

}  // namespace braid::cpu
