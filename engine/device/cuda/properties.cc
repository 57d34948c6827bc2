#include "engine/device/cuda/properties.h"

#include <atomic>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_format.h"
#include "engine/core/fork.h"
#include "engine/device/cuda/error.h"

namespace braid::cuda {
namespace {

absl::StatusOr<std::vector<cudaDeviceProp>> Query() {
  int count = 0;
  BRAID_RETURN_IF_ERROR(Check(cudaGetDeviceCount(&count), "cudaGetDeviceCount"));
  if (count == 0) return Check(cudaErrorNoDevice, "cudaGetDeviceCount");
  std::vector<cudaDeviceProp> all(count);
  for (int index = 0; index < count; ++index) {
    BRAID_RETURN_IF_ERROR(
        Check(cudaGetDeviceProperties(&all[index], index), "cudaGetDeviceProperties"));
  }
  return all;
}

}  // namespace

const absl::StatusOr<std::vector<cudaDeviceProp>>& AllProperties() {
  // The driver cannot serve the child of a process that has started it.
  static const engine::ProcessMark started_in;
  static constinit std::atomic<bool> has_no_gpu = false;
  if (started_in.inherited() && !has_no_gpu) {
    static const absl::NoDestructor<absl::StatusOr<std::vector<cudaDeviceProp>>> forked(
        absl::FailedPreconditionError(
            "CUDA was started before fork(), so this child cannot use a GPU: fork before the "
            "first session or ListDevices, or start the process with exec"));
    return *forked;
  }
  static const absl::NoDestructor all(Query());
  if (!all->ok()) has_no_gpu = true;
  return *all;
}

std::string Describe(const cudaDeviceProp& properties) {
  return absl::StrFormat("%s, sm_%d%d, %d multiprocessors, %.1f GiB", properties.name,
                         properties.major, properties.minor, properties.multiProcessorCount,
                         static_cast<double>(properties.totalGlobalMem) / (1 << 30));
}

}  // namespace braid::cuda
