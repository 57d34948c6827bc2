#ifndef BRAID_ENGINE_DEVICE_CPU_CPU_BUDGET_H_
#define BRAID_ENGINE_DEVICE_CPU_CPU_BUDGET_H_

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid::engine {

// The cores and the processor time that a process may use.
struct CpuBudget {
  struct Quota {
    std::string group;  // Tells the machine's cgroups apart.
    int64_t cores = 0;  // Rounded up.
  };

  static CpuBudget OfThisProcess();

  // For other processes. The text has no spaces, and FromText leaves out what it cannot read.
  std::string ToText() const;
  static CpuBudget FromText(std::string_view text);

  // The threads that this process can keep busy, when it shares each core and each quota evenly
  // with those of `all` that have it too. `all` includes this one. At least 1.
  int ThreadsAmong(std::span<const CpuBudget> all) const;

  std::string machine;
  std::vector<int> cores;  // Its affinity mask, in ascending order.
  std::vector<Quota> quotas;
};

// The CPU quotas of this process's cgroup and of all that enclose it, in cgroup v1 and v2. /proc
// and the mounts are looked for under `root`.
std::vector<CpuBudget::Quota> ReadCpuQuotas(const std::filesystem::path& root = "/");

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CPU_CPU_BUDGET_H_
