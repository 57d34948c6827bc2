#include "kernels/cuda/fusion/nvrtc.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"

namespace braid::cuda::fusion {
namespace {

absl::Status Check(const NvrtcApi& api, nvrtcResult result, std::string_view call) {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return {result == NVRTC_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                              : absl::StatusCode::kInternal,
          absl::StrCat(call, " returned ", api.error_name(result))};
}

std::string LogOf(const NvrtcApi& api, nvrtcProgram program) {
  size_t size = 0;
  if (api.log_size(program, &size) != NVRTC_SUCCESS || size == 0) return "";
  std::string log(size, '\0');
  if (api.log(program, log.data()) != NVRTC_SUCCESS) return "";
  log.pop_back();  // The size counts the terminator.
  return log;
}

absl::StatusOr<std::string> Compile(const NvrtcApi& api, const std::vector<std::string>& options,
                                    const std::string& source) {
  nvrtcProgram program = nullptr;
  BRAID_RETURN_IF_ERROR(Check(api,
                              api.create(&program, source.c_str(), "fused.cu", 0, nullptr, nullptr),
                              "nvrtcCreateProgram"));
  const absl::Cleanup destroy = [&] { api.destroy(&program); };
  std::vector<const char*> arguments(options.size());
  std::ranges::transform(options, arguments.begin(), [](const auto& o) { return o.c_str(); });
  const absl::Status compiled =
      Check(api, api.compile(program, static_cast<int>(arguments.size()), arguments.data()),
            "nvrtcCompileProgram");
  if (!compiled.ok()) {
    return absl::Status(compiled.code(),
                        absl::StrCat(compiled.message(), ": ", LogOf(api, program)));
  }
  size_t size = 0;
  BRAID_RETURN_IF_ERROR(Check(api, api.cubin_size(program, &size), "nvrtcGetCUBINSize"));
  std::string cubin(size, '\0');
  BRAID_RETURN_IF_ERROR(Check(api, api.cubin(program, cubin.data()), "nvrtcGetCUBIN"));
  return cubin;
}

}  // namespace

std::string NvrtcLibraryName() { return absl::StrCat("libnvrtc.so.", CUDART_VERSION / 1000); }

absl::StatusOr<NvrtcApi> LoadNvrtc(const std::string& library) {
  void* module = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load NVRTC (", dlerror(),
                                               "): install it, or add the folder of ", library,
                                               " to LD_LIBRARY_PATH"));
  }
  std::string missing;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(module, name));
    if (function == nullptr) absl::StrAppend(&missing, missing.empty() ? "" : ", ", name);
  };
  NvrtcApi api;
  find(api.version, "nvrtcVersion");
  find(api.architecture_count, "nvrtcGetNumSupportedArchs");
  find(api.architectures, "nvrtcGetSupportedArchs");
  find(api.error_name, "nvrtcGetErrorString");
  find(api.create, "nvrtcCreateProgram");
  find(api.destroy, "nvrtcDestroyProgram");
  find(api.compile, "nvrtcCompileProgram");
  find(api.log_size, "nvrtcGetProgramLogSize");
  find(api.log, "nvrtcGetProgramLog");
  find(api.cubin_size, "nvrtcGetCUBINSize");
  find(api.cubin, "nvrtcGetCUBIN");
  if (missing.empty()) return api;
  dlclose(module);
  return absl::UnavailableError(absl::StrCat("cannot load NVRTC: ", library, " lacks ", missing));
}

absl::StatusOr<Compiler> CompilerOn(const NvrtcApi& api, int architecture) {
  int major = 0;
  int minor = 0;
  int count = 0;
  BRAID_RETURN_IF_ERROR(Check(api, api.version(&major, &minor), "nvrtcVersion"));
  BRAID_RETURN_IF_ERROR(Check(api, api.architecture_count(&count), "nvrtcGetNumSupportedArchs"));
  std::vector<int> known(count);
  BRAID_RETURN_IF_ERROR(Check(api, api.architectures(known.data()), "nvrtcGetSupportedArchs"));
  const std::string name = absl::StrCat("NVRTC ", major, ".", minor);
  if (std::ranges::count(known, architecture) == 0) {
    return absl::UnavailableError(absl::StrCat(name, " cannot compile for sm_", architecture));
  }
  // A cubin, unlike PTX, loads on a driver of an older minor release. Contracting a Mul and an Add
  // would skip the rounding between them.
  const std::vector<std::string> options = {absl::StrCat("--gpu-architecture=sm_", architecture),
                                            "--std=c++17", "--fmad=false"};
  return Compiler{
      .identity = absl::StrCat(name, " ", absl::StrJoin(options, " ")),
      .compile = [=](const std::string& source) { return Compile(api, options, source); }};
}

}  // namespace braid::cuda::fusion
