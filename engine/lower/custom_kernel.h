#ifndef BRAID_ENGINE_LOWER_CUSTOM_KERNEL_H_
#define BRAID_ENGINE_LOWER_CUSTOM_KERNEL_H_

#include "engine/device/device.h"

namespace braid::engine {

// Device::Prepare, for operators of the user's too.
KernelOr PrepareOn(Device& device, PrepareContext& context);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_CUSTOM_KERNEL_H_
