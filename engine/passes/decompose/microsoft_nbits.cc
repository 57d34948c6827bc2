// MatMulNBits becomes FusedMatMulNBits, which keeps the weights narrow. Weights that it cannot
// express become floats, as do MatMulBnb4's if KeepWeightsNarrow has left them.

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/fused_operands.h"
#include "engine/passes/decompose/byte_levels.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/quantization.h"

namespace braid::engine {
namespace {

// A deferred constant that `derive(from, to)` makes of a constant input's bytes. Unlike one that is
// folded, it takes no memory once a kernel has packed it.
template <class Derive>
Term DeriveWeights(Decomposer& out, int index, const Shape& shape, Derive derive) {
  const Tensor source = out.facts(index).constant;
  const Tensor derived = DeferTensor(
      source.dtype(), shape, [source, derive = std::move(derive)](std::byte* to) -> absl::Status {
        BRAID_ASSIGN_OR_RETURN(const auto from, HoldElements(source));
        derive(reinterpret_cast<const uint8_t*>(from.get()), reinterpret_cast<uint8_t*>(to));
        return absl::OkStatus();
      });
  return {out, out.Constant(derived), source.dtype()};
}

// Number `index` of a row of packed numbers.
uint8_t BitsAt(const uint8_t* row, int64_t index, int64_t bits) {
  return (row[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1);
}

class NBitsDecomposer {
 public:
  explicit NBitsDecomposer(Decomposer& out) : out_(out) {}

  absl::Status Decompose() const {
    if (!node_.HasInput(kGroups)) return Return(Multiply({out_, kA}, Weights()));
    BRAID_ASSIGN_OR_RETURN(const std::optional<Shape> order, RowsByBlock());
    if (order && std::ranges::is_sorted(*order)) return Return(Multiply({out_, kA}, Weights()));
    if (!order || !out_.facts(kB).constant.has_value()) return Return(MultiplyFloats());
    const Term a = Term(out_, kA).Gather({out_, out_.Ints(*order), kInt64}, -1);
    return Return(Multiply(a, ReorderedWeights(*order)));
  }

 private:
  enum Input { kA, kB, kScales, kZeros, kGroups, kBias };

  Term Shaped(int index, const Shape& shape) const {
    const Term input(out_, index);
    if (out_.facts(index).shape == ToDims(shape)) return input;
    return input.Reshape(Operands(shape.begin(), shape.end()));
  }

  Term Weights() const { return Shaped(kB, {columns_, blocks_, block_ * bits_ / 8}); }

  // [columns, blocks], with a byte or a float for each.
  Term Zeros() const {
    const Shape shape = {columns_, blocks_};
    if (out_.dtype(kZeros) != kUInt8 || bits_ == 8) return Shaped(kZeros, shape);
    const int64_t stride = (blocks_ * bits_ + 7) / 8;
    if (!out_.facts(kZeros).constant.has_value()) {
      return UnpackBits(Shaped(kZeros, {columns_, stride}), bits_, 2).Slice(1, 0, blocks_);
    }
    return DeriveWeights(out_, kZeros, shape, [=, bits = bits_](const uint8_t* from, uint8_t* to) {
      for (int64_t column = 0; column < shape[0]; ++column) {
        for (int64_t i = 0; i < shape[1]; ++i) *to++ = BitsAt(from + column * stride, i, bits);
      }
    });
  }

  // g_idx gives each row of the weights its block. If it is a constant that fills the blocks as
  // the usual order does, as GPTQ's is, these are the rows in the order of their blocks.
  absl::StatusOr<std::optional<Shape>> RowsByBlock() const {
    const Tensor groups = out_.facts(kGroups).constant;
    if (!groups.has_value()) return std::nullopt;
    std::vector<int64_t> blocks;
    BRAID_RETURN_IF_ERROR(WithElements(groups, [&] {
      blocks = ReadInts(groups);
      return absl::OkStatus();
    }));
    Shape order(rows_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t row) { return blocks[row]; });
    for (int64_t i = 0; i < rows_; ++i) {
      if (blocks[order[i]] != i / block_) return std::nullopt;
    }
    return order;
  }

  Term ReorderedWeights(const Shape& order) const {
    const Shape shape = {columns_, blocks_, block_ * bits_ / 8};
    return DeriveWeights(out_, kB, shape, [=, bits = bits_](const uint8_t* from, uint8_t* to) {
      const int64_t stride = shape[1] * shape[2];
      std::fill_n(to, shape[0] * stride, 0);
      for (int64_t column = 0; column < shape[0]; ++column, from += stride, to += stride) {
        for (int64_t i = 0; i < std::ssize(order); ++i) {
          to[i * bits / 8] |= BitsAt(from, order[i], bits) << (i * bits % 8);
        }
      }
    });
  }

  Term Multiply(const Term& a, const Term& weights) const {
    const Term scales = Shaped(kScales, {columns_, blocks_});
    const bool has_float_zeros = node_.HasInput(kZeros) && IsFloat(out_.dtype(kZeros));
    std::vector<ValueId> inputs(NBitsOperand::kCount, kNoValue);
    inputs[NBitsOperand::kA] = a.id();
    inputs[NBitsOperand::kB] = weights.id();
    inputs[NBitsOperand::kScales] = scales.id();
    if (node_.HasInput(kZeros) && !has_float_zeros) inputs[NBitsOperand::kZeros] = Zeros().id();
    if (node_.HasInput(kBias)) inputs[NBitsOperand::kBias] = Term(out_, kBias).As(a.dtype()).id();
    const Attributes attributes = {{"K", rows_},
                                   {"bits", bits_},
                                   {"block_size", block_},
                                   {"rounds_a", int64_t{node_.Int("accuracy_level") == 4}}};
    const Term product(out_, out_.Op("FusedMatMulNBits", inputs, attributes), a.dtype());
    if (!has_float_zeros) return product;
    // That took the middle of the range for each zero point. The difference moves all the weights
    // of a block alike, so it needs only the sum of the block's part of a.
    const Term wide = a.Wide();
    const Term shifts = (Middle() - Zeros().As(wide.dtype())) * scales.Wide();
    return product.Wide() + BlockSums(wide).Op("MatMul", {shifts.Transpose({1, 0})});
  }

  Term BlockSums(Term a) const {
    const Term outer = a.Extents(0, -1);
    if (const int64_t missing = blocks_ * block_ - rows_; missing > 0) {
      a = Concat({a, a.Like(0).Expand({outer, missing})}, -1);
    }
    return a.Reshape({outer, blocks_, block_}).Reduce("ReduceSum", {-1}, false);
  }

  Term MultiplyFloats() const {
    const Term a = Term(out_, kA).Wide();
    const Term scales = Shaped(kScales, {columns_, blocks_}).Wide();
    const Term groups = InRange(Term(out_, kGroups).Slice(0, 0, rows_), scales.Extent(1));
    const Term steps = UnpackBits(Shaped(kB, {columns_, blocks_ * block_ * bits_ / 8}), bits_, 2)
                           .Slice(1, 0, rows_)
                           .As(a.dtype());
    const Term zeros =
        node_.HasInput(kZeros) ? Zeros().As(a.dtype()).Gather(groups, 1) : a.Like(Middle());
    const Term weights = (steps - zeros) * scales.Gather(groups, 1);
    const Term product = a.Op("MatMul", {weights.Transpose({1, 0})});
    return node_.HasInput(kBias) ? product + Term(out_, kBias).As(a.dtype()) : product;
  }

  int64_t Middle() const { return int64_t{1} << (bits_ - 1); }

  Decomposer& out_;
  const Node& node_ = out_.node();
  const int64_t rows_ = node_.Int("K");
  const int64_t columns_ = node_.Int("N");
  const int64_t bits_ = node_.Int("bits");
  const int64_t block_ = node_.Int("block_size");
  const int64_t blocks_ = (rows_ + block_ - 1) / block_;
};

absl::Status DecomposeMatMulNBits(Decomposer& out) { return NBitsDecomposer(out).Decompose(); }

// The blocks run on from column to column.
absl::Status DecomposeMatMulBnb4(Decomposer& out) {
  const Node& node = out.node();
  const Tensor table = Bnb4Levels(node.Int("quant_type"));
  const Term a = Term(out, 0).Wide();
  const Term scales = Term(out, 2).Wide().Trailed(1);
  const auto first = [&](const Term& all) {
    return all.Reshape({-1}).Slice(0, 0, node.Int("K") * node.Int("N"));
  };
  const Term steps = Term(out, out.Constant(table), kFloat32).Gather(Term(out, 1).As(kInt32));
  const Term weights = first(steps).As(a.dtype()) * first(scales.Expand({node.Int("block_size")}));
  return Return(
      a.Op("MatMul", {weights.Reshape({node.Int("N"), node.Int("K")}).Transpose({1, 0})}));
}

}  // namespace

std::vector<Decomposition> MicrosoftNBitsDecompositions() {
  return {
      {"com.microsoft.MatMulNBits", Decomposition::kTypes, DecomposeMatMulNBits},
      {"com.microsoft.MatMulBnb4", Decomposition::kTypes, DecomposeMatMulBnb4},
  };
}

}  // namespace braid::engine
