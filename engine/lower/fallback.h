#ifndef BRAID_ENGINE_LOWER_FALLBACK_H_
#define BRAID_ENGINE_LOWER_FALLBACK_H_

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "engine/device/device.h"
#include "engine/lower/constant_store.h"
#include "engine/lower/link.h"

namespace braid::engine {

// Lends the CPU's kernels to a device that lacks some. One thread at a time may call it.
class Fallback {
 public:
  // `link` may be null.
  Fallback(Device& device, Device& cpu, Link* link, std::function<void(std::string_view)> warn)
      : device_(device), cpu_(cpu), link_(link), warn_(std::move(warn)), constants_(cpu) {}

  // Where the request must pack constants.
  ConstantStore& constants() { return constants_; }

  // A CPU kernel, on operands in host memory, that is launched on a context of the device. Unlike
  // any other launch it blocks: until that context has drained, and then while it computes.
  // `why` is the device's refusal. The first node of each operator draws a warning with it.
  KernelOr Prepare(PrepareContext& request, const absl::Status& why);

 private:
  Device& device_;
  Device& cpu_;
  Link* const link_;
  const std::function<void(std::string_view)> warn_;
  std::set<std::string> warned_ops_;
  ConstantStore constants_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_FALLBACK_H_
