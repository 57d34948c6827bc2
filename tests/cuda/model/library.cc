// The CUDA runtime's functions that load code at run time and launch it. See fused.h.

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "tests/cuda/model/fused.h"
#include "tests/cuda/model/machine.h"

namespace fusion = braid::cuda::fusion;
namespace model = braid::cuda::model;
using model::Call;
using model::Machine;

// The types that the runtime's handles point to. A library has one kernel, at its own address.
struct CUkern_st {
  model::Interpreted interpreted;
  model::BlockFunction built = nullptr;
};

struct CUlib_st {
  CUkern_st kernel;
  std::string source;
};

namespace {

bool IsLoaded(Machine& machine, const void* handle) {
  return machine.Require(machine.other_objects.contains(handle), "no such library or kernel");
}

bool ReachesOperand(Machine& machine, int device, const fusion::Args& args, size_t operand,
                    int64_t element_bytes) {
  int64_t first = 0;
  int64_t last = 0;
  for (int axis = 0; axis < args.rank; ++axis) {
    const int64_t reach = (args.axes[axis].extent - 1) * args.axes[axis].strides[operand];
    (reach < 0 ? first : last) += reach;
  }
  return reinterpret_cast<uintptr_t>(args.data[operand]) % element_bytes == 0 &&
         machine.Reaches(device,
                         static_cast<std::byte*>(args.data[operand]) + first * element_bytes,
                         (last - first + 1) * element_bytes);
}

void Run(const CUkern_st* kernel, const fusion::Args& args, unsigned blocks, unsigned threads,
         int device) {
  Machine& machine = Machine::Get();
  if (!IsLoaded(machine, kernel)) return;
  const std::vector<int>& sizes = kernel->interpreted.element_bytes;
  bool reaches =
      args.fault_word == nullptr || machine.Reaches(device, args.fault_word, sizeof(uint32_t));
  for (size_t i = 0; i < sizes.size(); ++i) {
    reaches = reaches && ReachesOperand(machine, device, args, i, sizes[i]);
  }
  if (!machine.Require(reaches, "a kernel was given memory that its device cannot reach")) return;
  if (kernel->built == nullptr) return kernel->interpreted.run(args);
  for (unsigned block = blocks; block-- > 0;) kernel->built(&args, block, blocks, threads);
}

absl::StatusOr<std::unique_ptr<CUlib_st>> Load(std::string_view image) {
  if (!image.starts_with(model::kImageMark)) return absl::InvalidArgumentError("not an image");
  auto library = std::make_unique<CUlib_st>();
  library->source = image;
  BRAID_ASSIGN_OR_RETURN(library->kernel.interpreted, model::Interpret(image));
  if (model::HostCompiler() != nullptr) {
    BRAID_ASSIGN_OR_RETURN(library->kernel.built, model::BuildForHost(image));
  }
  return library;
}

}  // namespace

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code,
                                cudaJitOption* /*jitOptions*/, void** /*jitOptionsValues*/,
                                unsigned numJitOptions, cudaLibraryOption* /*libraryOptions*/,
                                void** /*libraryOptionValues*/, unsigned numLibraryOptions) {
  absl::StatusOr<std::unique_ptr<CUlib_st>> loaded = Load(static_cast<const char*>(code));
  return Call(__func__, [&](Machine& machine) {
    if (!machine.MayBlock()) return cudaErrorStreamCaptureUnsupported;
    if (!machine.Require(numJitOptions == 0 && numLibraryOptions == 0,
                         "options are not modelled")) {
      return cudaErrorInvalidValue;
    }
    if (!machine.Require(loaded.ok(), loaded.status().message())) {
      return cudaErrorInvalidKernelImage;
    }
    *library = loaded->release();
    machine.other_objects.insert(*library);
    return cudaSuccess;
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* pKernel, cudaLibrary_t library, const char* name) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLoaded(machine, library)) return cudaErrorInvalidResourceHandle;
    if (!absl::StrContains(library->source, absl::StrCat(" ", name, "(const __grid_constant__"))) {
      return cudaErrorSymbolNotFound;
    }
    *pKernel = &library->kernel;
    return cudaSuccess;
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  // Not through Call: a lost device still lets go, so that tests see leaks.
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  if (!IsLoaded(machine, library)) return cudaErrorInvalidResourceHandle;
  machine.other_objects.erase(library);
  delete library;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  return Call(__func__, [&](Machine& machine) {
    if (!IsLoaded(machine, func) || !machine.IsLive(config->stream) ||
        !machine.Require(config->stream->device == Machine::CurrentDevice(),
                         "launched into another device's stream")) {
      return cudaErrorInvalidResourceHandle;
    }
    const dim3 grid = config->gridDim;
    const dim3 block = config->blockDim;
    if (!machine.Require(grid.x >= 1 && grid.x < 1U << 31 && block.x >= 1 && block.x <= 1024,
                         "a launch is empty or too large") ||
        !machine.Require(grid.y * grid.z * block.y * block.z == 1 &&
                             config->dynamicSmemBytes == 0 && config->numAttrs == 0,
                         "only plain launches along x are modelled")) {
      return cudaErrorInvalidConfiguration;
    }
    machine.Enqueue(config->stream, [=, copy = *static_cast<const fusion::Args*>(args[0]),
                                     device = config->stream->device] {
      Run(static_cast<const CUkern_st*>(func), copy, grid.x, block.x, device);
    });
    return cudaSuccess;
  });
}
