#include <string>

#include "engine/core/format_of.h"
#include "kernels/generic/families.h"

namespace braid::generic {

Passes StorageCast(PrepareContext& context) {
  using Rounding = engine::StorageRounding;
  const Shape order = FollowInput(context);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const std::string& mode = context.node().String("round_mode");
  const Rounding rounding{.saturate = context.node().Int("saturate") != 0,
                          .mode = mode == "up"     ? Rounding::kUp
                                  : mode == "down" ? Rounding::kDown
                                                   : Rounding::kNearest};
  const CastStored body{engine::FormatOf(x.dtype), engine::FormatOf(y.dtype), rounding,
                        y.dtype == kBool};
  return std::vector<Pass>{{LoopOver(y.shape, {y.strides, x.strides}, order), body, 4}};
}

}  // namespace braid::generic
