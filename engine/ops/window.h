// Operators that slide a window over the spatial axes, such as convolution and pooling.

#ifndef BRAID_ENGINE_OPS_WINDOW_H_
#define BRAID_ENGINE_OPS_WINDOW_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/ops/infer_context.h"
#include "engine/ops/schema.h"

namespace braid::engine {

// Keeps products of two such numbers far from overflow.
inline constexpr int64_t kMaxWindowNumber = int64_t{1} << 30;

// An attribute of `count` numbers, each of which defaults to `least` and may not be less.
absl::StatusOr<std::vector<int64_t>> SettleList(InferContext& context, std::string_view name,
                                                size_t count, int64_t least);

// Checks and returns `auto_pad`. Converters write "" for NOTSET.
absl::StatusOr<std::string> SettleAutoPad(InferContext& context);

// Checks `kernel_shape` against the weights' spatial extents, and settles it once they are numbers.
absl::Status SettleKernel(InferContext& context, const Dims& kernel);

// The output's spatial extents. Settles `auto_pad` into `pads` once the extents are numbers.
absl::StatusOr<Dims> SlideWindow(InferContext& context, const Dims& input, const Dims& kernel,
                                 bool ceil_mode);

// The shape of input 0 convolved with input 1.
absl::StatusOr<MaybeDims> ConvolvedShape(InferContext& context, int bias_index);

// `own`, and the attributes that every window has.
std::vector<AttributeSpec> WindowAttributes(AttributeSpec::Presence kernel_shape,
                                            std::vector<AttributeSpec> own);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_WINDOW_H_
