#ifndef BRAID_ENGINE_DEVICE_CPU_CPU_DEVICE_H_
#define BRAID_ENGINE_DEVICE_CPU_CPU_DEVICE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/device/device.h"

namespace braid::engine {

// The context that a CPU kernel is launched with.
class CpuContext : public Context {
 public:
  static CpuContext& Of(Context& context) { return static_cast<CpuContext&>(context); }

  // Calls `chunk(i)` for each i below `count`, and returns when all have returned. The caller
  // claims chunks itself and idle workers help, so chunks must not wait for one another. It costs
  // about a microsecond and allocates nothing. Inside a chunk, a loop runs serially.
  virtual void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> chunk) = 0;

  // Whether this thread is inside a chunk.
  static bool InChunk();
};

// The CPU kernels of one device. Any thread may call it.
class CpuKernels {
 public:
  virtual ~CpuKernels() = default;

  // As Device's.
  virtual bool Supports(const Graph& graph, const Node& node) const = 0;
  virtual KernelOr Prepare(PrepareContext& context) = 0;
};

// The cores that this process may use, by its affinity mask and its cgroup's quota.
int UsableCores();

// Such as "AMD EPYC 9654, 2 usable cores".
std::string DescribeCpu();

// A device whose `threads` compute slots serve both its streams and the loops inside its kernels.
absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(int index, int threads,
                                                        std::unique_ptr<CpuKernels> kernels);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CPU_CPU_DEVICE_H_
