// The stand-in's table of NVRTC functions. See fused.h.

#include "kernels/cuda/fusion/nvrtc.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <mutex>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "tests/cuda/model/fused.h"
#include "tests/cuda/model/machine.h"

// The type that nvrtcProgram points to.
struct _nvrtcProgram {
  std::string source;
  std::string log = {};
  std::string image = {};
};

namespace braid::cuda::model {
namespace {

constexpr int kArchitectures[] = {75, 80, 86, 89, 90, 100, 120};

// Nothing that runs on the stand-in writes to the user's cache folder, unless it is told to.
[[maybe_unused]] const int kCacheOff = setenv("BRAID_KERNEL_CACHE", "off", /*replace=*/0);

nvrtcResult CompileWithTheRealOne(_nvrtcProgram& program, int count, const char* const* options) {
  const absl::StatusOr<fusion::NvrtcApi> api = fusion::LoadNvrtc(fusion::NvrtcLibraryName());
  if (!api.ok()) {
    program.log = api.status().message();
    return NVRTC_ERROR_INTERNAL_ERROR;
  }
  nvrtcProgram real = nullptr;
  nvrtcResult result = api->create(&real, program.source.c_str(), "fused.cu", 0, nullptr, nullptr);
  if (result != NVRTC_SUCCESS) return result;
  const absl::Cleanup destroy = [&] { api->destroy(&real); };
  result = api->compile(real, count, options);
  size_t size = 0;
  api->log_size(real, &size);
  program.log.resize(size);
  api->log(real, program.log.data());
  if (result != NVRTC_SUCCESS) return result;
  // A warning fails too, as it does in the build.
  const bool quiet = size <= 1;
  api->cubin_size(real, &size);
  return quiet && size > 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult Compile(nvrtcProgram program, int count, const char* const* options) {
  {
    const std::scoped_lock lock(Machine::Get().mutex);
    if (const int error = Machine::Get().Enter("nvrtcCompileProgram")) {
      program->log = "an injected failure";
      return static_cast<nvrtcResult>(error);
    }
  }
  if (HostCompiler() != nullptr) {
    const nvrtcResult result = CompileWithTheRealOne(*program, count, options);
    if (result != NVRTC_SUCCESS) return result;
  }
  // A virtual architecture gives PTX, and an empty cubin.
  const auto is_real = [](const char* option) { return absl::StrContains(option, "=sm_"); };
  if (std::any_of(options, options + count, is_real)) {
    program->image = absl::StrCat(kImageMark, program->source) + '\0';
  }
  return NVRTC_SUCCESS;
}

template <class T>
nvrtcResult Give(T* target, T value) {
  *target = value;
  return NVRTC_SUCCESS;
}

template <class T, class Range>
nvrtcResult GiveAll(T* target, const Range& values) {
  std::ranges::copy(values, target);
  return NVRTC_SUCCESS;
}

}  // namespace
}  // namespace braid::cuda::model

namespace braid::cuda::fusion {

absl::StatusOr<NvrtcApi> InstalledNvrtc() {
  using model::Give;
  using model::GiveAll;
  using model::kArchitectures;
  return NvrtcApi{
      // No release has this number, so a cache never mistakes an image for a cubin.
      .version =
          [](int* major, int* minor) {
            *major = 0;
            return Give(minor, 0);
          },
      .architecture_count = [](int* count) { return Give<int>(count, std::size(kArchitectures)); },
      .architectures = [](int* list) { return GiveAll(list, kArchitectures); },
      .error_name = [](nvrtcResult /*result*/) { return "NVRTC_ERROR"; },
      .create =
          [](nvrtcProgram* program, const char* source, const char* /*name*/, int /*count*/,
             const char* const* /*headers*/,
             const char* const* /*names*/) { return Give(program, new _nvrtcProgram{source}); },
      .destroy =
          [](nvrtcProgram* program) {
            delete *program;
            return Give<nvrtcProgram>(program, nullptr);
          },
      .compile = model::Compile,
      .log_size = [](nvrtcProgram p, size_t* size) { return Give(size, p->log.size() + 1); },
      .log = [](nvrtcProgram p, char* log) { return GiveAll(log, p->log + '\0'); },
      .cubin_size = [](nvrtcProgram p, size_t* size) { return Give(size, p->image.size()); },
      .cubin = [](nvrtcProgram p, char* cubin) { return GiveAll(cubin, p->image); },
  };
}

}  // namespace braid::cuda::fusion
