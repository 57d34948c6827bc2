#include <fstream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/device/cpu/cpu_budget.h"
#include "engine/device/cpu/cpu_device.h"

namespace braid::engine {

int UsableCores() {
  const CpuBudget own = CpuBudget::OfThisProcess();
  return own.ThreadsAmong({&own, 1});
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
