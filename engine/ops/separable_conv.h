// FusedSeparableConv: a depthwise convolution with the 1x1 convolution before it, the one after it,
// or both. Its window's attributes are the depthwise one's.

#ifndef BRAID_ENGINE_OPS_SEPARABLE_CONV_H_
#define BRAID_ENGINE_OPS_SEPARABLE_CONV_H_

#include <array>
#include <string_view>

namespace braid::engine {

inline constexpr std::string_view kSeparableConvOp = "FusedSeparableConv";

struct SeparableOperand {
  enum : int {
    kX,
    kDepthwise,
    kDepthwiseBias,
    kResidual,  // The last stage adds it, before its activation.
    kExpansion,
    kExpansionBias,
    kProjection,
    kProjectionBias,
    kCount,
  };
};

// Each stage may end with a chain. The node's chain holds them one after another, and so do its
// inputs from kCount on. The attributes "stage_steps" and "stage_inputs" count each stage's share.
// A stage numbers its values as a FusedConv does.
struct SeparableStage {
  enum : int { kExpansion, kDepthwise, kProjection, kCount };

  // The bias follows the weights.
  static constexpr std::array<int, kCount> kWeights = {
      SeparableOperand::kExpansion, SeparableOperand::kDepthwise, SeparableOperand::kProjection};
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_SEPARABLE_CONV_H_
