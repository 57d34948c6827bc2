// Pack and Unpack. Both work along the last axis, on a stream of bits whose lowest comes first.

#include "engine/ops/packing.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/swap_axes.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

Term CeilDiv(const Term& count, int64_t divisor) { return (count + (divisor - 1)) / divisor; }

Term FollowedByZeros(const Term& x, const Operand& count) {
  return Concat({x, x.Like(0).Expand({x.Extents(0, -1), count})}, -1);
}

// Cuts a stream of fields of `from` bits into `count` fields of `to` bits. Zeros follow its end.
Term Refield(const Term& fields, int64_t from, int64_t to, const Term& count) {
  if (from == to) return fields;
  Decomposer& out = fields.decomposer();
  const int64_t widest = std::max(from, to);
  const DType work = widest <= 8 ? kUInt8 : widest <= 32 ? kUInt32 : kUInt64;
  const Term padded = FollowedByZeros(fields.As(work), 1);
  const Term starts = Iota(count) * to;
  const Term skipped = starts.Op("Mod", {from}).As(work);
  const auto piece = [&](int64_t index) {
    return padded.Gather((starts / from + index).Op("Min", {fields.Extent(-1)}), -1);
  };
  Term joined = piece(0).Op("BitShift", {skipped}, {{"direction", "RIGHT"}});
  const int64_t furthest_end = from - std::gcd(from, to) + to;
  for (int64_t index = 1; index * from < furthest_end; ++index) {
    joined =
        joined.Op("BitwiseOr",
                  {piece(index).Op("BitShift", {index * from - skipped}, {{"direction", "LEFT"}})});
  }
  const auto mask = static_cast<int64_t>((uint64_t{1} << to) - 1);
  return joined.Op("BitwiseAnd", {Term(out, out.Ints({mask}), kInt64).As(work)});
}

// What each digit of a group is worth.
Term PlaceValues(Decomposer& out, const CodeGroups& groups) {
  Shape values = {1};
  while (std::ssize(values) < groups.group_size) values.push_back(values.back() * groups.radix);
  return {out, out.Ints(values), kInt64};
}

// The codes as uint8. The run fails unless each is below the radix.
Term CheckedCodes(const Term& codes, int64_t radix) {
  return Iota(codes.decomposer(), radix).As(kUInt8).Gather(codes.As(kInt32));
}

Term SwapWithLast(const Term& x) {
  const Decomposer& out = x.decomposer();
  const int64_t rank = out.rank(0).value();
  return SwapAxes(x, rank, out.node().Int("axis"), rank - 1);
}

absl::Status DecomposePack(Decomposer& out) {
  const CodeGroups groups(out.node());
  const Term codes = CheckedCodes(SwapWithLast({out, 0}), groups.radix);
  const Term count = CeilDiv(codes.Extent(-1), groups.group_size);
  Term fields = codes;
  if (groups.group_size > 1) {
    const Term digits = FollowedByZeros(codes, groups.group_size)
                            .Slice(-1, 0, count * groups.group_size)
                            .Reshape({codes.Extents(0, -1), count, groups.group_size});
    fields = (digits.As(kInt64) * PlaceValues(out, groups)).Reduce("ReduceSum", {-1}, false);
  }
  const int64_t word = DTypeBits(out.output_facts().dtype);
  return Return(
      SwapWithLast(Refield(fields, groups.width, word, CeilDiv(count * groups.width, word))));
}

absl::Status DecomposeUnpack(Decomposer& out) {
  const CodeGroups groups(out.node());
  const Term given = SwapWithLast({out, 0});
  const Term rows = given.Extents(0, -1);
  const Term codes = Term(out, 1).As(kInt64).Reshape({1});
  const Term count = CeilDiv(codes, groups.group_size);
  const int64_t word = DTypeBits(given.dtype());
  // This fails if the words are too few or too many.
  const Term words = given.Reshape({rows, CeilDiv(count * groups.width, word)});
  const Term fields = Refield(words, word, groups.width, count);
  if (out.node().Has("bits")) return Return(SwapWithLast(fields.Reshape({rows, codes})));
  // A field that is too large shows in its highest digit.
  Shape moduli(groups.group_size, groups.radix);
  moduli.back() *= 2;
  const Term digits = (fields.As(kInt64).Trailed(1) / PlaceValues(out, groups))
                          .Op("Mod", {Term(out, out.Ints(moduli), kInt64)});
  return Return(SwapWithLast(CheckedCodes(digits, groups.radix)
                                 .Reshape({rows, count * groups.group_size})
                                 .Slice(-1, 0, codes)
                                 .Reshape({rows, codes})));
}

}  // namespace

std::vector<Decomposition> PackingDecompositions() {
  return {{"Pack", Decomposition::kRanks, DecomposePack},
          {"Unpack", Decomposition::kRanks, DecomposeUnpack}};
}

}  // namespace braid::engine
