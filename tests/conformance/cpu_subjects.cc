// The CPU back end on each instruction set that it is compiled for.

#include <cstdint>
#include <string>
#include <vector>

#include "hwy/targets.h"
#include "kernels/cpu/backend.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

Subject CpuSubject(const std::string& name, int64_t target, int threads) {
  const auto open = [=]() -> absl::StatusOr<std::unique_ptr<engine::Device>> {
    hwy::SetSupportedTargetsForTest(0);
    if ((hwy::SupportedTargets() & target) == 0) {
      return absl::UnavailableError(absl::StrCat("this processor has no ", name));
    }
    hwy::SetSupportedTargetsForTest(target);
    return cpu::CpuBackend().open(0, {.threads = threads});
  };
  return {absl::StrCat(name, "_threads", threads), open};
}

}  // namespace

std::vector<Subject> Subjects() {
  return {CpuSubject("AVX512", HWY_AVX3, 2), CpuSubject("AVX2", HWY_AVX2, 3),
          CpuSubject("SSE2", HWY_SSE2, 1)};
}

}  // namespace braid::conformance
