#ifndef BRAID_ENGINE_RUNTIME_FALLBACK_H_
#define BRAID_ENGINE_RUNTIME_FALLBACK_H_

#include "engine/device/device.h"
#include "engine/runtime/constant_store.h"
#include "engine/runtime/link.h"

namespace braid::engine {

// Lends the CPU's kernels to a device that lacks some. One thread at a time may call it.
class Fallback {
 public:
  // `link` may be null.
  Fallback(Device& device, Device& cpu, Link* link)
      : device_(device), cpu_(cpu), link_(link), constants_(cpu) {}

  // Where the request must pack constants.
  ConstantStore& constants() { return constants_; }

  // A CPU kernel, on operands in host memory, that is launched on a context of the device. Unlike
  // any other launch it blocks: until that context has drained, and then while it computes.
  KernelOr Prepare(PrepareContext& request);

 private:
  Device& device_;
  Device& cpu_;
  Link* const link_;
  ConstantStore constants_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_FALLBACK_H_
