#include "kernels/cpu/matmul/matmul.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul/families.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/cpu/simd/wide_tile.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::TensorDesc;
using portable::MatMulLowering;

// One row of one product.
template <class T>
void MultiplyRow(const MatMulLowering& product, const engine::LaunchArgs& args, int64_t a,
                 int64_t b, int64_t c) {
  using Sum = SumType<T>;
  constexpr int64_t kBlock = 128;
  std::array<Sum, kBlock> sums;
  for (int64_t first = 0; first < product.n(); first += kBlock) {
    const int64_t count = std::min(kBlock, product.n() - first);
    std::fill_n(sums.begin(), count, Sum{0});
    for (int64_t k = 0; k < product.k(); ++k) {
      const auto left =
          portable::Convert<Sum>(Load<T>(args.input(0), a + k * product.a.column_stride));
      const int64_t row = b + k * product.b.row_stride + first * product.b.column_stride;
      for (int64_t j = 0; j < count; ++j) {
        const auto right =
            portable::Convert<Sum>(Load<T>(args.input(1), row + j * product.b.column_stride));
        sums[j] = portable::Add{}(sums[j], portable::Mul{}(left, right));
      }
    }
    for (int64_t j = 0; j < count; ++j) {
      Store<T>(sums[j], args.output(0), c + (first + j) * product.c.column_stride);
    }
  }
}

engine::KernelOr PreparePlainMatMul(engine::PrepareContext& context, int threads,
                                    const MatMulLowering& product) {
  const auto multiply = VisitType(context.output(0).dtype,
                                  []<class T>(std::type_identity<T>) { return &MultiplyRow<T>; });
  const Partition partition(product.batch.size * product.m(),
                            10 + static_cast<double>(product.n()) * product.k(), threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const auto first = product.batch.At(i / product.m());
        const int64_t row = i % product.m();
        multiply(product, args, first.of[MatMulLowering::kA] + row * product.a.row_stride,
                 first.of[MatMulLowering::kB],
                 first.of[MatMulLowering::kC] + row * product.c.row_stride);
      }
    });
  });
}

// A task is a block of one result. Its rows of a stay in the second-level cache.
engine::KernelOr PrepareWideMatMul(int threads, const MatMulLowering& product, DType dtype) {
  constexpr int64_t kMostRows = 144;
  constexpr int64_t kAlignment = 64;
  const int64_t bands = portable::CeilDiv(product.m(), kMostRows);
  const int64_t rows = portable::CeilDiv(product.m(), bands);
  const int64_t cuts = SharesEvenly(product.batch.size * bands, threads) ? 1 : threads;
  const int64_t columns = portable::RoundUp(portable::CeilDiv(product.n(), cuts), kAlignment);
  const int64_t pieces = portable::CeilDiv(product.n(), columns);
  const Partition partition(
      product.batch.size * bands * pieces,
      30 + 4.0 * rows * std::min(columns, product.n()) * product.k() / kMultiplyAddsPerNs, threads);
  const simd::WideFunction multiply = simd::FindWideProduct(dtype);
  const int64_t size = DTypeSize(dtype);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const auto first = product.batch.At(task / pieces / bands);
        const int64_t row = task / pieces % bands * rows;
        const int64_t column = task % pieces * columns;
        simd::WideProduct block{
            product.a,
            product.b,
            args.input(0) + (first.of[MatMulLowering::kA] + row * product.a.row_stride) * size,
            args.input(1) +
                (first.of[MatMulLowering::kB] + column * product.b.column_stride) * size,
            args.output(0) +
                (first.of[MatMulLowering::kC] + row * product.c.row_stride + column) * size,
            product.c.row_stride};
        block.a.rows = std::min(rows, product.m() - row);
        block.b.columns = std::min(columns, product.n() - column);
        multiply(block);
      }
    });
  });
}

