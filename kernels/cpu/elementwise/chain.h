// Computes a chain of element-wise operators on a block of elements that stays in the first-level
// cache. Each step is the row function of its operator, or of a few that make a common activation,
// so a chain rounds as its operators would. Only Silu differs, by rounding once less.

#ifndef BRAID_KERNELS_CPU_ELEMENTWISE_CHAIN_H_
#define BRAID_KERNELS_CPU_ELEMENTWISE_CHAIN_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/device/kernel.h"
#include "engine/ops/pointwise_chain.h"
#include "kernels/cpu/simd/map.h"

namespace braid::cpu {

class Chain {
 public:
  // The most elements in a block, unless there is only one step.
  static constexpr int64_t kBlock = 512;

  struct Input {
    static Input Of(const engine::PrepareContext& context, int index);

    DType type = kFloat32;
    std::optional<float> number = {};  // If it is a float32 constant with one element.
  };

  struct Block {
    int64_t count = 0;
    std::byte* output = nullptr;  // Contiguous. It may be one of the inputs.
    // Neither is initialized, which would cost a tiny step more than its work.
    std::array<const std::byte*, engine::kMaxChainInputs> inputs;
    std::array<int64_t, engine::kMaxChainInputs> strides;
    unsigned fetched = 0;  // A bit for each input whose next block to fetch meanwhile.
  };

  static absl::StatusOr<Chain> Compile(std::span<const engine::ChainStep> steps,
                                       std::span<const Input> inputs);

  int64_t steps() const { return std::ssize(links_); }
  int64_t element_bytes(int input) const { return sizes_[input]; }
  double element_ns() const { return element_ns_; }
  int64_t scratch_bytes() const { return blocks_ * block_bytes_; }
  int64_t heap_bytes() const { return static_cast<int64_t>(links_.capacity() * sizeof(Link)); }
  // If the chain only clips input 0.
  const std::optional<simd::Bounds>& bounds() const { return bounds_; }

  // Returns false if an integer was divided by zero.
  bool Run(const Block& block, std::byte* scratch) const;

 private:
  // Links read and write places: the inputs, the result, and then blocks of scratch.
  static constexpr int kResult = engine::kMaxChainInputs;
  static constexpr int kFirstBlock = kResult + 1;

  struct Link {
    MapFunction function = nullptr;
    MapRow row;  // Only its parameters.
    int inputs = 0;
    std::array<int, kMaxMapInputs> sources = {};
    int target = kResult;
  };

  void Fetch(const Block& block, int64_t step) const;

  std::vector<Link> links_;
  std::array<int8_t, engine::kMaxChainInputs> sizes_ = {};  // Of an input's element.
  int64_t blocks_ = 0;
  int64_t block_bytes_ = 0;
  double element_ns_ = 0;
  std::optional<simd::Bounds> bounds_;
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ELEMENTWISE_CHAIN_H_
