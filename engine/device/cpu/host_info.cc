#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/device/cpu/cpu_device.h"

namespace braid::engine {
namespace {

// A container's CPU quota in cores, rounded up, or 0 if it has none.
int64_t QuotaCores() {
  int64_t quota = 0;
  int64_t period = 0;
  // With no limit the first file starts with "max" and the second holds -1.
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

}  // namespace

int UsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : static_cast<int>(std::thread::hardware_concurrency());
  if (const int64_t quota = QuotaCores(); quota > 0) cores = std::min(cores, quota);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

std::string DescribeCpu() {
  std::string model = "CPU";
  std::string family;
  std::string number;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const std::pair<std::string_view, std::string_view> field =
        absl::StrSplit(line, absl::MaxSplits(':', 1));
    const std::string_view name = absl::StripAsciiWhitespace(field.first);
    const std::string_view value = absl::StripAsciiWhitespace(field.second);
    if (name == "model name") model = value;
    if (name == "cpu family") family = value;
    if (name == "model") number = value;
  }
  // Virtual machines give several generations one name, which tuning files must tell apart.
  if (!family.empty()) absl::StrAppend(&model, " (family ", family, ", model ", number, ")");
  const int cores = UsableCores();
  return absl::StrCat(model, ", ", cores, cores == 1 ? " usable core" : " usable cores");
}

}  // namespace braid::engine
