// The ways to compute MatMul and FusedMatMul, among which matmul.cc chooses.

#ifndef BRAID_KERNELS_CPU_MATMUL_MATMUL_H_
#define BRAID_KERNELS_CPU_MATMUL_MATMUL_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "engine/device/kernel.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/matmul.h"

namespace braid::cpu {

// The inputs of FusedMatMul and FusedConv.
inline constexpr int kBiasInput = 2;
inline constexpr int kResidualInput = 3;

// A rough rate of one thread, by which to share out work.
inline constexpr double kMultiplyAddsPerNs = 40;

// Whether to multiply pairs of bfloat16. With less depth, rounding a costs more than they save.
inline bool MultipliesPairs(DType operand_type, int64_t depth) {
  return operand_type == kBFloat16 && simd::Tiles().multiply_pairs != nullptr && depth >= 32;
}

// Makes the bias and the residual row-major, and lets the result take the latter's bytes.
absl::Status SettleAddends(engine::PrepareContext& context);

// Float32, by oneDNN. Not for FusedMatMul.
bool SuitsLibrary(const portable::MatMulLowering& product);
engine::KernelOr PrepareLibraryMatMul(engine::PrepareContext& context, int threads,
                                      const portable::MatMulLowering& product);

// The order of a product's axes: row-major, unless the batch of `like` is
// interleaved with its rows, as attention's heads are. A result laid out the same way has its heads
// merged again without a copy.
engine::Shape ResultOrder(const engine::TensorDesc& like, const engine::TensorDesc& result);

// A constant b whose packed panels hold integers. Any thread may call it.
class NarrowPanels {
 public:
  struct Panel {
    const engine::LaunchArgs& args;
    int64_t column = 0;
    int64_t width = 0;  // A multiple of the lanes.
  };

  virtual ~NarrowPanels() = default;

  // If so, Multiply does the work. If not, the float32 loops do, on what Unpack gives.
  virtual bool multiplies() const = 0;
  // If this is not 0, Multiply takes the rows of a as Stage writes them, in so many floats each.
  virtual int64_t staged_size() const = 0;
  virtual void Stage(const float* row, float* to) const = 0;
  // Over the whole depth.
  virtual void Multiply(const Panel& panel, simd::Strip strip) const = 0;
  // Writes the strip's depth of rows, from a multiple of 16 and up to the next, and tells the strip
  // what to fetch meanwhile.
  virtual void Unpack(const Panel& panel, int64_t first, simd::Strip& strip, float* to) const = 0;
};

// The result's rows and the bias are contiguous, and the residual is laid out like the result.
struct TiledProduct {
  // Writes dense rows of a, which are numbered through the batch, from input 0.
  using Gather =
      std::function<void(const float* x, int64_t first, int64_t rows, float* to, int64_t stride)>;

  portable::MatMulLowering product;
  DType operand_type = kFloat32;  // What the operands may be rounded to.
  // If not 0, input 1 holds constant filters of this many taps. Each group of them is a matrix b
  // with a bias of its own, whose rows go through the channels of each tap in turn.
  int64_t taps = 0;
  Gather gather = nullptr;                               // Without it, a is input 0.
  std::shared_ptr<const NarrowPanels> narrow = nullptr;  // If b has been packed already.
};

// Float32, by Highway.
engine::KernelOr PrepareTiledMatMul(engine::PrepareContext& context, int threads,
                                    const TiledProduct& tiled);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_MATMUL_MATMUL_H_
