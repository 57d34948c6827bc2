// What a matmul or a convolution does to its float32 sums last, while they are in the cache.

#ifndef BRAID_KERNELS_CPU_ELEMENTWISE_ACTIVATION_H_
#define BRAID_KERNELS_CPU_ELEMENTWISE_ACTIVATION_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "engine/device/kernel.h"
#include "kernels/cpu/elementwise/chain.h"
#include "kernels/cpu/simd/bounds.h"

namespace braid::cpu {

class Activation {
 public:
  // Contiguous rows of the result, whose columns are channels.
  struct Rows {
    float* data = nullptr;
    int64_t count = 0;
    int64_t stride = 0;
    int64_t first_channel = 0;
    int64_t channels = 0;
  };

  // Of the node's attribute "activation", or of its chain.
  static absl::StatusOr<Activation> Prepare(const engine::PrepareContext& context);
  // Of these steps, which read the sums and then `count` of the node's inputs.
  static absl::StatusOr<Activation> Prepare(const engine::PrepareContext& context,
                                            std::span<const engine::ChainStep> steps,
                                            int first_input, int count);

  // The kernel applies these in registers, and then calls Finish.
  const simd::Bounds& bounds() const { return bounds_; }
  void Finish(const engine::LaunchArgs& args, const Rows& rows) const {
    if (has_pass()) Apply(args, rows);
  }
  bool has_pass() const { return chain_ && !chain_->bounds(); }

  // All of it, for a kernel that can do neither.
  void Apply(const engine::LaunchArgs& args, const Rows& rows) const;
  bool empty() const { return !chain_; }

  double element_ns() const { return has_pass() ? chain_.value().element_ns() : 0; }
  int64_t heap_bytes() const { return chain_ ? chain_->heap_bytes() : 0; }

 private:
  std::optional<Chain> chain_;
  simd::Bounds bounds_;
  int first_input_ = 0;
  int inputs_ = 1;
  std::array<bool, engine::kMaxChainInputs> by_channel_ = {};
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ELEMENTWISE_ACTIVATION_H_
