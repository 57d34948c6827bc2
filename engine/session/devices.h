// Finding devices among the back ends.

#ifndef BRAID_ENGINE_SESSION_DEVICES_H_
#define BRAID_ENGINE_SESSION_DEVICES_H_

#include <memory>
#include <span>
#include <vector>

#include "braid/session.h"
#include "engine/device/device.h"

namespace braid::engine {

// Both kinds are listed, so a missing back end says that it is missing.
std::vector<DeviceInfo> DescribeDevices(std::span<const Backend> backends);

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::span<const Backend> backends, Place place,
                                                   const DeviceOptions& options);

// For options that name no device. Empty if there is none. GPUs that are there but cannot be used
// draw a warning, or an error if the options allow no fallback.
absl::StatusOr<std::vector<Place>> DefaultGpus(const SessionOptions& options,
                                               std::span<const Backend> backends);

// The one device that the options name, or else the first GPU, or else the CPU, as above.
absl::StatusOr<std::unique_ptr<Device>> ChooseDevice(const SessionOptions& options,
                                                     std::span<const Backend> backends);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_DEVICES_H_
