#include "engine/session/devices.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/compile/warnings.h"
#include "engine/session/options.h"

namespace braid::engine {
namespace {

absl::StatusOr<const Backend*> FindBackend(std::span<const Backend> backends, DeviceKind kind) {
  const auto backend = std::ranges::find(backends, kind, &Backend::kind);
  if (backend != backends.end()) return &*backend;
  return absl::UnavailableError(
      absl::StrCat("Braid was built without its ", DeviceKindName(kind), " back end"));
}

absl::StatusOr<std::vector<std::string>> DeviceNames(std::span<const Backend> backends,
                                                     DeviceKind kind) {
  BRAID_ASSIGN_OR_RETURN(const Backend* backend, FindBackend(backends, kind));
  return backend->list();
}

absl::Status FallBackToCpu(const SessionOptions& options, const absl::Status& why) {
  if (!options.fallback) return Annotate("with no fallback, the CPU cannot replace the GPU", why);
  WarningsOf(options)(
      absl::StrCat("running on the CPU, since the GPU cannot be used: ", why.message()));
  return absl::OkStatus();
}

}  // namespace

std::vector<DeviceInfo> DescribeDevices(std::span<const Backend> backends) {
  std::vector<DeviceInfo> devices;
  for (DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    const absl::StatusOr<std::vector<std::string>> listed = DeviceNames(backends, kind);
    if (!listed.ok()) {
      devices.push_back(
          {std::string(DeviceKindName(kind)), false, std::string(listed.status().message())});
      continue;
    }
    for (int index = 0; index < std::ssize(*listed); ++index) {
      devices.push_back({Place{kind, index}.ToString(), true, (*listed)[index]});
    }
  }
  return devices;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::span<const Backend> backends, Place place,
                                                   const DeviceOptions& options) {
  const absl::StatusOr<const Backend*> backend = FindBackend(backends, place.kind);
  absl::StatusOr<std::unique_ptr<Device>> device =
      backend.ok() ? (*backend)->open(place.index, options) : backend.status();
  if (!device.ok()) return Annotate(absl::StrCat("device ", place.ToString()), device.status());
  return device;
}

absl::StatusOr<std::vector<Place>> DefaultGpus(const SessionOptions& options,
                                               std::span<const Backend> backends) {
  const absl::StatusOr<std::vector<std::string>> listed = DeviceNames(backends, DeviceKind::kCuda);
  std::vector<Place> gpus;
  for (int index = 0; listed.ok() && index < std::ssize(*listed); ++index) {
    gpus.push_back({DeviceKind::kCuda, index});
  }
  // That code means a machine with no GPU, or a build with no back end for one.
  if (!listed.ok() && !absl::IsUnavailable(listed.status())) {
    BRAID_RETURN_IF_ERROR(FallBackToCpu(options, listed.status()));
  }
  return gpus;
}

absl::StatusOr<std::unique_ptr<Device>> ChooseDevice(const SessionOptions& options,
                                                     std::span<const Backend> backends) {
  const DeviceOptions wishes{.threads = options.threads,
                             .allow_tf32 = options.precision == Precision::kTf32,
                             .fuse = options.fuse,
                             .operand_type = options.precision == Precision::kFloat16    ? kFloat16
                                             : options.precision == Precision::kBFloat16 ? kBFloat16
                                                                                         : kFloat32,
                             .warn = WarningsOf(options)};
  BRAID_ASSIGN_OR_RETURN(const std::vector<Place> named, NamedPlaces(options));
  if (!named.empty()) return OpenDevice(backends, named[0], wishes);
  BRAID_ASSIGN_OR_RETURN(const std::vector<Place> gpus, DefaultGpus(options, backends));
  if (!gpus.empty()) {
    auto gpu = OpenDevice(backends, gpus[0], wishes);
    if (gpu.ok()) return gpu;
    BRAID_RETURN_IF_ERROR(FallBackToCpu(options, gpu.status()));
  }
  return OpenDevice(backends, {}, wishes);
}

}  // namespace braid::engine
