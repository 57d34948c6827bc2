// What the inference of control flow shares with that of lists. See core/list_type.h.

#ifndef BRAID_ENGINE_OPS_LISTS_H_
#define BRAID_ENGINE_OPS_LISTS_H_

#include "engine/ops/infer_context.h"

namespace braid::engine {

// Such a list says nothing of its items.
bool HasNoItems(const Facts& facts);

// What two values of one type have in common.
MaybeDims CommonShape(InferContext& context, const Facts& a, const Facts& b);

// With a fresh dimension for each that has an Unknown.
MaybeDims Refreshed(InferContext& context, MaybeDims shape);

Dim LengthOfList(InferContext& context, const Facts& list);
// What is known of any one item.
Facts ItemOfList(InferContext& context, const Facts& list);
// The shape of a list with such items.
MaybeDims ShapeOfList(const Dim& length, MaybeDims item);

absl::Status RequireSequence(const InferContext& context, int index);
absl::Status RequireTensor(const InferContext& context, int index);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_LISTS_H_