// Products so small that the tiled kernel would spend more on each call than in it.
bool IsBatchOfTiny(const MatMulLowering& product) {
  constexpr int64_t kMostExtent = 16;
  return product.batch.size > 1 && product.k() > 0 && product.b.column_stride == 1 &&
         std::max({product.m(), product.n(), product.k()}) <= kMostExtent;
}

engine::KernelOr PrepareTinyMatMul(int threads, const MatMulLowering& product) {
  const auto multiply = simd::Tiles().multiply_tiny;
  const Partition partition(product.batch.size, 4 + 0.2 * product.m() * product.k(), threads);
  const auto& steps = product.batch.axes[0].strides;
  const simd::Steps spacing{steps[MatMulLowering::kA], steps[MatMulLowering::kB],
                            steps[MatMulLowering::kC]};
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      ForEachRow(product.batch, chunk.begin, chunk.end, [&](const auto& first, int64_t count) {
        multiply({.rows = product.m(),
                  .columns = product.n(),
                  .depth = product.k(),
                  .a = args.input<float>(0) + first.of[MatMulLowering::kA],
                  .a_row_stride = product.a.row_stride,
                  .a_column_stride = product.a.column_stride,
                  .b = args.input<float>(1) + first.of[MatMulLowering::kB],
                  .b_row_stride = product.b.row_stride,
                  .c = args.output<float>(0) + first.of[MatMulLowering::kC],
                  .c_row_stride = product.c.row_stride},
                 spacing, count);
      });
    });
  });
}

}  // namespace

engine::Shape ResultOrder(const TensorDesc& like, const TensorDesc& result) {
  const int rank = result.rank();
  if (like.rank() == rank && rank > 2 && like.strides.back() == 1 &&
      std::equal(like.shape.begin(), like.shape.end() - 2, result.shape.begin())) {
    engine::Shape order = portable::ElementwiseOrder(like.shape, {&like, 1});
    order.erase(std::ranges::find(order, rank - 1));
    order.push_back(rank - 1);
    return order;
  }
  return engine::RowMajorOrder(rank);
}

absl::Status SettleAddends(engine::PrepareContext& context) {
  for (const int input : {kBiasInput, kResidualInput}) {
    if (context.node().HasInput(input)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  }
  if (context.node().HasInput(kResidualInput)) context.AllowInPlace(kResidualInput);
  return absl::OkStatus();
}

engine::KernelOr PrepareMatMul(engine::PrepareContext& context, int threads, DType operand_type) {
  const engine::Node& node = context.node();
  BRAID_RETURN_IF_ERROR(SettleAddends(context));
  if (!node.HasInput(kResidualInput) && context.input(0).rank() >= 2) {
    context.SetOutputOrder(0, ResultOrder(context.input(1), context.output(0)));
    if (context.constant(1).has_value()) context.AllowGapsInOutput();
  }
  const MatMulLowering product =
      portable::LowerMatMul(context.input(0), context.input(1), context.output(0));
  const bool fused = node.op != "MatMul";
  if (context.output(0).dtype != kFloat32) {
    if (fused) return engine::Unsupported(node.op, " is defined only on float32");
    const DType dtype = context.output(0).dtype;
    if (simd::FindWideProduct(dtype) != nullptr && product.n() > 1)
      return PrepareWideMatMul(threads, product, dtype);
    return PreparePlainMatMul(context, threads, product);
  }
  if (!fused && IsBatchOfTiny(product)) return PrepareTinyMatMul(threads, product);
  // With 256-bit vectors, the tiled product is the faster one.
  if (!fused && SuitsLibrary(product) && !context.constant(1).has_value() &&
      context.Choose({.name = "library", .preferred = simd::Tiles().lanes > 8 ? 1 : 0}) == 1) {
    return PrepareLibraryMatMul(context, threads, product);
  }
  return PrepareTiledMatMul(context, threads, {product, operand_type});
}

}  // namespace braid::cpu
