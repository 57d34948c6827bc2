// How each operator becomes passes.

#ifndef BRAID_KERNELS_GENERIC_FAMILIES_H_
#define BRAID_KERNELS_GENERIC_FAMILIES_H_

#include <initializer_list>
#include <vector>

#include "kernels/generic/recipe.h"

namespace braid::generic {

using engine::PrepareContext;
using engine::Shape;
using engine::TensorDesc;
using Passes = absl::StatusOr<std::vector<Pass>>;

// A loop over `shape` with a counter for each list of strides. A list that is too short ends in
// zeros. The order, outermost axis first, is row-major unless it is given.
Loop LoopOver(const Shape& shape, std::initializer_list<Shape> strides, const Shape& order = {});

// `list` with another value on one axis, growing by zeros if it must.
Shape With(Shape list, int64_t axis, int64_t value);
// The strides of a row-major tensor.
Shape DenseStrides(const Shape& shape);
// Lays the result out as input 0 is, and returns that order.
Shape FollowInput(PrepareContext& context);
// The number for SetReal to store, so that the element is what Cast makes of `value`.
double AsElement(double value, DType dtype);

Passes GatherByIndices(PrepareContext& context);
Passes ScatterElements(PrepareContext& context);
Passes ScatterNd(PrepareContext& context);
Passes TensorScatter(PrepareContext& context);
Passes ReverseSequence(PrepareContext& context);
Passes EmbeddingBag(PrepareContext& context);

Passes RotaryEmbedding(PrepareContext& context);
Passes AppendToCache(PrepareContext& context);

Passes Cumulative(PrepareContext& context);
Passes LogCumSumExp(PrepareContext& context);
Passes TopK(PrepareContext& context);
Passes Det(PrepareContext& context);
Passes RandomElements(PrepareContext& context);
Passes Multinomial(PrepareContext& context);

Passes TruePositions(PrepareContext& context);
Passes UnravelPositions(PrepareContext& context);
Passes GroupSlices(PrepareContext& context);
Passes KeptBoxes(PrepareContext& context);
Passes CountGrams(PrepareContext& context);

Passes Pool(PrepareContext& context);
Passes Col2Im(PrepareContext& context);
Passes GridSample(PrepareContext& context);
Passes DeformedColumns(PrepareContext& context);
Passes RegionsOfInterest(PrepareContext& context);

// Back ends have their own Casts between the other types.
Passes StorageCast(PrepareContext& context);

Passes Pad(PrepareContext& context);
Passes Resize(PrepareContext& context);
Passes Recurrent(PrepareContext& context);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_FAMILIES_H_
