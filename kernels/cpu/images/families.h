// Prepares the kernels that pool and sample images, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_IMAGES_FAMILIES_H_
#define BRAID_KERNELS_CPU_IMAGES_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

engine::KernelOr PreparePool(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareLrn(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareResize(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareGridSample(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareDeformedColumns(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareRoiAlign(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareMaxRoiPool(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareCol2Im(engine::PrepareContext& context, int threads);
bool SupportsMaxUnpool(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareMaxUnpool(engine::PrepareContext& context, int threads);
// Only for float32.
engine::KernelOr PrepareAffineGrid(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_IMAGES_FAMILIES_H_
