// The samplers' settings, for a back end that has loops of its own. They hold the inputs' strides,
// so it settles the layouts first.

#ifndef BRAID_KERNELS_GENERIC_IMAGES_H_
#define BRAID_KERNELS_GENERIC_IMAGES_H_

#include "engine/device/kernel.h"
#include "kernels/generic/bodies/sampling.h"

namespace braid::generic {

absl::StatusOr<SampleGrid> ReadGridSample(const engine::PrepareContext& context);
// Also makes the shifts and the mask row-major.
absl::StatusOr<SampleShifted> ReadDeformedColumns(engine::PrepareContext& context);
absl::StatusOr<AlignRegion> ReadRoiAlign(const engine::PrepareContext& context);
absl::StatusOr<PoolRegion> ReadMaxRoiPool(const engine::PrepareContext& context);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_IMAGES_H_
