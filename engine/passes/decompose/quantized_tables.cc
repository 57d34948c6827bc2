#include "engine/passes/decompose/quantized_tables.h"

#include <vector>

#include "engine/passes/decompose/blocks.h"
#include "engine/passes/decompose/byte_levels.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/quantization.h"

namespace braid::engine {
namespace {

// The numbers that the bytes along the last axis hold, in float32. Looking each byte up serves
// signed integers and floats too, and is twice as fast as UnpackBits on the CPU.
Term PackedNumbers(const Term& bytes, DType dtype) {
  const int64_t per_byte = 8 / DTypeBits(dtype);
  Decomposer& out = bytes.decomposer();
  const Term by_byte(out, out.Constant(ByteLevels(dtype)), kFloat32);
  return by_byte.Gather(bytes.As(kInt32))
      .Reshape({bytes.Extents(0, -1), bytes.Extent(-1) * per_byte});
}

absl::Status DecomposeGatherBlocks(Decomposer& out) {
  return Return(TableLookup::Of(out).Write(out));
}

}  // namespace

TableLookup TableLookup::Of(const Decomposer& out) {
  const Node& node = out.node();
  TableLookup lookup{node.Int("gather_axis"), node.Int("quantize_axis"), node.Int("block_size")};
  if (out.dtype(kTable) != kUInt8) return lookup;
  const int64_t bits = node.Int("bits");
  lookup.default_zero = 1 << (bits - 1);
  lookup.has_packed_zeros = bits < 8;
  if (bits < 8) lookup.packed = bits == 4 ? kUInt4 : kUInt2;
  return lookup;
}

Term TableLookup::Write(Decomposer& out) const {
  const Term ids(out, kIds);
  const int64_t rank = out.rank(kTable).value();
  const int64_t added_axes = out.rank(kIds).value() - 1;
  const int64_t axis = quantize_axis.value_or(0);
  const bool crosses_blocks = quantize_axis == gather_axis;

  Term x = Term(out, kTable).Gather(ids, gather_axis);
  std::optional<int64_t> extent = KnownExtent(out, kTable, axis);
  if (packed) {
    x = PackedNumbers(x, *packed);
    if (columns) x = x.Slice(-1, 0, *columns);
    if (extent && axis + 1 == rank) extent = columns.value_or(*extent * 8 / DTypeBits(*packed));
  }
  const QuantizedBlocks blocks(x, rank + added_axes, axis > gather_axis ? axis + added_axes : axis,
                               extent, crosses_blocks ? 0 : block_size);
  // Only the gathered elements' scales or zero points.
  const auto gathered = [&](int index) {
    const Term all(out, index);
    if (!quantize_axis) return all.Reshape({});
    if (block_size == 0 && crosses_blocks) return all.Gather(ids).Trailed(rank - axis - 1);
    if (block_size == 0)
      return all.Trailed(rank - axis - 1 + (axis < gather_axis ? added_axes : 0));
    if (!crosses_blocks) return all.Gather(ids, gather_axis);
    const Term wide = ids.As(kInt64);
    const Term rows = Term(out, kTable).Extent(axis).Reshape({});
    return all.Gather(Where(wide.Test("Less", {0}), wide + rows, wide) / block_size, axis);
  };

  const Term scales = gathered(kScales);
  const DType work = ScalingType(scales.dtype());
  Term steps = blocks.Values().As(work);
  if (out.node().HasInput(kZeros)) {
    Term zeros = gathered(kZeros);
    if (has_packed_zeros) zeros = PackedNumbers(zeros, *packed).Slice(-1, 0, scales.Extent(-1));
    steps = steps - blocks.Spread(zeros.As(work));
  } else if (default_zero != 0) {
    steps = steps - default_zero;
  }
  return blocks.Join(steps * blocks.Spread(scales.As(work)));
}

std::vector<Decomposition> QuantizedTableDecompositions() {
  return {{"com.microsoft.GatherBlockQuantized", Decomposition::kRanks, DecomposeGatherBlocks}};
}

}  // namespace braid::engine
