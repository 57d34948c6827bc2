#include "engine/device/cpu/cpu_budget.h"

#include <sched.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace braid::engine {
namespace {

namespace fs = std::filesystem;

using Fields = std::vector<std::string_view>;

// Linux allows 8,192 cores, and refuses a mask that is too small for those it may have.
constexpr size_t kAffinitySets = 8;

std::vector<int> AllowedCores() {
  std::vector<cpu_set_t> sets(kAffinitySets);
  const size_t bytes = sets.size() * sizeof(cpu_set_t);
  const bool known = sched_getaffinity(0, bytes, sets.data()) == 0;
  const int end = static_cast<int>(known ? 8 * bytes : std::thread::hardware_concurrency());
  std::vector<int> cores;
  for (int core = 0; core < end; ++core) {
    if (!known || CPU_ISSET_S(core, bytes, sets.data())) cores.push_back(core);
  }
  return cores;
}

bool ListsCpu(std::string_view list) {
  const Fields names = absl::StrSplit(list, ',');
  return std::ranges::count(names, "cpu") > 0;
}

// Empty if the process is in no hierarchy of that version.
fs::path OwnGroup(const fs::path& root, bool unified) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const Fields fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (unified ? fields[1].empty() : ListsCpu(fields[1]))) return fields[2];
  }
  return {};
}

void AddQuota(const fs::path& group, bool unified, std::vector<CpuBudget::Quota>& quotas) {
  int64_t quota = 0;
  int64_t period = 0;
  // With no limit the first file starts with "max" and the second holds -1.
  if (unified) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  // Each container may call its own group the root, so a path does not identify one.
  struct stat status = {};
  if (quota <= 0 || period <= 0 || stat(group.c_str(), &status) != 0) return;
  std::string name = absl::StrCat(status.st_dev, ".", status.st_ino);
  if (std::ranges::count(quotas, name, &CpuBudget::Quota::group) > 0) return;
  quotas.push_back({std::move(name), (quota - 1) / period + 1});
}

// `mount` shows the hierarchy from the group `top` down.
void AddQuotasDownTo(const fs::path& own, fs::path mount, const fs::path& top, bool unified,
                     std::vector<CpuBudget::Quota>& quotas) {
  const fs::path below = own.lexically_relative(top);
  if (!below.empty() && *below.begin() == "..") return;
  AddQuota(mount, unified, quotas);
  for (const fs::path& name : below) AddQuota(mount /= name, unified, quotas);
}

fs::path PathInMountInfo(std::string_view field) {
  std::string path;
  return absl::CUnescape(field, &path) ? path : std::string(field);
}

}  // namespace

std::vector<CpuBudget::Quota> ReadCpuQuotas(const fs::path& root) {
  std::vector<CpuBudget::Quota> quotas;
  const fs::path own_v1 = OwnGroup(root, /*unified=*/false);
  const fs::path own_v2 = OwnGroup(root, /*unified=*/true);
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS"
    const Fields fields = absl::StrSplit(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    const bool unified = dash[1] == "cgroup2";
    if (!unified && !(dash[1] == "cgroup" && ListsCpu(dash[3]))) continue;
    AddQuotasDownTo(unified ? own_v2 : own_v1, root / PathInMountInfo(fields[4]).relative_path(),
                    PathInMountInfo(fields[3]), unified, quotas);
  }
  // A sandbox may have the files without the mounts, or hide /proc.
  if (quotas.empty()) {
    AddQuotasDownTo(own_v2, root / "sys/fs/cgroup", "/", /*unified=*/true, quotas);
    AddQuotasDownTo(own_v1, root / "sys/fs/cgroup/cpu", "/", /*unified=*/false, quotas);
  }
  return quotas;
}

CpuBudget CpuBudget::OfThisProcess() {
  utsname system = {};
  uname(&system);
  return {absl::StrReplaceAll(system.nodename, {{" ", "_"}, {";", "_"}}), AllowedCores(),
          ReadCpuQuotas()};
}

std::string CpuBudget::ToText() const {
  std::string text = absl::StrCat(machine, ";", absl::StrJoin(cores, ","));
  for (const Quota& quota : quotas) absl::StrAppend(&text, ";", quota.group, "=", quota.cores);
  return text;
}

CpuBudget CpuBudget::FromText(std::string_view text) {
  const Fields parts = absl::StrSplit(text, ';');
  CpuBudget budget;
  if (parts.size() < 2) return budget;
  budget.machine = parts[0];
  for (const std::string_view number : absl::StrSplit(parts[1], ',')) {
    if (int core = 0; absl::SimpleAtoi(number, &core)) budget.cores.push_back(core);
  }
  for (const std::string_view part : std::span(parts).subspan(2)) {
    const std::pair<std::string, std::string_view> quota = absl::StrSplit(part, '=');
    if (int64_t limit = 0; absl::SimpleAtoi(quota.second, &limit)) {
      budget.quotas.push_back({quota.first, limit});
    }
  }
  return budget;
}

int CpuBudget::ThreadsAmong(std::span<const CpuBudget> all) const {
  const auto sharers = [&](const auto& has_it) {
    const auto shares = [&](const CpuBudget& other) {
      return other.machine == machine && has_it(other);
    };
    return std::max<int64_t>(std::ranges::count_if(all, shares), 1);
  };
  // Thirds, for one, must add up to a whole.
  double share = 1e-6;
  for (const int core : cores) {
    share += 1.0 / static_cast<double>(sharers([&](const CpuBudget& other) {
               return std::ranges::binary_search(other.cores, core);
             }));
  }
  auto threads = static_cast<int64_t>(std::floor(share));
  for (const Quota& quota : quotas) {
    threads =
        std::min(threads, quota.cores / sharers([&](const CpuBudget& other) {
                            return std::ranges::count(other.quotas, quota.group, &Quota::group) > 0;
                          }));
  }
  return static_cast<int>(std::max<int64_t>(threads, 1));
}

}  // namespace braid::engine
